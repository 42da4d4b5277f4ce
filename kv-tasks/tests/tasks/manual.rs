//! The shipped flows, and those in the manual.

use crate::backends::on_every_backend;
use crate::names;
use crate::triggers::Listener;
use kv_tasks::{Flow, Precedence, Runner, Stores, read_event};
use serde_json::{Value as Json, json};
use std::fs;

fn shipped(name: &str, stores: &Stores) -> Runner {
    Runner::new(
        Flow::from_file(format!("flows/{name}")).unwrap(),
        stores.clone(),
    )
}

#[tokio::test]
async fn the_readmes_flow_runs_on_every_backend() {
    on_every_backend(async |stores, store| {
        store.cluster().put("config/stale", "1").await.unwrap();
        let keys = [
            "config/checkout/currency",
            "config/checkout/retries",
            "config/search/limits",
        ];
        for (count, reconciled) in [
            (
                1,
                json!({"put": keys, "deleted": ["config/stale"], "unchanged": 0}),
            ),
            (2, json!({"put": [], "deleted": [], "unchanged": 3})),
        ] {
            let runs = shipped("sync-config.yaml", &stores).run().await.unwrap();
            assert_eq!(names(&runs), ["lock", "reconcile", "count", "release"]);
            assert_eq!(runs[1].output, reconciled);
            assert_eq!(runs[2].output, json!({"val": [count]}));
            assert_eq!(runs[3].output["state"], "released");
        }
    })
    .await;
}

#[tokio::test]
async fn the_other_shipped_flows_do_what_they_say() {
    on_every_backend(async |stores, store| {
        let event = fs::File::open("flows/apply-entries.event.json").unwrap();
        let apply = shipped("apply-entries.yaml", &stores).event(read_event(event, "").unwrap());
        let put = json!(["flows.platform/orders/export", "flows.platform/orders/sync"]);
        assert_eq!(apply.run().await.unwrap()[1].output["put"], put);
        let lock = kv_lock::Lock::in_namespace(&store, "deployments", "platform").unwrap();
        assert!(lock.check().await.unwrap().is_idle());
        assert_eq!(
            names(&apply.run().await.unwrap()),
            ["lock", "count_skipped"]
        );

        let mut audit = Listener::start(shipped("audit-changes.yaml", &stores)).await;
        let runs = shipped("count-logins.json", &stores).run().await.unwrap();
        assert_eq!(
            runs[1].output,
            json!({"val": [{"workflow": "count-logins", "count": 1}]})
        );
        let at = &audit.next().await.output["timestamp"];
        let recorded = json!({"val": [{"change": "added", "to": 1, "at": at}]});
        assert_eq!(audit.next().await.output, recorded);
        audit.stop().await;
    })
    .await;
}

/// Copies each `…` of `shown` into the same place in `actual`.
fn elide(actual: &mut Json, shown: &Json) {
    match (actual, shown) {
        (Json::Object(actual), _) => {
            for (name, value) in actual {
                elide(value, &shown[name]);
            }
        }
        (actual, _) if shown == "…" && !actual.is_null() => *actual = shown.clone(),
        _ => {}
    }
}

/// In the manual, a `yaml` block is a flow, a `json` block its event and a `jsonl` block its output.
#[tokio::test]
async fn the_flows_in_the_manual_give_the_output_that_it_shows() {
    let manual = fs::read_to_string("../docs/tasks.md").unwrap();
    let blocks = manual.split("```").skip(1).step_by(2);
    let (mut runner, mut checked) = (None, 0);
    for (language, text) in blocks.map(|block| block.split_once('\n').unwrap()) {
        match language.trim() {
            "yaml" => {
                let stores = Stores::new("memory:", Precedence::Replace).unwrap();
                runner = Some(Runner::new(text.parse().unwrap(), stores));
            }
            "json" => runner = runner.map(|it| it.event(text.parse().unwrap())),
            "jsonl" => {
                let shown: Vec<Json> = text.lines().map(|line| line.parse().unwrap()).collect();
                let runs = runner.take().unwrap().run().await.unwrap();
                let mut actual: Vec<_> = runs.iter().map(|run| json!(run)).collect();
                for (actual, shown) in actual.iter_mut().zip(&shown) {
                    elide(actual, shown);
                }
                assert_eq!(actual, shown);
                checked += 1;
            }
            _ => {}
        }
    }
    assert!(checked > 0);
    assert_eq!(checked, manual.matches("```yaml").count());
}
