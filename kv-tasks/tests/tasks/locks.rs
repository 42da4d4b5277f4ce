use crate::backends::{let_pass, on_every_backend};
use crate::flaky::Step::{PassWrite, RefuseData, RefuseOther, RefuseWrite};
use crate::flaky::flaky;
use crate::{assert_mentions, failure, last, names, output, runner, task};
use futures::future::join_all;
use kv_core::{ErrorKind, Store};
use kv_lock::Lock;
use kv_tasks::{Branch, Ending, Report, Runner};
use serde_json::json;
use std::future::pending;
use std::ops::ControlFlow;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, advance};

fn lock(store: &Store, fields: &str) -> Runner {
    task(store, "concurrency_lock", fields)
}

async fn is_held(store: &Store, id: &str) -> bool {
    Lock::new(store, id)
        .unwrap()
        .status()
        .await
        .unwrap()
        .is_held()
}

#[tokio::test]
async fn of_many_contenders_exactly_one_is_idle() {
    on_every_backend(async |_, store| {
        let runs = join_all((0..16).map(|_| last(lock(&store, "")))).await;
        let idle = runs.iter().filter(|run| run.branch == Some(Branch::Idle));
        assert_eq!(idle.count(), 1);
    })
    .await;
}

#[tokio::test]
async fn both_outputs_have_the_nodes_shape() {
    let store = kv_memory::open();
    let minute = || {
        let now = jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::now());
        now.to_string()[..16].replace('-', "/").replace('T', " ")
    };
    let before = minute();
    let check = lock(&store, "workflowId: 42, namespace: 'workflows:executions'");
    let (idle, running) = (output(check.clone()).await, output(check).await);
    for update in [&idle["lastUpdate"], &running["lastUpdate"]] {
        assert!(*update == before || *update == minute(), "{update}");
    }
    assert_eq!(
        running,
        json!({"workflowId": "42", "lastUpdate": running["lastUpdate"]})
    );
    assert!(
        idle["lease"].is_string() && idle["token"].is_u64(),
        "{idle}"
    );
    assert_eq!(idle.as_object().unwrap().len(), 4);
}

#[tokio::test]
async fn test_mode_neither_takes_nor_disturbs_the_lock() {
    let flow = "
- concurrency_lock: {name: lock, ignoreInTestMode: true}
- concurrency_lock: {name: renew, operation: keepAlive}
- concurrency_lock: {name: release, operation: release, lease: '{{tasks.lock.lease}}'}";
    on_every_backend(async |_, store| {
        for held in [false, true] {
            let runs = runner(flow, store.clone())
                .test_mode(true)
                .run()
                .await
                .unwrap();
            assert_eq!(names(&runs), ["lock", "renew", "release"]);
            assert!(runs.iter().all(|run| run.output["testMode"] == true));
            assert_eq!(runs[0].output["token"], json!(null));
            assert_eq!(is_held(&store, "w").await, held);
            output(lock(&store, "")).await;
        }
        for check in [
            lock(&store, "").test_mode(true),
            runner(flow, store.clone()),
        ] {
            assert_eq!(last(check).await.branch, Some(Branch::Running));
        }
    })
    .await;
}

#[tokio::test]
async fn only_the_current_lease_renews_or_releases() {
    on_every_backend(async |_, store| {
        let with = |operation: &str, taken: &serde_json::Value| {
            lock(
                &store,
                &format!("operation: {operation}, lease: '{{{{input.lease}}}}'"),
            )
            .event(taken.clone())
        };
        let old = output(lock(&store, "ttl: 20ms")).await;
        let_pass(&store, Duration::from_millis(20)).await;
        assert_mentions(&failure(with("keep_alive", &old)).await, &["is lost"]);
        let current = output(lock(&store, "")).await;

        assert_mentions(
            &failure(lock(&store, "operation: release")).await,
            &["no such lock"],
        );
        assert_eq!(output(with("release", &old)).await["state"], "not_owned");
        assert_mentions(&failure(with("keep_alive", &old)).await, &["someone else"]);
        assert!(is_held(&store, "w").await);

        assert_eq!(
            output(with("keep_alive", &current)).await["state"],
            "renewed"
        );
        assert_eq!(output(with("release", &current)).await["state"], "released");
        assert!(!is_held(&store, "w").await);
    })
    .await;
}

#[tokio::test]
async fn keep_alive_renews_for_its_own_ttl() {
    let store = kv_memory::open();
    let flow = "
- concurrency_lock: {name: lock}
- concurrency_lock: {name: renew, operation: keep_alive, ttl: 1ms}";
    output(runner(flow, store.clone())).await;
    let_pass(&store, Duration::from_millis(1)).await;
    assert!(!is_held(&store, "w").await);
}

#[tokio::test]
async fn a_failed_task_releases_the_locks_of_its_own_run() {
    let flow = "
- concurrency_lock: {name: first, workflow_id: a}
- concurrency_lock: {name: second, workflow_id: b}
- concurrency_lock: {name: third, workflow_id: c}
- kv_storage: {name: fail, depends_on: [third.running], operation: getValue, key: '{{event.data.no}}'}";
    on_every_backend(async |_, store| {
        output(lock(&store, "workflow_id: c")).await;
        let error = failure(runner(flow, store.clone())).await;
        assert_mentions(&error, &["flow.yaml:5", "\"fail\"", "event.data.no"]);
        for (id, held) in [("a", false), ("b", false), ("c", true)] {
            assert_eq!(is_held(&store, id).await, held);
        }
    })
    .await;
}

