//! `kv run`.

use crate::harness::{Kv, NATS, REDIS, Running, columns, until};
use kv_testbed::Proxy;
use rustix::process::Signal;
use serde_json::json;

const SHIPPED: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../kv-tasks/flows/sync-config.yaml"
);

const TRIGGER: &str = "- kv_storage_trigger: {name: changes, scope: CLUSTER, checkpoint: test}";

#[test]
fn the_shipped_flow_runs_on_each_backend_by_changing_the_store_alone() {
    for url in [None, Some(REDIS.url()), Some(NATS.url())] {
        let kv = Kv::new().with("KV_BUCKET", "shipped");
        kv.write("flow.yaml", std::fs::read(SHIPPED).unwrap());
        let store = url.map(|url| format!("--store {url}")).unwrap_or_default();
        kv.ok(format!("put config/stale x {store}"));
        let run = || {
            kv.run(format!("run flow.yaml --json {store}"))
                .exits(0)
                .lines()
        };

        let first = run();
        let tasks = json!([
            ["lock", "idle"],
            ["reconcile", null],
            ["count", null],
            ["release", null]
        ]);
        assert_eq!(columns(&first, &["task", "branch"]), tasks);
        assert_eq!(first[1]["output"]["deleted"], json!(["config/stale"]));
        assert_eq!(
            kv.ok(format!("get config/checkout/currency {store}")),
            "EUR"
        );

        let second = run();
        assert_eq!(second[1]["output"]["put"], json!([]));
        assert_eq!(second[2]["output"], json!({"val": [2]}));

        kv.ok(format!("lock check sync-config {store}"));
        assert_eq!(
            columns(&run(), &["task", "branch"]),
            json!([["lock", "running"]])
        );
    }
}

