//! No number is rounded, respelt or refused on its way through a flow.

use crate::task;
use kv_core::Store;
use kv_tasks::{Data, Report, Runner, read_event};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde_json::{Value as Json, json};
use std::future::{pending, ready};
use std::ops::ControlFlow;

const SPELLINGS: [&str; 9] = [
    "89490200001234567891",
    "-123456789012345678901234567890123456789012345",
    "1.10",
    "1e3",
    "1E+999",
    "1e-999",
    "-0",
    "0.1234567890123456789012345",
    "18446744073709551615",
];

async fn exact_output(runner: Runner) -> String {
    let mut last = String::new();
    let observe = |report| {
        if let Report::Ran(run) = report {
            last = Data::to_string(&run.output);
        }
        ready(ControlFlow::Continue(()))
    };
    runner.run_exact(pending::<()>(), observe).await.unwrap();
    last
}

async fn stored(store: &Store, key: &str) -> String {
    let entry = store.cluster().get(key).await.unwrap().expect(key);
    entry.value().to_str().unwrap().to_owned()
}

fn set(store: &Store, fields: &str) -> Runner {
    let fields = format!("operation: setValue, scope: CLUSTER, {fields}");
    task(store, "kv_storage", &fields)
}

#[tokio::test]
async fn a_number_keeps_its_spelling_from_an_event_a_flow_or_the_store() {
    for number in SPELLINGS {
        let store = kv_memory::open();
        let event: Data = format!(r#"{{"id": {number} }}"#).parse().unwrap();
        let sent = set(&store, "key: 'sim.{{input.id}}', val: '{{input}}'");
        exact_output(sent.exact_event(event)).await;
        let key = format!("sim.{number}");
        assert_eq!(stored(&store, &key).await, format!(r#"{{"id":{number}}}"#));

        exact_output(set(&store, &format!("key: {number}, val: [{number}]"))).await;
        assert_eq!(stored(&store, number).await, format!("[{number}]"));

        let get = task(
            &store,
            "kv_storage",
            &format!("scope: CLUSTER, key: {number}"),
        );
        assert_eq!(
            exact_output(get).await,
            format!(r#"{{"val":[[{number}]]}}"#)
        );
    }
}

#[tokio::test]
async fn a_number_that_only_yaml_has_is_spelt_in_text_and_converted_in_json() {
    let store = kv_memory::open();
    for (yaml, json) in [("0x1F", "31"), ("+.50", "0.50"), ("7.", "7.0"), ("+1", "1")] {
        exact_output(set(&store, &format!("key: {yaml}, val: {yaml}"))).await;
        assert_eq!(stored(&store, yaml).await, json);
    }
    exact_output(set(&store, "key: .inf, val: 007")).await;
    assert_eq!(stored(&store, ".inf").await, r#""007""#);
}

#[tokio::test]
async fn comparisons_are_exact_and_read_numbers_from_text() {
    let store = kv_memory::open();
    let event: Data = r#"{"id": 89490200001234567892, "one": 1.0}"#.parse().unwrap();
    let chain = "{{#if (eq input.id 89490200001234567891)}}no\
                 {{else if (eq input.id 89490200001234567892)}}89490200001234567893{{/if}}";
    for (template, expected) in [
        ("{{gt env.N env.M}}", "true"),
        ("{{lte env.N env.M}}", "false"),
        ("{{eq env.N 10}}", "true"),
        ("{{eq env.PADDED env.N}}", "false"),
        ("{{gt env.PADDED env.M}}", "true"),
        ("{{eq env.ON true}}", "true"),
        ("{{eq input.one 1}}", "true"),
        ("{{lt -10 -9.5}}", "true"),
        ("{{lt '2031-01-02' '2031-01-10'}}", "true"),
        ("{{gt input.id 89490200001234567891}}", "true"),
        (chain, r#""89490200001234567893""#),
    ] {
        let env = [("N", "10"), ("M", "9"), ("PADDED", "010"), ("ON", "true")];
        let runner = set(&store, &format!("key: k, val: {}", json!(template))).env(env);
        exact_output(runner.exact_event(event.clone())).await;
        assert_eq!(stored(&store, "k").await, expected, "{template}");
    }
}

#[test]
fn a_serde_value_has_a_string_where_it_would_round() {
    let text = format!("[{}]", SPELLINGS.join(","));
    let [long, negative, _, _, huge, tiny, _, fine, _] = SPELLINGS;
    assert_eq!(
        read_event(text.as_bytes(), "").unwrap(),
        json!([
            long,
            negative,
            1.1,
            1000.0,
            huge,
            tiny,
            -0.0,
            fine,
            u64::MAX
        ])
    );
}

fn any_json() -> impl Strategy<Value = Json> {
    let text = r#"(?s)([\[\]{},:"\\]|.){0,5}"#;
    let scalar = prop_oneof![
        any::<Option<bool>>().prop_map(|it| json!(it)),
        any::<i64>().prop_map(Json::from),
        any::<f64>().prop_map(Json::from),
        text.prop_map(Json::from),
    ];
    scalar.prop_recursive(4, 30, 5, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Json::from),
            btree_map(text, inner, 0..5).prop_map(Json::from_iter),
        ]
    })
}

proptest! {
    #[test]
    fn data_reads_and_prints_as_serde_json_does(json in any_json()) {
        for text in [json.to_string(), format!("{json:#}")] {
            let data: Data = text.parse().unwrap();
            prop_assert_eq!(data.to_string(), json.to_string());
            prop_assert_eq!(&Json::from(data), &json);
        }
    }

    #[test]
    fn numbers_of_any_spelling_are_ordered_by_value(
        [first, second] in proptest::array::uniform2("-?(0|[1-9][0-9]?)(\\.[0-9]{1,2})?(e-?[0-2])?"),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let event = format!("[{first}, {second}]").parse().unwrap();
        let fields = "key: k, val: '{{lt input.[0] input.[1]}}'";
        let run = async { exact_output(set(&kv_memory::open(), fields).exact_event(event)).await };
        let is_less = first.parse::<f64>().unwrap() < second.parse().unwrap();
        prop_assert_eq!(runtime.block_on(run), json!({"val": [is_less]}).to_string());
    }
}
