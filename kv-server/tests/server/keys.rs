//! Keys, pages, transactions and reconcile.

use crate::site::Site;
use kv_core::Scope;
use serde_json::{Value, json};

#[tokio::test]
async fn a_value_comes_back_as_it_went_in_under_its_decoded_key() {
    let site = Site::start().await;
    let target = "/v1/kv/keys//a/b%20c+%3F%0A%F0%9F%94%91/?scope=workflow:a+b";
    let put = site
        .ask(&format!("PUT {target}&ttl=1h"))
        .body(b"\xff<html>".to_vec());
    let put = put.send().await;

    let got = site.ask(&format!("GET {target}")).send().await;
    assert_eq!(got.body, b"\xff<html>"[..]);
    assert_eq!(got.header("content-type"), "application/octet-stream");
    assert_eq!(got.header("x-content-type-options"), "nosniff");
    let scoped = site.direct().await.scope(Scope::workflow("a b").unwrap());
    let entry = scoped.get("/a/b c+?\n🔑/").await.unwrap().unwrap();
    assert_eq!(
        got.header("kv-expires-at"),
        entry.expires_at().unwrap().to_string()
    );
    for reply in [&put, &got] {
        assert_eq!(reply.header("etag"), format!("\"{}\"", entry.revision()));
    }
    for deleted in [true, false] {
        assert_eq!(
            site.ask(&format!("DELETE {target}")).send().await.ok()["deleted"],
            deleted
        );
    }
    site.ask(&format!("GET {target}"))
        .send()
        .await
        .fails(404, "not_found");
}

#[tokio::test]
async fn a_failed_condition_is_412_with_the_current_revision_and_changes_nothing() {
    let site = Site::start().await;
    let with = |method, name, tag: &str| {
        let request = site.ask(&format!("{method} /v1/kv/keys/k"));
        request.header(name, tag).body("new").send()
    };
    with("PUT", "if-match", "\"1\"")
        .await
        .fails(412, "conflict");
    let first = with("PUT", "if-none-match", "*").await;
    let tag = first.header("etag");
    for (method, name, wrong) in [
        ("PUT", "if-none-match", "*"),
        ("PUT", "if-match", "\"1\""),
        ("DELETE", "if-match", "\"1\""),
        ("DELETE", "if-none-match", "*"),
        ("GET", "if-match", "\"1\""),
    ] {
        let refused = with(method, name, wrong).await;
        refused.fails(412, "conflict");
        assert_eq!(refused.header("etag"), tag);
    }
    // To ignore a condition would overwrite what the caller meant to protect.
    for (name, unclear) in [
        ("if-match", ""),
        ("if-match", "*"),
        ("if-match", "\"1\", \"2\""),
        ("if-none-match", tag),
    ] {
        with("PUT", name, unclear).await.fails(400, "invalid_input");
    }
    assert_eq!(with("GET", "if-none-match", tag).await.status, 304);
    let second = with("PUT", "if-match", &format!("W/{tag}")).await.ok();
    let bare = second["revision"].as_str().unwrap();
    assert_eq!(with("DELETE", "if-match", bare).await.ok()["deleted"], true);
}

async fn pages(site: &Site, query: &str) -> Vec<Vec<Value>> {
    let (mut pages, mut after) = (Vec::new(), String::new());
    loop {
        let request = site.ask(&format!("GET /v1/kv/keys?{query}&after={after}"));
        let page = request.send().await.ok();
        pages.push(page["items"].as_array().unwrap().clone());
        match page["next"].as_str() {
            Some(next) => after = next.to_owned(),
            None => return pages,
        }
    }
}

