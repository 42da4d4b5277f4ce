//! H1 and H2: each right against each route.

use crate::site::{ADMIN, READER, STRANGER, Site, WRITER};
use kv_server::Tokens;
use serde_json::json;
use std::collections::BTreeSet;

/// A route that is added to the server fails the test until its least right is written here.
const LEAST_RIGHTS: &[(&str, &str)] = &[
    ("GET /healthz", "none"),
    ("GET /readyz", "none"),
    ("GET /metrics", "read"),
    ("GET /v1/buckets", "read"),
    ("POST /v1/{bucket}/batch", "read"),
    ("GET /v1/{bucket}/checkpoints/{name}", "read"),
    ("POST /v1/{bucket}/checkpoints/{name}", "write"),
    ("POST /v1/{bucket}/destroy", "admin"),
    ("GET /v1/{bucket}/events", "read"),
    ("GET /v1/{bucket}/info", "read"),
    ("GET /v1/{bucket}/keys", "read"),
    ("GET /v1/{bucket}/keys/{key}", "read"),
    ("PUT /v1/{bucket}/keys/{key}", "write"),
    ("DELETE /v1/{bucket}/keys/{key}", "write"),
    ("POST /v1/{bucket}/locks/acquire", "write"),
    ("POST /v1/{bucket}/locks/release", "write"),
    ("POST /v1/{bucket}/locks/renew", "write"),
    ("GET /v1/{bucket}/locks/status", "read"),
    ("POST /v1/{bucket}/maintain", "admin"),
    ("GET /v1/{bucket}/oldest", "read"),
    ("POST /v1/{bucket}/open", "read"),
    ("GET /v1/{bucket}/ping", "read"),
    ("POST /v1/{bucket}/reconcile", "write"),
    ("POST /v1/{bucket}/scan", "read"),
    ("POST /v1/{bucket}/tasks/kv_storage", "read"),
    ("POST /v1/{bucket}/tasks/kv_storage_trigger", "read"),
    ("POST /v1/{bucket}/txn", "read"),
    ("POST /v1/{bucket}/watch", "read"),
];

