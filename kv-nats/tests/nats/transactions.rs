//! Transactions of several keys, beyond what every backend does: where the server lets them down.

use crate::setup::*;
use kv_core::{ErrorKind, EventKind, Filter, Maintenance, OldValue, Result, ScopedStore, Store};
use kv_testbed::{Nats, NatsBuilder};
use serde_json::json;

const LIMIT: u64 = 256 << 10;

async fn start_with(settings: NatsBuilder) -> (Nats, Store) {
    let server = settings.current().start().unwrap();
    let store = open(server.url()).await;
    (server, store)
}

async fn increment_both(scope: &ScopedStore) -> Result<Option<i64>> {
    let both = scope.transaction().increment("a").increment("b").await?;
    Ok(both.applied().and_then(|it| it.count("b")))
}

/// Overwrites `k00`, and adds keys up to `count`.
async fn fill(scope: &ScopedStore, count: usize) -> Result<bool> {
    let keys = (0..count).map(|number| format!("k{number:02}"));
    let all = keys.fold(scope.transaction(), |all, key| {
        all.put(key, vec![1; 8 << 10])
    });
    Ok(all.await?.is_applied())
}

/// What a power cut leaves of a batch of three writes: `old` is overwritten, and `new` added.
async fn tear(server: &Nats, scope: &ScopedStore) -> kv_core::Entry {
    let replaced = scope.put("old", "before").ttl(HOUR).await.unwrap();
    let before = scope.get("old").await.unwrap().unwrap();
    let stamp = format!("abc {replaced}");
    publish(
        server,
        "old",
        &[("KV-Write", &stamp), ("KV-Commit", "2")],
        "torn",
    )
    .await;
    publish(
        server,
        "new",
        &[("KV-Write", "abc"), ("KV-Commit", "1")],
        "torn",
    )
    .await;
    before
}

async fn assert_unchanged(store: &Store, before: &kv_core::Entry) {
    let scope = store.cluster();
    assert_eq!(scope.get("old").await.unwrap().as_ref(), Some(before));
    assert_eq!(text(&scope, "new").await, None);
    let both = scope.get_many(["old", "new"]).await.unwrap();
    assert_eq!(both, [Some(before.clone()), None]);
    let listed = keys(&scope, "").await;
    assert!(listed.contains(&"old".into()) && !listed.contains(&"new".into()));
}

#[tokio::test]
async fn a_transaction_that_does_not_fit_leaves_nothing_even_once_the_limit_is_raised() {
    let account = format!(
        "accounts {{ A {{ jetstream {{ max_file: {LIMIT} }}, users: [{{user: a, password: x}}] }} }}
         no_auth_user: a"
    );
    for settings in [
        Nats::builder().storage_limit(LIMIT),
        Nats::builder().config(account),
    ] {
        let (server, store) = start_with(settings).await;
        let scope = store.cluster();
        let revision = scope.put("k00", "before").await.unwrap();
        let is_untouched = async || {
            let scope = open(server.url()).await.cluster();
            assert_eq!(keys(&scope, "").await, ["k00"]);
            let entry = scope.get("k00").await.unwrap().unwrap();
            assert_eq!(
                (entry.value().as_bytes(), entry.revision()),
                (&b"before"[..], revision)
            );
            let stock = stock(&server).await;
            assert_eq!(stock.get("k00").await.unwrap().unwrap(), "before");
            assert_eq!(stock.get("k01").await.unwrap(), None);
        };
        assert_fails(fill(&scope, 60).await, ErrorKind::Full, "is full");
        is_untouched().await;

        // A server that restarts completes a batch that ends its stream.
        restart_with(&server, &format!(": {LIMIT} "), ": 100MB ");
        is_untouched().await;
        assert!(fill(&open(server.url()).await.cluster(), 60).await.unwrap());
    }
}

#[tokio::test]
async fn history_gives_way_to_a_transaction() {
    let (_server, store) = start_with(Nats::builder().storage_limit(LIMIT)).await;
    let scope = store.cluster();
    for round in 1..=8 {
        assert!(fill(&scope, 10).await.unwrap());
        assert_eq!(increment_both(&scope).await.unwrap(), Some(round));
    }
    assert_eq!(keys(&scope, "k").await.len(), 10);
}

#[tokio::test]
async fn a_torn_write_is_no_entry_no_event_and_no_old_value() {
    let (server, store) = start_with(Nats::builder()).await;
    let scope = store.cluster();
    let mut live = store.watch(Filter::all()).await.unwrap();
    let start = live.cursor().clone();
    let before = tear(&server, &scope).await;
    let reader = open(server.url() + "?read_only=true").await;
    assert_unchanged(&reader, &before).await;

    let swap = scope.put("old", "after").if_revision(before.revision());
    assert!(swap.await.unwrap().is_applied());
    let mut late = reader.cluster().watch("new").await.unwrap();
    scope.put("new", "1").await.unwrap();
    expect(&mut late, EventKind::Added, "new", OldValue::Absent).await;
    let mut resumed = reader.watch_from(Filter::all(), &start).await.unwrap();
    for watch in [&mut live, &mut resumed] {
        expect(watch, EventKind::Added, "old", OldValue::Absent).await;
        expect(watch, EventKind::Updated, "old", known("before")).await;
        expect(watch, EventKind::Added, "new", OldValue::Absent).await;
    }
}