#[tokio::test]
async fn pages_are_bounded_in_items_and_in_bytes_and_together_have_every_key() {
    let site = Site::start().await;
    let keys = Vec::from_iter((0..1001).map(|number| format!("{number:04}")));
    let cluster = site.direct().await.cluster();
    cluster
        .reconcile("n.", keys.iter().map(|key| (key, "v")))
        .await
        .unwrap();
    let large = "x".repeat(1_000_000);
    cluster
        .reconcile("big.", keys[..5].iter().map(|key| (key, &large)))
        .await
        .unwrap();

    for (query, lengths) in [
        ("prefix=n.&limit=5000", &[1000, 1][..]),
        ("prefix=n.000&limit=5", &[5, 5]),
        ("prefix=big.&values=true", &[4, 1]),
        ("prefix=none", &[0]),
    ] {
        let found = pages(&site, query).await;
        assert_eq!(
            Vec::from_iter(found.iter().map(Vec::len)),
            lengths,
            "{query}"
        );
        let has_value = |item: &Value| item.get("value").is_some();
        assert!(
            found
                .iter()
                .flatten()
                .all(|it| has_value(it) == query.contains("values"))
        );
    }
    let reversed = pages(&site, "prefix=n.&reverse=true&limit=600")
        .await
        .concat();
    let listed = reversed
        .iter()
        .rev()
        .map(|it| &it["key"].as_str().unwrap()[2..]);
    assert_eq!(Vec::from_iter(listed), keys);
}

#[tokio::test]
async fn a_transaction_takes_numbers_in_either_form_and_gives_them_as_strings() {
    let site = Site::start().await;
    let seen = site.put("a", b"\xff".to_vec()).await["revision"].clone();
    let request = |revision: &Value| {
        let incr = json!({"op": "incr", "key": "n", "by": "9007199254740993"});
        let put = json!({"op": "put", "key": "..", "value": "x", "ttl": 60});
        let writes = json!([incr, put, {"op": "delete", "key": "a"}, {"op": "touch", "key": "b", "ttl": "1h"}]);
        json!({"checks": [{"key": "a", "revision": revision}], "reads": ["a"], "writes": writes})
    };
    let as_number = json!(seen.as_str().unwrap().parse::<u64>().unwrap());
    let done = site.post("/v1/kv/txn", request(&as_number)).await;
    let revision = |place: usize| done["writes"][place]["revision"].as_str().unwrap();
    let expected = json!({
        "applied": true,
        "reads": [{"key": "a", "found": true, "value_base64": "/w==", "revision": seen, "expires_at": null}],
        "writes": [
            {"key": "n", "count": "9007199254740993", "revision": revision(0)},
            {"key": "..", "applied": true, "revision": revision(1)},
            {"key": "a", "deleted": true},
            {"key": "b", "found": false},
        ],
    });
    assert_eq!(done, expected);
    let absent =
        json!({"key": "a", "found": false, "value": null, "revision": null, "expires_at": null});
    let again = site.post("/v1/kv/txn", request(&seen)).await;
    assert_eq!(again, json!({"applied": false, "failed": [absent]}));
}

#[tokio::test]
async fn reconcile_takes_a_list_or_an_object_and_refuses_a_key_that_is_given_twice() {
    let site = Site::start().await;
    let list = json!([{"key": "a", "value": "1"}, {"key": "b", "value_base64": "/w=="}]);
    site.post("/v1/kv/reconcile", json!({"prefix": "p/", "entries": list}))
        .await;
    for dry_run in [true, false] {
        let request = json!({"prefix": "p/", "entries": {"a": "1", "c": "3"}, "prune": true, "dry_run": dry_run});
        let done = site.post("/v1/kv/reconcile", request).await;
        assert_eq!(
            done,
            json!({"put": ["p/c"], "deleted": ["p/b"], "unchanged": 1, "atomic": true})
        );
    }
    for rest in [
        r#""entries": {"a": "1", "a": "2"}"#,
        r#""entries": [], "prune": true"#,
        r#""prune": true, "allow_empty": true"#,
    ] {
        let request = site
            .ask("POST /v1/kv/reconcile")
            .body(format!(r#"{{"prefix": "p/", {rest}}}"#));
        request.send().await.fails(400, "invalid_input");
    }
    assert_eq!(pages(&site, "prefix=p/").await.concat().len(), 2);
}
