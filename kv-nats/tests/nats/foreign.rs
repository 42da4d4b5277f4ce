//! Buckets that another tool created.

use crate::setup::*;
use crate::streams::*;
use futures::future::join_all;
use kv_core::{ErrorKind, EventKind, Filter, Maintenance, OldValue, Scope};
use kv_lock::Lock;
use kv_testbed::Nats;
use serde_json::json;
use std::cell::Cell;
use std::time::Duration;

#[tokio::test]
async fn entries_deadlines_and_reconcile_work_and_the_bucket_is_left_as_it_was() {
    for history in [1, 64] {
        let (server, stock) = start_foreign(|it| it.history = history).await;
        stock.put("flows.old", "1".into()).await.unwrap();
        let settings = config(&server);
        let store = open_with(server.url(), keeping(1)).await;
        let (scope, run) = (store.cluster(), Scope::execution("1").unwrap());

        let mut counts = each(40, async |_| scope.increment("count").await).await;
        counts.sort_unstable();
        assert_eq!(counts, Vec::from_iter(1..=40));
        let run = store.scope(run);
        run.put("brief", "1").await.unwrap();
        run.put("brief", "2").ttl(MOMENT).await.unwrap();
        let_a_moment_pass(&store).await;
        assert_eq!(text(&run, "brief").await, None);
        let reconcile = scope.reconcile("flows.", [("new", "2")]).prune(true);
        assert_eq!(reconcile.await.unwrap().deleted, ["flows.old"]);
        assert_eq!(keys(&scope, "").await, ["count", "flows.new"]);

        let messages = state(&server, "messages");
        assert_eq!(messages, if history == 1 { 3 } else { 43 });
        assert!(!maintain(&store).await.upgraded);
        drop(open_with(server.url(), keeping(1)).await);
        assert_eq!(state(&server, "messages"), messages);
        assert_eq!(config(&server), settings);
        assert!(warns(&store, "not compacted").await);
        assert!(warns(&store, &format!("history is {history}")).await);
        assert_eq!(store.info().await.unwrap().history, None);
    }
}

#[tokio::test]
async fn a_lock_has_one_holder_at_a_time_and_rising_tokens() {
    for history in [1, 64] {
        let (server, _) = start_foreign(|it| it.history = history).await;
        let (is_held, last_token) = (Cell::new(false), Cell::new(None));
        let contender = async || {
            let store = open(server.url()).await;
            let lock = Lock::new(&store, "export").unwrap().ttl(HOUR).unwrap();
            for _ in 0..5 {
                let guard = lock.acquire_within(PATIENCE).await.unwrap().unwrap();
                assert!(!is_held.replace(true));
                assert!(last_token.replace(Some(guard.token())) < Some(guard.token()));
                store.cluster().increment("work").await.unwrap();
                is_held.set(false);
                guard.release().await.unwrap();
            }
        };
        join_all([contender(), contender(), contender()]).await;
    }
}

#[tokio::test]
async fn with_a_history_of_one_a_watch_marks_the_old_value_that_it_cannot_know() {
    let (server, stock) = start_foreign(|it| it.history = 1).await;
    stock.put("old", "1".into()).await.unwrap();
    let scope = open(server.url()).await.cluster();
    let mut watch = scope.watch("").await.unwrap();
    stock.put("old", "2".into()).await.unwrap();
    expect(&mut watch, EventKind::Updated, "old", OldValue::Unknown).await;
    stock.put("new", "1".into()).await.unwrap();
    expect(&mut watch, EventKind::Added, "new", OldValue::Absent).await;
    scope.put("old", "3").await.unwrap();
    expect(&mut watch, EventKind::Updated, "old", known("2")).await;
    stock.delete("new").await.unwrap();
    expect(&mut watch, EventKind::Deleted, "new", known("1")).await;
    stock.purge("old").await.unwrap();
    expect(&mut watch, EventKind::Deleted, "old", known("3")).await;
}

#[tokio::test]
async fn with_a_history_of_64_old_values_are_known_after_a_resume_too() {
    let (server, stock) = start_foreign(|it| it.history = 64).await;
    stock.put("old", "1".into()).await.unwrap();
    let store = open(server.url()).await;
    exercise(&store).await;
    let cursor = store.watch(Filter::all()).await.unwrap().cursor().clone();
    stock.put("old", "2".into()).await.unwrap();
    stock.put("new", "1".into()).await.unwrap();
    let store = open(server.url()).await;
    let mut watch = store.watch_from(Filter::all(), &cursor).await.unwrap();
    expect(&mut watch, EventKind::Updated, "old", known("1")).await;
    expect(&mut watch, EventKind::Added, "new", OldValue::Absent).await;
}

