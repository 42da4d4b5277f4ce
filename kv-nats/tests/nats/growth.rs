//! Storage comes back, and bursts cost no more than their size.

use crate::setup::*;
use crate::streams::*;
use futures::StreamExt;
use kv_core::{
    ErrorKind, EventKind, Filter, HistoryLimits, Maintenance, OldValue, Scope, ScopedStore, Store,
};
use kv_testbed::Nats;
use std::future::ready;

/// Fills the server with entries that are overdue at once, in a way that makes no room meanwhile.
async fn fill_with_overdue(server: &Nats, prefix: &str) {
    fill_with_overdue_values(server, prefix, 1).await;
}

async fn fill_with_overdue_values(server: &Nats, prefix: &str, bytes: usize) {
    let (context, mut headers) = (
        jetstream(server).await,
        kv_nats::async_nats::HeaderMap::new(),
    );
    headers.insert("KV-TTL-Ms", "1");
    for number in 0.. {
        let subject = format!("{prefix}{number}");
        let sent = context.publish_with_headers(subject, headers.clone(), vec![b'1'; bytes].into());
        if sent.await.unwrap().await.is_err() {
            return assert!(number > 200);
        }
    }
}

#[tokio::test]
async fn a_server_that_is_full_of_overdue_entries_recovers_by_a_write_or_by_maintain() {
    for (prefix, is_asked) in [("$KV.kv.", false), ("$KV.kv=scopes.=_kv.e.1.", true)] {
        let server = start_recent(Nats::builder().storage_limit(64 << 10));
        let store = open(server.url()).await;
        let scopes = [store.cluster(), orders(&store)];
        for scope in &scopes {
            scope.put("kept", "1").await.unwrap();
        }
        fill_with_overdue(&server, prefix).await;
        let mut watch = store.watch(Filter::all().key("unwritten")).await.unwrap();
        let_a_moment_pass(&store).await;
        if is_asked {
            assert!(maintain(&store).await.expired > 200);
            assert!(scopes_state(&server, "bytes") < 40 << 10);
        } else {
            let scope = orders(&store);
            each(400, async |n| scope.put(&n.to_string(), "1").await).await;
        }
        // No watch misses the expiries in silence.
        assert_fails(next(&mut watch).await, ErrorKind::Lagged, "");
        for scope in &scopes {
            assert_eq!(text(scope, "kept").await.unwrap(), "1");
        }
        exercise(&store).await;
    }
}

/// A key's earlier value lies behind a live entry, so only a marker keeps a crash from reviving it.
async fn start_with_a_past(value: &[u8]) -> (Nats, Store) {
    let server = start_recent(Nats::builder().storage_limit(256 << 10));
    let store = open(server.url()).await;
    let scope = store.cluster();
    scope.put("kept", "1").await.unwrap();
    scope.put("brief", value).await.unwrap();
    scope.put("brief", "2").ttl(MOMENT).await.unwrap();
    (server, store)
}

#[tokio::test]
async fn a_full_server_keeps_the_overdue_entries_that_may_hide_a_value_and_names_its_limit() {
    let (server, store) = start_with_a_past(b"1").await;
    fill_with_overdue(&server, "$KV.kv.").await;
    let_a_moment_pass(&store).await;
    let put = store.cluster().put("k", vec![1; 32 << 10]).await;
    assert_fails(put, ErrorKind::Full, "max_file_store");
    let maintained = store.maintain(Maintenance::Routine).await;
    assert_fails(maintained, ErrorKind::Full, "max_file_store");
    assert!(stock(&server).await.entry("brief").await.unwrap().is_some());
}

#[tokio::test]
async fn maintain_uses_the_room_that_each_expiry_frees_for_the_next() {
    let (server, store) = start_with_a_past(&[1; 3000]).await;
    fill_with_overdue_values(&server, "$KV.kv.", 1000).await;
    let_a_moment_pass(&store).await;
    maintain(&store).await;
    store.cluster().put("k", vec![1; 128 << 10]).await.unwrap();
    assert!(stock(&server).await.entry("brief").await.unwrap().is_some());
}

