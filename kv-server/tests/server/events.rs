//! Server-sent events and checkpoints.

use crate::site::Site;
use serde_json::json;
use std::time::Duration;

#[tokio::test]
async fn a_stream_is_filtered_and_resumes_after_the_last_id_that_a_client_saw() {
    let site = Site::start().await;
    let route = "GET /v1/kv/events?prefix=a&kind=updated,deleted";
    let mut stream = site.ask(route).stream().await;
    let start = stream.headers["kv-cursor"].to_str().unwrap().to_owned();
    assert_eq!(stream.next().await.unwrap(), format!("id: {start}"));
    for key in ["a", "b", "b", "a?scope=workflow:w", "a?scope=workflow:w"] {
        site.put(key, "old").await;
    }
    let revision = site.put("a", "line\n\nid: forged").await["revision"].clone();
    site.ask("DELETE /v1/kv/keys/a").send().await.ok();

    let (id, event) = stream.data().await.unwrap();
    let id = id.strip_prefix("id: ").unwrap();
    let expected = json!({"kind": "updated", "scope": "cluster", "key": "a", "value": "line\n\nid: forged",
        "old_value": "old", "revision": revision, "cursor": id, "ends_commit": true});
    assert_eq!(event, expected);
    let again = || site.ask(&format!("{route}&from={start}"));
    assert_eq!(again().stream().await.event().await, expected);
    let mut resumed = again().header("last-event-id", id).stream().await;
    assert_eq!(resumed.event().await["kind"], "deleted");
    let other_scopes = site.ask(&format!("{route}&from={start}&scope_kind=workflow"));
    assert_eq!(
        other_scopes.stream().await.event().await["scope"],
        "workflow:w"
    );
}

#[tokio::test]
async fn a_quiet_stream_has_heartbeats_that_move_its_id_on() {
    let site = Site::with(|it| it.heartbeat = Duration::from_millis(20)).await;
    let mut stream = site.ask("GET /v1/kv/events?key=quiet").stream().await;
    let start = stream.next().await.unwrap();
    assert_eq!(stream.next().await.unwrap(), ": heartbeat");
    site.put("other", "").await;
    let moved = loop {
        let block = stream.next().await.unwrap();
        if let Some(id) = block.strip_prefix(": heartbeat\n") {
            break id.to_owned();
        }
    };
    assert!(moved.starts_with("id: ") && moved != start, "{moved}");
}

#[tokio::test]
async fn lost_history_is_410_or_an_error_event() {
    let site = Site::start().await;
    let missing = site.ask("GET /v1/new/events").send().await;
    assert!(missing.fails(404, "not_found").contains("`open`"));
    site.post("/v1/new/open", json!({"create": true})).await;
    let mut stream = site.ask("GET /v1/new/events").stream().await;
    let start = stream.headers["kv-cursor"].to_str().unwrap().to_owned();
    site.post("/v1/new/destroy", json!({"yes": true})).await;

    let (fields, error) = stream.data().await.unwrap();
    assert_eq!(
        (&*fields, &error["error"]["kind"]),
        ("event: error", &json!("lagged"))
    );
    assert_eq!(stream.next().await, None);
    for bucket in ["new", "kv"] {
        let resumed = site.ask(&format!("GET /v1/{bucket}/events?from={start}"));
        resumed.send().await.fails(410, "lagged");
    }
    site.ask("GET /v1/new/info")
        .send()
        .await
        .fails(404, "not_found");
}

#[tokio::test]
async fn a_checkpoint_starts_a_stream_and_moves_only_when_it_is_saved() {
    let site = Site::start().await;
    let stream = || {
        site.ask("GET /v1/kv/events?checkpoint=team/mailer")
            .stream()
    };
    let checkpoint = |method| site.ask(&format!("{method} /v1/kv/checkpoints/team/mailer"));
    let mut first = stream().await;
    site.put("a", "").await;
    site.put("b", "").await;
    checkpoint("GET").send().await.fails(404, "not_found");
    let place = json!({"cursor": first.event().await["cursor"]});
    checkpoint("POST").json(place.clone()).send().await.ok();
    for _ in 0..2 {
        assert_eq!(stream().await.event().await["key"], "b");
    }
    let unclear = checkpoint("POST").json(json!({})).send().await;
    unclear.fails(400, "invalid_input");
    assert_eq!(checkpoint("GET").send().await.ok(), place);
    let nowhere = json!({"cursor": null});
    checkpoint("POST").json(nowhere).send().await.ok();
    checkpoint("GET").send().await.fails(404, "not_found");
}
