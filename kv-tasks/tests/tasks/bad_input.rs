use crate::{assert_mentions, failure, output};
use kv_core::{Error, ErrorKind, ScopeSet};
use kv_tasks::limits::{MAX_EVENT_BYTES, MAX_FLOW_BYTES};
use kv_tasks::{Flow, Precedence, Runner, Stores, read_event};
use serde_json::json;

const FIRST: &str =
    "- kv_storage: {name: first, operation: incrementValue, scope: CLUSTER, key: k}\n";

#[track_caller]
fn refusal(flow: &str) -> Error {
    let error = Flow::from_text(flow, "f.yaml").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_eq!(error.to_string().lines().count(), 1, "{error}");
    error
}

/// A flow whose second task has `field` on line 4, and then the `others`.
fn second_task(kind: &str, field: &str, others: &[&str]) -> String {
    format!(
        "{FIRST}- {kind}:\n    name: t\n    {field}\n    {}\n",
        others.join("\n    ")
    )
}

fn set(field: &str) -> String {
    let others = ["operation: setValue", "key: k", "val: 1"].into_iter();
    let name = field.split_inclusive(':').next().unwrap();
    let others: Vec<_> = others.filter(|other| !other.starts_with(name)).collect();
    second_task("kv_storage", field, &others)
}

#[test]
fn a_wrong_field_is_named_with_its_line() {
    let nats = |field| {
        second_task(
            "nats_kv_store",
            field,
            &["operation: put", "bucket: b", "prune: true"],
        )
    };
    let lock = |field| second_task("concurrency_lock", field, &[]);
    for (flow, cause) in [
        (set("tll: 5"), "did you mean \"ttl\"?"),
        (set("TTL: 5"), "did you mean \"ttl\"?"),
        (set("operation: setValues"), "did you mean \"setValue\"?"),
        (set("scope: ALL"), "EXECUTION, WORKFLOW, INSTANCE, CLUSTER"),
        (set("specifier: ' '"), "not blank"),
        (set("ttl: soon"), "ttl: \"soon\" is not a duration"),
        (set("ttl: 0"), "above zero"),
        (set("ttl: -1"), "not a duration"),
        (set("expire: maybe"), "true or false"),
        (set("key: [a]"), "expected text, found a list"),
        (set("key: ''"), "must not be empty"),
        (set("key: {{event.data.id}}"), "in quotes"),
        (set("key: '{{event.data.id'"), "bad template"),
        (set("key: '{{evnt.data}}'"), "did you mean \"event\"?"),
        (set("key: '{{event.id}}'"), "part of event"),
        (set("key: '={{ $json.id }}'"), "unknown variable \"$json\""),
        (set("key: '{{tasks.frist.val}}'"), "did you mean \"first\"?"),
        (set("key: '{{upper input}}'"), "unknown helper"),
        (set("key: 'a/{{if input}}'"), "{{#if …}}…{{/if}}"),
        (set("key: 'a/{{not (each input)}}'"), "each needs a body"),
        (set("key: 'a/{{eq 1}}'"), "an argument of eq is missing"),
        (set("key: '{{> other}}'"), "partials"),
        (set("val: .nan"), "put it in quotes"),
        (nats("max_in_flight: 0"), "from 1 up"),
        (set("bucket: a.b"), "not a bucket name"),
        (
            set("retry: {max_attempt: 1}"),
            "did you mean \"max_attempts\"?",
        ),
        (set("retry: {max_attempts: 0}"), "from 1 up"),
        (set("retry: {initial_backoff: 0s}"), "between 1ms"),
        (set("depends_on: [t]"), "unknown earlier task \"t\""),
        (set("depends_on: [first, first]"), "twice"),
        (set("depends_on: [first.idle]"), "has one output"),
        (set("name: again"), "name"),
        (nats("key_prefix: flows"), "must end in"),
        (nats("entries: [{key: a}]"), "entry 1: value is missing"),
        (lock("namespace: ' '"), "namespace"),
        (lock("workflowId: ''"), "workflow_id"),
        (lock("lease: l1.x"), "not a lease"),
    ] {
        assert_mentions(&refusal(&flow), &["f.yaml:4: ", cause]);
    }
}