#[tokio::test]
async fn watches_lag_though_the_process_ended_that_removed_entries_without_events() {
    let server = start_recent(Nats::builder().storage_limit(64 << 10));
    let (store, observer) = (open(server.url()).await, client(&server).await);
    fill_with_overdue(&server, "$KV.kv.").await;
    let_a_moment_pass(&store).await;
    let mut requests = observer.subscribe("$JS.API.STREAM.*.KV_kv").await.unwrap();
    observer.request("nobody", "".into()).await.unwrap_err();
    store.cluster().put("k", vec![1; 32 << 10]).await.unwrap();
    requests.drain().await.unwrap();
    let mut changes = requests.filter(|it| ready(!it.subject.contains("INFO")));
    let first = changes.next().await.unwrap();
    assert!(first.subject.contains("UPDATE"), "{first:?}");
    let owing: serde_json::Value = serde_json::from_slice(&first.payload).unwrap();
    assert_ne!(config(&server)["description"], owing["description"]);

    // This is what a process leaves that ends after its first removal.
    let cursor = store.watch(Filter::all()).await.unwrap().cursor().clone();
    drop(store);
    configure(&server, "description", owing["description"].clone());
    let store = open(server.url()).await;
    assert_fails(resume(&store, &cursor).await, ErrorKind::Lagged, "");
}

async fn expire_many_scopes(store: &Store) {
    each(1000, async |number| {
        let run = store.scope(Scope::execution(number.to_string())?);
        run.put("step", "1").ttl(MOMENT).await
    })
    .await;
    let_a_moment_pass(store).await;
}

#[tokio::test]
async fn the_history_gives_way_where_it_would_keep_more_markers_than_its_bound_in_bytes() {
    let server = start_recent(Nats::builder());
    let options = patient().history(HistoryLimits::new(100, 50_000));
    let store = open_with(server.url() + "?sync_interval=always", options).await;
    orders(&store).put("anchor", "1").await.unwrap();
    expire_many_scopes(&store).await;
    maintain(&store).await;
    assert!(scopes_state(&server, "bytes") < 50_000);
    assert_eq!(
        store.scopes().await.unwrap(),
        [orders(&store).scope().clone()]
    );
}

#[tokio::test]
async fn a_watch_asks_the_server_nothing_about_a_burst_of_new_keys() {
    let server = Nats::builder().proxied().start().unwrap();
    let scope = open(server.url()).await.cluster();
    scope.put("old", "1").ttl(MOMENT).await.unwrap();
    let mut watch = scope.watch("").await.unwrap();
    // The watch has read what exists by the time that it expires this.
    expect(&mut watch, EventKind::Expired, "old", known("1")).await;

    let options = kv_nats::async_nats::ConnectOptions::new().connection_timeout(PATIENCE);
    let writer = options.connect(server.address().to_string()).await.unwrap();
    let before = server.proxy().unwrap().bytes_to_server();
    for number in (0..3000).chain([0]) {
        writer
            .publish(format!("$KV.kv.{number}"), "1".into())
            .await
            .unwrap();
    }
    for number in 0..3000 {
        expect(
            &mut watch,
            EventKind::Added,
            &number.to_string(),
            OldValue::Absent,
        )
        .await;
    }
    expect(&mut watch, EventKind::Updated, "0", known("1")).await;
    assert!(server.proxy().unwrap().bytes_to_server() - before < 30_000);
}

async fn leave_a_past_value(scope: &ScopedStore) {
    for (key, value) in [("kept", "secret"), ("kept", "1"), ("gone", "secret")] {
        scope.put(key, value).await.unwrap();
    }
    scope.delete("gone").await.unwrap();
}