/// Every route but the document's own, from the list that the router is built from.
pub(crate) async fn routes(site: &Site) -> BTreeSet<String> {
    let document = site.ask("GET /openapi.json").token(None).send().await.ok();
    assert_eq!(document["openapi"], "3.1.0");
    let paths = document["paths"].as_object().unwrap().iter();
    let routes = paths.flat_map(|(path, item)| {
        let methods = item.as_object().unwrap().keys();
        methods.map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    routes.collect()
}

pub(crate) fn filled(route: &str, bucket: &str) -> String {
    let route = route.replace("{bucket}", bucket);
    route.replace("{key}", "k").replace("{name}", "n")
}

#[tokio::test]
async fn each_route_lets_in_exactly_the_tokens_that_have_its_right_to_its_bucket() {
    let site = Site::start().await;
    let listed = LEAST_RIGHTS.iter().map(|(route, _)| route.to_string());
    assert_eq!(routes(&site).await, listed.collect());

    let rank = |right| {
        ["none", "read", "write", "admin"]
            .iter()
            .position(|it| *it == right)
    };
    for (route, least) in LEAST_RIGHTS {
        let strangers_right = if route.contains("{bucket}") {
            "none"
        } else {
            "admin"
        };
        for (token, right, refusal) in [
            (None, "none", 401),
            (Some(&ADMIN[1..]), "none", 401),
            (Some(STRANGER), strangers_right, 403),
            (Some(READER), "read", 403),
            (Some(WRITER), "write", 403),
            (Some(ADMIN), "admin", 403),
        ] {
            let request = site.ask(&filled(route, "kv")).token(token).body("{}");
            let status = request.start().await.status().as_u16();
            match rank(right) >= rank(least) {
                true => assert!(
                    [200, 400, 404].contains(&status),
                    "{route} as {right}: {status}"
                ),
                false => assert_eq!(status, refusal, "{route} with {token:?}"),
            }
        }
    }
}

#[tokio::test]
async fn a_route_that_may_only_read_asks_for_more_once_it_would_write() {
    let site = Site::start().await;
    site.put("k", "1").await;
    let step = json!({"key": "k", "condition": "always", "action": "delete", "ttl": "none", "reads": false});
    let bounds = json!({"create": true, "history": {"events": 1, "bytes": 1}});
    for (token, route, body) in [
        (
            READER,
            "kv/txn",
            json!({"writes": [{"op": "delete", "key": "k"}]}),
        ),
        (
            READER,
            "new/txn",
            json!({"writes": [{"op": "incr", "key": "k"}]}),
        ),
        (
            READER,
            "kv/batch",
            json!({"operations": [{"commit": {"scope": "cluster", "steps": [step]}}]}),
        ),
        (WRITER, "kv/open", bounds.clone()),
        (WRITER, "new/open", bounds),
    ] {
        let request = site.ask(&format!("POST /v1/{route}")).token(token);
        request
            .json(body)
            .send()
            .await
            .fails(403, "permission_denied");
    }
    let read = site
        .ask("POST /v1/kv/txn")
        .token(READER)
        .json(json!({"reads": ["k"]}));
    assert_eq!(read.send().await.ok()["reads"][0]["value"], "1");
    let buckets = site.ask("GET /v1/buckets").send().await.ok();
    assert_eq!(buckets, json!({"items": [{"bucket": "kv"}]}));
    let buckets = site
        .ask("GET /v1/buckets")
        .token(STRANGER)
        .send()
        .await
        .ok();
    assert_eq!(buckets, json!({"items": []}));
}

#[tokio::test]
async fn a_read_creates_no_bucket() {
    let site = Site::start().await;
    for route in routes(&site).await {
        let body = if route.ends_with("open") {
            r#"{"create": true}"#
        } else {
            "{}"
        };
        let request = site.ask(&filled(&route, "new")).body(body);
        let only_reads = route.starts_with(['G', 'D']);
        request
            .token(if only_reads { ADMIN } else { READER })
            .start()
            .await;
    }
    let read = site.post("/v1/new/txn", json!({"reads": ["k"]})).await;
    assert_eq!(read["reads"][0]["found"], false);
    let buckets = site.ask("GET /v1/buckets").send().await.ok();
    assert_eq!(buckets, json!({"items": [{"bucket": "kv"}]}));
}

#[tokio::test]
async fn new_tokens_end_the_streams_and_waits_that_they_no_longer_allow() {
    let site = Site::start().await;
    let mut revoked = site.ask("GET /v1/kv/events").token(READER).stream().await;
    let mut kept = site.ask("GET /v1/kv/events").token(WRITER).stream().await;
    site.post("/v1/kv/locks/acquire", json!({"name": "job"}))
        .await;
    let wait = site.ask("POST /v1/kv/locks/acquire").token(WRITER);
    let wait = tokio::spawn(wait.json(json!({"name": "job", "wait": "1h"})).send());
    crate::locks::await_waiters(&site, 1).await;

    let list = format!("- {{name: demoted, token: {WRITER}, buckets: [kv], access: read}}");
    site.server.set_tokens(Tokens::parse(&list).unwrap());
    site.direct()
        .await
        .cluster()
        .put("secret", "1")
        .await
        .unwrap();
    let (fields, error) = revoked.data().await.unwrap();
    assert_eq!(
        (&*fields, &error["error"]["kind"]),
        ("event: error", &json!("permission_denied"))
    );
    assert_eq!(revoked.next().await, None);
    assert_eq!(kept.event().await["key"], "secret");
    let ended = wait.await.unwrap();
    assert!(
        String::from_utf8_lossy(&ended.body).contains("permission_denied"),
        "{ended:?}"
    );
}

#[test]
fn a_list_of_tokens_with_a_fault_is_refused_and_not_quoted() {
    let entry = format!("name: a, token: {ADMIN}, buckets: [kv], access: read");
    for (list, cause) in [
        ("".to_owned(), "empty"),
        ("# nobody yet\n".to_owned(), "empty"),
        (ADMIN.to_owned(), "line 1"),
        (format!("- {{{entry}, {ADMIN}: 1}}"), "line 1"),
        (format!("- {{{entry}, access: admin}}"), "line 1"),
        (format!("- {{{entry}}}\n- {{{entry}}}"), "twice"),
        (
            format!("- {{{}}}", entry.replace("[kv]", "['*', kv]")),
            "entry 1: buckets",
        ),
        (
            format!("- {{{}}}", entry.replace("[kv]", "['team-*']")),
            "entry 1: buckets",
        ),
        (
            format!(
                "- {{{}}}",
                entry.replace("name: a", &format!("name: {ADMIN}"))
            ),
            "logged",
        ),
        (
            format!("- {{{}}}", entry.replace(ADMIN, &ADMIN[..15])),
            "16",
        ),
    ] {
        let message = Tokens::parse(&list).unwrap_err().to_string();
        assert!(
            message.contains(cause) && !message.contains(&ADMIN[..15]),
            "{list}: {message}"
        );
    }
    assert!(!format!("{:?}", crate::site::tokens()).contains(ADMIN));
}
