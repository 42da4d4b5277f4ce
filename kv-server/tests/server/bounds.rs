//! H5: what clients can make the server hold, and that it is given back.

use crate::locks::{ACQUIRE, await_waiters, wait};
use crate::site::{Got, Site, patient, rest_of, until};
use futures::StreamExt;
use futures::future::join_all;
use kv_core::Options;
use kv_server::Limits;
use kv_testbed::Redis;
use serde_json::json;
use std::time::{Duration, Instant};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

const TRIGGER: &str = "/v1/kv/tasks/kv_storage_trigger";

async fn status(site: &Site, line: &str) -> u16 {
    site.ask(line).start().await.status().as_u16()
}

#[tokio::test]
async fn streams_and_waits_past_their_bounds_are_503_until_one_ends() {
    let site = Site::with(|it| (it.streams, it.waits) = (1, 1)).await;
    let stream = site.ask("GET /v1/kv/events").stream().await;
    site.post(ACQUIRE, json!({"name": "job"})).await;
    let waiter = wait(&site);
    await_waiters(&site, 1).await;
    site.ask("GET /v1/kv/events")
        .send()
        .await
        .fails(503, "unavailable");
    wait(&site).await.unwrap().fails(503, "unavailable");
    site.put("k", "others go on").await;

    drop(stream);
    waiter.abort();
    until(async || status(&site, "GET /v1/kv/events").await == 200).await;
    await_waiters(&site, 0).await;
    let _next = wait(&site);
    await_waiters(&site, 1).await;
}

