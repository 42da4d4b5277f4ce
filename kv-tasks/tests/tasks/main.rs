//! kv-tasks as its users see it.

mod backends;
mod bad_input;
mod flaky;
mod graph;
mod kv_storage;
mod locks;
mod manual;
mod mutations;
mod nats_kv_store;
mod nodes;
mod numbers;
mod retries;
mod stores;
mod templates;
mod triggers;

use kv_core::{Error, Store};
use kv_tasks::{Flow, Runner, Stores, TaskRun};
use serde_json::Value as Json;

/// A runner for the workflow `w`, with no environment.
fn runner(flow: &str, stores: impl Into<Stores>) -> Runner {
    let flow = Flow::from_text(flow, "flow.yaml").unwrap();
    let no_env: [(&str, &str); 0] = [];
    Runner::new(flow, stores).workflow_id("w").env(no_env)
}

/// A runner for one task named `t`, whose other fields are given as in a YAML flow map.
fn task(store: &Store, kind: &str, fields: &str) -> Runner {
    runner(&format!("- {kind}: {{name: t, {fields}}}"), store.clone())
}

async fn last(runner: Runner) -> TaskRun {
    runner.run().await.unwrap().pop().unwrap()
}

async fn output(runner: Runner) -> Json {
    last(runner).await.output
}

async fn failure(runner: Runner) -> Error {
    runner.run().await.unwrap_err()
}

fn names(runs: &[TaskRun]) -> Vec<&str> {
    runs.iter().map(|run| run.task.as_str()).collect()
}

#[track_caller]
fn assert_mentions(error: &Error, parts: &[&str]) {
    let message = error.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
