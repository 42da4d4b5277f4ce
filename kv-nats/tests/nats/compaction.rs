use crate::setup::*;
use crate::streams::scopes_state;
use futures::StreamExt;
use kv_core::{ErrorKind, EventKind, Filter, HistoryLimits, Scope, ScopeKind, Store};
use kv_lock::{Lock, Renewal};
use kv_testbed::Nats;
use std::future::ready;

const HISTORY: u64 = 100;
/// The history, a surplus that is not yet worth a round, and the ledger.
const BOUND: u64 = HISTORY * 2 + 20;

/// A bucket whose first message is a live entry, so that its start cannot simply be cut off.
async fn start_anchored() -> (Nats, Store) {
    let server = Nats::start().unwrap();
    let store = open_with(server.url() + "?sync_interval=always", keeping(HISTORY)).await;
    store.cluster().put("anchor", "1").await.unwrap();
    (server, store)
}

async fn until_at_most(server: &Nats, name: &str, bound: u64) {
    until("it has shrunk", async || state(server, name) <= bound).await;
}

async fn use_brief_scopes(store: &Store, count: u64) {
    each(count, async |number| {
        let run = store.scope(Scope::execution(number.to_string())?);
        run.put("step", "1").ttl(MOMENT).await
    })
    .await;
}

/// The history holds the last expiries and their old values, and so every marker between them,
/// until other writes take their place.
async fn shrinks_as_writes_go_on(server: &Nats, store: &Store) {
    let scope = store.scope(Scope::workflow("busy").unwrap());
    until("the scopes are gone", async || {
        each(5, async |_| scope.put("busy", "").await).await;
        // Fewer markers than the history has events are not worth a copy.
        scopes_state(server, "num_subjects") <= HISTORY + 3
            && scopes_state(server, "messages") <= BOUND
    })
    .await;
}

async fn scopes_shrink(server: &Nats) {
    let is_small = async || scopes_state(server, "messages") <= BOUND;
    until("the scopes' stream has shrunk", is_small).await;
}

#[tokio::test]
async fn a_hot_counter_is_compacted_in_the_background() {
    let (server, store) = start_anchored().await;
    let scope = store.cluster();
    each(2000, async |_| scope.increment("hot").await).await;
    until_at_most(&server, "messages", BOUND).await;
    assert_eq!(text(&scope, "hot").await.unwrap(), "2000");
    assert_eq!(text(&scope, "anchor").await.unwrap(), "1");
}

#[tokio::test]
async fn lock_renewals_are_compacted_and_the_lock_stays_held() {
    let (server, store) = start_anchored().await;
    let lock = Lock::new(&store, "export").unwrap().ttl(HOUR).unwrap();
    let lease = lock.acquire().await.unwrap().detach().await;
    for _ in 0..600 {
        assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Renewed);
    }
    scopes_shrink(&server).await;
    assert!(lock.try_acquire().await.unwrap().is_none());
    assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Renewed);
}

#[tokio::test]
async fn large_values_are_compacted_by_size() {
    let server = Nats::start().unwrap();
    let options = patient().history(HistoryLimits::new(100_000, 100_000));
    let scope = open_with(server.url(), options).await.cluster();
    scope.put("anchor", "1").await.unwrap();
    each(100, async |_| scope.put("big", &[7; 20_000]).await).await;
    until_at_most(&server, "bytes", 300_000).await;
    assert_eq!(keys(&scope, "").await, ["anchor", "big"]);
}

#[tokio::test]
async fn short_lived_scopes_that_nobody_reads_leave_nothing() {
    let (server, store) = start_anchored().await;
    let kept = store.scope(Scope::workflow("kept").unwrap());
    kept.put("anchor", "1").await.unwrap();
    use_brief_scopes(&store, 1000).await;
    shrinks_as_writes_go_on(&server, &store).await;
    let left = store.list(ScopeKind::Execution, "").to_vec().await;
    assert!(left.unwrap().is_empty());
    assert_eq!(text(&kept, "anchor").await.unwrap(), "1");
}

#[tokio::test]
async fn markers_that_no_live_entry_precedes_go_without_waiting_for_a_copy() {
    let server = Nats::start().unwrap();
    let store = open_with(server.url(), keeping(HISTORY)).await;
    use_brief_scopes(&store, 1000).await;
    shrinks_as_writes_go_on(&server, &store).await;
}

#[tokio::test]
async fn handles_too_short_lived_for_background_work_keep_the_bucket_bounded() {
    let (server, store) = start_anchored().await;
    drop(store);
    for round in 0..40 {
        let scope = open(server.url()).await.cluster();
        let counts = each(40, async |_| scope.increment("hot").await).await;
        assert_eq!(counts.into_iter().max(), Some((round + 1) * 40));
        assert!(state(&server, "messages") <= BOUND * 2);
    }
}

#[tokio::test]
async fn the_history_that_is_kept_has_its_old_values_and_what_is_older_lags() {
    let (_server, store) = start_anchored().await;
    let scope = store.cluster();
    let head = async || store.watch(Filter::all()).await.unwrap().cursor().clone();
    let too_old = head().await;
    each(500, async |_| scope.increment("hot").await).await;
    let recent = head().await;
    scope.put("anchor", "2").await.unwrap();
    each(HISTORY - 1, async |_| scope.increment("hot").await).await;
    maintain(&store).await;

    assert_fails(resume(&store, &too_old).await, ErrorKind::Lagged, "");
    let mut watch = store.watch_from(Filter::all(), &recent).await.unwrap();
    expect(&mut watch, EventKind::Updated, "anchor", known("1")).await;
    expect(&mut watch, EventKind::Updated, "hot", known("500")).await;
}

