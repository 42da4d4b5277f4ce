//! Faults in transactions, pages and checkpoints.

use super::streams::tampered;
use super::{assert_rejected, memory, with};
use crate::Fixture;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kv_core::backend::{
    Action, Committed, Condition, Direction, Inner, Layer, Reply, Scan, Step, Transaction,
    checkpoints,
};
use kv_core::{Entry, Item, Result, Scope, Update};
use std::time::Duration;
use tokio::time::sleep;

/// Defines a backend that is right but for its way of committing.
macro_rules! committer {
    ($name:ident, |$inner:ident, $scope:ident, $transaction:pat_param| $body:block) => {
        #[derive(Debug, Default)]
        struct $name;

        impl Layer for $name {
            fn commit<'a>(
                &'a self,
                $inner: &'a Inner,
                $scope: &'a Scope,
                $transaction: Transaction<'a>,
            ) -> Reply<'a, Committed> {
                Reply::later(async move $body)
            }
        }
    };
}

committer!(KeyByKey, |inner, scope, transaction| {
    let (mut outcomes, mut reads) = (Vec::new(), Vec::new());
    for step in transaction {
        let key = step.key.to_string();
        let done = inner.commit(scope, Transaction::from_iter([step])).await;
        let done = done.map_err(|error| error.context(key))?;
        reads.extend_from_slice(done.reads());
        outcomes.push(done.into_outcome());
        sleep(Duration::from_millis(1)).await;
    }
    Ok(Committed::new(outcomes, reads))
});

#[test]
fn x1_to_x5_and_the_model_reject_a_transaction_that_is_made_key_by_key() {
    for (rule, reason) in [
        ("x1_failed_checks", "NotAnInteger"),
        ("x1_an_error", "the entries"),
        ("x2_an_auditor", "the total"),
        ("x2_single_reads", "after its peer's"),
        ("x3_a_commits", "a batch had"),
        ("x4_a_fence_guards", "the value"),
        ("x5_a_reconcile_that_fits", "the batch"),
        ("model", "the backend and the model differ"),
    ] {
        assert_rejected(with::<KeyByKey>(), rule, reason);
    }
}

#[test]
fn x2_rejects_reads_that_come_after_the_writes() {
    committer!(ReadsLate, |inner, scope, transaction| {
        let read = transaction.steps().iter().filter(|step| step.reads);
        let again = Transaction::from_iter(read.map(|step| Step::read(step.key.clone())));
        let done = inner.commit(scope, transaction).await?;
        let reads = inner.commit(scope, again).await?.reads().to_vec();
        Ok(Committed::new(done.outcomes().to_vec(), reads))
    });
    assert_rejected(with::<ReadsLate>(), "x2_reads_see", "the reads");
    assert_rejected(with::<ReadsLate>(), "x6_", "a read of an absent key");
}

#[test]
fn x2_rejects_checks_that_hold_only_for_written_keys() {
    committer!(Skews, |inner, scope, mut transaction| {
        for step in transaction.steps_mut() {
            if step.write.action == Action::None {
                step.write.condition = Condition::Always;
            }
        }
        inner.commit(scope, transaction).await
    });
    assert_rejected(with::<Skews>(), "x2_a_check_guards", "two rivals");
}

#[test]
fn x3_rejects_a_history_without_the_ends_of_commits() {
    let unmarked = tampered(|updates| {
        let unmark = |update| match update {
            Update::Event(event) => Update::Event(event.with_ends_commit(true)),
            other => other,
        };
        updates.map_ok(unmark).boxed()
    });
    assert_rejected(unmarked.clone(), "x3_a_batch", "the keys of a batch");
    assert_rejected(unmarked, "model", "which events end");
}

#[test]
fn x4_rejects_a_token_that_passes_through_a_double() {
    committer!(Rounds, |inner, scope, mut transaction| {
        for step in transaction.steps_mut() {
            if let Condition::AtMost(token) = &mut step.write.condition {
                *token = *token as f64 as i64;
            }
        }
        inner.commit(scope, transaction).await
    });
    assert_rejected(with::<Rounds>(), "x4_a_fence_stops", "a sound transaction");
}

#[test]
fn x6_rejects_a_fixture_that_claims_a_refusal_and_makes_none() {
    let lenient = Fixture::in_process("broken", memory).refuses_several_keys();
    assert_rejected(lenient, "x6_", "must fail with Unsupported");
}

#[test]
fn w8_rejects_a_swap_that_ignores_its_condition() {
    committer!(Blind, |inner, scope, mut transaction| {
        transaction.steps_mut()[0].write.condition = Condition::Always;
        inner.commit(scope, transaction).await
    });
    assert_rejected(with::<Blind>(), "w8_an_update_that_always", "an update won");
}

#[derive(Debug)]
struct Rescanned(fn(Scan) -> Scan);

impl Layer for Rescanned {
    fn scan(&self, inner: &Inner, scan: Scan) -> BoxStream<'static, Result<Item>> {
        inner.scan(self.0(scan))
    }
}

fn rescanned(change: fn(Scan) -> Scan) -> Fixture {
    Fixture::in_process("broken", move |it| Rescanned(change).over(&memory(it)))
}

#[test]
fn l4_and_the_model_reject_a_listing_that_only_goes_forward() {
    let forward = rescanned(|scan| scan.with_direction(Direction::Forward));
    assert_rejected(forward.clone(), "l4_a_listing_starts", "reversed");
    assert_rejected(forward, "model", "the answer to Page");
}

#[test]
fn l3_rejects_a_prefix_that_a_whole_kind_ignores() {
    let whole = rescanned(|scan| Scan::of_kind(scan.kind(), "", scan.detail()));
    assert_rejected(whole, "l3_a_prefix_over", "the values that came");
}

#[test]
fn e8_rejects_checkpoints_that_are_keys_like_any_other() {
    #[derive(Debug, Default)]
    struct Ordinary;

    fn elsewhere(scope: &Scope) -> Scope {
        match checkpoints::is_scope(scope) {
            true => Scope::namespace("ordinary").unwrap(),
            false => scope.clone(),
        }
    }

    impl Layer for Ordinary {
        fn get<'a>(
            &'a self,
            inner: &'a Inner,
            scope: &'a Scope,
            key: &'a str,
        ) -> Reply<'a, Option<Entry>> {
            Reply::later(async { inner.get(&elsewhere(scope), key).await })
        }

        fn commit<'a>(
            &'a self,
            inner: &'a Inner,
            scope: &'a Scope,
            transaction: Transaction<'a>,
        ) -> Reply<'a, Committed> {
            Reply::later(async { inner.commit(&elsewhere(scope), transaction).await })
        }
    }
    assert_rejected(with::<Ordinary>(), "e8_saving", "the events");
    assert_rejected(with::<Ordinary>(), "e8_a_checkpoint_holds_events", "lagged");
    assert_rejected(with::<Ordinary>(), "e8_a_checkpoint_holds_bytes", "lagged");
}
