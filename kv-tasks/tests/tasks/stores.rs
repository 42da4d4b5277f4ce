use crate::backends::patient;
use crate::{assert_mentions, failure, output, runner, task};
use kv_core::{Bucket, ErrorKind};
use kv_tasks::{Precedence, Report, Stores};
use kv_testbed::{Proxy, Redis};
use serde_json::json;

const COUNT: &str =
    "- kv_storage: {name: count, operation: incrementValue, scope: CLUSTER, key: k}\n";

fn count_at(fields: &str) -> String {
    format!(
        "- kv_storage: {{name: t, operation: incrementValue, scope: CLUSTER, key: k, {fields}}}"
    )
}

fn memory(precedence: Precedence) -> Stores {
    Stores::new("memory:", precedence)
        .unwrap()
        .options(patient())
}

async fn is_untouched(stores: &Stores) -> bool {
    let store = stores.open(Bucket::default()).await.unwrap();
    store.cluster().get("k").await.unwrap().is_none()
}

#[tokio::test]
async fn a_task_with_its_own_url_or_bucket_has_its_own_data() {
    let folder = tempfile::tempdir().unwrap();
    let file = format!("url: 'sqlite:{}'", folder.path().join("kv.db").display());
    let stores = memory(Precedence::Fallback);
    for (fields, count) in [
        (&*file, 1),
        ("bucket: other", 1),
        ("", 1),
        (&*file, 2),
        ("url: 'memory:'", 2),
    ] {
        let counted = output(runner(&count_at(fields), stores.clone())).await;
        assert_eq!(counted, json!({"val": [count]}), "{fields}");
    }
}

#[tokio::test]
async fn another_server_than_kv_stores_is_refused_before_anything_runs() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kv.db");
    let stores = memory(Precedence::Exclusive);
    let flow = runner(
        &[COUNT, &count_at("url: '{{env.URL}}'")].concat(),
        stores.clone(),
    );
    let error = failure(flow.env([("URL", format!("sqlite:{}", path.display()))])).await;
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_mentions(&error, &["flow.yaml:2", "ambiguous", "--store"]);
    assert!(is_untouched(&stores).await && !path.exists());
}

#[tokio::test]
async fn a_wrong_url_or_login_is_found_before_anything_runs_and_shows_no_password() {
    let redis = Redis::builder().password("right").start().unwrap();
    let at = redis.address();
    for (url, cause) in [
        (String::new(), "blank"),
        (format!("http://:hunter2@{at}"), "scheme"),
        (format!("redis://:hunter2@{at}x"), "port"),
        (format!("redis://:hunter2@{at}?shard=2"), "shard"),
        (format!("redis://:hunter2@{at}"), "task \"t\""),
    ] {
        let stores = memory(Precedence::Fallback);
        let flow = runner(
            &[COUNT, &count_at(&format!("url: '{url}'"))].concat(),
            stores.clone(),
        );
        let error = failure(flow.clone()).await;
        assert_mentions(&error, &["flow.yaml:2", cause]);
        let shown = format!(
            "{error:?} {flow:?} {:?}",
            Stores::new(&url, Precedence::Replace)
        );
        assert!(!shown.contains("hunter2"), "{shown}");
        assert!(is_untouched(&stores).await);
    }
}

#[tokio::test]
async fn a_server_that_is_down_at_the_start_is_waited_for() {
    let redis = Redis::start().unwrap();
    let proxy = Proxy::start(redis.address()).unwrap();
    proxy.refuse();
    let stores = Stores::new(redis.url_via(&proxy), Precedence::Replace).unwrap();
    let runner = runner(&count_at("retry: {initial_backoff: 10ms}"), stores);
    let mut counted = None;
    let observe = |report| match report {
        Report::Ran(run) => counted = Some(run.output),
        _ => proxy.heal(),
    };
    runner
        .run_until(std::future::pending::<()>(), observe)
        .await
        .unwrap();
    assert_eq!(counted, Some(json!({"val": [1]})));
}

#[tokio::test]
async fn a_handle_reaches_no_other_bucket() {
    let elsewhere = task(
        &kv_memory::open(),
        "nats_kv_store",
        "operation: list, bucket: other",
    );
    assert_mentions(&failure(elsewhere).await, &["other", "URL"]);
}