#[tokio::test]
async fn a_connection_past_the_bound_is_told_so() {
    let site = Site::with(|it| it.connections = 1).await;
    let first = site.ask("GET /v1/kv/events").stream().await;
    let reply = rest_of(TcpStream::connect(site.address()).await.unwrap()).await;
    assert!(
        reply.starts_with("HTTP/1.1 503") && reply.contains(r#""kind":"unavailable""#),
        "{reply}"
    );
    drop(first);
    let ask = async || rest_of(site.begin("GET /healthz", "connection: close\r\n").await).await;
    until(async || ask().await.starts_with("HTTP/1.1 200")).await;
}

#[tokio::test]
async fn a_client_that_sends_or_reads_too_slowly_is_dropped() {
    let short = Duration::from_millis(300);
    let site = Site::with(|it| (it.client_timeout, it.streams) = (short, 1)).await;
    let mut half_a_head = TcpStream::connect(site.address()).await.unwrap();
    half_a_head.write_all(b"GET /healthz HTT").await.unwrap();
    let no_body = site
        .begin("PUT /v1/kv/keys/k", "content-length: 9\r\n")
        .await;
    assert!(!rest_of(half_a_head).await.contains("200"));
    assert!(rest_of(no_body).await.starts_with("HTTP/1.1 408"));

    let stalled = site.begin("GET /v1/kv/events", "").await;
    stalled.readable().await.unwrap();
    let cluster = site.direct().await.cluster();
    // More than the sockets between the two can hold.
    for _ in 0..6 {
        cluster.put("k", vec![b'x'; 1_000_000]).await.unwrap();
    }
    until(async || status(&site, "GET /v1/kv/events").await == 200).await;
}

#[tokio::test]
async fn large_bodies_share_one_budget_which_small_ones_do_not_need() {
    let heartbeat = Duration::from_millis(20);
    let site = Site::with(|it| (it.buffered_bytes, it.heartbeat) = (200_000, heartbeat)).await;
    let mut stream = site.ask("GET /v1/kv/events?key=late").stream().await;
    let large = "x".repeat(60_000);
    site.put("large", large.clone()).await;
    let mut trigger = json!({"instance": "a", "scope": "CLUSTER", "keyPrefix": "late"});
    trigger["after"] = site.post(TRIGGER, trigger.clone()).await["cursor"].take();
    trigger["wait"] = "1h".into();
    let trigger = site
        .ask(&format!("POST {TRIGGER}"))
        .json(trigger)
        .start()
        .await;
    let mut hoarders = Vec::new();
    until(async || {
        let mut hoarder = site
            .begin("PUT /v1/kv/keys/k", "content-length: 900000\r\n")
            .await;
        let _ = hoarder.write_all(&[0; 30_000]).await;
        hoarders.push(hoarder);
        status(&site, "GET /v1/kv/keys/large").await == 503
    })
    .await;
    site.put("small", "").await;
    site.direct()
        .await
        .cluster()
        .put("late", &large)
        .await
        .unwrap();
    // A reply that has started is no exception, and a stream that waits for room stays alive.
    assert_eq!(
        Got::whole(trigger).await.ok()["error"]["kind"],
        "unavailable"
    );
    let written = Instant::now();
    while written.elapsed() < 10 * heartbeat {
        assert!(!stream.next().await.unwrap().contains("data: "));
    }

    drop(hoarders);
    assert_eq!(stream.event().await["value"], large);
    until(async || status(&site, "GET /v1/kv/keys/large").await == 200).await;
}

#[tokio::test]
async fn a_large_request_counts_for_as_long_as_its_stream_lasts() {
    let site = Site::with(|it| it.buffered_bytes = 200_000).await;
    let scopes = Vec::from_iter((0..5000).map(|number| format!("workflow:{number}")));
    let request = json!({"scopes": scopes, "scope_kinds": [], "prefix": "", "exact": false,
        "kinds": ["added"]});
    let watch = || site.ask("POST /v1/kv/watch").json(request.clone()).start();
    let held = [watch().await, watch().await];
    assert_eq!(held.each_ref().map(|it| it.status()), [200; 2]);
    assert_eq!(watch().await.status(), 503);
    drop(held);
    until(async || watch().await.status() == 200).await;
}

#[tokio::test]
async fn unread_listings_hold_up_only_other_listings() {
    let mut limits = Limits::default();
    limits.reading_bytes = 2 << 20;
    let options = Options::new().timeout(Duration::from_millis(200));
    let site = Site::over("memory:", options, limits).await;
    // More than the sockets of a listing that nobody reads can hold.
    for number in 0..16 {
        site.put(&number.to_string(), vec![0; 1_000_000]).await;
    }
    let scan = json!({"scope": "cluster", "values": true});
    let listing = || site.ask("POST /v1/kv/scan").json(scan.clone()).start();
    let unread = [listing().await, listing().await];
    assert_eq!(listing().await.status(), 503);
    site.post("/v1/kv/txn", json!({"reads": ["a", "b"]})).await;
    drop(unread);
    until(async || listing().await.status() == 200).await;
}

#[tokio::test]
async fn requests_that_read_many_values_take_turns() {
    let (redis, mut limits) = (Redis::start().unwrap(), Limits::default());
    limits.reading_bytes = 2 << 20;
    let options = Options::new().timeout(Duration::from_secs(3));
    let site = &Site::over(&redis.url(), options, limits).await;
    let read = |key| json!({"read": {"scope": "cluster", "key": key}});
    let get = json!({"instance": "a", "scope": "CLUSTER", "key": "a"});
    let requests = [
        ("GET /v1/kv/keys", json!({})),
        ("POST /v1/kv/txn", json!({"reads": ["a", "b"]})),
        (
            "POST /v1/kv/batch",
            json!({"operations": [read("a"), read("b")]}),
        ),
        (
            "POST /v1/kv/reconcile",
            json!({"prefix": "a/", "entries": {"b": ""}}),
        ),
        ("POST /v1/kv/tasks/kv_storage", get),
    ];
    let crowd = || {
        join_all(requests.iter().map(|(line, body)| {
            join_all((0..8).map(move |_| site.ask(line).json(body.clone()).send()))
        }))
    };
    site.put("a/b", "").await;
    for got in crowd().await.into_iter().flatten() {
        got.ok();
    }
    // Two have their turn, and keep it for as long as the others will wait.
    redis.pause().unwrap();
    for (replies, (line, _)) in crowd().await.iter().zip(&requests) {
        let had_no_turn = |got: &Got| got.fails(503, "unavailable").contains("too many large");
        assert!(replies.iter().any(had_no_turn), "{line}");
    }
}

#[tokio::test]
async fn idle_buckets_make_room_and_a_flood_of_names_leaves_nothing_behind() {
    let site = Site::with(|it| it.open_buckets = 2).await;
    let put = |bucket| {
        site.ask(&format!("PUT /v1/{bucket}/keys/k"))
            .body(bucket)
            .send()
    };
    for bucket in ["a", "b", "c"] {
        put(bucket).await.ok();
    }
    let site = &site;
    let missing = async |number| status(site, &format!("GET /v1/n{number}/keys/k")).await;
    let statuses = futures::stream::iter(0..300)
        .map(missing)
        .buffer_unordered(32);
    assert_eq!(statuses.collect::<Vec<_>>().await, [404; 300]);
    assert_eq!(site.ask("GET /v1/a/keys/k").send().await.body, "a");

    let _stream = site.ask("GET /v1/a/events").stream().await;
    put("d").await.fails(503, "unavailable");
    assert_eq!(status(site, "GET /readyz").await, 200);
    let buckets = site.ask("GET /v1/buckets").send().await.ok();
    assert_eq!(buckets["items"].as_array().unwrap().len(), 4, "{buckets}");
}

#[tokio::test]
async fn a_bucket_in_memory_is_never_closed_to_make_room() {
    let mut limits = Limits::default();
    limits.open_buckets = 1;
    let site = Site::over("memory:", patient(), limits).await;
    site.put("k", "kept").await;
    for number in 1..=16 {
        assert_eq!(
            status(&site, &format!("GET /v1/b{number}/keys/k")).await,
            404
        );
        let expected = if number < 16 { 200 } else { 503 };
        assert_eq!(
            status(&site, &format!("PUT /v1/b{number}/keys/k")).await,
            expected
        );
    }
    assert_eq!(site.ask("GET /v1/kv/keys/k").send().await.body, "kept");
}
