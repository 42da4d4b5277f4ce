//! Old entries that compaction copies forward, to cut off the markers behind them.

use crate::setup::*;
use kv_core::{EventKind, Filter, Maintenance, Store};
use kv_testbed::Nats;

const DEAD_KEYS: u64 = 200;

/// NATS 2.9 can purge markers, and would need far more of them before it copied anything.
fn start_server() -> Nats {
    start_recent(Nats::builder())
}

async fn open_syncing(server: &Nats, interval: &str) -> Store {
    let url = format!("{}?sync_interval={interval}", server.url());
    open_with(url, keeping(10)).await
}

async fn leave_markers(store: &Store) {
    let scope = store.cluster();
    each(DEAD_KEYS, async |n| {
        scope.put(&format!("dead.{n}"), "").await
    })
    .await;
    scope.clear("dead.").await.unwrap();
    // This takes the deletes out of the history, which needs their old values.
    each(20, async |_| scope.put("busy", "").await).await;
    maintain(store).await;
}

#[tokio::test]
async fn an_entry_stays_the_same_through_copies_and_a_crash() {
    let server = start_server();
    let store = open_syncing(&server, "always").await;
    let scope = store.cluster();
    scope.put("old.plain", "1").await.unwrap();
    scope.put("old.timed", "2").ttl(HOUR).await.unwrap();
    let entries = async || scope.list("old.").to_vec().await.unwrap();
    let before = entries().await;
    for _ in 0..2 {
        leave_markers(&store).await;
        assert!(state(&server, "messages") < 100);
        assert_eq!(entries().await, before);
    }
    crash(&server, &store).await;
    assert_eq!(entries().await, before);
    assert_eq!(keys(&scope, "dead.").await, [""; 0]);
}

#[tokio::test]
async fn a_copy_gives_the_next_write_its_old_value() {
    let server = start_server();
    let store = open_syncing(&server, "always").await;
    let scope = store.cluster();
    scope.put("old", "1").await.unwrap();
    leave_markers(&store).await;
    let mut watch = scope.watch("old").await.unwrap();
    let copied = stock(&server).await.entry("old").await.unwrap().unwrap();
    assert!(copied.revision > DEAD_KEYS);
    let revision = scope.put("old", "2").await.unwrap();
    let event = expect(&mut watch, EventKind::Updated, "old", known("1")).await;
    assert_eq!(event.revision(), revision);
}

#[tokio::test]
async fn a_watch_passes_over_a_copy() {
    let server = start_server();
    let store = open_with(server.url(), keeping(1000)).await;
    let scope = store.cluster();
    scope.put("old", "1").await.unwrap();
    let cursor = store.watch(Filter::all()).await.unwrap().cursor().clone();
    let headers = [("KV-Write", "ab 1"), ("KV-Copy", "1 7")];
    publish(&server, "old", &headers, "1").await;
    let revision = scope.put("old", "2").await.unwrap();
    let event = resume(&store, &cursor).await.unwrap();
    assert_eq!(
        (event.revision(), event.old_value()),
        (revision, &known("1"))
    );
}

#[tokio::test]
async fn a_condition_holds_with_the_entrys_revision_or_with_the_one_that_stock_clients_see() {
    let server = start_server();
    let store = open_syncing(&server, "always").await;
    let scope = store.cluster();
    let ours = scope.put("a", "1").await.unwrap();
    scope.put("b", "1").await.unwrap();
    leave_markers(&store).await;
    let seen = stock(&server).await.entry("b").await.unwrap().unwrap();
    assert!(seen.value == "1" && seen.revision > DEAD_KEYS);
    for (key, revision) in [("a", ours), ("b", kv_core::Revision::new(seen.revision))] {
        for expected in [true, false] {
            let put = scope.put(key, "2").if_revision(revision).await;
            assert_eq!(put.unwrap().is_applied(), expected);
        }
    }
}

#[tokio::test]
async fn the_original_stays_until_the_server_has_flushed_its_copy() {
    let server = start_server();
    let store = open_syncing(&server, "1h").await;
    store.cluster().put("old", "1").await.unwrap();
    let stock = stock(&server).await;
    let copy = async || stock.entry("old").await.unwrap().unwrap().revision;
    leave_markers(&store).await;
    let first = copy().await;
    leave_markers(&store).await;
    assert!(first > 1 && first == copy().await);
    assert_eq!(nth(&server, "first_seq"), 1);
    assert!(warns(&store, "marker per dead key").await && warns(&store, "power").await);
    let synced = open_syncing(&server, "always").await;
    assert_eq!(synced.info().await.unwrap().warnings, [""; 0]);
}

#[tokio::test]
async fn the_markers_then_go_without_any_further_write() {
    let server = start_server();
    let store = open_syncing(&server, "1s").await;
    store.cluster().put("old", "1").await.unwrap();
    leave_markers(&store).await;
    until("they are gone", async || state(&server, "messages") < 100).await;
    assert_eq!(keys(&store.cluster(), "").await, ["busy", "old"]);
}

#[tokio::test]
async fn large_entries_are_not_copied_for_the_sake_of_small_markers() {
    let server = start_server();
    let store = open_syncing(&server, "always").await;
    store.cluster().put("old", vec![7; 100_000]).await.unwrap();
    leave_markers(&store).await;
    assert_eq!(nth(&server, "first_seq"), 1);
}

#[tokio::test]
async fn an_upgraded_buckets_old_entry_keeps_no_markers_either() {
    let (server, stock) = start_foreign(|_| {}).await;
    stock.put("old", "1".into()).await.unwrap();
    let store = open_syncing(&server, "always").await;
    store.maintain(Maintenance::Upgrade).await.unwrap();
    leave_markers(&store).await;
    assert!(state(&server, "messages") < 100);
    assert_eq!(stock.get("old").await.unwrap().unwrap(), "1");
    let kept = store.cluster().get("old").await.unwrap().unwrap();
    assert_eq!(kept.revision().get(), 1);
    assert!(!warns(&store, "marker per dead key").await);
}
