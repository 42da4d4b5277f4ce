use crate::backends::{let_pass, on_every_backend};
use crate::{assert_mentions, failure, output, task};
use futures::future::join_all;
use kv_core::{ErrorKind, Scope, Store};
use kv_tasks::Runner;
use serde_json::{Value as Json, json};
use std::time::Duration;

fn node(store: &Store, operation: &str, fields: &str) -> Runner {
    task(
        store,
        "kv_storage",
        &format!("operation: {operation}, {fields}"),
    )
}

async fn run(store: &Store, operation: &str, fields: &str) -> Json {
    output(node(store, operation, fields)).await
}

async fn ttl_of(store: &Store, key: &str) -> Option<u64> {
    let workflow = store.scope(Scope::workflow("w").unwrap());
    let entry = workflow.get(key).await.unwrap().unwrap();
    let ttl = entry
        .expires_at()?
        .saturating_duration_since(entry.written_at());
    Some(ttl.as_secs_f64().round() as u64)
}

#[tokio::test]
async fn a_value_keeps_its_json_type() {
    on_every_backend(async |_, store| {
        for val in [
            json!("5"),
            json!(5),
            json!(null),
            json!(""),
            json!([1.5, {"a": false}]),
            json!(Vec::from_iter((1..200).map(|n| 1.0 / f64::from(n)))),
        ] {
            let expected = json!({"val": [val]});
            assert_eq!(
                run(&store, "setValue", &format!("key: k, val: {val}")).await,
                expected
            );
            assert_eq!(run(&store, "getValue", "key: k").await, expected);
        }
        for deleted in [true, false] {
            assert_eq!(
                run(&store, "deleteValue", "key: k").await,
                json!({"deleted": deleted})
            );
        }
        assert_eq!(run(&store, "getValue", "key: k").await, json!({}));

        store.cluster().put("raw", "not JSON").await.unwrap();
        let raw = run(&store, "getValue", "key: raw, scope: cluster").await;
        assert_eq!(raw, json!({"val": ["not JSON"]}));
    })
    .await;
}

#[tokio::test]
async fn keys_that_end_alike_are_listed_apart_in_each_scope() {
    on_every_backend(async |_, store| {
        for fields in [
            "key: 'user:1', val: a",
            "key: 'order:1', val: 2",
            "key: e, val: 3, scope: Execution, specifier: 9",
            "key: i, val: 4, scope: INSTANCE",
            "key: c, val: 5, scope: CLUSTER",
        ] {
            run(&store, "setValue", &format!("{fields}, expire: false")).await;
        }
        output(task(&store, "concurrency_lock", "")).await;

        let keys = json!({"keys": ["order:1", "user:1"], "scope": "WORKFLOW", "specifier": "w"});
        assert_eq!(run(&store, "listAllScopeKeys", "").await, keys);
        let scope =
            |scope, id, entries| json!({"scope": scope, "specifier": id, "entries": entries});
        let workflow = scope("WORKFLOW", "w", json!({"user:1": ["a"], "order:1": [2]}));
        assert_eq!(run(&store, "listAllKeyValues", "").await, workflow);
        let empty = run(&store, "listAllKeyValues", "specifier: other").await;
        assert_eq!(empty, scope("WORKFLOW", "other", json!({})));
        let everything = json!({
            "WORKFLOW-w": workflow,
            "EXECUTION-9": scope("EXECUTION", "9", json!({"e": [3]})),
            "INSTANCE-node-1": scope("INSTANCE", "node-1", json!({"i": [4]})),
            "CLUSTER-": scope("CLUSTER", "", json!({"c": [5]})),
        });
        assert_eq!(
            run(&store, "listAllKeyValuesInAllScopes", "").await,
            everything
        );
    })
    .await;
}