#[tokio::test]
async fn compaction_neither_revives_a_torn_write_nor_voids_a_whole_one() {
    for may_delete in [true, false] {
        let server = Nats::builder().current().start().unwrap();
        let store = open_with(server.url(), keeping(2)).await;
        configure(&server, "deny_delete", !may_delete);
        let scope = store.cluster();
        increment_both(&scope).await.unwrap();
        let before = tear(&server, &scope).await;
        // This replaces the whole batch's closer, and takes the place of the torn one's.
        each(40, async |_| scope.increment("b").await).await;
        for _ in 0..2 {
            maintain(&store).await;
            let stranger = open(server.url()).await;
            assert_unchanged(&stranger, &before).await;
            assert_eq!(text(&stranger.cluster(), "a").await.unwrap(), "1");
        }
        assert!(state(&server, "messages") < 20);
        let seen_by_stock = stock(&server).await.get("old").await.unwrap();
        assert_eq!(seen_by_stock.unwrap(), "before");
    }
}

#[tokio::test]
async fn a_transaction_whose_reply_is_lost_is_applied_once_and_says_so() {
    let (server, store) = start_with(Nats::builder().proxied()).await;
    let (scope, proxy) = (store.cluster(), server.proxy().unwrap());
    increment_both(&scope).await.unwrap();
    for (bait, count) in [("Nats-Batch-Commit", 2), ("Nats-Batch-Id", 3)] {
        proxy.drop_reply_to(bait);
        assert_eq!(increment_both(&scope).await.unwrap(), Some(count));
        assert_eq!(text(&scope, "a").await.unwrap(), count.to_string());
    }
    assert_eq!(proxy.dropped_replies(), 2);
}

#[tokio::test]
async fn the_cluster_scope_of_another_tools_bucket_takes_several_keys_once_it_is_upgraded() {
    let server = Nats::builder().current().start().unwrap();
    let config = kv_nats::async_nats::jetstream::kv::Config {
        bucket: "kv".into(),
        ..Default::default()
    };
    jetstream(&server)
        .await
        .create_key_value(config)
        .await
        .unwrap();
    let store = open(server.url()).await;
    let (cluster, job) = (store.cluster(), store.scope("execution:1".parse().unwrap()));
    let refused = increment_both(&cluster).await;
    assert_fails(refused, ErrorKind::Unsupported, "kv maintain --upgrade");
    assert_eq!(state(&server, "messages"), 0);
    assert_eq!(increment_both(&job).await.unwrap(), Some(1));

    store.maintain(Maintenance::Upgrade).await.unwrap();
    assert_eq!(increment_both(&cluster).await.unwrap(), Some(1));
    // As a stock client's update of the bucket does.
    configure(&server, "allow_atomic", false);
    assert_eq!(increment_both(&cluster).await.unwrap(), Some(2));
}

#[tokio::test]
async fn a_key_that_the_server_refuses_is_named_and_nothing_is_written() {
    let users = json!({"timeout": 30, "users": [
        {"user": "a", "password": "x", "permissions": {"publish": {"deny": ["$KV.kv.secret"]}}},
    ]});
    let settings = Nats::builder().config(format!("authorization: {users}\nno_auth_user: a"));
    let (server, store) = start_with(settings.config("max_payload: 65536")).await;
    configure(&server, "max_msg_size", 4096);
    let scope = store.cluster();
    for (key, bytes, kind, cause) in [
        ("secret", 1, ErrorKind::PermissionDenied, "$KV.kv.secret"),
        ("large", 70_000, ErrorKind::InvalidInput, "max_payload"),
        ("large", 5000, ErrorKind::InvalidInput, "max_value_size"),
    ] {
        let refused = || scope.transaction().put("a", "1").put(key, vec![1; bytes]);
        assert_fails(refused().await, kind, cause);
        assert_fails(refused().put("z", "1").await, kind, cause);
        assert!(keys(&scope, "").await.is_empty());
    }
}

#[tokio::test]
async fn a_watch_that_begins_just_after_a_transaction_with_a_ttl_does_not_lag() {
    let (_server, store) = start_with(Nats::builder()).await;
    let scope = store.cluster();
    for _ in 0..3 {
        let both = scope.transaction().put("a", "1").ttl(HOUR).put("b", "1");
        assert!(both.await.unwrap().is_applied());
        let now = store.watch(Filter::all()).await.unwrap().cursor().clone();
        scope.put("next", "1").await.unwrap();
        assert_eq!(resume(&store, &now).await.unwrap().key(), "next");
    }
}