#[test]
fn a_wrong_task_or_flow_is_named_with_its_line() {
    let second = |task: &str| format!("{FIRST}- {task}");
    for (flow, line, cause) in [
        (String::new(), 1, "no tasks"),
        ("[]".into(), 1, "no tasks"),
        (
            "flow:\n  name:\u{a0}n\n  tasks: []".into(),
            3,
            "line 2 has a no-break space",
        ),
        (
            "// note\n{\"flow\": {}}".into(),
            2,
            "line 1 has a // comment",
        ),
        (
            "// note\n{\n  \"flow\": {}\n}".into(),
            3,
            "line 1 has a // comment",
        ),
        ("```yaml\n[]\n```".into(), 1, "a Markdown fence"),
        ("kv_storage: {name: t}".into(), 1, "a list of tasks"),
        (
            "flow:\n  name: n\n  task: []".into(),
            3,
            "did you mean \"tasks\"?",
        ),
        (
            "flow:\n  nmae: n\n  tasks: []".into(),
            2,
            "did you mean \"name\"?",
        ),
        ("flow:\n  name: ' '\n  tasks: []".into(), 2, "flow.name"),
        (format!("{FIRST}---\n{FIRST}"), 3, "document"),
        (
            second("nats_kv_stor: {name: t}"),
            2,
            "did you mean \"nats_kv_store\"?",
        ),
        (second("http_request: {name: t}"), 2, "unknown kind of task"),
        (second("kv_storage:\n  name: t"), 2, "indented below"),
        (
            second("kv_storage: {operation: getValue, key: k}"),
            2,
            "needs a name",
        ),
        (
            second("concurrency_lock: {name: first}"),
            2,
            "line 1 is also named",
        ),
        (
            second("concurrency_lock: {name: t, workflowId: a, workflow_id: b}"),
            2,
            "twice",
        ),
        (second("kv_storage: {name: t}"), 2, "key: is required"),
        (
            second("nats_kv_store: {name: t, operation: list}"),
            2,
            "bucket: is required",
        ),
        (
            second("kv_storage_trigger: {name: t, scope: ALL}"),
            2,
            "first task",
        ),
        (
            "- kv_storage_trigger: {name: t}".into(),
            1,
            "specifier: is required",
        ),
        (
            "- kv_storage_trigger: {name: t, scope: ALL, eventType: add}".into(),
            1,
            "\"added\"",
        ),
    ] {
        assert_mentions(&refusal(&flow), &[&format!("f.yaml:{line}: "), cause]);
    }
}

#[tokio::test]
async fn a_wrong_variable_in_a_later_task_changes_nothing() {
    let store = kv_memory::open();
    for (field, cause) in [
        ("key: '{{env.NO}}'", "env.NO is not set"),
        ("key: '{{input.no}}'", "input.no is not set"),
        ("ttl: '{{input.word}}'", "not a duration"),
        ("scope: '{{input.word}}'", "unknown scope"),
        ("key: '{{workflow.id}}'", "no workflow id"),
        ("scope: WORKFLOW", "no workflow id"),
    ] {
        let runner = Runner::new(set(field).parse().unwrap(), store.clone());
        let error = failure(runner.event(json!({"word": "soon"}))).await;
        assert_mentions(&error, &["task \"t\"", cause]);
    }
    let blank = Runner::new(FIRST.parse().unwrap(), store.clone()).execution_id(" ");
    assert_mentions(&failure(blank).await, &["execution id"]);
    assert!(
        store
            .list(ScopeSet::all(), "")
            .to_vec()
            .await
            .unwrap()
            .is_empty()
    );
}

