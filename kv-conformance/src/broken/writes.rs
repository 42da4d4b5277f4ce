//! Faults in how a write is carried out.

use super::{assert_rejected, with};
use crate::layer::{Address, Inner, Layer};
use kv_core::backend::{Action, Condition, Outcome, Reply, TtlRule, Write, parse_count};
use kv_core::{Entry, Error, ErrorKind, Result, Revision, Scope, Ttl};
use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use tokio::time::sleep;

/// A backend that is right but for this way of writing.
trait Fault: std::fmt::Debug + Default + Send + Sync + 'static {
    fn write(
        &self,
        inner: &Inner,
        at: Address<'_>,
        write: Write<'_>,
    ) -> impl Future<Output = Result<Outcome>> + Send;
}

impl<F: Fault> Layer for F {
    fn apply<'a>(&'a self, inner: &'a Inner, at: Address<'a>, it: Write<'a>) -> Reply<'a, Outcome> {
        Reply::later(self.write(inner, at, it))
    }
}

/// Defines a [`Fault`] that needs no state.
macro_rules! fault {
    ($name:ident, |$inner:ident, $scope:ident, $key:ident, $write:pat_param| $body:block) => {
        #[derive(Debug, Default)]
        struct $name;

        impl Fault for $name {
            async fn write(
                &self,
                $inner: &Inner,
                ($scope, $key): Address<'_>,
                $write: Write<'_>,
            ) -> Result<Outcome> $body
        }
    };
}

const ROUND_TRIP: Duration = Duration::from_millis(1);

async fn put_count(inner: &Inner, (scope, key): Address<'_>, count: i64) -> Result<Outcome> {
    let text = count.to_string().into_bytes();
    let put = Write::new(Action::Put(text.into()), TtlRule::Keep);
    match inner.apply(scope, key, put).await? {
        Outcome::Applied(revision) => Ok(Outcome::Counted(count, revision)),
        other => Ok(other),
    }
}

fn count_in(entry: Option<Entry>) -> i64 {
    entry.and_then(|it| parse_count(it.value())).unwrap_or(0)
}

#[test]
fn a2_rejects_an_empty_value_that_counts_as_absence() {
    fault!(EmptyDeletes, |inner, scope, key, write| {
        let empty = write.action.value() == Some(b"");
        let outcome = inner.apply(scope, key, write).await;
        if empty {
            let delete = Write::new(Action::Delete, TtlRule::None);
            inner.apply(scope, key, delete).await?;
        }
        outcome
    });
    assert_rejected(with::<EmptyDeletes>(), "a2_any_bytes", "is missing");
}

#[test]
fn w1_and_w4_reject_a_condition_that_is_checked_apart_from_its_write() {
    fault!(CheckThenWrite, |inner, scope, key, mut write| {
        let current = inner.get(scope, key).await?;
        let revision = current.as_ref().map(Entry::revision);
        let met = revision.map_or(Condition::Absent, Condition::Revision);
        if ![Condition::Always, met].contains(&write.condition) {
            return Ok(Outcome::Rejected(current));
        }
        sleep(ROUND_TRIP).await;
        write.condition = Condition::Always;
        inner.apply(scope, key, write).await
    });
    assert_rejected(with::<CheckThenWrite>(), "w1_compare", "that survived");
    assert_rejected(with::<CheckThenWrite>(), "w4_one_of_many", "creator");
}

#[test]
fn w2_rejects_a_revision_that_is_reused_after_delete() {
    #[derive(Debug, Default)]
    struct CountsPerKey(Mutex<HashMap<(Scope, String), u64>>);

    impl Fault for CountsPerKey {
        async fn write(&self, inner: &Inner, at: Address<'_>, it: Write<'_>) -> Result<Outcome> {
            let (address, deletes) = ((at.0.clone(), at.1.into()), it.action == Action::Delete);
            let outcome = inner.apply(at.0, at.1, it).await?;
            let Outcome::Applied(revision) = outcome else {
                return Ok(outcome);
            };
            let mut deleted_at = self.0.lock().unwrap();
            let start = deleted_at.entry(address).or_default();
            let reported = Revision::new(revision.get() - *start);
            if deletes {
                *start = revision.get();
            }
            Ok(Outcome::Applied(reported))
        }
    }
    assert_rejected(
        with::<CountsPerKey>(),
        "w2_revisions_rise_across",
        "do not rise",
    );
}

#[test]
fn w4_rejects_a_failed_condition_without_the_entry() {
    fault!(BareRejection, |inner, scope, key, write| {
        match inner.apply(scope, key, write).await? {
            Outcome::Rejected(_) => Ok(Outcome::Rejected(None)),
            outcome => Ok(outcome),
        }
    });
    assert_rejected(with::<BareRejection>(), "w4_a_failed", "a put if absent");
}

#[test]
fn w5_rejects_a_delete_that_always_finds_its_key() {
    fault!(BlindDelete, |inner, scope, key, write| {
        match inner.apply(scope, key, write).await? {
            Outcome::Absent => Ok(Outcome::Applied(Revision::new(1))),
            outcome => Ok(outcome),
        }
    });
    assert_rejected(with::<BlindDelete>(), "w5_delete", "never written existed");
}

