use crate::backends::{on_every_backend, patient};
use crate::{assert_mentions, failure, output, runner, task};
use kv_core::{Bucket, ErrorKind, Store};
use kv_tasks::{Precedence, Runner, Stores};
use kv_testbed::Nats;
use serde_json::json;

const CREDENTIALS_PATH: &str = "/etc/nats/credentials.json";

/// Each configuration in flowgen's manual has these fields, and those given to [`configured`].
fn configured(name: &str, operation: &str, fields: &[&str]) -> String {
    format!(
        r#"
- nats_kv_store:
    name: {name}
    operation: {operation}
    bucket: flowgen_system
    {}
    credentials_path: {CREDENTIALS_PATH}
    url: "{{{{env.NATS_URL}}}}"
"#,
        fields.join("\n    ")
    )
}

async fn run_flowgens_configurations(prepare: impl Fn(&str) -> Runner, store: &Store) {
    let run = async |flow: &str, data| output(prepare(flow).event(data)).await;
    let stored = async |key| store.cluster().get(key).await.unwrap();

    let write_flow = configured(
        "write_flow",
        "put",
        &[r#"key: "flows.{{event.data.path}}""#],
    );
    let written = run(
        &write_flow,
        json!({"path": "platform/old", "content": "a: <1>"}),
    )
    .await;
    let entry = stored("flows.platform/old").await.unwrap();
    assert_eq!(entry.value(), "a: <1>");
    assert_eq!(
        written,
        json!({"key": "flows.platform/old", "revision": entry.revision()})
    );
    run(&write_flow, json!({"path": "platform2", "content": ""})).await;

    let load = configured("load_config", "get", &[r#"key: "config.my_setting""#]);
    let absent = json!({"key": "config.my_setting", "content": null, "found": false});
    assert_eq!(run(&load, json!({})).await, absent);
    let save = configured(
        "save_config",
        "put",
        &[r#"key: "config.{{event.data.name}}""#],
    );
    run(
        &save,
        json!({"name": "my_setting", "content": {"on": true}}),
    )
    .await;
    let found = json!({"key": "config.my_setting", "content": r#"{"on":true}"#, "found": true});
    assert_eq!(run(&load, json!({})).await, found);

    let apply = configured(
        "apply_flows",
        "put",
        &[r#"key_prefix: "flows.platform/""#, "prune: true"],
    );
    let entries = json!({"entries": [{"key": "orders/sync", "value": "..."}]});
    assert_eq!(
        run(&apply, entries.clone()).await,
        json!({"put": ["flows.platform/orders/sync"], "deleted": ["flows.platform/old"], "unchanged": 0})
    );
    assert_eq!(
        run(&apply, entries).await,
        json!({"put": [], "deleted": [], "unchanged": 1})
    );
    let emptied = failure(prepare(&apply).event(json!({"entries": []}))).await;
    assert_mentions(&emptied, &["allow_empty"]);

    let list = configured("list_flows", "list", &[r#"key_prefix: "flows.""#]);
    assert_eq!(
        run(&list, json!({})).await,
        json!({"prefix": "flows.", "keys": ["flows.platform/orders/sync", "flows.platform2"], "count": 2})
    );

    run(&save, json!({"name": "old_setting", "content": "x"})).await;
    let remove = configured("remove_config", "delete", &[r#"key: "config.old_setting""#]);
    for _ in 0..2 {
        assert_eq!(
            run(&remove, json!({})).await,
            json!({"key": "config.old_setting"})
        );
        assert_eq!(stored("config.old_setting").await, None);
    }
}

fn flowgen_bucket() -> Bucket {
    Bucket::new("flowgen_system").unwrap()
}

#[tokio::test]
async fn flowgens_configurations_run_unchanged_on_every_backend() {
    on_every_backend(async |stores, _| {
        let store = stores.open(flowgen_bucket()).await.unwrap();
        run_flowgens_configurations(|flow| runner(flow, stores.clone()), &store).await;
    })
    .await;
}

#[tokio::test]
async fn flowgens_configurations_reach_nats_by_their_own_url_and_either_kind_of_credentials() {
    let folder = tempfile::tempdir().unwrap();
    for settings in [Nats::builder().nkey(), Nats::builder().operator()] {
        let nats = settings.start().unwrap();
        let path = nats.credentials_file().unwrap_or_else(|| {
            let path = folder.path().join("credentials.json");
            let credentials = json!({"nkey": {"seed": nats.nkey_seed()}});
            std::fs::write(&path, credentials.to_string()).unwrap();
            path
        });
        let elsewhere = Stores::new("memory:", Precedence::Fallback)
            .unwrap()
            .options(patient());
        let prepare = |flow: &str| {
            let flow = flow.replace(CREDENTIALS_PATH, path.to_str().unwrap());
            runner(&flow, elsewhere.clone()).env([("NATS_URL", nats.address().to_string())])
        };
        let direct = Stores::new(nats.url(), Precedence::Replace).unwrap();
        let direct = direct.options(patient()).credentials_file(&path);
        run_flowgens_configurations(prepare, &direct.open(flowgen_bucket()).await.unwrap()).await;
    }
}

fn nats_task(store: &Store, fields: &str) -> Runner {
    task(store, "nats_kv_store", &format!("bucket: kv, {fields}"))
}

#[tokio::test]
async fn allow_empty_lets_an_empty_list_prune_only_its_prefix() {
    let store = kv_memory::open();
    for key in ["a.1", "ab"] {
        store.cluster().put(key, "v").await.unwrap();
    }
    let fields = "operation: put, key_prefix: a., prune: true, allow_empty: true, entries: []";
    let expected = json!({"put": [], "deleted": ["a.1"], "unchanged": 0});
    assert_eq!(output(nats_task(&store, fields)).await, expected);
}

#[tokio::test]
async fn a_number_in_a_key_or_value_keeps_its_spelling() {
    let store = kv_memory::open();
    let entries = "[{key: 1.10, value: 2.50}, {key: 007, value: no}, {key: 0x1f, value: [1.50]}]";
    output(nats_task(
        &store,
        &format!("operation: put, entries: {entries}"),
    ))
    .await;
    output(nats_task(&store, "operation: put, key: 1e3, content: 3.0")).await;
    let listed = output(nats_task(&store, "operation: list, include_values: true")).await;
    let expected = json!({"1.10": "2.50", "007": "no", "0x1f": "[1.50]", "1e3": "3.0"});
    assert_eq!(listed["values"], expected);
}

#[tokio::test]
async fn a_value_that_is_not_text_is_an_error_that_names_its_key() {
    let store = kv_memory::open();
    store.cluster().put("blob", b"\xff").await.unwrap();
    let error = failure(nats_task(&store, "operation: get, key: blob")).await;
    assert_eq!(error.kind(), ErrorKind::Decode);
    assert_mentions(&error, &["\"blob\""]);
    assert_eq!(
        output(nats_task(&store, "operation: list")).await["count"],
        1
    );
}

#[tokio::test]
async fn a_wrong_event_is_named_and_nothing_is_written() {
    let store = kv_memory::open();
    let good = json!({"key": "a", "value": "1"});
    for (fields, data, cause) in [
        ("key: k", json!({}), "event.data.content"),
        ("key: k", json!({"content": null}), "found null"),
        (
            "key: '{{event.data.key}}'",
            json!({"key": null, "entries": [good]}),
            "key: expected text",
        ),
        (
            "key_prefix: p.",
            json!({"content": "x"}),
            "event.data.entries",
        ),
        (
            "key_prefix: p.",
            json!({"entries": {"a": "1"}}),
            "found a map",
        ),
        (
            "key_prefix: p.",
            json!({"entries": [good, {"key": "b"}]}),
            "entry 2: value is missing",
        ),
        (
            "key_prefix: p.",
            json!({"entries": [good, {"key": "", "value": 1}]}),
            "entry 2: key",
        ),
        (
            "key_prefix: p.",
            json!({"entries": [good, good]}),
            "more than once",
        ),
        (
            "key_prefix: p.",
            json!({"entries": [good, {"key": "b", "value": "x".repeat(1_000_001)}]}),
            "p.b",
        ),
    ] {
        let error =
            failure(nats_task(&store, &format!("operation: put, {fields}")).event(data)).await;
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_mentions(&error, &["flow.yaml:1", cause]);
    }
    assert!(store.cluster().keys("").to_vec().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_put_takes_a_ttl_under_either_name_of_the_task() {
    let store = kv_memory::open();
    for (kind, fields, key) in [
        ("nats_kv_store", "key: one, content: v", "one"),
        (
            "kv_store",
            "key_prefix: p., entries: [{key: a, value: v}]",
            "p.a",
        ),
    ] {
        let fields = format!("operation: put, bucket: kv, ttl: 30d, max_in_flight: 8, {fields}");
        output(crate::task(&store, kind, &fields)).await;
        let entry = store.cluster().get(key).await.unwrap().unwrap();
        let ttl = (entry.expires_at().unwrap()).saturating_duration_since(entry.written_at());
        assert_eq!(ttl.as_secs(), 30 * 24 * 60 * 60);
    }
}

#[tokio::test]
async fn a_listing_has_the_key_of_a_value_that_is_not_text_and_not_the_value() {
    let store = kv_memory::open();
    store.cluster().put("logo", b"\xff").await.unwrap();
    store.cluster().put("name", "Lamps").await.unwrap();
    let fields = "operation: list, bucket: kv, include_values: true";
    assert_eq!(
        output(crate::task(&store, "nats_kv_store", fields)).await,
        json!({"prefix": "", "count": 2, "keys": ["logo", "name"], "values": {"name": "Lamps"}})
    );
}