#[tokio::test]
async fn a_stop_releases_the_lock_and_runs_no_further_task() {
    let store = kv_memory::open();
    let flow = "
- concurrency_lock: {name: lock}
- kv_storage: {name: work, operation: incrementValue, scope: CLUSTER, key: k}";
    let (runner, stop) = (runner(flow, store.clone()), Notify::new());
    let ending = runner
        .run_until(stop.notified(), |_| stop.notify_one())
        .await;
    assert_eq!(ending.unwrap(), Ending::Stopped);
    assert!(!is_held(&store, "w").await);
    assert_eq!(store.cluster().get("k").await.unwrap(), None);
}

#[tokio::test]
async fn of_several_locks_a_release_picks_the_named_one_or_the_workflows() {
    let flow = |first: &str, release: &str| {
        format!(
            "
- concurrency_lock: {{name: first, workflow_id: {first}}}
- concurrency_lock: {{name: second, workflow_id: b}}
- concurrency_lock: {{name: release, operation: release, {release}}}"
        )
    };
    for (first, release, released) in [("a", "workflow_id: b", "b"), ("w", "", "w")] {
        let done = output(runner(&flow(first, release), kv_memory::open())).await;
        assert_eq!(done, json!({"workflowId": released, "state": "released"}));
    }
    let unclear = failure(runner(&flow("a", ""), kv_memory::open())).await;
    assert_mentions(&unclear, &["several locks"]);
}

const GUARDED: &str = "
- concurrency_lock: {name: lock}
- kv_storage: {name: work, operation: incrementValue, scope: CLUSTER, key: k}
- concurrency_lock: {name: release, operation: release}";

#[tokio::test(start_paused = true)]
async fn a_lock_is_renewed_while_a_task_retries_for_longer_than_its_ttl() {
    let (store, started) = (kv_memory::open(), Instant::now());
    let released = output(runner(GUARDED, flaky(&store, &[RefuseData; 9]))).await;
    assert!(started.elapsed() > 4 * kv_lock::DEFAULT_TTL);
    assert_eq!(released["state"], "released");
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_outlasts_the_lock_fails_the_run_before_the_lock_is_free() {
    let store = kv_memory::open();
    let script = [&[PassWrite][..], &[RefuseWrite; 1000]].concat();
    let error = failure(runner(GUARDED, flaky(&store, &script))).await;
    assert_mentions(&error, &["\"work\"", "is lost", "could not be renewed"]);
    assert_mentions(&error, &["the store is down"]);
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert!(is_held(&store, "w").await);
}

#[tokio::test(start_paused = true)]
async fn no_task_runs_after_a_stall_has_cost_the_lock() {
    let inherited = GUARDED.replacen("lock}", "lock, operation: keep_alive, lease: LEASE}", 1);
    for flow in [GUARDED, &inherited] {
        let store = kv_memory::open();
        let mut flow = flow.to_owned();
        if flow.contains("LEASE") {
            flow = flow.replace(
                "LEASE",
                &output(lock(&store, "")).await["lease"].to_string(),
            );
        }
        let stall = |report| async move {
            assert!(matches!(report, Report::Ran(run) if run.task == "lock"));
            advance(2 * kv_lock::DEFAULT_TTL).await;
            ControlFlow::Continue(())
        };
        let runner = runner(&flow, store.clone());
        let error = runner.run_exact(pending::<()>(), stall).await.unwrap_err();
        assert_mentions(&error, &["\"work\"", "is lost", "expired"]);
        assert_eq!(store.cluster().get("k").await.unwrap(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_after_the_release_needs_no_lock() {
    let flow = "
- concurrency_lock: {name: lock}
- concurrency_lock: {name: release, operation: release}
- kv_storage: {name: work, operation: incrementValue, scope: CLUSTER, key: k}";
    let store = flaky(&kv_memory::open(), &[RefuseData; 9]);
    assert_eq!(output(runner(flow, store)).await, json!({"val": [1]}));
}

#[tokio::test(start_paused = true)]
async fn a_lock_is_renewed_while_a_task_on_another_lock_retries() {
    let flow = "
- concurrency_lock: {name: lock}
- concurrency_lock: {name: second, namespace: other}
- concurrency_lock: {name: free, operation: release, namespace: other}
- concurrency_lock: {name: release, operation: release, namespace: executions}";
    // The second check is refused, or else its release.
    for passed in [1, 2] {
        let script = [&vec![PassWrite; passed][..], &[RefuseOther; 9]].concat();
        let started = Instant::now();
        let released = output(runner(flow, flaky(&kv_memory::open(), &script))).await;
        let took = started.elapsed();
        assert!(took > kv_lock::DEFAULT_TTL, "{passed}: {took:?}");
        assert_eq!(released["state"], "released");
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_retries_on_after_the_loss_of_another_lock() {
    let flow = "
- concurrency_lock: {name: lock, workflow_id: brief, ttl: 100ms}
- concurrency_lock: {name: second}
- concurrency_lock: {name: release, operation: release}";
    let script = [&[PassWrite; 2][..], &[RefuseWrite; 11]].concat();
    let released = output(runner(flow, flaky(&kv_memory::open(), &script))).await;
    assert_eq!(released, json!({"workflowId": "w", "state": "released"}));
}
