use crate::{names, output, runner};
use serde_json::json;

fn set(name: &str, fields: &str) -> String {
    format!("- kv_storage: {{name: {name}, operation: setValue, key: k, {fields}}}\n")
}

#[tokio::test]
async fn a_task_runs_once_per_event_of_each_parent_and_sees_its_own_lineage() {
    let flow = [
        set("a", "val: 'a{{event.data}}'"),
        set("b", "val: 'b{{event.data}}', depends_on: []"),
        set("both", "val: '{{event.data.val.[0]}}+', depends_on: [b, a]"),
        set(
            "next",
            "val: '{{tasks.both.val.[0]}}{{tasks.a.val.[0]}}{{input}}{{event.meta.id}}'",
        ),
        set("aside", "val: '{{tasks.both.val.[0]}}', depends_on: b"),
    ];
    let runner = runner(&flow.concat(), kv_memory::open());
    let runs = runner
        .event(json!(0))
        .meta(json!({"id": "m"}))
        .run()
        .await
        .unwrap();
    assert_eq!(
        names(&runs),
        ["a", "b", "both", "both", "next", "next", "aside"]
    );
    let values: Vec<_> = runs.iter().map(|run| &run.output["val"][0]).collect();
    assert_eq!(
        values,
        ["a0", "b0", "b0+", "a0+", "b0+a00m", "a0+a00m", "a0+"]
    );
}

#[tokio::test]
async fn each_output_of_a_check_leads_to_its_own_tasks() {
    let flow = [
        "- concurrency_lock: {name: v1.lock}\n".into(),
        set("default", "val: 1"),
        set("bare", "val: 1, depends_on: [v1.lock]"),
        set("idle", "val: 1, depends_on: [v1.lock.idle]"),
        set("running", "val: 1, depends_on: [v1.lock.Running]"),
        set("then", "val: 1"),
        set("either", "val: 1, depends_on: [idle, then]"),
    ];
    let runner = runner(&flow.concat(), kv_memory::open());
    let first = runner.run().await.unwrap();
    assert_eq!(
        names(&first),
        ["v1.lock", "default", "bare", "idle", "either"]
    );
    let second = runner.run().await.unwrap();
    assert_eq!(names(&second), ["v1.lock", "running", "then", "either"]);
}

#[tokio::test]
async fn a_lock_lays_its_fields_over_the_data_that_it_received() {
    let echo = set(
        "echo",
        "val: ['{{event.data.order}}', '{{event.data.workflowId}}']",
    );
    let runner = runner(
        &format!("- concurrency_lock: {{name: lock}}\n{echo}"),
        kv_memory::open(),
    );
    let seen = output(runner.event(json!({"order": 7, "workflowId": "stale"}))).await;
    assert_eq!(seen["val"][0], json!([7, "w"]));
}
