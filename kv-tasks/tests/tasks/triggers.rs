use crate::backends::{on_every_backend, patient};
use crate::{assert_mentions, failure, output, runner, task};
use kv_core::{ErrorKind, HistoryLimits, Options, Result, Scope, ScopedStore, Store};
use kv_tasks::{Ending, Precedence, Report, Runner, Stores, TaskRun};
use kv_testbed::{Nats, Redis};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

/// A flow that runs in the background.
pub(crate) struct Listener {
    reports: mpsc::UnboundedReceiver<Report>,
    stop: oneshot::Sender<()>,
    run: JoinHandle<Result<Ending>>,
}

impl Listener {
    pub(crate) async fn start(runner: Runner) -> Self {
        let (sender, mut reports) = mpsc::unbounded_channel();
        let (stop, stopped) = oneshot::channel();
        let observe = move |report| drop(sender.send(report));
        let run = tokio::spawn(async move { runner.run_until(stopped, observe).await });
        match reports.recv().await {
            Some(Report::Listening) => Self { reports, stop, run },
            other => panic!("{other:?} {:?}", run.await),
        }
    }

    pub(crate) async fn next(&mut self) -> TaskRun {
        match tokio::time::timeout(Duration::from_secs(120), self.reports.recv()).await {
            Ok(Some(Report::Ran(run))) => run,
            other => panic!("{other:?}"),
        }
    }

    pub(crate) async fn stop(self) {
        self.stop.send(()).unwrap();
        assert_eq!(self.run.await.unwrap().unwrap(), Ending::Stopped);
    }
}

fn trigger(store: &Store, fields: &str) -> Runner {
    task(store, "kv_storage_trigger", fields)
}

fn workflow(store: &Store, id: &str) -> ScopedStore {
    store.scope(Scope::workflow(id).unwrap())
}

#[tokio::test]
async fn a_trigger_hears_workflow_ids_of_any_form_and_emits_the_nodes_shape() {
    on_every_backend(async |_, store| {
        let mut listener = Listener::start(trigger(&store, "specifier: ' 41, aB3xZ ,'")).await;
        let mut expect = async |mut fields: Json| {
            let output = listener.next().await.output;
            for (name, value) in [
                ("scope", "WORKFLOW"),
                ("specifier", "aB3xZ"),
                ("key", "user:1"),
            ] {
                fields[name] = value.into();
            }
            fields["timestamp"] = output["timestamp"].as_u64().unwrap().into();
            if fields["expiresAt"].is_null() {
                let deadline = output["expiresAt"].as_u64().unwrap();
                assert!(deadline > 1_000_000_000_000 && deadline < 100_000_000_000_000);
                fields["expiresAt"] = deadline.into();
            }
            assert_eq!(output, fields);
        };
        workflow(&store, "4").put("other", "1").await.unwrap();
        let watched = workflow(&store, "aB3xZ");
        watched.put_json("user:1", "a").await.unwrap();
        expect(json!({"eventType": "added", "val": "a", "expiresAt": -1})).await;
        watched.put("user:1", "[2]").await.unwrap();
        expect(json!({"eventType": "updated", "val": [2], "oldVal": "a", "expiresAt": -1})).await;
        watched.delete("user:1").await.unwrap();
        expect(json!({"eventType": "deleted", "val": [2], "expiresAt": -1})).await;
        watched
            .put("user:1", "3")
            .ttl(Duration::from_millis(20))
            .await
            .unwrap();
        expect(json!({"eventType": "added", "val": 3})).await;
        expect(json!({"eventType": "deleted", "reason": "expired", "val": 3})).await;

        workflow(&store, "41").put("k", b"\xff").await.unwrap();
        let binary = listener.next().await.output;
        assert_eq!(
            (&binary["val"], &binary["valBase64"]),
            (&json!(null), &json!("/w=="))
        );
        listener.stop().await;
    })
    .await;
}