#[tokio::test]
async fn a_permanent_overwrite_outlives_the_old_ttl() {
    on_every_backend(async |_, store| {
        run(&store, "setValue", "key: k, val: old, ttl: 300ms").await;
        run(&store, "setValue", "key: k, val: new, expire: false").await;
        for (key, val) in [("bare", "1"), ("quoted", "'1'")] {
            run(&store, "setValue", &format!("key: {key}, val: {val}")).await;
            let permanent = format!("key: {key}, expire: false");
            run(&store, "incrementValue", &permanent).await;
            assert_eq!(ttl_of(&store, key).await, None);
        }
        let_pass(&store, Duration::from_millis(300)).await;
        store.maintain(Default::default()).await.unwrap();
        assert_eq!(
            run(&store, "getValue", "key: k").await,
            json!({"val": ["new"]})
        );
    })
    .await;
}

#[tokio::test]
async fn a_value_is_gone_from_its_deadline_on() {
    on_every_backend(async |_, store| {
        run(&store, "setValue", "key: k, val: 7, ttl: 0.02").await;
        let_pass(&store, Duration::from_millis(20)).await;
        assert_eq!(run(&store, "getValue", "key: k").await, json!({}));
        assert_eq!(run(&store, "listAllScopeKeys", "").await["keys"], json!([]));
        assert_eq!(
            run(&store, "incrementValue", "key: k").await,
            json!({"val": [1]})
        );
    })
    .await;
}

#[tokio::test]
async fn writes_expire_after_a_minute_and_an_increment_restarts_the_ttl() {
    let store = kv_memory::open();
    run(&store, "setValue", "key: k, val: '1'").await;
    assert_eq!(ttl_of(&store, "k").await, Some(60));
    for (fields, ttl) in [("ttl: 1h", 3600), ("", 60)] {
        run(&store, "incrementValue", &format!("key: k, {fields}")).await;
        assert_eq!(ttl_of(&store, "k").await, Some(ttl));
    }
    run(&store, "incrementValue", "key: forever, expire: false").await;
    assert_eq!(ttl_of(&store, "forever").await, None);
}

#[tokio::test]
async fn increment_refuses_text_and_counts_exactly_past_two_to_the_53() {
    on_every_backend(async |_, store| {
        for (val, kind) in [
            (json!("abc"), ErrorKind::NotAnInteger),
            (json!(1.5), ErrorKind::NotAnInteger),
            (json!(i64::MAX), ErrorKind::Overflow),
            (json!(i64::MAX.to_string()), ErrorKind::Overflow),
        ] {
            run(&store, "setValue", &format!("key: k, val: {val}")).await;
            let error = failure(node(&store, "incrementValue", "key: k")).await;
            assert_eq!(error.kind(), kind);
            assert_mentions(&error, &["key \"k\""]);
            assert_eq!(
                run(&store, "getValue", "key: k").await,
                json!({"val": [val]})
            );
        }
        run(&store, "setValue", "key: k, val: 9007199254740992").await;
        let counted = run(&store, "incrementValue", "key: k").await;
        assert_eq!(counted, json!({"val": [9_007_199_254_740_993_i64]}));
    })
    .await;
}

#[tokio::test]
async fn racing_increments_of_a_quoted_number_each_count_once() {
    on_every_backend(async |_, store| {
        run(&store, "setValue", "key: k, val: '5'").await;
        let outputs = join_all((0..12).map(|_| run(&store, "incrementValue", "key: k"))).await;
        let mut counts: Vec<_> = outputs
            .iter()
            .map(|it| it["val"][0].as_i64().unwrap())
            .collect();
        counts.sort_unstable();
        assert_eq!(counts, Vec::from_iter(6..18));
    })
    .await;
}

#[tokio::test]
async fn each_execution_has_its_own_counter() {
    on_every_backend(async |_, store| {
        let count = node(&store, "incrementValue", "key: k, scope: EXECUTION");
        let resumed = count.clone().execution_id("17");
        for (runner, expected) in [(&count, 1), (&count, 1), (&resumed, 1), (&resumed, 2)] {
            assert_eq!(output(runner.clone()).await, json!({"val": [expected]}));
        }
    })
    .await;
}

