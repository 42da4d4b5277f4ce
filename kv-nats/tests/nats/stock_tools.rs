//! What stock tools do to a whole bucket.

use crate::format_1::{entries, stock_keys};
use crate::setup::*;
use crate::streams::*;
use kv_core::backend::checkpoints;
use kv_core::{EventKind, Filter, OldValue};
use kv_lock::{Lock, Renewal};
use serde_json::json;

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
async fn a_mirror_that_is_behind_makes_no_key_look_absent_or_old() {
    let (server, store) = start().await;
    let scope = store.cluster();
    let put_all = async |value| each(20, async |n| scope.put(&format!("k.{n}"), value).await).await;
    put_all("1").await;
    // It holds none of those messages, and answers direct reads of the bucket all the same.
    let mirror = json!({
        "name": "KV_copy",
        "mirror": {"name": "KV_kv", "opt_start_seq": state(&server, "last_seq")},
        "allow_direct": true,
        "mirror_direct": true,
    });
    let create = || server.request("$JS.API.STREAM.CREATE.KV_copy", &mirror.to_string());
    kv_testbed::wait_for("the mirror", create).unwrap();
    let client = client(&server).await;
    until("the mirror answers", async || {
        let reply = client.request("$JS.API.DIRECT.GET.KV_kv.$KV.kv.k.0", "".into());
        reply.await.unwrap().status.is_some()
    })
    .await;
    for _ in 0..10 {
        let values = each(20, async |n| scope.get(&format!("k.{n}")).await).await;
        assert!(values.iter().all(Option::is_some));
        assert_eq!(keys(&scope, "k.").await.len(), 20);
    }
    for value in ["2", "3", "4"] {
        put_all(value).await;
        let listed = scope.list("k.").to_vec().await.unwrap();
        assert_eq!(listed.iter().filter(|it| it.value() == value).count(), 20);
    }
}

#[tokio::test]
async fn a_buckets_max_age_is_each_entrys_deadline() {
    let (server, stock) = start_foreign(|it| it.max_age = HOUR).await;
    stock.put("k", "1".into()).await.unwrap();
    let scope = open(server.url()).await.cluster();
    let entry = scope.get("k").await.unwrap().unwrap();
    let deadline = Some(entry.written_at().saturating_add(HOUR));
    assert_eq!(entry.expires_at(), deadline);
    scope.increment("k").await.unwrap();
    assert_eq!(
        scope.get("k").await.unwrap().unwrap().expires_at(),
        deadline
    );
}

#[tokio::test]
async fn a_stock_ttl_is_shown_and_kept() {
    let server = kv_testbed::Nats::builder().current().start().unwrap();
    let config = kv_nats::async_nats::jetstream::kv::Config {
        bucket: "kv".into(),
        limit_markers: Some(HOUR),
        ..Default::default()
    };
    let stock = jetstream(&server)
        .await
        .create_key_value(config)
        .await
        .unwrap();
    stock.create_with_ttl("k", "1".into(), HOUR).await.unwrap();
    let scope = open(server.url()).await.cluster();
    let entry = async || scope.get("k").await.unwrap().unwrap();
    let deadline = Some(entry().await.written_at().saturating_add(HOUR));
    assert_eq!(entry().await.expires_at(), deadline);
    scope.increment("k").await.unwrap();
    scope.put("k", "3").keep_ttl().await.unwrap();
    assert_eq!(entry().await.expires_at(), deadline);

    // The server ends it too, with no handle of ours at work.
    scope.touch("k").ttl(MOMENT).await.unwrap();
    drop(scope);
    until("it is gone", async || {
        stock.get("k").await.unwrap().is_none()
    })
    .await;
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
