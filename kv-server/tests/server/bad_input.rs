//! Bad input gets a 4xx in our shape, and changes nothing.

use crate::rights::{filled, routes};
use crate::site::{Site, rest_of};
use serde_json::json;
use tokio::io::AsyncWriteExt;

async fn assert_is_empty(site: &Site) {
    let page = site.ask("GET /v1/kv/keys").send().await.ok();
    assert_eq!(page["items"], json!([]));
}

#[tokio::test]
async fn every_route_refuses_an_unknown_parameter_or_field_and_a_body_that_is_no_object() {
    let site = Site::start().await;
    let deep = format!(r#"{{"ttl": {}"#, "[".repeat(100_000));
    let long = format!(r#"{{"{}": 1}}"#, "x".repeat(100_000));
    let bodies = [
        &b""[..],
        b"[]",
        b"null",
        b"{",
        b"{} {}",
        b"{\"\xff\": 1}",
        deep.as_bytes(),
        long.as_bytes(),
    ];
    for route in routes(&site)
        .await
        .iter()
        .filter(|it| it.contains("{bucket}"))
    {
        let line = filled(route, "kv");
        for wrong in [
            format!("{line}?bogus=1"),
            filled(route, "a.b"),
            filled(route, "%FF"),
        ] {
            site.ask(&wrong)
                .body("{}")
                .send()
                .await
                .fails(400, "invalid_input");
        }
        let takes_json = route.starts_with('P') && !route.ends_with("{key}");
        for body in bodies.iter().filter(|_| takes_json) {
            let message = site
                .ask(&line)
                .body(*body)
                .send()
                .await
                .fails(400, "invalid_input");
            assert!(message.len() < 1000, "{route}: {} bytes", message.len());
        }
    }
    assert_is_empty(&site).await;
}

#[tokio::test]
async fn a_wrong_parameter_or_field_is_named() {
    let site = Site::start().await;
    for (line, cause) in [
        ("PUT /v1/kv/keys/k?scope=instance", "instance:ID"),
        ("PUT /v1/kv/keys/k?scope=", "scope"),
        ("PUT /v1/kv/keys/k?scope=workflow:%FF", "UTF-8"),
        (
            "PUT /v1/kv/keys/k?scope=cluster&scope=workflow:w",
            "duplicate",
        ),
        ("PUT /v1/kv/keys/%FF", "UTF-8"),
        ("PUT /v1/kv/keys/k?ttl=", "duration"),
        ("PUT /v1/kv/keys/k?ttl=0", "above zero"),
        ("PUT /v1/kv/keys/k?ttl=1e300", "duration"),
        (&format!("PUT /v1/kv/keys/{}", "k".repeat(513)), "512"),
        ("GET /v1/kv/keys?limit=0", "limit"),
        ("GET /v1/kv/keys?values=maybe", "values"),
        ("GET /v1/kv/events?kind=moved", "added"),
        ("GET /v1/kv/events?from=7", "cursor"),
        ("GET /v1/kv/events?scope=cluster&all_scopes=true", "one of"),
    ] {
        let message = site.ask(line).send().await.fails(400, "invalid_input");
        assert!(message.contains(cause), "{line}: {message}");
    }
    let step = json!({"key": "k", "condition": "always", "action": {"put": ""}, "reads": false,
        "ttl": {"at": "1970-01-01T00:00:00Z"}});
    for (route, body, cause) in [
        (
            "batch",
            json!({"operations": vec![json!({"read": {"scope": "cluster", "key": "k"}}); 101]}),
            "100",
        ),
        ("txn", json!({"reads": vec!["k"; 101]}), "100"),
        (
            "txn",
            json!({"checks": [{"key": "k", "revision": "-1"}]}),
            "check 1",
        ),
        (
            "txn",
            json!({"writes": [{"op": "incr", "key": "k", "by": 1.5}]}),
            "writes[0].by",
        ),
        (
            "batch",
            json!({"operations": [{"commit": {"scope": "cluster", "steps": [step]}}]}),
            "deadline",
        ),
        (
            "locks/acquire",
            json!({"name": "job", "wait": "25h"}),
            "24h",
        ),
        (
            "locks/acquire",
            json!({"name": "job", "owner": "o".repeat(257)}),
            "256",
        ),
        ("locks/renew", json!({"lease": "l1"}), "lease"),
        ("destroy", json!({"yes": false}), "yes"),
    ] {
        let request = site.ask(&format!("POST /v1/kv/{route}")).json(body);
        let message = request.send().await.fails(400, "invalid_input");
        assert!(message.contains(cause), "{route}: {message}");
    }
    site.ask("PUT /v1/kv/keys/")
        .send()
        .await
        .fails(404, "not_found");
    site.ask("DELETE /v1/kv/keys")
        .send()
        .await
        .fails(405, "invalid_input");
    assert_is_empty(&site).await;
}

#[tokio::test]
async fn a_body_or_head_that_is_too_large_or_cut_off_stores_nothing() {
    const PUT: &str = "PUT /v1/kv/keys/k";
    let site = Site::start().await;
    let value = site.ask(PUT).body(vec![0; 1_000_001]).send().await;
    assert!(value.fails(413, "invalid_input").contains("1000000"));

    // It is refused before it is sent, and the reply survives a client that sends it anyway.
    let mut promised = site.begin(PUT, "content-length: 9000000\r\n").await;
    promised.readable().await.unwrap();
    let _ = promised.write_all(&vec![0; 1 << 20]).await;
    assert!(rest_of(promised).await.starts_with("HTTP/1.1 413"));

    let mut endless = site.begin(PUT, "transfer-encoding: chunked\r\n").await;
    let chunk = format!("100000\r\n{}\r\n", "x".repeat(1 << 20));
    let _ = endless.write_all(chunk.repeat(9).as_bytes()).await;
    assert!(rest_of(endless).await.starts_with("HTTP/1.1 413"));

    for (framing, part) in [
        ("content-length: 9", "half"),
        ("transfer-encoding: chunked", "4\r\nhalf\r\n"),
    ] {
        let mut cut = site.begin(PUT, &format!("{framing}\r\n")).await;
        cut.write_all(part.as_bytes()).await.unwrap();
        cut.shutdown().await.unwrap();
        assert!(!rest_of(cut).await.starts_with("HTTP/1.1 200"));
    }
    let huge = site
        .begin(PUT, &format!("x: {}\r\n", "x".repeat(70_000)))
        .await;
    assert!(rest_of(huge).await.starts_with("HTTP/1.1 431"));
    assert_is_empty(&site).await;
}
