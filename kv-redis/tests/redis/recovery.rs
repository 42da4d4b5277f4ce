use crate::setup::*;
use kv_core::{ErrorKind, Filter, HistoryLimits, Options, Scope};
use kv_testbed::Redis;

#[tokio::test]
async fn after_a_durable_restart_watches_and_cursors_go_on() {
    let server = Redis::start().unwrap();
    let store = open(server.url()).await;
    let (scope, id) = (store.cluster(), store.id());
    let mut watch = store.watch(Filter::all()).await.unwrap();
    let saved = watch.cursor().clone();
    scope.increment("a").await.unwrap();

    server.restart().unwrap();
    assert_eq!(scope.increment("a").await.unwrap(), 2);
    assert_eq!(store.id(), id);
    let mut resumed = store.watch_from(Filter::all(), &saved).await.unwrap();
    for watch in [&mut watch, &mut resumed] {
        assert_eq!(next(watch).await.unwrap().value().unwrap(), "1");
        assert_eq!(next(watch).await.unwrap().value().unwrap(), "2");
    }
}

#[tokio::test]
async fn after_a_script_flush_the_handle_carries_on() {
    let (server, store) = start().await;
    let scope = store.cluster();
    for count in 1..=2 {
        assert_eq!(scope.increment("a").await.unwrap(), count);
        assert_eq!(keys(&scope).await, ["a"]);
        run(&server, "SCRIPT FLUSH");
    }
}

#[tokio::test]
async fn after_a_wipe_watches_lag_and_the_store_starts_anew_with_higher_revisions() {
    let server = Redis::builder().stock().start().unwrap();
    let limits = HistoryLimits::new(500, 1 << 20);
    let url = format!("{}?shards=4&durability=server", server.url());
    let store = open_with(&url, patient().history(limits)).await;
    let scope = store.scope(Scope::workflow("orders").unwrap());
    let wipes: [&dyn Fn(); 2] = [&|| drop(run(&server, "FLUSHALL")), &|| {
        server.restart().unwrap()
    }];
    for wipe in wipes {
        let (revision, id) = (scope.put("a", "1").await.unwrap(), store.id());
        let mut watch = scope.watch("").await.unwrap();
        let saved = watch.cursor().clone();

        wipe();
        assert_eq!(text(&scope, "a").await, None);
        assert!(keys(&scope).await.is_empty());
        assert!(scope.put("b", "2").await.unwrap() > revision);
        assert_ne!(store.id(), id);
        assert_fails(next(&mut watch).await, ErrorKind::Lagged, "lagged");
        let resumed = store.watch_from(scope.scope().clone(), &saved).await;
        assert_fails(resumed, ErrorKind::Lagged, "lagged");

        let other = open(&url).await;
        assert_eq!(other.id(), store.id());
        assert_eq!(other.info().await.unwrap().history, Some(limits));
    }
}

#[tokio::test]
async fn a_watch_notices_a_wipe_that_no_write_follows() {
    let (server, store) = start_stock().await;
    let mut watch = store.watch(Filter::all()).await.unwrap();
    run(&server, "FLUSHALL");
    assert_fails(next(&mut watch).await, ErrorKind::Lagged, "wiped");

    let mut watch = store.watch(Filter::all()).await.unwrap();
    store.cluster().put("a", "").await.unwrap();
    assert_eq!(next(&mut watch).await.unwrap().key(), "a");
}

#[tokio::test]
async fn a_watch_that_saw_writes_which_the_server_then_lost_lags() {
    let (server, store) = start_stock().await;
    let scope = store.cluster();
    scope.put("saved", "").await.unwrap();
    run(&server, "SAVE");
    let mut watch = store.watch(Filter::all()).await.unwrap();
    let before = watch.cursor().clone();
    scope.put("lost", "").await.unwrap();
    let after = next(&mut watch).await.unwrap().cursor().clone();

    server.restart().unwrap();
    scope.put("instead", "").await.unwrap();
    assert_fails(next(&mut watch).await, ErrorKind::Lagged, "lagged");
    let resumed = store.watch_from(Filter::all(), &after).await;
    assert_fails(resumed, ErrorKind::Lagged, "lagged");
    let mut resumed = store.watch_from(Filter::all(), &before).await.unwrap();
    assert_eq!(next(&mut resumed).await.unwrap().key(), "instead");
}

#[tokio::test]
async fn while_the_server_is_down_requests_are_unavailable_and_never_applied() {
    let server = Redis::start().unwrap();
    let store = open_with(server.url(), Options::new().timeout(SHORT)).await;
    let scope = store.cluster();
    server.kill().unwrap();
    assert_fails(scope.get("a").await, ErrorKind::Unavailable, "refused");
    let (put, listed) = tokio::join!(scope.put("a", ""), scope.list("").to_vec());
    assert_fails(put, ErrorKind::Unavailable, "refused");
    assert_fails(listed, ErrorKind::Unavailable, "refused");

    server.restart().unwrap();
    until("it recovers", async || scope.put("b", "").await.is_ok()).await;
    assert_eq!(keys(&scope).await, ["b"]);
}

#[tokio::test]
async fn a_bucket_created_anew_with_other_shards_is_not_written_by_old_handles() {
    let (server, old) = start().await;
    run(&server, "FLUSHALL");
    open(format!("{}?shards=2", server.url())).await;
    let scope = old.cluster();
    assert_fails(scope.put("a", "").await, ErrorKind::Unsupported, "again");
    assert_fails(scope.get("a").await, ErrorKind::Unsupported, "again");
}
