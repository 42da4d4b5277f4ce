//! Our buckets, shared with the driver's own `kv::Store`.

use crate::setup::*;
use futures::{StreamExt, TryStreamExt};
use kv_core::{ErrorKind, EventKind, Filter, OldValue, Revision, Scope};
use kv_nats::async_nats::jetstream::kv::Operation;
use kv_testbed::Nats;

#[tokio::test]
async fn what_a_stock_client_puts_deletes_and_purges_is_read_listed_and_watched() {
    let (server, store) = start().await;
    let (scope, stock) = (store.cluster(), stock(&server).await);
    let mut watch = scope.watch("").await.unwrap();

    stock.put("flows.a", "1".into()).await.unwrap();
    let revision = stock.put("flows.a", "2".into()).await.unwrap();
    stock.create("flows.b/c", "".into()).await.unwrap();
    let entry = scope.get("flows.a").await.unwrap().unwrap();
    assert_eq!(entry.value(), "2");
    assert_eq!(entry.revision().get(), revision);
    assert_eq!(keys(&scope, "flows.").await, ["flows.a", "flows.b/c"]);
    expect(&mut watch, EventKind::Added, "flows.a", OldValue::Absent).await;
    expect(&mut watch, EventKind::Updated, "flows.a", known("1")).await;
    expect(&mut watch, EventKind::Added, "flows.b/c", OldValue::Absent).await;

    stock.delete("flows.a").await.unwrap();
    stock.purge("flows.b/c").await.unwrap();
    assert!(keys(&scope, "").await.is_empty());
    assert_eq!(text(&scope, "flows.b/c").await, None);
    expect(&mut watch, EventKind::Deleted, "flows.a", known("2")).await;
    expect(&mut watch, EventKind::Deleted, "flows.b/c", known("")).await;

    // Stock clients store a marker even for a key that was deleted. It is no event.
    stock.delete("flows.a").await.unwrap();
    let created = scope.put("flows.b/c", "3").if_absent().await.unwrap();
    assert!(created.is_applied());
    expect(&mut watch, EventKind::Added, "flows.b/c", OldValue::Absent).await;
}

#[tokio::test]
async fn a_stock_purge_of_a_key_that_is_older_than_the_watch_is_a_delete() {
    let (server, store) = start().await;
    store.cluster().put("old", "1").await.unwrap();
    let mut watch = store.cluster().watch("").await.unwrap();
    stock(&server).await.purge("old").await.unwrap();
    expect(&mut watch, EventKind::Deleted, "old", OldValue::Unknown).await;
}

#[tokio::test]
async fn a_stock_client_reads_lists_and_watches_cluster_keys_as_they_are() {
    let (server, store) = start().await;
    let (scope, stock) = (store.cluster(), stock(&server).await);
    let mut watch = stock.watch_all().await.unwrap();

    let binary = [0, 255, b'\r', b'\n'];
    let revision = scope.put("a.b/c=d-e_f", &binary).ttl(HOUR).await.unwrap();
    scope.increment("count").by(-7).await.unwrap();
    scope.put("gone", "1").await.unwrap();
    scope.delete("gone").await.unwrap();

    let entry = stock.entry("a.b/c=d-e_f").await.unwrap().unwrap();
    assert_eq!(
        (&*entry.value, entry.revision),
        (&binary[..], revision.get())
    );
    assert_eq!(stock.get("count").await.unwrap().unwrap(), "-7");
    assert_eq!(stock.get("gone").await.unwrap(), None);
    let listed: Vec<_> = stock.keys().await.unwrap().try_collect().await.unwrap();
    assert_eq!(listed, ["a.b/c=d-e_f", "count"]);
    for expected in [
        ("a.b/c=d-e_f", Operation::Put),
        ("count", Operation::Put),
        ("gone", Operation::Put),
        ("gone", Operation::Delete),
    ] {
        let entry = watch.next().await.unwrap().unwrap();
        assert_eq!((&*entry.key, entry.operation), expected);
    }
}