#[tokio::test]
async fn rival_compactors_beside_writers_lose_no_write() {
    let server = Nats::start().unwrap();
    let work = async |name: &str| {
        let store = open_with(server.url(), keeping(5)).await;
        let scope = store.cluster();
        for _ in 0..10 {
            let counts = each(30, async |n| scope.increment(&format!("c{}", n % 3)).await);
            tokio::join!(counts, maintain(&store));
            let created = scope.put(name, "1").if_absent().await.unwrap();
            assert!(created.is_applied() && scope.delete(name).await.unwrap());
        }
    };
    tokio::join!(work("a"), work("b"), work("c"));
    let listed = open(server.url()).await.cluster().list("").to_vec().await;
    let listed = listed.unwrap();
    let counts = Vec::from_iter(listed.iter().map(|item| item.value().to_str().unwrap()));
    assert_eq!(counts, ["300"; 3]);
}

#[tokio::test]
async fn purges_by_someone_else_during_a_round_cost_no_live_entry() {
    let server = Nats::start().unwrap();
    let store = open_with(server.url(), keeping(1)).await;
    let (scope, client) = (store.cluster(), client(&server).await);
    each(300, async |n| scope.put(&format!("live.{n}"), "1").await).await;
    let purge_often = async {
        let request = r#"{"filter": "$KV.kv.busy", "keep": 1}"#;
        loop {
            let purge = client.request("$JS.API.STREAM.PURGE.KV_kv", request.into());
            purge.await.unwrap();
        }
    };
    let compact_often = async {
        for _ in 0..10 {
            each(5, async |_| scope.put("busy", "").await).await;
            maintain(&store).await;
        }
    };
    tokio::select! {
        () = compact_often => {}
        () = purge_often => {}
    }
    assert_eq!(keys(&scope, "live.").await.len(), 300);
}

#[tokio::test]
async fn compacting_a_stream_whose_first_message_is_live_removes_nothing() {
    let server = Nats::start().unwrap();
    let store = open_with(server.url(), keeping(1)).await;
    store.cluster().put("first", "1").await.unwrap();
    store.cluster().put("second", "1").await.unwrap();
    assert_eq!(maintain(&store).await.events, 0);
    assert_eq!(keys(&store.cluster(), "").await, ["first", "second"]);
}

/// More than is counted by reading it.
const LONG_HISTORY: u64 = 4200;

async fn start_with_long_history(bytes: u64) -> (Nats, Store) {
    let server = Nats::builder().current().start().unwrap();
    let history = HistoryLimits::new(LONG_HISTORY, bytes);
    let store = open_with(server.url(), patient().history(history)).await;
    (server, store)
}

/// Writes a little more than the history holds, and always the same keys.
async fn overwrite_all(server: &Nats, store: &Store) {
    let writer = client(server).await;
    for number in 1..LONG_HISTORY + 50 {
        let sent = writer.publish(format!("$KV.kv.k{number}"), vec![1; 200].into());
        sent.await.unwrap();
    }
    writer.request("$KV.kv.k1", "1".into()).await.unwrap();
    store.cluster().put("k0", "1").await.unwrap();
}

/// Does so, and waits for the round that cuts off the start.
async fn overwrite_until_cut(server: &Nats, store: &Store) {
    let first = state(server, "first_seq");
    overwrite_all(server, store).await;
    until("a round has run", async || {
        state(server, "first_seq") > first
    })
    .await;
}

#[tokio::test]
async fn rounds_under_steady_writes_read_each_message_once() {
    // As with the defaults, the stream outweighs the bound in bytes, and the history does not.
    let (server, store) = start_with_long_history(LONG_HISTORY * 500).await;
    overwrite_all(&server, &store).await;
    overwrite_until_cut(&server, &store).await;
    overwrite_until_cut(&server, &store).await;

    let observer = client(&server).await;
    let mut replies = observer.subscribe("_INBOX.>").await.unwrap();
    let stream_info = observer.request("$JS.API.STREAM.INFO.KV_kv", "".into());
    stream_info.await.unwrap();
    for _ in 0..3 {
        overwrite_until_cut(&server, &store).await;
    }
    replies.drain().await.unwrap();
    let deliveries = replies.filter(|it| ready(it.subject.starts_with("$KV.")));
    let per_write = deliveries.count().await as f64 / (3 * LONG_HISTORY) as f64;
    println!("{per_write:.2} messages were read for each write");
    // A consumer is sent a little more than it needs, which shows with so short a history.
    assert!((0.5..2.2).contains(&per_write), "{per_write}");
    assert!(state(&server, "messages") < LONG_HISTORY * 3 + 200);
    assert!(state(&server, "num_subjects") > LONG_HISTORY + 50);
}

#[tokio::test]
async fn a_history_that_is_too_long_and_too_heavy_is_cut_to_its_bound_in_bytes() {
    let (server, store) = start_with_long_history(1 << 20).await;
    let writer = client(&server).await;
    for number in 0..LONG_HISTORY * 3 {
        let size = if number < LONG_HISTORY * 2 { 1 } else { 400 };
        let sent = writer.publish("$KV.kv.hot", vec![1; size].into());
        sent.await.unwrap();
    }
    writer.request("$KV.kv.hot", "1".into()).await.unwrap();
    store.cluster().put("hot", "2").await.unwrap();
    until_at_most(&server, "bytes", 1300 << 10).await;
}
