//! Steps that many tests share.

use crate::link::Link;
use kv_core::{Item, ScopeKind, Store};
use kv_lock::{Guard, Lease, Lock};
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

/// Renewal is due after 10 s, the deadline is at 27 s, and tickets last 10 s.
pub(crate) const TTL: Duration = secs(30);

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn job(store: &Store) -> Lock {
    Lock::new(store, "job").unwrap().ttl(TTL).unwrap()
}

/// The same lock, as a client behind a link of its own sees it.
pub(crate) fn remote_job(store: &Store) -> (Arc<Link>, Lock) {
    let (link, store) = Link::to(store);
    (link, job(&store))
}

/// Takes a free lock, and renews nothing.
pub(crate) async fn lease_of(lock: &Lock) -> Lease {
    let check = lock.check().await.unwrap();
    check.into_lease().expect("the lock is free")
}

/// Lets every task run until it waits. The clock must be paused.
pub(crate) async fn settle() {
    sleep(ms(1)).await;
}

/// Joins the queue, in a task that gives the guard and the time of the grant.
pub(crate) async fn queue(lock: &Lock) -> JoinHandle<(Guard, Instant)> {
    let lock = lock.clone();
    let waiter = tokio::spawn(async move { (lock.acquire().await.unwrap(), Instant::now()) });
    settle().await;
    waiter
}

/// Everything that locks keep in the store.
pub(crate) async fn records(store: &Store) -> Vec<Item> {
    store.list(ScopeKind::Namespace, "").to_vec().await.unwrap()
}

pub(crate) async fn keys(store: &Store) -> Vec<String> {
    let records = records(store).await;
    records.iter().map(|item| item.key().to_owned()).collect()
}

/// A store whose own tasks have all started, and how many tasks there then are.
pub(crate) async fn store_and_tasks() -> (Store, usize) {
    let store = kv_memory::open();
    store
        .cluster()
        .put("warm", "")
        .ttl(secs(86_400))
        .await
        .unwrap();
    drop(store.cluster().watch("").await.unwrap());
    settle().await;
    (store, tasks())
}

pub(crate) fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

/// Timers round up to a millisecond, so a few may pass where none should.
#[track_caller]
pub(crate) fn assert_about(elapsed: Duration, expected: Duration) {
    let close = elapsed.abs_diff(expected) <= ms(20);
    assert!(close, "took {elapsed:?}, not {expected:?}");
}