#[tokio::test]
async fn scopes_and_event_types_select_their_events() {
    let scopes = [
        "execution:1",
        "execution:2",
        "workflow:1",
        "instance:far",
        "instance",
        "cluster",
    ];
    for (fields, expected) in [
        (
            "scope: all, eventType: edited",
            &["1", "2", "1", "far", "near", ""][..],
        ),
        (
            "scope: EXECUTION, eventType: [added, deleted]",
            &["1", "1", "2", "2"],
        ),
        ("scope: EXECUTION, specifier: [2]", &["2", "2", "2"]),
        ("scope: INSTANCE, event_type: Added", &["near"]),
        ("scope: CLUSTER, eventType: 'updated, deleted'", &["", ""]),
    ] {
        let options = Options::new().instance("near").unwrap();
        let store = kv_memory::Builder::new().options(options).open();
        let mut listener = Listener::start(trigger(&store, fields)).await;
        // A second round shows that nothing else came after the first.
        for key in ["first", "second"] {
            for scope in scopes {
                let scoped = store.scope(scope.parse().unwrap());
                scoped.increment(key).await.unwrap();
                scoped.increment(key).await.unwrap();
                scoped.delete(key).await.unwrap();
            }
            for specifier in expected {
                let output = listener.next().await.output;
                assert_eq!(
                    (&output["specifier"], &output["key"]),
                    (&json!(specifier), &json!(key)),
                    "{fields}"
                );
            }
        }
        listener.stop().await;
    }
}

#[tokio::test]
async fn a_restart_misses_nothing_and_each_event_has_its_own_execution() {
    let flow = "
- kv_storage_trigger: {name: change, specifier: source, checkpoint: c}
- kv_storage: {name: count, operation: incrementValue, scope: EXECUTION, key: k}";
    on_every_backend(async |_, store| {
        Listener::start(runner(flow, store.clone()))
            .await
            .stop()
            .await;
        for keys in [["a", "b"], ["c", "d"]] {
            for key in keys {
                workflow(&store, "source").put(key, "1").await.unwrap();
            }
            let mut listener = Listener::start(runner(flow, store.clone())).await;
            for key in keys {
                assert_eq!(listener.next().await.output["key"], key);
                assert_eq!(listener.next().await.output, json!({"val": [1]}));
            }
            listener.stop().await;
        }
    })
    .await;
}

#[tokio::test]
async fn the_event_of_a_failed_execution_comes_again() {
    let flow = "
- kv_storage_trigger: {name: change, specifier: source, checkpoint: c}
- kv_storage: {name: count, operation: incrementValue, key: '{{input.key}}.{{event.meta.revision}}'}";
    let store = kv_memory::open();
    Listener::start(runner(flow, store.clone()))
        .await
        .stop()
        .await;
    let key = format!(
        "k.{}",
        workflow(&store, "source").put("k", "1").await.unwrap()
    );
    workflow(&store, "w").put(&key, "text").await.unwrap();
    let failing = Listener::start(runner(flow, store.clone())).await;
    assert_eq!(
        failing.run.await.unwrap().unwrap_err().kind(),
        ErrorKind::NotAnInteger
    );

    output(task(
        &store,
        "kv_storage",
        &format!("operation: deleteValue, key: {key}"),
    ))
    .await;
    let mut listener = Listener::start(runner(flow, store.clone())).await;
    assert_eq!(listener.next().await.output["key"], "k");
    listener.stop().await;
}

#[tokio::test]
async fn a_lagged_checkpoint_fails_the_run_and_is_kept() {
    let options = Options::new().history(HistoryLimits::new(10, u64::MAX));
    let store = kv_memory::Builder::new().options(options).open();
    let flow = trigger(&store, "scope: ALL, checkpoint: c");
    Listener::start(flow.clone()).await.stop().await;
    for _ in 0..2000 {
        store.cluster().increment("k").await.unwrap();
    }
    for _ in 0..2 {
        let error = flow
            .run_until(std::future::pending::<()>(), drop)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Lagged);
        assert_mentions(&error, &["checkpoint \"c\"", "namespace:kv.checkpoints"]);
    }
}