#[test]
fn the_event_the_ids_and_test_mode_reach_the_tasks() {
    let kv = Kv::new();
    kv.write(
        "flow.yaml",
        "- concurrency_lock: {name: lock, ignore_in_test_mode: true}
- kv_storage: {name: set, operation: setValue, scope: EXECUTION, key: '{{workflow.id}}', val: '{{input.n}}'}",
    );
    kv.write("event.json", "\u{feff}{\"n\": 1}\r\n");
    let run = "run flow.yaml --workflow-id w --execution-id e --test-mode --event";
    assert!(
        kv.ok(format!("{run} event.json"))
            .ends_with("set: {\"val\":[1]}\n")
    );
    kv.feed(format!("{run} -"), r#"{"n": 2}"#).exits(0);
    assert_eq!(kv.ok("get w --scope execution:e"), "2");
    assert_eq!(kv.ok("lock list"), "");
}

#[test]
fn a_wrong_flow_or_event_is_named_and_changes_nothing() {
    let kv = Kv::new();
    let good = "- kv_storage: {name: a, operation: incrementValue, scope: CLUSTER, key: k}\n";
    kv.write("good.yaml", good);
    kv.write(
        "bad.yaml",
        format!("{good}- kv_storage: {{name: b, operaton: getValue}}"),
    );
    kv.write("event.json", "{\n\"a\": }");
    kv.run("run bad.yaml")
        .fails(2, &["bad.yaml:2", "operation"]);
    kv.run("run none.yaml").fails(2, &["none.yaml"]);
    kv.run("run /dev/zero").fails(2, &["limit"]);
    kv.run("run good.yaml --event event.json")
        .fails(2, &["event.json", "line 2"]);
    kv.run("run good.yaml --event none.json")
        .fails(2, &["none.json"]);
    kv.run("run good.yaml --event /dev/zero")
        .fails(2, &["limit"]);
    kv.run("run good.yaml --store nowhere")
        .fails(2, &["--store"]);
    assert_eq!(kv.ok("list --all-scopes"), "");
}

#[test]
fn the_flag_replaces_a_task_s_server_and_the_variable_does_not() {
    let kv = Kv::new().with("KV_BUCKET", "precedence");
    let fields = json!({
        "name": "n", "operation": "incrementValue", "scope": "CLUSTER", "key": "k", "url": NATS.url()
    });
    kv.write("flow.json", json!([{"kv_storage": fields}]).to_string());
    let local = kv.with("KV_STORE", "sqlite:local.db");
    local.run("run flow.json").fails(2, &["flow.json"]);
    local.ok("run flow.json --store sqlite:local.db");
    kv.ok("run flow.json");
    assert_eq!(local.ok("get k"), "1");
    assert_eq!(kv.ok(format!("get k --store {}", NATS.url())), "1");
}

#[test]
fn a_trigger_runs_until_a_signal_and_its_checkpoint_is_not_exported() {
    let kv = Kv::new();
    kv.write("flow.yaml", TRIGGER);
    let run = kv.spawn("run flow.yaml --json --workflow-id w");
    run.stderr.await_text("watching");
    kv.ok("put first 1");
    run.stdout.await_text("first");
    run.signal(Signal::TERM);
    run.finish().exits(143);
    assert!(!kv.ok("export").contains("namespace"));

    kv.ok("put missed 2");
    let resumed = kv.shell("kv run flow.yaml --json --workflow-id w | head -1");
    assert_eq!(resumed.exits(0).lines()[0]["output"]["key"], "missed");
}

#[test]
fn a_signal_in_the_middle_of_a_flow_releases_its_lock() {
    let down = Proxy::start(REDIS.address()).unwrap();
    down.refuse();
    let kv = Kv::new().with("KV_TIMEOUT", "2s");
    let stuck =
        json!({"name": "stuck", "operation": "getValue", "key": "k", "url": REDIS.url_via(&down)});
    kv.write(
        "flow.json",
        json!([{"concurrency_lock": {"name": "lock"}}, {"kv_storage": stuck}]).to_string(),
    );
    let run = kv.spawn("run flow.json --workflow-id w");
    run.stderr.await_text("trying again");
    assert_eq!(kv.json(0, "lock status w")["held"], true);
    run.signal(Signal::INT);
    run.finish().exits(130);
    assert_eq!(kv.json(0, "lock status w")["held"], false);
}

#[test]
fn a_flow_runs_to_its_end_when_nobody_reads_its_output() {
    let kv = Kv::new();
    let script = format!("exec > >(:); wait $!; kv run '{SHIPPED}'");
    assert_eq!(kv.shell(&script).exits(0).stderr, "");
    assert_eq!(kv.ok("get runs --scope workflow:sync-config"), "1");
}

#[test]
fn keeping_a_lost_lock_alive_is_a_plain_no_and_is_not_retried() {
    let kv = Kv::new();
    let flow = "
- concurrency_lock: {name: lock}
- concurrency_lock: {name: release, operation: release}
- concurrency_lock: {name: renew, operation: keep_alive, retry: {initial_backoff: 1ms}}";
    kv.write("flow.yaml", flow);
    kv.run("run flow.yaml --workflow-id w")
        .fails(1, &["flow.yaml:4", "is lost"]);
}

#[test]
fn a_signal_ends_a_run_whose_output_is_blocked_and_releases_its_lock() {
    let kv = Kv::new();
    kv.write(
        "flow.yaml",
        "- concurrency_lock: {name: lock}
- kv_storage: {name: set, operation: setValue, key: k, val: '{{input}}'}",
    );
    kv.write("event.json", json!("x".repeat(900_000)).to_string());
    let script =
        "mkfifo pipe; exec kv run flow.yaml --workflow-id w --event event.json 1<>pipe 2>&1";
    let run = Running::start(kv.program("bash", ["-c", script]));
    until("the write", || kv.run("get k --scope workflow:w").code == 0);
    assert_eq!(kv.json(0, "lock status w")["held"], true);
    run.signal(Signal::TERM);
    run.finish().exits(143);
    assert_eq!(kv.json(0, "lock status w")["held"], false);
}

#[test]
fn an_event_that_could_not_be_printed_comes_again() {
    let kv = Kv::new();
    kv.write("flow.yaml", TRIGGER);
    kv.ok("watch --checkpoint test --count 0");
    kv.ok("put first 1");
    kv.shell("kv run flow.yaml > /dev/full")
        .fails(2, &["stdout"]);
    assert!(kv.ok("watch --checkpoint test --count 1").contains("first"));
}

#[test]
fn a_long_number_keeps_its_digits_in_a_key_and_in_the_output() {
    let kv = Kv::new();
    let fields =
        "operation: setValue, scope: CLUSTER, key: 'sim.{{input.id}}', val: '{{input.id}}'";
    kv.write("flow.yaml", format!("- kv_storage: {{name: t, {fields}}}"));
    let ran = kv.feed(
        "run flow.yaml --event - --json",
        r#"{"id": 89490200001234567891}"#,
    );
    let line = r#"{"task":"t","output":{"val":[89490200001234567891]}}"#;
    assert_eq!(ran.exits(0).text().trim(), line);
    assert_eq!(kv.ok("list"), "sim.89490200001234567891\n");
}

/// An eighth of the largest event, in an eighth of 1 GB.
#[test]
fn an_event_of_many_small_values_takes_little_memory() {
    let kv = Kv::new();
    kv.write(
        "flow.yaml",
        "- concurrency_lock: {name: lock}
- kv_storage: {name: t, operation: setValue, key: k, val: '{{len event.data.items}}'}",
    );
    let count = (2 << 20) / 8;
    let items = vec![r#"{"a":0}"#; count].join(",");
    kv.write("event.json", format!(r#"{{"items":[{items}]}}"#));
    let script = "ulimit -d 125000; kv run flow.yaml --workflow-id w --event event.json";
    assert!(
        kv.shell(script)
            .exits(0)
            .text()
            .ends_with(&format!("[{count}]}}\n"))
    );
}

#[test]
fn a_dry_run_finds_what_a_run_would_before_its_first_task_and_opens_no_store() {
    let (kv, server) = (Kv::new(), Proxy::start(REDIS.address()).unwrap());
    let task = "- kv_storage: {name: t, operation: getValue, scope: CLUSTER, key: '{{env.KEY}}'}";
    for flow in [task.to_owned(), format!("{TRIGGER}\n{task}")] {
        kv.write("flow.yaml", &flow);
        let refusal = kv
            .run("run flow.yaml --dry-run")
            .fails(2, &["flow.yaml", "KEY"]);
        let elsewhere = Kv::new();
        elsewhere.write("flow.yaml", &flow);
        assert_eq!(
            elsewhere.run("run flow.yaml").exits(2).stderr,
            refusal.stderr
        );
        for store in [String::new(), format!("--store {}", REDIS.url_via(&server))] {
            let checked = kv
                .with("KEY", "k")
                .json(0, &format!("run flow.yaml --dry-run {store}"));
            assert_eq!(checked, json!({"valid": true}));
        }
    }
    assert_eq!(server.total_connections(), 0);
    assert!(!kv.path(".local").exists());
}