#[tokio::test]
async fn a_value_too_deep_to_read_back_is_refused() {
    let store = kv_memory::open();
    let deepest = (0..127).fold(json!(0), |inner, _| json!([inner]));
    let set = |fields| node(&store, "setValue", fields).event(deepest.clone());
    output(set("key: k, val: '{{input}}'")).await;
    assert_mentions(
        &failure(set("key: k, val: ['{{input}}']")).await,
        &["127 levels"],
    );
    assert_eq!(run(&store, "getValue", "key: k").await["val"][0], deepest);
}

#[tokio::test]
async fn a_node_that_n8n_saved_without_its_defaults_has_them() {
    let store = kv_memory::open();
    run(&store, "setValue", "key: menu").await;
    assert_eq!(ttl_of(&store, "menu").await, Some(60));
    let got = output(task(&store, "kv_storage", "key: menu")).await;
    assert_eq!(got, json!({"val": [""]}));

    for (fields, specifier) in [
        ("scope: EXECUTION, executionId: '=17'", "17"),
        ("executionId: 17", "w"),
    ] {
        let listed = run(&store, "listAllScopeKeys", fields).await;
        assert_eq!(listed["specifier"], specifier);
    }
    let everything = run(&store, "listAllKeyValuesInAllScopes", "scope: ALL").await;
    assert_eq!(everything["WORKFLOW-w"]["entries"], json!({"menu": [""]}));
}

#[tokio::test]
async fn the_sign_of_an_n8n_expression_is_dropped_from_fields_and_never_from_data() {
    let store = kv_memory::open();
    let data = json!({"id": "menu", "n": 7, "formula": "=A1"});
    for (val, stored) in [
        ("'={{input.n}}'", json!(7)),
        ("'={{input.formula}}'", json!("=A1")),
        ("'=plain'", json!("plain")),
        ("'==A1'", json!("=A1")),
        ("{a: '=A1', b: '={{input.n}}'}", json!({"a": "=A1", "b": 7})),
    ] {
        let fields = format!("key: '={{{{input.id}}}}', ttl: '=90', val: {val}");
        output(node(&store, "setValue", &fields).event(data.clone())).await;
        assert_eq!(run(&store, "getValue", "key: menu").await["val"][0], stored);
    }
    let lock = task(&store, "concurrency_lock", "workflowId: '={{input.id}}'");
    assert_eq!(output(lock.event(data.clone())).await["workflowId"], "menu");
    let flowgen = task(
        &store,
        "nats_kv_store",
        "operation: get, bucket: kv, key: '={{input.id}}'",
    );
    assert_eq!(output(flowgen.event(data)).await["key"], "=menu");
}

#[tokio::test]
async fn steps_first_writes_and_rate_limits() {
    let store = kv_memory::open();
    let run = |fields: &str| output(task(&store, "kv_storage", fields));

    run("operation: setValue, key: n, val: '5'").await;
    let down = "operation: incrementValue, key: n, by: -3";
    assert_eq!(run(down).await, json!({"val": [2]}));
    assert_eq!(run(down).await, json!({"val": [-1]}));

    let first = run("operation: setIfAbsent, key: k, val: a").await;
    assert_eq!(first, json!({"val": ["a"], "created": true}));
    let second = run("operation: setIfAbsent, key: k, val: b").await;
    assert_eq!(second, json!({"val": ["a"], "created": false}));

    let call = "operation: rateLimit, key: r, limit: 1, window: 1h";
    let allowed = json!({"allowed": true, "remaining": 0, "retryAfter": 0});
    assert_eq!(run(call).await, allowed);
    let refused = run(call).await;
    assert_eq!(refused["allowed"], false);
    assert!((3000..=3600).contains(&refused["retryAfter"].as_u64().unwrap()));
}
