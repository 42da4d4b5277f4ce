//! The tasks as n8n's nodes use them.

use super::assert_mentions;
use kv_core::{Cursor, Result, Scope, Store};
use kv_tasks::nodes::{Changes, Parameters, Storage};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::future::{pending, ready};

fn parameters(operation: &str, scope: &str, specifier: Option<&str>) -> Parameters {
    vec![
        ("operation", operation.into()),
        ("scope", scope.into()),
        ("specifier", specifier.into()),
        ("key", "k".into()),
    ]
}

async fn run(store: &Store, n8n: &str, fields: Parameters, val: Option<&str>) -> Result<String> {
    let val = val.map(|text| RawValue::from_string(text.into()).unwrap());
    let storage = Storage::new(n8n, fields, val.as_deref())?;
    Ok(storage.run(store).await?.to_string())
}

#[tokio::test]
async fn values_are_never_templates_and_keep_their_order() {
    let store = kv_memory::open();
    for val in [r#""={{env.HOME}}""#, r#"{"b":1,"a":[1e+21]}"#, "null"] {
        let expected = format!(r#"{{"val":[{val}]}}"#);
        let set = run(
            &store,
            "a",
            parameters("setValue", "CLUSTER", None),
            Some(val),
        );
        assert_eq!(set.await.unwrap(), expected);
        let get = run(&store, "a", parameters("getValue", "CLUSTER", None), None);
        assert_eq!(get.await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_number_that_javascript_would_round_is_text() {
    let store = kv_memory::open();
    let stored = "[9007199254740993,9007199254740992,0.10,1e999]";
    store.cluster().put("k", stored).await.unwrap();
    let get = run(&store, "a", parameters("getValue", "CLUSTER", None), None);
    let expected = r#"{"val":[["9007199254740993",9007199254740992,0.10,"1e999"]]}"#;
    assert_eq!(get.await.unwrap(), expected);
}

#[tokio::test]
async fn deployments_share_only_workflows_and_the_cluster() {
    let store = kv_memory::open();
    let scopes = [
        ("INSTANCE", None, 1),
        ("ALL", None, 1),
        ("EXECUTION", Some("7"), 1),
        ("WORKFLOW", Some("w"), 2),
        ("CLUSTER", None, 2),
    ];
    for (scope, id, second) in scopes {
        for (n8n, count) in [("a", 1), ("b", second)] {
            let counted = run(&store, n8n, parameters("incrementValue", scope, id), None);
            assert_eq!(counted.await.unwrap(), format!(r#"{{"val":[{count}]}}"#));
        }
    }
    let all = vec![("operation", "listAllKeyValuesInAllScopes".into())];
    let all: Value = run(&store, "a", all, None).await.unwrap().parse().unwrap();
    for name in ["INSTANCE-N8N", "ALL-", "EXECUTION-7", "EXECUTION-7@b"] {
        assert_eq!(all[name]["entries"], json!({"k": [1]}), "{name} in {all}");
        assert!(all[name]["expiresAt"].is_u64());
    }
}

#[tokio::test]
async fn errors_name_the_field_and_no_file() {
    let store = kv_memory::open();
    let nameless = run(&store, "a", parameters("getValue", "WORKFLOW", None), None);
    assert_mentions(&nameless.await.unwrap_err(), &["specifier: is required"]);

    let mut fields = parameters("incrementValue", "CLUSTER", None);
    fields.push(("by", json!(0.5)));
    let error = run(&store, "a", fields, None).await.unwrap_err();
    assert!(
        error.to_string().starts_with("by: expected a whole"),
        "{error}"
    );
}

#[tokio::test]
async fn a_listing_is_bounded() {
    let store = kv_memory::open();
    for key in 0..17 {
        let value = "x".repeat(1_000_000);
        store.cluster().put(&key.to_string(), value).await.unwrap();
    }
    let list = parameters("listAllKeyValues", "CLUSTER", None);
    let error = run(&store, "a", list, None).await.unwrap_err();
    assert_mentions(&error, &["16 MiB", "kv list"]);
}

#[tokio::test]
async fn a_transaction_comes_whole_and_again_until_it_is_confirmed() {
    let store = kv_memory::open();
    let fields = vec![("scope", "INSTANCE".into()), ("checkpoint", "c".into())];
    let changes = Changes::new("a", fields).unwrap();
    let quiet = Value::from(changes.next(&store, None, ready(())).await.unwrap());
    assert_eq!(quiet["events"], json!([]));

    let own = store.scope(Scope::instance_named("a").unwrap());
    let both = own.transaction().put("x", "1").put("y", "2");
    assert!(both.await.unwrap().is_applied());
    own.put("z", "3").await.unwrap();

    let next = async |after: Option<Cursor>| {
        let reply = changes.next(&store, after.as_ref(), pending::<()>());
        Value::from(reply.await.unwrap())
    };
    let first = next(None).await;
    assert_eq!(first["events"][0]["data"]["specifier"], "N8N");
    assert_eq!(first["events"][1]["data"]["key"], "y");
    assert_eq!(next(None).await["events"], first["events"]);

    let second = next(first["cursor"].as_str().unwrap().parse().ok()).await;
    assert_eq!(second["events"][0]["data"]["key"], "z");
    assert_eq!(next(None).await["events"], second["events"]);
}
