//! The `http://` backend, where a network, a proxy or a server fails.

use crate::site::{ADMIN, Site, patient, soon, until};
use axum::http::StatusCode;
use futures::TryStreamExt;
use kv_core::{ConnectionState, ErrorKind, Options, Scope, ScopeKind, Store};
use kv_lock::{Cause, Check, Lock};
use kv_server::Limits;
use kv_testbed::{Port, Proxy, Redis};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

async fn open_with(hosts: impl Display, options: Options) -> kv_core::Result<Store> {
    let url = format!("http://:{ADMIN}@{hosts}");
    kv_connect::Builder::new(url).options(options).open().await
}

async fn open(hosts: impl Display) -> Store {
    open_with(hosts, patient()).await.unwrap()
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_not_sent_again_and_a_read_is() {
    let site = Site::start().await;
    let proxy = Proxy::start(site.address()).unwrap();
    let cluster = open(format!("{},{}", proxy.address(), site.address()))
        .await
        .cluster();
    proxy.drop_next_reply();
    assert_eq!(
        cluster.increment("n").await.unwrap_err().kind(),
        ErrorKind::OutcomeUnknown
    );
    assert_eq!(cluster.increment("n").await.unwrap(), 2);

    let cluster = open(proxy.address()).await.cluster();
    proxy.drop_next_reply();
    assert_eq!(cluster.get("n").await.unwrap().unwrap().value(), "2");
    assert_eq!(proxy.dropped_replies(), 2);
}

#[tokio::test]
async fn operations_that_wait_together_share_requests_and_each_gets_its_own_result() {
    let site = Site::start().await;
    site.put("7", "no number").await;
    let proxy = Proxy::start(site.address()).unwrap();
    let cluster = open(proxy.address()).await.cluster();
    let keys = Vec::from_iter((0..200).map(|number| number.to_string()));
    let counts = keys
        .iter()
        .zip(0..)
        .map(|(key, by)| cluster.increment(key).by(by));
    for (count, by) in futures::future::join_all(counts).await.into_iter().zip(0..) {
        let expected = if by == 7 {
            Err(ErrorKind::NotAnInteger)
        } else {
            Ok(by)
        };
        assert_eq!(count.map_err(|error| error.kind()), expected);
    }
    assert!(
        proxy.total_connections() <= 50,
        "{}",
        proxy.total_connections()
    );
}

#[tokio::test]
async fn a_server_that_is_down_is_passed_over_or_waited_for() {
    let (mut site, nobody) = (Site::start().await, Port::reserve().unwrap());
    let refused = open_with(nobody.address(), patient()).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unavailable);
    let store = open(format!("{},{}", nobody.address(), site.address())).await;
    let (cluster, connection) = (store.cluster(), store.connection());
    let mut watch = cluster.watch("").await.unwrap();

    site.stop().await;
    assert_eq!(
        soon(store.ping()).await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    assert_eq!(connection.state(), ConnectionState::Disconnected);
    site.direct()
        .await
        .cluster()
        .put("meanwhile", "")
        .await
        .unwrap();
    let (count, ()) = tokio::join!(cluster.increment("n"), site.restart());
    assert_eq!(
        (count.unwrap(), connection.state()),
        (1, ConnectionState::Connected)
    );
    for key in ["meanwhile", "n"] {
        assert_eq!(soon(watch.recv()).await.unwrap().key(), key);
    }
}

#[tokio::test]
async fn a_write_that_never_left_is_certainly_not_applied() {
    let mut site = Site::start().await;
    let options = Options::new().timeout(Duration::from_secs(2));
    let store = open_with(site.address(), options).await.unwrap();
    site.stop().await;
    store.ping().await.unwrap_err();
    let error = store.cluster().put("k", "").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(!format!("{error} {store:?}").contains(ADMIN));
}

#[tokio::test]
async fn what_a_proxy_says_in_the_servers_place_is_never_taken_for_an_answer() {
    let (status, requests) = (Arc::new(AtomicU16::new(200)), Arc::new(AtomicUsize::new(0)));
    let (given, counted) = (status.clone(), requests.clone());
    let proxy = axum::Router::new().fallback(async move |_body: String| {
        counted.fetch_add(1, SeqCst);
        (
            StatusCode::from_u16(given.load(SeqCst)).unwrap(),
            r#"{"bucket": "kv"}"#,
        )
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, proxy).await });
    let cluster = open(address).await.cluster();

    use ErrorKind::*;
    for (code, of_write, of_read) in [
        (502, OutcomeUnknown, Unavailable),
        (503, OutcomeUnknown, Unavailable),
        (504, OutcomeUnknown, Unavailable),
        (200, OutcomeUnknown, Unsupported),
        (404, Unsupported, Unsupported),
        (401, PermissionDenied, PermissionDenied),
    ] {
        status.store(code, SeqCst);
        requests.store(0, SeqCst);
        assert_eq!(
            cluster.put("k", "").await.unwrap_err().kind(),
            of_write,
            "{code}"
        );
        assert_eq!(requests.load(SeqCst), 1);
        assert_eq!(
            cluster.get("k").await.unwrap_err().kind(),
            of_read,
            "{code}"
        );
        assert!(cluster.list("").to_vec().await.is_err(), "{code}");
    }
}