#[tokio::test]
async fn a_value_that_is_too_large_for_a_later_task_changes_nothing() {
    let store = kv_memory::open();
    let put = |field, other| {
        second_task(
            "nats_kv_store",
            field,
            &["operation: put", "bucket: kv", other],
        )
    };
    for (flow, key) in [
        (set("val: '{{input}}'"), "\"k\""),
        (put("content: '{{input}}'", "key: c"), "\"c\""),
        (
            put(
                "entries: [{key: a, value: '{{input}}'}, {key: b, value: 1}]",
                "key_prefix: p.",
            ),
            "\"p.a\"",
        ),
    ] {
        let large = crate::runner(&flow, store.clone()).event(json!("x".repeat(1_000_001)));
        assert_mentions(
            &failure(large).await,
            &["flow.yaml:2", key, "the limit is 1000000"],
        );
        assert_eq!(store.cluster().get("k").await.unwrap(), None);
    }
}

#[test]
fn a_flow_past_a_limit_is_refused() {
    let val = |text: String| set(&format!("val: {text}"));
    let mut doubling = String::from("a0: &a0 [x, x]\n");
    let mut diamonds = FIRST.replace("first", "a0") + &FIRST.replace("first", "b0");
    for n in 1..40 {
        let m = n - 1;
        doubling += &format!("a{n}: &a{n} [*a{m}, *a{m}]\n");
        for side in ["a", "b"] {
            diamonds += &FIRST.replace("first", &format!("{side}{n}, depends_on: [a{m}, b{m}]"));
        }
    }
    for (flow, limit) in [
        (" ".repeat(MAX_FLOW_BYTES + 1), "1048576 bytes"),
        (val("[".repeat(40) + &"]".repeat(40)), "32 levels"),
        ("[".repeat(500_000), "32 levels"),
        ("- ".repeat(500_000), "32 levels"),
        (
            val(format!("[&a x, {}]", "*a, ".repeat(1001))),
            "1000 aliases",
        ),
        (
            val(format!(
                "[&a {}, {}]",
                "x".repeat(500_000),
                "*a, ".repeat(999)
            )),
            "1048576 bytes",
        ),
        (doubling, "100000 nodes"),
        (diamonds, "1000 task runs"),
        (val(format!("'{}'", "{{input}}".repeat(1001))), "1000 tags"),
        (
            val(format!("'{}'", "{{#if input}}".repeat(900))),
            "16 levels",
        ),
        (
            val(format!(
                "'{{{{#if input}}}}{}'",
                "{{else if input}}".repeat(900)
            )),
            "16 levels",
        ),
        (
            val(format!("'{{{{not {}}}}}'", "(not ".repeat(20_000))),
            "16 levels",
        ),
    ] {
        assert_mentions(&refusal(&flow), &["f.yaml", "limit", limit]);
    }
}

#[test]
fn a_wrong_or_oversized_event_names_its_file() {
    let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
    assert!(read_event(nested(127).as_bytes(), "e.json").is_ok());
    for (bytes, cause) in [
        (&b"{\n\"a\": }"[..], "line 2"),
        (b"```json\n{}\n```", "line 1 has a Markdown fence"),
        (b"{\n  // note\n}", "line 2 has a comment"),
        (
            b"{\n\"a\": NaN,\n\"b\": 1}",
            "line 2 has a number that JSON",
        ),
        (b"[\n\"\\ud800\"]", "e.json:2: the event has half"),
        (b"{} {}", "not one JSON value"),
        (b"", "not one JSON value"),
        (b"{\n\"\xe9\"}", "e.json:2: the text is not UTF-8"),
        (nested(128).as_bytes(), "127 levels"),
    ] {
        assert_mentions(
            &read_event(bytes, "e.json").unwrap_err(),
            &["e.json", cause],
        );
    }
    let endless = read_event(std::io::repeat(b' '), "e.json").unwrap_err();
    assert_mentions(&endless, &[&MAX_EVENT_BYTES.to_string()]);
    assert_mentions(
        &Flow::from_file("no/such.yaml").unwrap_err(),
        &["no/such.yaml"],
    );
}

