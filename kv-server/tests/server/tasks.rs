//! The routes that n8n's nodes use. `n8n/test` runs the nodes themselves against them.

use crate::site::{READER, Site};
use serde_json::{Value, json};

fn in_cluster(mut fields: Value) -> Value {
    fields["instance"] = "a".into();
    fields["scope"] = "CLUSTER".into();
    fields
}

#[tokio::test]
async fn a_task_renders_no_template_and_names_no_store_or_file() {
    let site = Site::start().await;
    let set = json!({"operation": "setValue", "key": "{{env.PATH}}", "val": "={{env.PATH}}"});
    let output = site.post("/v1/kv/tasks/kv_storage", in_cluster(set)).await;
    assert_eq!(output, json!({"val": ["={{env.PATH}}"]}));
    let cluster = site.direct().await.cluster();
    assert!(cluster.get("{{env.PATH}}").await.unwrap().is_some());

    for route in ["kv_storage", "kv_storage_trigger"] {
        for field in ["url", "bucket", "credentials_path"] {
            let request = site.ask(&format!("POST /v1/kv/tasks/{route}"));
            let refused = request.json(in_cluster(json!({field: "x"}))).send().await;
            assert!(refused.fails(400, "invalid_input").contains(field));
        }
    }
}

#[tokio::test]
async fn a_reader_may_get_and_listen_but_not_write_or_keep_a_checkpoint() {
    let site = Site::start().await;
    let as_reader = async |route: &str, fields| {
        let request = site.ask(&format!("POST /v1/kv/tasks/{route}"));
        request.token(READER).json(in_cluster(fields)).send().await
    };
    let start = as_reader("kv_storage_trigger", json!({})).await.ok();
    site.put("k", "1").await;

    let writes = [
        "setValue",
        "setIfAbsent",
        "incrementValue",
        "deleteValue",
        "rateLimit",
    ];
    for operation in writes {
        let fields = json!({"operation": operation, "key": "k", "limit": 1, "window": 1});
        let refused = as_reader("kv_storage", fields).await;
        refused.fails(403, "permission_denied");
    }
    let refused = as_reader("kv_storage_trigger", json!({"checkpoint": "c"})).await;
    refused.fails(403, "permission_denied");

    let got = as_reader("kv_storage", json!({"key": "k"})).await;
    assert_eq!(got.ok(), json!({"val": [1]}));
    let resume = json!({"after": start["cursor"], "wait": "1h"});
    let changes = as_reader("kv_storage_trigger", resume).await.ok();
    assert_eq!(changes["events"][0]["data"]["val"], 1);
}

#[tokio::test]
async fn a_locks_status_shows_its_holders_and_never_a_lease() {
    let site = Site::start().await;
    let status = async || {
        site.ask("GET /v1/kv/locks/status?name=job")
            .send()
            .await
            .ok()
    };
    assert_eq!(
        status().await,
        json!({"held": false, "holders": [], "waiters": 0})
    );

    let request = json!({"name": "job", "owner": "me"});
    let grant = site.post("/v1/kv/locks/acquire", request).await;
    let held = status().await;
    let expires_at = &held["holders"][0]["expires_at"];
    let holder = json!({"owner": "me", "token": grant["token"], "expires_at": expires_at});
    assert_eq!(
        held,
        json!({"held": true, "holders": [holder], "waiters": 0})
    );
}
