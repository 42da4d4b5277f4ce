use crate::{assert_mentions, failure, output, task};
use kv_tasks::Runner;
use serde_json::{Value as Json, json};

fn echo(template: &str) -> Runner {
    let fields = format!("operation: setValue, key: k, val: {}", json!(template));
    let data = json!({
        "n": 7, "none": null, "list": [1, "b"], "map": {"a b": true}, "html": "<a href='x'>&",
        "braces": "{{env.HOME}}", "name": "a b",
    });
    let runner = task(&kv_memory::open(), "kv_storage", &fields).event(data);
    runner.env([("HOME", "/home")]).execution_id("e1")
}

#[tokio::test]
async fn templates_render_as_documented() {
    for (template, expected) in [
        ("{{input.n}}", json!(7)),
        ("{{{ event.data.list }}}", json!([1, "b"])),
        ("{{input.none}}", Json::Null),
        ("{{eq input.n 7}}", json!(true)),
        ("{{lookup input.map input.name}}", json!(true)),
        (" {{input.n}}", json!(" 7")),
        ("{{input.n}}{{input.n}}", json!("77")),
        (
            "=={{input.list}}{{input.map}}",
            json!(r#"=[1,"b"]{"a b":true}"#),
        ),
        ("-{{input.html}}", json!("-<a href='x'>&")),
        ("{{input.braces}}", json!("{{env.HOME}}")),
        ("-{{input.braces}}", json!("-{{env.HOME}}")),
        (r"\{{input.n}}", json!("{{input.n}}")),
        (
            "{{env.HOME}}/{{workflow.id}}/{{execution.id}}/{{store.bucket}}",
            json!("/home/w/e1/kv"),
        ),
        (
            "{{#if input.no}}{{input.no}}{{else if input.n}}n{{/if}}",
            json!("n"),
        ),
        (
            "{{#each input.list}}{{@index}}={{this}}{{../input.n}};{{/each}}",
            json!("0=17;1=b7;"),
        ),
        (
            "{{#with input.map as |m|}}{{m.[a b]}}{{/with}}",
            json!("true"),
        ),
        (
            "{{#each input.map as |v k|}}{{k}}{{@key}}{{v}}{{@first}}{{/each}}",
            json!("a ba btruetrue"),
        ),
        (
            "{{#each input.list as |v i|}}{{i}}{{v}}{{#unless @last}},{{/unless}}{{/each}}",
            json!("01,1b"),
        ),
        (
            "{{#each input.list}}{{#with @root.input}}{{@index}}{{n}}{{../this}}{{/with}}{{/each}}",
            json!("07117b"),
        ),
        (
            "{{#each input.list}}{{#each ../input.map}}{{@../index}}{{/each}}{{/each}}",
            json!("01"),
        ),
        ("{{#each input.none}}x{{else}}none{{/each}}", json!("none")),
        (
            "{{#eq input.n 8}}x{{else}}y{{/eq}}{{#if 0 includeZero=true}}z{{/if}}",
            json!("yz"),
        ),
        (
            "{{and (or input.no input.n) (not input.none) (len input.list)}}",
            json!(true),
        ),
        ("{{{{raw}}}}{{input.n}}{{{{/raw}}}}", json!("{{input.n}}")),
        ("a {{~ input.n ~}} b{{! note }}", json!("a7b")),
        ("line\n  {{input.n}}\n", json!("line\n  7\n")),
    ] {
        assert_eq!(
            output(echo(template)).await["val"][0],
            expected,
            "{template}"
        );
    }
}

#[tokio::test]
async fn a_missing_variable_is_never_empty_text() {
    for (template, cause) in [
        ("{{input.no}}", "input.no is not set"),
        (
            "p.{{event.data.no.deeper}}/",
            "event.data.no.deeper is not set",
        ),
        ("p.{{input.none}}/", "input.none is null"),
        ("p.{{env.NO}}", "env.NO is not set"),
        ("p.{{input.list.[2]}}", "is not set"),
        ("p.{{lookup input 'no'}}", "not set"),
        ("p.{{lookup input 'none'}}", "is null"),
        ("p.{{#each input.no}}x{{/each}}", "input.no is not set"),
        ("p.{{#each input.list}}{{no}}{{/each}}", "no is not set"),
    ] {
        assert_mentions(
            &failure(echo(template)).await,
            &["flow.yaml:1", "val: ", cause],
        );
    }
}

#[tokio::test]
async fn a_field_that_multiplies_its_event_past_a_limit_is_refused() {
    let nested = |levels: usize, body: &str| {
        let loops = "{{#each @root.input}}".repeat(levels);
        json!(format!("{loops}{body}{}", "{{/each}}".repeat(levels)))
    };
    for (val, limit) in [
        (nested(2, "{{this}}"), "16777216 bytes"),
        (json!(vec![nested(1, "{{this}}"); 20]), "16777216 bytes"),
        (json!(vec!["{{input}}"; 1000]), "16777216 bytes"),
        (nested(8, ""), "100000 steps"),
    ] {
        let fields = format!("operation: setValue, key: k, val: {val}");
        let set = task(&kv_memory::open(), "kv_storage", &fields);
        let error = failure(set.event(json!(vec!["x".repeat(10_000); 100]))).await;
        assert_mentions(&error, &["flow.yaml:1", "val: ", "limit", limit]);
    }
}

#[tokio::test]
async fn a_number_is_a_key_and_text_is_a_flag_a_duration_or_an_operation() {
    let store = kv_memory::open();
    let fields = "operation: '{{env.OP}}', scope: CLUSTER, key: '{{input}}', val: 1, \
                  expire: '{{env.EXPIRE}}', ttl: '{{env.TTL}}'";
    let env = [("OP", "setValue"), ("EXPIRE", "False"), ("TTL", "5")];
    output(task(&store, "kv_storage", fields).env(env).event(json!(42))).await;
    assert_eq!(
        store
            .cluster()
            .get("42")
            .await
            .unwrap()
            .unwrap()
            .expires_at(),
        None
    );
}
