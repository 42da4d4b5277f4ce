use crate::scratch::{Scratch, assert_fails, patient};
use futures::future::join_all;
use kv_core::{ErrorKind, Filter, Options};
use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, Instant};
use tokio::time::timeout;

const A_WHILE: Duration = Duration::from_millis(100);

/// This runs on one thread, so it would hang if the waiting write blocked it.
#[tokio::test]
async fn while_a_write_waits_for_the_lock_opening_and_reading_go_on() {
    let scratch = Scratch::new();
    let cluster = scratch.open().await.cluster();
    cluster.put("key", "old").await.unwrap();
    let neighbour = scratch.connect();
    neighbour.execute_batch("BEGIN IMMEDIATE").unwrap();

    let mut put = pin!(cluster.put("key", "new"));
    assert!(timeout(A_WHILE, &mut put).await.is_err());
    for reader in [&cluster, &scratch.open().await.cluster()] {
        assert_eq!(reader.get("key").await.unwrap().unwrap().value(), "old");
    }
    neighbour.execute_batch("COMMIT").unwrap();
    put.await.unwrap();
}

#[tokio::test]
async fn a_write_that_never_got_the_lock_is_unavailable_and_never_applied() {
    let scratch = Scratch::new();
    let other = scratch.open().await.cluster();
    let hasty = Options::new().timeout(Duration::from_secs(1));
    let hasty = scratch.open_with(hasty).await.unwrap();
    let neighbour = scratch.connect();
    neighbour.execute_batch("BEGIN IMMEDIATE").unwrap();

    // The backend's own answer, which on a loaded machine may come after the store's timeout.
    let unhurried = kv_core::Store::new(hasty.backend().clone(), patient()).cluster();
    for result in join_all((0..20).map(|_| unhurried.increment("count"))).await {
        assert_fails(result, ErrorKind::Unavailable, "kept it locked");
    }
    neighbour.execute_batch("COMMIT").unwrap();
    assert_eq!(unhurried.increment("count").await.unwrap(), 1);
    assert_eq!(other.increment("count").await.unwrap(), 2);
}

#[tokio::test]
async fn a_write_does_not_give_up_with_those_that_came_before_it() {
    let scratch = Scratch::new();
    let hasty = Options::new().timeout(A_WHILE * 10);
    let cluster = scratch.open_with(hasty).await.unwrap().cluster();
    let neighbour = scratch.connect();
    neighbour.execute_batch("BEGIN IMMEDIATE").unwrap();

    let writes = [0, 1, 8].map(async |delay| {
        tokio::time::sleep(A_WHILE * delay).await;
        let started = Instant::now();
        cluster.increment("count").await.unwrap_err();
        started.elapsed()
    });
    for waited in join_all(writes).await {
        assert!(waited >= A_WHILE * 9, "it gave up after {waited:?}");
    }
}

#[tokio::test]
async fn writes_that_wait_together_share_a_commit() {
    let scratch = Scratch::new();
    let store = scratch.open().await;
    let mut watch = store.watch(Filter::all()).await.unwrap();
    let cluster = store.cluster();
    let neighbour = scratch.connect();
    neighbour.execute_batch("BEGIN IMMEDIATE").unwrap();

    let mut writes = pin!(join_all((0..64).map(|_| cluster.increment("count"))));
    assert!(timeout(A_WHILE, &mut writes).await.is_err());
    neighbour.execute_batch("COMMIT").unwrap();
    writes.await;
    let mut commit_times = HashSet::new();
    for _ in 0..64 {
        commit_times.insert(watch.recv().await.unwrap().time());
    }
    assert_eq!(commit_times.len(), 1);
}

#[tokio::test]
async fn an_entry_is_not_reported_expired_while_its_renewal_is_committing() {
    let scratch = Scratch::new();
    let writer = scratch.open().await.cluster();
    let ttl = Duration::from_millis(1);
    writer.put("lease", "mine").ttl(ttl).await.unwrap();
    drop(writer);
    let renewal = scratch.connect();
    let renew = "BEGIN IMMEDIATE; UPDATE entries SET expires_at = NULL";
    renewal.execute_batch(renew).unwrap();
    tokio::time::sleep(ttl).await;

    let cluster = scratch.open().await.cluster();
    let mut get = pin!(cluster.get("lease"));
    let mut list = pin!(cluster.list("").to_vec());
    assert!(timeout(A_WHILE, &mut get).await.is_err());
    assert!(timeout(A_WHILE, &mut list).await.is_err());
    renewal.execute_batch("COMMIT").unwrap();
    assert_eq!(get.await.unwrap().unwrap().value(), "mine");
    assert_eq!(list.await.unwrap().len(), 1);
}

#[tokio::test]
async fn dropping_a_store_does_not_wait_for_the_lock() {
    let scratch = Scratch::new();
    let timeout_of_a_day = Options::new().timeout(Duration::from_secs(86_400));
    let cluster = scratch.open_with(timeout_of_a_day).await.unwrap().cluster();
    let neighbour = scratch.connect();
    neighbour.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(timeout(A_WHILE, cluster.put("key", "")).await.is_err());
    drop(cluster);
    neighbour.execute_batch("COMMIT").unwrap();
    assert_eq!(scratch.number("SELECT count(*) FROM entries"), 0);
}

#[tokio::test]
async fn an_entry_overdue_at_the_last_commit_is_gone_without_the_lock_and_for_any_clock() {
    let scratch = Scratch::new();
    let cluster = scratch.open().await.cluster();
    let hour = Duration::from_secs(3600);
    for (key, ttl) in [("gone", hour), ("also gone", hour), ("kept", 3 * hour)] {
        cluster.put(key, "").ttl(ttl).await.unwrap();
    }
    // As if the last commit had been made before the clock was set back by two hours.
    scratch.execute("UPDATE buckets SET revision_time = revision_time + 7200000000");
    let other = scratch.connect();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(cluster.get("gone").await.unwrap(), None);
    assert_eq!(cluster.keys("").to_vec().await.unwrap().len(), 1);
    drop(other);

    cluster.put("new", "").ttl(hour).await.unwrap();
    let listed = cluster.keys("").to_vec().await.unwrap();
    assert!(listed.iter().map(|it| it.key()).eq(["kept", "new"]));
}
