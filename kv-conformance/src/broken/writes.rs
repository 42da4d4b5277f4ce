//! Faults in how a write is carried out.

use super::assert_rejected;
use crate::Fixture;
use kv_core::backend::{
    Action, Committed, Condition, Inner, Layer, Outcome, Reply, Transaction, TtlRule, Write,
    parse_count,
};
use kv_core::{Entry, Error, ErrorKind, Maintenance, Reclaimed, Result, Revision, Scope, Ttl};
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

type Address<'a> = (&'a Scope, &'a str);

/// Sends single writes through a fault.
#[derive(Debug, Default)]
struct Faulty<F>(F);

impl<F: Fault> Layer for Faulty<F> {
    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        it: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        Reply::later(async move {
            match it.steps() {
                [step] if !step.reads => {
                    let writing = self.0.write(inner, (scope, &step.key), step.write.clone());
                    Ok(writing.await?.into())
                }
                _ => inner.commit(scope, it).await,
            }
        })
    }
}

fn with<F: Fault>() -> Fixture {
    super::with::<Faulty<F>>()
}

trait WriteOne {
    async fn write(&self, scope: &Scope, key: &str, write: Write<'_>) -> Result<Outcome>;
}

impl WriteOne for Inner {
    async fn write(&self, scope: &Scope, key: &str, write: Write<'_>) -> Result<Outcome> {
        let committed = self.commit(scope, Transaction::of(key, write)).await?;
        Ok(committed.into_outcome())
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
    match inner.write(scope, key, put).await? {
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
        let outcome = inner.write(scope, key, write).await;
        if empty {
            let delete = Write::new(Action::Delete, TtlRule::None);
            inner.write(scope, key, delete).await?;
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
        let met = Condition::unchanged(revision);
        if ![Condition::Always, met].contains(&write.condition) {
            return Ok(Outcome::Rejected(current));
        }
        sleep(ROUND_TRIP).await;
        write.condition = Condition::Always;
        inner.write(scope, key, write).await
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
            let outcome = inner.write(at.0, at.1, it).await?;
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
        match inner.write(scope, key, write).await? {
            Outcome::Rejected(_) => Ok(Outcome::Rejected(None)),
            outcome => Ok(outcome),
        }
    });
    assert_rejected(with::<BareRejection>(), "w4_a_failed", "a put if absent");
}

#[test]
fn w5_rejects_a_delete_that_always_finds_its_key() {
    fault!(BlindDelete, |inner, scope, key, write| {
        match inner.write(scope, key, write).await? {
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
            return inner.write(scope, key, write).await;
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
        match inner.write(scope, key, write).await? {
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
        inner.write(scope, key, write).await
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
        inner.write(scope, key, write).await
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
        inner.write(scope, key, write).await
    });
    assert_rejected(with::<Slides>(), "t1_each", "with AfterIfNew");
    assert_rejected(with::<Slides>(), "model", "the deadline in");
}

#[test]
fn t4_rejects_a_timer_that_outlives_its_value() {
    /// The timers fire at maintenance, so that no load can make them late for the test.
    #[derive(Debug, Default)]
    struct StaleTimers(Mutex<Vec<(Scope, String)>>);

    impl Layer for StaleTimers {
        fn commit<'a>(
            &'a self,
            inner: &'a Inner,
            scope: &'a Scope,
            it: Transaction<'a>,
        ) -> Reply<'a, Committed> {
            let step = &it.steps()[0];
            if matches!(step.write.ttl, TtlRule::After(_)) {
                self.0
                    .lock()
                    .unwrap()
                    .push((scope.clone(), step.key.to_string()));
            }
            inner.commit(scope, it)
        }

        fn maintain<'a>(&'a self, inner: &'a Inner, it: Maintenance) -> Reply<'a, Reclaimed> {
            let timers = std::mem::take(&mut *self.0.lock().unwrap());
            Reply::later(async move {
                for (scope, key) in timers {
                    inner
                        .write(&scope, &key, Write::new(Action::Delete, TtlRule::None))
                        .await?;
                }
                inner.maintain(it).await
            })
        }
    }
    assert_rejected(
        super::with::<StaleTimers>(),
        "t4_an_old",
        "at the old deadlines",
    );
}

#[test]
fn t4_rejects_a_deadline_that_can_only_move_later() {
    fault!(OnlyLater, |inner, scope, key, mut write| {
        if inner.get(scope, key).await?.is_some() {
            write.ttl = TtlRule::Keep;
        }
        inner.write(scope, key, write).await
    });
    assert_rejected(with::<OnlyLater>(), "t4_an_earlier", "the live keys");
}

#[test]
fn r3_rejects_a_delete_that_ignores_its_condition() {
    #[derive(Debug, Default)]
    struct AlwaysDeletes;

    impl Layer for AlwaysDeletes {
        fn commit<'a>(
            &'a self,
            inner: &'a Inner,
            scope: &'a Scope,
            mut it: Transaction<'a>,
        ) -> Reply<'a, Committed> {
            for step in it.steps_mut() {
                if step.write.action == Action::Delete {
                    step.write.condition = Condition::Always;
                }
            }
            inner.commit(scope, it)
        }
    }
    assert_rejected(
        super::with::<AlwaysDeletes>(),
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
                inner.write(at.0, at.1, it.clone()).await?;
            }
            inner.write(at.0, at.1, it).await
        }
    }
    assert_rejected(with::<Resends>(), "f1_a_hurried", "one increment gave");
}

#[test]
fn f1_rejects_unavailable_for_a_write_that_was_applied() {
    fault!(Denies, |inner, scope, key, write| {
        inner.write(scope, key, write).await?;
        Err(Error::new(ErrorKind::Unavailable, "the reply was lost"))
    });
    assert_rejected(with::<Denies>(), "f1_a_hurried", "gave Err(Unavailable");
}
