use crate::backends::patient;
use crate::{assert_mentions, failure, output, runner, task};
use kv_core::{Bucket, ErrorKind};
use kv_tasks::limits::MAX_OPEN_STORES;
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
        (format!("etcd://:hunter2@{at}"), "scheme"),
        (format!("http://:hunter2@{at}?shard=2"), "shard"),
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

#[tokio::test]
async fn the_stores_url_shows_no_password_and_still_leads_to_the_store() {
    let redis = Redis::builder().password("hunter2").start().unwrap();
    let flow = "- kv_storage: {name: t, operation: setValue, key: k, val: '{{store}}', url: '{{store.url}}'}";
    for precedence in [Precedence::Exclusive, Precedence::Fallback] {
        assert!(redis.url().contains("hunter2"));
        let stores = Stores::new(redis.url(), precedence).unwrap();
        let shown = output(runner(flow, stores.options(patient()))).await;
        assert_eq!(
            shown["val"][0]["url"],
            format!("redis://{}", redis.address())
        );
    }
}

#[tokio::test]
async fn a_templated_bucket_keeps_few_stores_open_and_loses_no_data() {
    let folder = tempfile::tempdir().unwrap();
    let descriptors = || {
        let open = std::fs::read_dir("/proc/self/fd").unwrap();
        let targets = open.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
        targets
            .filter(|target| {
                target.extension().is_some_and(|it| it == "db") && target.starts_with(folder.path())
            })
            .count()
    };
    let flow = count_at("url: '{{input.url}}', bucket: 'b{{input.n}}'");
    let runner = runner(&flow, memory(Precedence::Fallback));
    let mut at_the_limit = 0;
    for count in 1..=2 {
        for n in 1..=3 * MAX_OPEN_STORES {
            let file = format!("sqlite:{}/{n}.db", folder.path().display());
            for url in ["memory:", &file] {
                let counted = output(runner.clone().event(json!({"url": url, "n": n}))).await;
                assert_eq!(counted, json!({"val": [count]}));
            }
            if (count, n) == (1, MAX_OPEN_STORES) {
                at_the_limit = descriptors();
            }
        }
    }
    assert!(at_the_limit >= MAX_OPEN_STORES);
    let closed = || {
        anyhow::ensure!(descriptors() <= at_the_limit, "{} are open", descriptors());
        Ok(())
    };
    kv_testbed::wait_for("stores to close", closed).unwrap();
}

#[tokio::test]
async fn a_task_that_stores_nothing_creates_no_bucket() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kv.db");
    let stores = Stores::new(format!("sqlite:{}", path.display()), Precedence::Replace).unwrap();
    let get = "- kv_storage: {name: get, scope: CLUSTER, key: k}\n";
    let delete = "- nats_kv_store: {name: delete, operation: delete, bucket: kv, key: k}\n";
    assert_eq!(
        output(runner(&[delete, get].concat(), stores.clone())).await,
        json!({})
    );
    assert!(!path.exists());
    assert_eq!(
        output(runner(&[COUNT, get].concat(), stores)).await,
        json!({"val": [1]})
    );
}
