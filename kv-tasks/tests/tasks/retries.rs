use crate::flaky::Step::{BreakListing, LoseAnswer, PassWrite, RefuseWrite};
use crate::flaky::flaky;
use crate::{assert_mentions, failure, output, task};
use kv_core::{ErrorKind, Store};
use kv_tasks::{Ending, Report, Runner};
use serde_json::json;
use std::time::Duration;

fn count(store: &Store, fields: &str) -> Runner {
    let fields = format!("operation: incrementValue, scope: CLUSTER, key: k, {fields}");
    task(store, "kv_storage", &fields)
}

#[tokio::test(start_paused = true)]
async fn by_default_there_are_ten_attempts_and_the_wait_doubles_from_a_second() {
    let runner = count(&flaky(&kv_memory::open(), &[RefuseWrite; 10]), "");
    let mut delays = Vec::new();
    let observe = |report| match report {
        Report::Retrying { delay, .. } => delays.push(delay.as_secs_f64()),
        other => panic!("{other:?}"),
    };
    let error = runner
        .run_until(std::future::pending::<()>(), observe)
        .await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(delays.len(), 9);
    for (delay, doublings) in delays.into_iter().zip(0..) {
        assert!(
            (1.0..=2.0).contains(&(delay / 2_f64.powi(doublings))),
            "{delay}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn null_attempts_outlast_any_outage_and_count_once() {
    let store = flaky(&kv_memory::open(), &[RefuseWrite; 200]);
    let counted = output(count(
        &store,
        "retry: {max_attempts: null, initial_backoff: 5ms}",
    ))
    .await;
    assert_eq!(counted, json!({"val": [1]}));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_got_no_answer_is_not_repeated() {
    let store = kv_memory::open();
    let error = failure(count(&flaky(&store, &[LoseAnswer]), "")).await;
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(
        store.cluster().get("k").await.unwrap().unwrap().value(),
        "1"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_the_wait_for_a_retry() {
    let runner = count(
        &flaky(&kv_memory::open(), &[RefuseWrite]),
        "retry: {initial_backoff: 1h}",
    );
    let ending = runner.run_until(tokio::time::sleep(Duration::from_secs(1)), drop);
    assert_eq!(ending.await.unwrap(), Ending::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_fails_midway_is_never_returned_short() {
    let store = kv_memory::open();
    for key in ["a", "b"] {
        store.cluster().put(key, "1").await.unwrap();
    }
    for (kind, fields) in [
        ("nats_kv_store", "operation: list, bucket: kv"),
        (
            "nats_kv_store",
            "operation: list, bucket: kv, include_values: true",
        ),
        ("kv_storage", "operation: listAllScopeKeys, scope: CLUSTER"),
        ("kv_storage", "operation: listAllKeyValues, scope: CLUSTER"),
        ("kv_storage", "operation: listAllKeyValuesInAllScopes"),
    ] {
        let broken = || flaky(&store, &[BreakListing]);
        let once = format!("{fields}, retry: {{max_attempts: 1}}");
        assert_mentions(
            &failure(task(&broken(), kind, &once)).await,
            &["the store is down"],
        );
        let whole = output(task(&store, kind, fields)).await;
        assert_eq!(output(task(&broken(), kind, fields)).await, whole);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retried_reconcile_reports_the_writes_of_every_attempt() {
    let store = flaky(&kv_memory::open(), &[PassWrite, RefuseWrite]);
    let fields = "operation: put, bucket: kv, entries: [{key: a, value: 1}, {key: b, value: 2}]";
    let done = output(task(&store, "nats_kv_store", fields)).await;
    assert_eq!(
        done,
        json!({"put": ["a", "b"], "deleted": [], "unchanged": 0})
    );
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_cannot_be_released_after_a_failure_is_named() {
    let store = flaky(
        &kv_memory::open(),
        &[PassWrite, LoseAnswer, RefuseWrite, RefuseWrite, RefuseWrite],
    );
    let flow = "
- concurrency_lock: {name: lock}
- kv_storage: {name: count, operation: incrementValue, key: k}";
    let error = failure(crate::runner(flow, store)).await;
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert_mentions(&error, &["no answer", "may stay until its TTL ends"]);
}

#[tokio::test(start_paused = true)]
async fn a_trigger_subscribes_again_if_taking_its_checkpoint_got_no_answer() {
    let store = flaky(&kv_memory::open(), &[LoseAnswer]);
    let runner = task(&store, "kv_storage_trigger", "scope: ALL, checkpoint: c");
    let mut reports = Vec::new();
    let stop = tokio::time::sleep(Duration::from_secs(10));
    runner
        .run_until(stop, |report| reports.push(report))
        .await
        .unwrap();
    assert!(matches!(
        reports[..],
        [Report::Retrying { .. }, Report::Listening]
    ));
}