#[tokio::test]
async fn a_watch_gets_the_latest_of_each_key_whose_events_were_overwritten() {
    let (server, stock) = start_foreign(|it| it.history = 1).await;
    let store = open(server.url()).await;
    let (scope, filter) = (store.cluster(), Filter::all().prefix("config/"));
    stock.put("config/a", "0".into()).await.unwrap();
    stock.put("config/b", "0".into()).await.unwrap();
    let mut live = store.watch(filter.clone()).await.unwrap();
    let cursor = live.cursor().clone();
    each(50, async |_| scope.put("other", "1").await).await;
    scope.put("config/a", "1").await.unwrap();
    expect(&mut live, EventKind::Updated, "config/a", OldValue::Unknown).await;

    scope.put("config/a", "2").await.unwrap();
    scope.put("config/b", "1").await.unwrap();
    stock.delete("config/b").await.unwrap();
    let mut watch = store.watch_from(filter, &cursor).await.unwrap();
    let event = expect(
        &mut watch,
        EventKind::Updated,
        "config/a",
        OldValue::Unknown,
    )
    .await;
    assert_eq!(event.value().unwrap(), "2");
    expect(
        &mut watch,
        EventKind::Deleted,
        "config/b",
        OldValue::Unknown,
    )
    .await;
}

#[tokio::test]
async fn a_cursor_from_before_an_event_that_aged_out_lags() {
    let (server, _) = start_foreign(|it| it.max_age = Duration::from_millis(200)).await;
    let store = open(server.url()).await;
    let cursor = store.watch(Filter::all()).await.unwrap().cursor().clone();
    store.cluster().put("gone", "1").await.unwrap();
    until("it is gone", async || state(&server, "messages") == 0).await;
    store.cluster().put("later", "1").await.unwrap();
    assert_fails(resume(&store, &cursor).await, ErrorKind::Lagged, "age");
}

#[tokio::test]
async fn a_listing_under_overwrites_shows_each_key_once() {
    let (server, _) = start_foreign(|it| it.history = 1).await;
    let scope = open(server.url()).await.cluster();
    let fill = || each(200, async |n| scope.put(&format!("k.{n:03}"), "1").await);
    fill().await;
    let all = Vec::from_iter((0..200).map(|n| format!("k.{n:03}")));
    for _ in 0..5 {
        assert_eq!(tokio::join!(fill(), keys(&scope, "k.")).1, all);
    }
}

#[tokio::test]
async fn an_upgrade_deepens_the_history_and_starts_compaction() {
    let (server, stock) = start_foreign(|it| it.description = "the flows".into()).await;
    stock.put("kept", "1".into()).await.unwrap();
    let store = open_with(server.url(), keeping(100)).await;
    let (scope, id) = (store.cluster(), store.id());
    assert!(store.maintain(Maintenance::Upgrade).await.unwrap().upgraded);
    assert!(!store.maintain(Maintenance::Upgrade).await.unwrap().upgraded);
    assert!(!warns(&store, "not compacted").await);
    assert_eq!(open(server.url()).await.id(), id);
    let description = config(&server)["description"].take();
    assert!(description.as_str().unwrap().starts_with("the flows "));

    let cursor = store.watch(Filter::all()).await.unwrap().cursor().clone();
    each(90, async |_| scope.increment("hot").await).await;
    let mut watch = store.watch_from(Filter::all(), &cursor).await.unwrap();
    for count in 1..=90 {
        let event = next(&mut watch).await.unwrap();
        assert_eq!(event.value().unwrap(), &count.to_string());
    }
    each(200, async |_| scope.increment("hot").await).await;
    maintain(&store).await;
    assert!(state(&server, "messages") < 110);
    assert_eq!(stock.get("kept").await.unwrap().unwrap(), "1");
    assert_eq!(stock.get("hot").await.unwrap().unwrap(), "290");
}

#[tokio::test]
async fn a_bucket_with_a_max_age_refuses_longer_ttls_and_is_not_upgraded() {
    let (server, _) = start_foreign(|it| it.max_age = HOUR).await;
    let (store, settings) = (open(server.url()).await, config(&server));
    let scope = store.cluster();
    assert!(warns(&store, "max_age").await);
    let revision = scope.put("k", "1").ttl(HOUR).await.unwrap();
    let later = store.info().await.unwrap().now.saturating_add(HOUR * 2);
    let invalid = ErrorKind::InvalidInput;
    assert_fails(scope.put("k", "2").ttl(HOUR * 2).await, invalid, "max_age");
    assert_fails(scope.touch("k").ttl(HOUR * 2).await, invalid, "max_age");
    let put = scope.put("k", "2").expires_at(later);
    assert_fails(put.await, invalid, "max_age");
    assert_eq!(scope.get("k").await.unwrap().unwrap().revision(), revision);

    let upgraded = store.maintain(Maintenance::Upgrade).await;
    assert_fails(upgraded, ErrorKind::Unsupported, "max_age");
    assert_eq!(config(&server), settings);
}

