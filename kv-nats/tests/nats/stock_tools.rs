//! What stock tools do to a whole bucket.

use crate::format_1::{entries, stock_keys};
use crate::setup::*;
use crate::streams::*;
use kv_core::backend::checkpoints;
use kv_core::{EventKind, Filter, OldValue};
use kv_lock::{Lock, Renewal};

#[tokio::test]
async fn no_clean_up_touches_another_scope_a_lock_or_a_checkpoint() {
    let (server, store) = start().await;
    let lock = Lock::new(&store, "export").unwrap().ttl(HOUR).unwrap();
    lock.acquire().await.unwrap().release().await.unwrap();
    let lease = lock.acquire().await.unwrap().detach().await;
    for scope in [orders(&store), store.scope(checkpoints::scope())] {
        scope.put("k", "1").await.unwrap();
    }
    let before = entries(&store).await;
    store.cluster().put("theirs", "1").await.unwrap();

    let (context, stock) = (jetstream(&server).await, stock(&server).await);
    assert_eq!(stock_keys(&server).await, ["theirs"]);
    stock.delete("theirs").await.unwrap();
    stock.purge("theirs").await.unwrap();
    context
        .get_stream("KV_kv")
        .await
        .unwrap()
        .purge()
        .await
        .unwrap();
    assert_eq!(entries(&store).await, before);
    assert!(lock.try_acquire().await.unwrap().is_none());
    assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Renewed);
}

#[tokio::test]
async fn a_delete_whose_value_was_purged_is_still_an_event() {
    let (server, store) = start().await;
    store.cluster().put("k", "1").await.unwrap();
    let cursor = store.watch(Filter::all()).await.unwrap().cursor().clone();
    stock(&server).await.delete("k").await.unwrap();
    // What nats-py's `purge_deletes` does to a recent marker.
    let stream = jetstream(&server).await.get_stream("KV_kv").await.unwrap();
    stream.purge().filter("$KV.kv.k").keep(1).await.unwrap();
    let mut watch = store.watch_from(Filter::all(), &cursor).await.unwrap();
    expect(&mut watch, EventKind::Deleted, "k", OldValue::Unknown).await;
}

#[tokio::test]
async fn in_another_tools_bucket_overdue_entries_go_unread_and_locks_leave_nothing() {
    let (server, _) = start_foreign(|_| ()).await;
    let store = open(server.url()).await;
    let scope = store.cluster();
    each(20, async |n| {
        scope.put(&n.to_string(), "1").ttl(MOMENT).await
    })
    .await;
    let lock = Lock::new(&store, "export").unwrap();
    lock.acquire().await.unwrap().release().await.unwrap();
    until("they are gone", async || {
        stock_keys(&server).await.is_empty()
    })
    .await;
    assert_eq!(state(&server, "messages"), 20);
}