#[tokio::test]
async fn dropping_the_history_leaves_no_past_value_in_either_stream() {
    let (server, store) = start().await;
    leave_a_past_value(&store.cluster()).await;
    leave_a_past_value(&orders(&store)).await;
    store.maintain(Maintenance::DropHistory).await.unwrap();
    for name in ["KV_kv", "KVS_kv"] {
        let stream = jetstream(&server).await.get_stream(name).await.unwrap();
        let (state, mut values) = (&stream.cached_info().state, Vec::new());
        for sequence in state.first_sequence..=state.last_sequence {
            let message = stream.get_raw_message(sequence).await;
            values.extend(message.map(|it| it.payload));
        }
        assert!(values.contains(&"1".into()) && !values.contains(&"secret".into()));
    }

    let (server, _) = start_foreign(|it| it.history = 5).await;
    let dropped = open(server.url())
        .await
        .maintain(Maintenance::DropHistory)
        .await;
    assert_fails(dropped, ErrorKind::Unsupported, "--upgrade");
}

#[tokio::test]
async fn a_full_server_on_which_no_key_is_live_recovers_too() {
    for is_asked in [false, true] {
        let server = Nats::builder().storage_limit(64 << 10).start().unwrap();
        let store = open(server.url()).await;
        fill_with_overdue(&server, "$KV.kv.").await;
        let_a_moment_pass(&store).await;
        if is_asked {
            assert!(maintain(&store).await.expired > 200);
            assert!(state(&server, "bytes") < 4096);
        }
        store.cluster().put("k", vec![1; 32 << 10]).await.unwrap();
        assert_eq!(keys(&store.cluster(), "").await, ["k"]);
    }
}

#[tokio::test]
async fn a_replicated_bucket_that_fills_its_account_can_be_read_and_recovers() {
    let account =
        "accounts { A { jetstream { max_file: 200KB }, users: [{user: a, password: x}] } }
        no_auth_user: a";
    let cluster = Nats::builder().config(account).start_cluster().unwrap();
    let store = open(cluster.url()).await;
    let scope = store.cluster();
    scope.put("kept", "1").await.unwrap();
    fill_with_overdue(cluster.stream_leader("KV_kv").unwrap(), "$KV.kv.").await;
    let_a_moment_pass(&store).await;
    assert_eq!(text(&scope, "kept").await.unwrap(), "1");
    assert_eq!(keys(&scope, "k").await, ["kept"]);

    let has_room = async || scope.put("k", vec![1; 16 << 10]).await.is_ok();
    until("there is room", has_room).await;
    assert_eq!(keys(&scope, "").await, ["k", "kept"]);
}

#[tokio::test]
async fn an_old_value_costs_a_new_watch_few_requests_however_long_the_keys_history() {
    let server = Nats::builder().current().start().unwrap();
    let scope = open(server.url()).await.cluster();
    each(2000, async |n| scope.put(&format!("k{}", n % 2), "1").await).await;
    let mut watch = scope.watch("k0").await.unwrap();
    let observer = client(&server).await;
    let mut lookups = observer
        .subscribe("$JS.API.STREAM.MSG.GET.>")
        .await
        .unwrap();
    observer.request("nobody", "".into()).await.unwrap_err();

    scope.put("k0", "2").await.unwrap();
    expect(&mut watch, EventKind::Updated, "k0", known("1")).await;
    lookups.drain().await.unwrap();
    let searches = lookups.filter(|it| ready(String::from_utf8_lossy(&it.payload).contains("k0")));
    assert!(searches.count().await <= 2);
}

/// On NATS 2.9, each purge goes through the whole stream.
#[tokio::test]
async fn old_values_of_many_keys_go_without_a_purge_for_each() {
    let server = Nats::start().unwrap();
    let store = open_with(server.url() + "?sync_interval=always", keeping(10)).await;
    let anchor = store.cluster().put("anchor", "1").await.unwrap();
    let observer = client(&server).await;
    let mut purges = observer.subscribe("$JS.API.STREAM.PURGE.>").await.unwrap();
    for number in 0..2100 * 4 {
        let sent = observer.publish(format!("$KV.kv.{}", number % 2100), "1".into());
        sent.await.unwrap();
    }
    observer.request("$KV.kv.last", "1".into()).await.unwrap();

    maintain(&store).await;
    assert!(state(&server, "messages") < 2200);
    let kept = store.cluster().get("anchor").await.unwrap();
    assert_eq!(kept.unwrap().revision(), anchor);
    purges.drain().await.unwrap();
    assert!(purges.count().await < 10);
}