#[tokio::test]
async fn an_entry_that_the_server_has_aged_out_is_absent_and_its_revision_is_stale() {
    let (server, _) = start_foreign(|it| it.max_age = Duration::from_millis(200)).await;
    let scope = open(server.url()).await.cluster();
    let revision = scope.put("k", "5").await.unwrap();
    until("it is gone", async || text(&scope, "k").await.is_none()).await;
    let stale = scope.put("k", "6").if_revision(revision).await.unwrap();
    assert!(!stale.is_applied());
    assert_eq!(scope.increment("k").await.unwrap(), 1);
}

#[tokio::test]
async fn a_value_past_the_buckets_own_limit_is_refused_with_that_limit() {
    let (server, _) = start_foreign(|it| it.max_value_size = 256).await;
    let store = open(server.url()).await;
    let scope = store.cluster();
    assert!(warns(&store, "max_value_size").await);
    let revision = scope.put("k", &[1; 256]).await.unwrap();
    let (invalid, cause) = (ErrorKind::InvalidInput, "max_value_size of 256");
    assert_fails(scope.put("k", &[2; 257]).await, invalid, cause);
    assert_fails(scope.touch("k").ttl(HOUR).await, invalid, cause);
    assert_eq!(scope.get("k").await.unwrap().unwrap().revision(), revision);
    assert!(scope.delete("k").await.unwrap());
}

#[tokio::test]
async fn a_foreign_bucket_that_is_removed_is_not_created_again() {
    let (server, _) = start_foreign(|_| ()).await;
    let scope = open(server.url()).await.cluster();
    let context = jetstream(&server).await;
    context.delete_key_value("kv").await.unwrap();
    assert_fails(scope.put("k", "1").await, ErrorKind::Corrupt, "removed");
    assert!(context.get_key_value("kv").await.is_err());
}

#[tokio::test]
async fn a_lock_labels_the_bucket_and_waits_for_a_holder_of_format_1() {
    let (server, stock) = start_foreign(|it| it.description = "the flows".into()).await;
    let store = open(server.url()).await;
    orders(&store).put("k", "1").await.unwrap();
    assert_eq!(config(&server)["description"], "the flows");

    let theirs = "=_kv.n.kv=_2Elock=_2Eexecutions.held.6.export";
    publish(&server, theirs, &[], "a holder").await;
    let lock = Lock::new(&store, "export").unwrap();
    let refused = lock.try_acquire().await;
    assert_fails(refused, ErrorKind::Unavailable, "earlier release");
    let label = format!("the flows kv-nats format=2 id={} foreign=true", store.id());
    assert_eq!(config(&server)["description"], label);
    stock.delete(theirs).await.unwrap();
    let guard = lock.try_acquire().await.unwrap().unwrap();
    guard.release().await.unwrap();

    configure(&server, "description", "the flows");
    let is_back = async || config(&server)["description"] == label;
    until("the label is back", is_back).await;
}

#[tokio::test]
async fn a_bucket_that_is_set_up_to_lose_entries_is_written_only_if_the_url_accepts_that() {
    for (settings, cause) in [
        (json!({"storage": "memory"}), "file storage"),
        (json!({"discard": "old", "max_msgs": 9}), "size limit"),
    ] {
        let (server, mut config) = (Nats::start().unwrap(), settings);
        (config["name"], config["subjects"]) = (json!("KV_kv"), json!(["$KV.kv.>"]));
        let created = server.request("$JS.API.STREAM.CREATE.KV_kv", &config.to_string());
        created.unwrap();
        let accepting = open(server.url() + "?durability=server").await;
        accepting.cluster().put("k", "1").await.unwrap();

        let store = open(server.url()).await;
        let (scope, refused) = (store.cluster(), ErrorKind::Unsupported);
        assert_fails(scope.put("k", "2").await, refused, cause);
        assert_fails(scope.increment("k").await, refused, "durability=server");
        assert_eq!(text(&scope, "k").await.unwrap(), "1");
        orders(&store).put("k", "1").await.unwrap();
    }
}

#[tokio::test]
async fn a_value_that_aged_out_expires_before_its_key_is_added_again() {
    let (server, _) = start_foreign(|it| it.max_age = Duration::from_secs(1)).await;
    let reader = open(server.url() + "?read_only=true").await;
    let mut watch = reader.cluster().watch("k").await.unwrap();
    let writer = open(server.url()).await;
    writer.cluster().put("k", "5").await.unwrap();
    drop(writer);
    next(&mut watch).await.unwrap();
    until("it is gone", async || state(&server, "messages") == 0).await;
    let writer = open(server.url()).await;
    assert_eq!(writer.cluster().increment("k").await.unwrap(), 1);
    expect(&mut watch, EventKind::Expired, "k", known("5")).await;
    expect(&mut watch, EventKind::Added, "k", OldValue::Absent).await;
}