#[tokio::test]
async fn a_flow_without_end_is_not_collected() {
    let error = failure(trigger(&kv_memory::open(), "scope: ALL")).await;
    assert_mentions(&error, &["run_until"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trigger_carries_on_after_its_server_is_killed_and_restarted() {
    let redis = Redis::builder().durable().start().unwrap();
    let nats = Nats::builder().durable().start().unwrap();
    let crash_redis = || redis.kill().and_then(|()| redis.restart()).unwrap();
    let crash_nats = || nats.kill().and_then(|()| nats.restart()).unwrap();
    for (url, crash) in [
        (redis.url(), &crash_redis as &dyn Fn()),
        (nats.url(), &crash_nats),
    ] {
        let connect = || {
            Stores::new(&url, Precedence::Replace)
                .unwrap()
                .options(patient())
        };
        let flow = "- kv_storage_trigger: {name: t, scope: CLUSTER, checkpoint: c}";
        let mut listener = Listener::start(runner(flow, connect())).await;
        for key in ["before", "between", "after"] {
            if key != "before" {
                crash();
            }
            let set = format!(
                "- kv_storage: {{name: t, operation: setValue, scope: CLUSTER, key: {key}, val: 1, ttl: 1h}}"
            );
            output(runner(&set, connect())).await;
            assert_eq!(listener.next().await.output["key"], key);
        }
        listener.stop().await;
    }
}

#[tokio::test]
async fn on_error_skip_goes_past_an_event_that_would_fail_for_ever() {
    let flow = |on_error| {
        format!(
            "- kv_storage_trigger: {{name: t, specifier: source, checkpoint: c, {on_error}}}
- kv_storage: {{name: set, operation: setValue, key: '{{{{input.val.id}}}}', val: 1}}"
        )
    };
    let store = kv_memory::open();
    let start = |on_error| Listener::start(runner(&flow(on_error), store.clone()));
    let failing = start("").await;
    let source = workflow(&store, "source");
    source.put("bad", "{}").await.unwrap();
    source.put("good", r#"{"id": 1}"#).await.unwrap();
    let error = failing.run.await.unwrap().unwrap_err();
    assert_mentions(
        &error,
        &["input.val.id is not set", "\"bad\"", "on_error: skip"],
    );

    let mut skipping = start("on_error: skip").await;
    let Some(Report::Skipped { error, .. }) = skipping.reports.recv().await else {
        panic!("nothing was skipped");
    };
    assert_mentions(&error, &["\"bad\" in workflow:source", "is not set"]);
    assert_eq!(skipping.next().await.output["key"], "good");
    skipping.stop().await;

    source.put("later", r#"{"id": 2}"#).await.unwrap();
    assert_eq!(start("").await.next().await.output["key"], "later");
}

#[tokio::test]
async fn on_error_skip_loses_no_event_to_a_store_that_is_down() {
    let redis = Redis::start().unwrap();
    let down = kv_testbed::Proxy::start(redis.address()).unwrap();
    down.refuse();
    let flow = format!(
        "- kv_storage_trigger: {{name: t, scope: CLUSTER, on_error: skip}}
- kv_storage: {{name: get, key: k, url: '{}', retry: {{max_attempts: 1}}}}",
        redis.url_via(&down)
    );
    let stores = Stores::new("memory:", Precedence::Fallback).unwrap();
    let stores = stores.options(Options::new().timeout(Duration::from_millis(200)));
    let store = stores.open(Default::default()).await.unwrap();
    let listener = Listener::start(runner(&flow, stores)).await;
    store.cluster().put("k", "1").await.unwrap();
    let error = listener.run.await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
}
