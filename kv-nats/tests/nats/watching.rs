use crate::setup::*;
use kv_core::{ErrorKind, EventKind, Filter, OldValue};
use kv_testbed::Nats;
use std::fs;
use std::time::Duration;

#[tokio::test]
async fn a_burst_of_puts_to_one_key_is_watched_whole_with_its_old_values() {
    let (server, store) = start().await;
    let mut watch = store.cluster().watch("").await.unwrap();
    let client = client(&server).await;
    for number in 0..5000 {
        let sent = client.publish("$KV.kv.hot", number.to_string().into());
        sent.await.unwrap();
    }
    expect(&mut watch, EventKind::Added, "hot", OldValue::Absent).await;
    for old in 0..4999 {
        let old = known(&old.to_string());
        expect(&mut watch, EventKind::Updated, "hot", old).await;
    }
}

#[tokio::test]
async fn the_old_value_is_found_among_many_older_ones() {
    let (_server, store) = start().await;
    let scope = store.cluster();
    each(300, async |n| scope.increment(&format!("k{}", n % 3)).await).await;
    let mut watch = scope.watch("").await.unwrap();
    scope.put("k1", "new").await.unwrap();
    expect(&mut watch, EventKind::Updated, "k1", known("100")).await;
}

#[tokio::test]
async fn a_watch_goes_on_after_a_restart_or_the_loss_of_its_consumer() {
    let (server, store) = start().await;
    let scope = store.cluster();
    let mut watch = scope.watch("").await.unwrap();
    scope.put("k", "1").await.unwrap();
    expect(&mut watch, EventKind::Added, "k", OldValue::Absent).await;
    crash(&server, &store).await;
    scope.put("k", "2").await.unwrap();
    expect(&mut watch, EventKind::Updated, "k", known("1")).await;

    let names = server.request("$JS.API.CONSUMER.NAMES.KV_kv", "").unwrap();
    let removed = names["consumers"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|name| {
            let subject = format!("$JS.API.CONSUMER.DELETE.KV_kv.{}", name.as_str().unwrap());
            server.request(&subject, "").is_ok()
        });
    assert!(removed.count() > 0);
    scope.put("k", "3").await.unwrap();
    expect(&mut watch, EventKind::Updated, "k", known("2")).await;
}

#[tokio::test]
async fn many_watches_share_a_consumer_that_goes_with_them() {
    let (server, store) = start().await;
    let scope = store.cluster();
    let mut watches = each(50, async |_| scope.watch("k").await).await;
    scope.put("k", "1").await.unwrap();
    for watch in &mut watches {
        expect(watch, EventKind::Added, "k", OldValue::Absent).await;
    }
    until("one is left", async || {
        state(&server, "consumer_count") == 1
    })
    .await;
    drop(watches);
    until("none is left", async || {
        state(&server, "consumer_count") == 0
    })
    .await;
}

#[tokio::test]
async fn a_cursor_past_the_end_of_a_restored_backup_lags() {
    let (server, store) = start().await;
    let scope = store.cluster();
    scope.put("k", "1").await.unwrap();
    let messages = server.data_folder().join("jetstream/$G/streams/KV_kv/msgs");
    let files = fs::read_dir(&messages)
        .unwrap()
        .map(|it| it.unwrap().path());
    let mut blocks = files.filter(|it| it.extension().is_some_and(|end| end == "blk"));
    let block = blocks.next().unwrap();
    let backup = fs::read(&block).unwrap();
    each(5, async |_| scope.increment("k").await).await;
    let cursor = store.watch(Filter::all()).await.unwrap().cursor().clone();
    server.kill().unwrap();
    fs::remove_dir_all(&messages).unwrap();
    fs::create_dir(&messages).unwrap();
    fs::write(block, backup).unwrap();
    crash(&server, &store).await;

    assert_eq!(scope.increment("k").await.unwrap(), 2);
    assert_fails(resume(&store, &cursor).await, ErrorKind::Lagged, "");
    exercise(&store).await;
}

#[tokio::test]
async fn a_deadline_keeps_its_milliseconds_and_no_older_value_returns_after_it() {
    let server = Nats::start().unwrap();
    let scope = open(server.url()).await.cluster();
    let ttl = HOUR + Duration::from_millis(900);
    scope.put("k", "old").ttl(ttl).await.unwrap();
    let entry = scope.get("k").await.unwrap().unwrap();
    let deadline = entry.written_at().saturating_add(ttl);
    assert_eq!(entry.expires_at(), Some(deadline));

    // The watch comes from another handle, and after the write.
    scope.put("k", "new").ttl(SHORT / 10).await.unwrap();
    let other = open(server.url()).await;
    let _watch = other.cluster().watch("").await.unwrap();
    until("it is swept", async || nth(&server, "last_seq") == 3).await;
    assert_eq!(text(&scope, "k").await, None);
}

#[tokio::test]
async fn a_watch_resumes_within_the_timeout_from_far_behind_and_far_away() {
    let server = Nats::builder().proxied().start().unwrap();
    let near = open(server.address().to_string()).await;
    let start = near.watch(Filter::all()).await.unwrap().cursor().clone();
    let scope = near.cluster();
    each(2000, async |n| scope.put(&n.to_string(), "").await).await;

    let far = open_with(server.url(), patient().timeout(SHORT * 2)).await;
    server.proxy().unwrap().delay(Duration::from_millis(100));
    assert_eq!(resume(&far, &start).await.unwrap().key(), "0");
}