#[tokio::test]
async fn revisions_serve_in_either_sides_conditional_writes() {
    let (server, store) = start().await;
    let (scope, stock) = (store.cluster(), stock(&server).await);
    let ours = scope.put("k", "1").await.unwrap();
    let theirs = stock.update("k", "2".into(), ours.get()).await.unwrap();
    let stale = scope.put("k", "x").if_revision(ours).await.unwrap();
    assert!(!stale.is_applied());
    let current = scope.put("k", "3").if_revision(Revision::new(theirs));
    assert!(current.await.unwrap().is_applied());
    assert!(stock.update("k", "x".into(), theirs).await.is_err());
    scope.delete("k").await.unwrap();
    stock.create("k", "41".into()).await.unwrap();
    assert_eq!(scope.increment("k").await.unwrap(), 42);
}

#[tokio::test]
async fn a_stock_client_sees_an_overdue_value_until_it_is_swept_and_its_put_clears_a_deadline() {
    let (server, store) = start().await;
    let (scope, stock) = (store.cluster(), stock(&server).await);
    scope.put("brief", "1").ttl(MOMENT).await.unwrap();
    let_a_moment_pass(&store).await;
    assert_eq!(stock.get("brief").await.unwrap().unwrap(), "1");
    assert_eq!(text(&scope, "brief").await, None);
    assert_eq!(stock.get("brief").await.unwrap(), None);

    scope.put("timed", "1").ttl(HOUR).await.unwrap();
    stock.put("timed", "2".into()).await.unwrap();
    let entry = scope.get("timed").await.unwrap().unwrap();
    assert_eq!(entry.expires_at(), None);
}

#[tokio::test]
async fn stock_keys_that_look_like_our_escapes_are_listed_and_cleared() {
    let (server, store) = start().await;
    let (scope, stock) = (store.cluster(), stock(&server).await);
    let odd = ["=_", "=_41", "=_FF", "a=_", "a=_2", "a=_zz.b"];
    for key in odd {
        stock.put(key, key.into()).await.unwrap();
    }
    assert_eq!(keys(&scope, "").await, odd);
    for key in odd {
        assert_eq!(text(&scope, key).await.unwrap(), key);
    }
    assert_eq!(scope.clear("").await.unwrap(), odd.len() as u64);
    assert_eq!(stock.keys().await.unwrap().count().await, 0);
}

#[tokio::test]
async fn a_stock_client_lists_neither_other_scopes_nor_the_ledger() {
    let server = Nats::start().unwrap();
    let store = open_with(server.url(), keeping(1)).await;
    let run = store.scope(Scope::execution("47.11").unwrap());
    each(5, async |_| run.put("a b", "1").await).await;
    each(5, async |_| store.cluster().put("k", "1").await).await;
    assert_eq!(maintain(&store).await.events, 6);
    let stock = stock(&server).await;
    let listed: Vec<_> = stock.keys().await.unwrap().try_collect().await.unwrap();
    assert_eq!(listed, ["k"]);
    assert_eq!(keys(&store.cluster(), "").await, ["k"]);
}

#[tokio::test]
async fn a_cursor_from_before_history_that_a_stock_purge_removed_lags() {
    let (server, store) = start().await;
    let cursor = store.watch(Filter::all()).await.unwrap().cursor().clone();
    store.cluster().put("k", "1").await.unwrap();
    stock(&server).await.purge("k").await.unwrap();
    assert_fails(resume(&store, &cursor).await, ErrorKind::Lagged, "purged");
}

#[tokio::test]
async fn a_bucket_that_a_stock_client_reconfigures_keeps_its_entries_and_is_foreign_from_then_on() {
    let (server, store) = start().await;
    store.cluster().put("k", "1").await.unwrap();
    configure(&server, "description", "theirs now");
    configure(&server, "max_msgs_per_subject", 1);
    assert!(warns(&store, "not compacted").await);
    assert_eq!(store.cluster().increment("k").await.unwrap(), 2);
    assert_eq!(config(&server)["max_msgs_per_subject"], 1);
}