#[test]
fn w6_rejects_an_increment_that_is_not_atomic() {
    fault!(ReadThenAdd, |inner, scope, key, write| {
        let Action::Add(amount) = write.action else {
            return inner.apply(scope, key, write).await;
        };
        let count = count_in(inner.get(scope, key).await?);
        sleep(ROUND_TRIP).await;
        put_count(inner, (scope, key), count + amount).await
    });
    assert_rejected(with::<ReadThenAdd>(), "w6_concurrent", "counts given out");
}

#[test]
fn w6_rejects_a_count_that_passes_through_a_double() {
    fault!(Rounds, |inner, scope, key, write| {
        match inner.apply(scope, key, write).await? {
            Outcome::Counted(count, at) => Ok(Outcome::Counted(count as f64 as i64, at)),
            outcome => Ok(outcome),
        }
    });
    assert_rejected(
        with::<Rounds>(),
        "w6_counts",
        "after adding 9007199254740993",
    );
}

#[test]
fn w7_and_the_model_reject_a_touch_that_ignores_its_condition() {
    fault!(BlindTouch, |inner, scope, key, mut write| {
        if write.action == Action::Touch && inner.get(scope, key).await?.is_some() {
            write.condition = Condition::Always;
        }
        inner.apply(scope, key, write).await
    });
    assert_rejected(with::<BlindTouch>(), "w7_touch_and_delete", "a stale touch");
    assert_rejected(with::<BlindTouch>(), "model", "the answer to Touch");
}

#[test]
fn t1_rejects_a_ttl_in_whole_seconds() {
    fault!(WholeSeconds, |inner, scope, key, mut write| {
        if let TtlRule::After(ttl) = &mut write.ttl {
            *ttl = Ttl::new(Duration::from_secs(ttl.as_millis().div_ceil(1000)))?;
        }
        inner.apply(scope, key, write).await
    });
    assert_rejected(
        with::<WholeSeconds>(),
        "t1_a_ttl_is_rounded",
        "the deadline",
    );
}

#[test]
fn t1_and_the_model_reject_a_fixed_window_that_slides() {
    fault!(Slides, |inner, scope, key, mut write| {
        if let TtlRule::AfterIfNew(ttl) = write.ttl {
            write.ttl = TtlRule::After(ttl);
        }
        inner.apply(scope, key, write).await
    });
    assert_rejected(with::<Slides>(), "t1_each", "with AfterIfNew");
    assert_rejected(with::<Slides>(), "model", "the deadline in");
}

#[test]
fn t4_rejects_a_timer_that_outlives_its_value() {
    fault!(StaleTimer, |inner, scope, key, write| {
        if let TtlRule::After(ttl) = write.ttl
            && key != "witness"
        {
            let (inner, scope, key) = (inner.clone(), scope.clone(), key.to_owned());
            tokio::spawn(async move {
                sleep(ttl.as_duration()).await;
                let delete = Write::new(Action::Delete, TtlRule::None);
                inner.apply(&scope, &key, delete).await
            });
        }
        inner.apply(scope, key, write).await
    });
    assert_rejected(with::<StaleTimer>(), "t4_an_old", "at the old deadlines");
}

#[test]
fn t4_rejects_a_deadline_that_can_only_move_later() {
    fault!(OnlyLater, |inner, scope, key, mut write| {
        if inner.get(scope, key).await?.is_some() {
            write.ttl = TtlRule::Keep;
        }
        inner.apply(scope, key, write).await
    });
    assert_rejected(with::<OnlyLater>(), "t4_an_earlier", "the live keys");
}

#[test]
fn r3_rejects_a_delete_that_ignores_its_condition() {
    fault!(AlwaysDeletes, |inner, scope, key, mut write| {
        if write.action == Action::Delete {
            write.condition = Condition::Always;
        }
        inner.apply(scope, key, write).await
    });
    assert_rejected(
        with::<AlwaysDeletes>(),
        "r3_a_key_that",
        "a race for app/extra",
    );
}

#[test]
fn f1_rejects_a_retry_that_applies_a_write_twice() {
    #[derive(Debug, Default)]
    struct Resends(AtomicUsize);

    impl Fault for Resends {
        async fn write(&self, inner: &Inner, at: Address<'_>, it: Write<'_>) -> Result<Outcome> {
            if self.0.fetch_add(1, Ordering::Relaxed) % 100 == 99 {
                inner.apply(at.0, at.1, it.clone()).await?;
            }
            inner.apply(at.0, at.1, it).await
        }
    }
    assert_rejected(with::<Resends>(), "f1_a_hurried", "one increment gave");
}

#[test]
fn f1_rejects_unavailable_for_a_write_that_was_applied() {
    fault!(Denies, |inner, scope, key, write| {
        inner.apply(scope, key, write).await?;
        Err(Error::new(ErrorKind::Unavailable, "the reply was lost"))
    });
    assert_rejected(with::<Denies>(), "f1_a_hurried", "gave Err(Unavailable");
}