#[tokio::test]
async fn files_as_editors_and_programs_save_them_give_the_same_result() {
    let yaml = "- nats_kv_store:\n    name: t\n    operation: put\n    bucket: kv\n    key: 1.10\n    \
                content: |\n      é😀\n      {{input.n}}\n";
    let json = r#"[{"nats_kv_store":{"name":"t","operation":"put","bucket":"kv","key":1.10,
        "content":"\u00e9\ud83d\ude00\n{{input.n}}\n","url":null}}]"#;
    let merged = "shared: &shared {operation: put, bucket: kv, key: 1.10}\nflow:\n  tags: [a]\n  tasks:\n  \
                  - nats_kv_store: {<<: *shared, name: t, content: \"é😀\\n{{input.n}}\\n\"}";
    let data = read_event("\u{feff}{\r\n\"n\": 1}\r\n\r\n".as_bytes(), "e.json").unwrap();
    for text in [
        yaml.into(),
        format!("\u{feff}# é\r\n---\r\n{}\r\n", yaml.replace('\n', "\r\n")),
        json.into(),
        json.replace("        ", "\t").replace("\":", "\":\t"),
        merged.into(),
    ] {
        let store = kv_memory::open();
        output(Runner::new(text.parse().unwrap(), store.clone()).event(data.clone())).await;
        let entry = store.cluster().get("1.10").await.unwrap();
        assert_eq!(entry.unwrap().value(), "é😀\n1\n", "{text}");
    }
}

#[tokio::test]
async fn a_flow_deserializes_from_data() {
    let data = json!({"flow": {"name": "n", "tasks": [{"concurrency_lock": {"name": "t"}}]}});
    let flow: Flow = serde_json::from_value(data).unwrap();
    assert_eq!(
        output(Runner::new(flow, kv_memory::open())).await["workflowId"],
        "n"
    );
}

#[tokio::test]
async fn an_error_repeats_only_the_start_of_a_long_input() {
    let long = "x".repeat(100_000);
    let fields = [
        "ttl",
        "bucket",
        "scope",
        "specifier",
        "key",
        "url",
        "expire",
    ];
    let written = fields.map(|field| format!("{field}: {long}{long}/"));
    let others = [
        format!("? {long}\n    : 1"),
        format!("depends_on: {long}"),
        format!("val: *{long}"),
        format!("val: '{{{{input.{long}}}}}'"),
        format!("val: '{{{{#if input}}}}{{{{/{long}}}}}'"),
    ];
    for field in written.iter().chain(&others) {
        let flow = set(field).replace("name: t", &format!("name: {long}"));
        // No server is named `x…`: this precedence refuses any other store before it is opened.
        let stores = Stores::new("memory:", Precedence::Exclusive).unwrap();
        let ran = async {
            Runner::new(flow.parse()?, stores)
                .workflow_id("w")
                .run()
                .await
        };
        let shown = ran.await.err().map_or(0, |error| error.to_string().len());
        assert!((1..1000).contains(&shown), "{shown} for {field:.20}");
    }
}

#[tokio::test]
async fn outputs_are_kept_only_while_a_later_task_reads_them_and_only_up_to_a_limit() {
    let store = kv_memory::open();
    let large = "x".repeat(1_000_000);
    store.cluster().put("k", &large).await.unwrap();
    let get = |n| format!("- kv_storage: {{name: t{n}, scope: CLUSTER, key: k}}\n");
    let chain: String = (0..280).map(get).collect();
    let run = async |flow: &str| {
        let runner = crate::runner(flow, store.clone());
        runner.run_until(std::future::pending::<()>(), drop).await
    };
    run(&chain).await.unwrap();
    let reader = "- kv_storage: {name: last, key: '{{len tasks}}'}";
    let error = run(&(chain + reader)).await.unwrap_err();
    assert_mentions(&error, &["limit", "268435456"]);
}