#[tokio::test]
async fn a_listing_that_is_cut_off_goes_on_or_fails_and_is_never_short() {
    let site = Site::start().await;
    let (scope, value) = (Scope::workflow("w").unwrap(), "x".repeat(500_000));
    let entries = (0..40).map(|number| (format!("{number:02}"), &value));
    site.direct()
        .await
        .scope(scope.clone())
        .reconcile("", entries)
        .await
        .unwrap();
    let proxy = Proxy::start(site.address()).unwrap();
    let store = open(proxy.address()).await;
    let listings = [store.list(scope, ""), store.list(ScopeKind::Workflow, "")];
    for (mut listing, can_go_on) in listings.into_iter().zip([true, false]) {
        listing.try_next().await.unwrap();
        proxy.reset();
        match listing.to_vec().await {
            Ok(rest) => assert!(rest.iter().map(|it| it.key().parse()).eq((1..40).map(Ok))),
            Err(error) => assert!(
                !can_go_on && error.kind() == ErrorKind::Unavailable,
                "{error}"
            ),
        }
    }
}

async fn disruption(store: &Store) -> Option<Cause> {
    match Lock::new(store, "job").unwrap().check().await {
        Ok(Check::Running(holder)) => holder.disruption(),
        Ok(idle) => panic!("the lock has a second holder: {idle:?}"),
        Err(_) => None,
    }
}

#[tokio::test]
async fn k15_a_lock_that_the_servers_store_has_lost_is_withheld() {
    let redis = Redis::builder().stock().start().unwrap();
    let url = format!("{}?durability=server", redis.url());
    let site = Site::over(&url, patient(), Limits::default()).await;
    let store = open(site.address()).await;
    let lock = Lock::new(&store, "job").unwrap();
    lock.force_release().await.unwrap();
    assert!(lock.check().await.unwrap().is_idle());

    redis.kill().unwrap();
    redis.restart().unwrap();
    for store in [store, open(site.address()).await] {
        until(async || disruption(&store).await.is_some()).await;
        // A lock would take a later date for another disruption.
        let known = || store.backend().disruptions(&Scope::cluster());
        let before = known();
        disruption(&store).await;
        assert_eq!(known(), before);
    }
}

#[tokio::test]
async fn k15_the_locks_that_a_server_had_in_memory_are_withheld_after_its_restart() {
    let mut site = Site::over("memory:", patient(), Limits::default()).await;
    let store = open(site.address()).await;
    let lock = Lock::new(&store, "job").unwrap();
    lock.force_release().await.unwrap();
    assert!(lock.check().await.unwrap().is_idle());
    site.stop().await;
    site.restart().await;
    until(async || disruption(&store).await == Some(Cause::Wipe)).await;

    // Nor does a caller get the lock who never knew the old bucket.
    let newcomer = open(site.address()).await;
    assert_eq!(disruption(&newcomer).await, Some(Cause::Restart));
    for bucket in ["kv", "other"] {
        let route = format!("/v1/{bucket}/locks/acquire");
        let check = site.post(&route, serde_json::json!({"name": "job"})).await;
        assert_eq!(check["state"], "running", "{check}");
    }
}

#[tokio::test]
async fn k15_a_store_that_can_lose_a_lock_refuses_a_ttl_that_newcomers_would_not_wait_out() {
    let redis = Redis::builder().stock().start().unwrap();
    let long = kv_lock::DEFAULT_TTL * 5;
    for (url, is_refused) in [
        (format!("{}?durability=server", redis.url()), true),
        ("sqlite:FOLDER/store.db?synchronous=normal".into(), true),
        ("memory:".into(), true),
        (format!("{}/1?durability=none", redis.url()), false),
        ("sqlite:FOLDER/store.db".into(), false),
    ] {
        let site = Site::over(&url, patient(), Limits::default()).await;
        let store = open(site.address()).await;
        let lock = Lock::new(&store, "job").unwrap();
        let lasting = lock.clone().ttl(long).unwrap();
        let mut errors = vec![lasting.try_acquire().await.err()];
        lock.force_release().await.unwrap();
        let lease = lock.check().await.unwrap().into_lease().unwrap();
        errors.push(lasting.check().await.err());
        errors.push(lease.with_ttl(long).unwrap().renew(&store).await.err());
        for error in errors {
            assert_eq!(error.is_some(), is_refused, "{url}: {error:?}");
            assert!(error.is_none_or(|it| it.to_string().contains("at most 120s")));
        }
    }
}

#[tokio::test]
async fn a_wrong_url_or_credentials_file_names_its_fault_and_no_token() {
    let site = Site::start().await;
    let (at, file) = (site.address(), site.folder.path().join("token.json"));
    std::fs::write(&file, r#"{"password": "hunter2"}"#).unwrap();
    let builder = |url: String| kv_http::Builder::new(url).options(patient());
    for (builder, cause) in [
        (builder(format!("http://{at}")), "needs a token"),
        (builder(format!("http://hunter2@{at}")), ":TOKEN@"),
        (
            builder(format!("http://:hunter2@{at}")),
            "not one of this server's",
        ),
        (
            builder(format!("http://:hunter2%0A@{at}")),
            "control character",
        ),
        (
            builder(format!("http://:hunter2@{at}?ca=ca.pem")),
            "unknown parameter",
        ),
        (
            builder(format!("http://:hunter2@{at}/elsewhere")),
            "no such route",
        ),
        (
            builder(format!("http://{at}")).credentials_file(&file),
            "token.json",
        ),
    ] {
        let error = builder.open().await.unwrap_err();
        let message = error.to_string();
        assert!(
            message.contains(cause) && !message.contains("hunter2"),
            "{message}"
        );
        assert_ne!(
            error.kind(),
            ErrorKind::NotFound,
            "it would pass for an empty bucket"
        );
    }
}
