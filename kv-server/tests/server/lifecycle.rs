//! Mounting, a store that fails, and a clean stop.

use crate::locks::{ACQUIRE, await_waiters, wait};
use crate::site::{ADMIN, READER, Site, patient, rest_of, tokens, until};
use kv_core::{Access, ErrorKind, HistoryLimits, Options};
use kv_server::{Limits, Metrics, Server};
use kv_testbed::Redis;
use serde_json::json;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[tokio::test]
async fn a_stop_ends_streams_and_waits_and_finishes_the_write_in_flight() {
    let mut site = Site::start().await;
    let mut stream = site.ask("GET /v1/kv/events").stream().await;
    site.post(ACQUIRE, json!({"name": "job"})).await;
    let waiter = wait(&site);
    await_waiters(&site, 1).await;
    let headers = "content-length: 4\r\nexpect: 100-continue\r\n";
    let mut write = site.begin("PUT /v1/kv/keys/k", headers).await;
    write
        .read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()])
        .await
        .unwrap();

    let finish = async {
        assert_eq!(stream.data().await, None);
        write.write_all(b"last").await.unwrap();
        rest_of(write).await
    };
    let ((), reply) = tokio::join!(site.stop(), finish);
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    assert!(String::from_utf8_lossy(&waiter.await.unwrap().body).contains("stopping"));
    assert!(
        tokio::net::TcpStream::connect(site.address())
            .await
            .is_err()
    );
    let store = site.direct().await;
    assert_eq!(
        store.cluster().get("k").await.unwrap().unwrap().value(),
        "last"
    );
    let lock = kv_lock::Lock::new(&store, "job").unwrap();
    assert_eq!(lock.status().await.unwrap().waiters(), 0);
}

#[tokio::test]
async fn a_store_that_fails_is_not_ready_and_no_reply_says_where_it_is() {
    let redis = Redis::builder().password("hunter2").start().unwrap();
    let options = Options::new().timeout(Duration::from_secs(3));
    let site = Site::over(&redis.url(), options.clone(), Limits::default()).await;
    let status = async |line| site.ask(line).token(None).send().await.status;
    let mut said = site.ask("GET /v1/kv/info").send().await.ok().to_string();
    redis.kill().unwrap();
    assert_eq!(
        (status("GET /readyz").await, status("GET /healthz").await),
        (503, 200)
    );
    for line in ["GET /v1/kv/ping", "GET /v1/other/keys/k"] {
        said += &site.ask(line).send().await.fails(503, "unavailable");
    }
    redis.restart().unwrap();
    until(async || status("GET /readyz").await == 200).await;

    let file = Site::over("sqlite:FOLDER/store.db", options, Limits::default()).await;
    said += &file.ask("GET /v1/kv/info").send().await.ok().to_string();
    std::fs::remove_file(file.folder.path().join("store.db-wal")).unwrap();
    let failed = file.ask("PUT /v1/other/keys/k").send().await;
    assert!(failed.status >= 500, "{failed:?}");
    said += &String::from_utf8_lossy(&failed.body);
    for place in [
        "hunter2",
        "127.0.0.1",
        "store.db",
        file.folder.path().to_str().unwrap(),
    ] {
        assert!(!said.contains(place), "{place} in {said}");
    }
}

#[tokio::test]
async fn a_bucket_that_was_removed_behind_the_server_is_missing_once_it_is_opened_again() {
    let redis = Redis::start().unwrap();
    for url in [redis.url(), "sqlite:FOLDER/store.db".into()] {
        let site = Site::over(&url, patient(), Limits::default()).await;
        site.put("k", "old").await;
        site.direct().await.destroy().await.unwrap();
        site.ask("POST /v1/kv/open")
            .body("{}")
            .send()
            .await
            .fails(404, "not_found");
        site.put("k", "new").await;
        assert_eq!(site.ask("GET /v1/kv/keys/k").send().await.body, "new");
    }
}

#[tokio::test]
async fn a_lost_bucket_fails_whatever_a_reader_does_until_any_server_creates_it_anew() {
    let redis = Redis::start().unwrap();
    let (url, limits) = (redis.url(), Limits::default);
    let first = Site::over(&url, patient(), limits()).await;
    let second = Site::over(&url, patient(), limits()).await;
    first.put("k", "old").await;
    first.post("/v1/kv/destroy", json!({"yes": true})).await;

    let get = async || second.ask("GET /v1/kv/keys/k").send().await;
    get().await.fails(500, "corrupt");
    let open = second.ask("POST /v1/kv/open").token(READER).body("{}");
    open.send().await.fails(500, "corrupt");
    get().await.fails(500, "corrupt");

    first.put("k", "new").await;
    until(async || get().await.body == "new").await;
}

#[tokio::test]
async fn options_that_the_server_would_override_are_refused() {
    let history = HistoryLimits::new(1, 1);
    for options in [
        patient().access(Access::ReadOnly),
        patient().history(history),
    ] {
        let opened = Server::builder("memory:", tokens()).options(options).open();
        assert_eq!(opened.await.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[tokio::test]
async fn it_can_be_mounted_in_another_application_and_its_metrics_hold_no_clients_text() {
    let builder = Server::builder("memory:", tokens()).metrics(Metrics::install().unwrap());
    let server = builder.open().await.unwrap();
    let application = axum::Router::new().nest("/state", server.router());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, application).await });

    let url = format!("http://:{ADMIN}@{address}/state/?bucket=private");
    let store = kv_http::Builder::new(url)
        .options(patient())
        .open()
        .await
        .unwrap();
    let mut watch = store.cluster().watch("").await.unwrap();
    store.cluster().put("private", "private").await.unwrap();
    assert_eq!(watch.recv().await.unwrap().key(), "private");

    let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
    let request = format!("GET /state/metrics HTTP/1.0\r\nauthorization: bearer {ADMIN}\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    let metrics = rest_of(socket).await;
    let commits =
        r#"kv_server_request_duration_seconds_count{route="POST /v1/{bucket}/batch",status="200"}"#;
    assert!(
        metrics.contains(commits) && metrics.contains("kv_server_streams 1\n"),
        "{metrics}"
    );
    assert!(
        !metrics.contains("private") && !metrics.contains(ADMIN),
        "{metrics}"
    );
}
