//! Steps that the lock tests share.

use crate::rules::prelude::*;
use kv_lock::{Check, Guard, Holder, Lease, Lock, MAX_TICKET_TTL};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::task::JoinHandle;

pub(super) type Waiter = JoinHandle<Result<Guard>>;

/// A lock whose grants and tickets outlast the test. Its waiters' timers fire only every 20 s.
pub(super) fn durable(store: &Store, id: &str) -> Verdict<Lock> {
    Ok(Lock::new(store, id)?
        .ttl(HOUR)?
        .ticket_ttl(MAX_TICKET_TTL)?)
}

/// The lock `job`, through a handle of its own.
pub(super) async fn open_lock(cx: &Context) -> Verdict<Lock> {
    durable(&cx.open().await?, "job")
}

/// Takes a lock that must be free.
pub(super) async fn lease_of(lock: &Lock) -> Verdict<Lease> {
    match lock.check().await? {
        Check::Running(holder) => fail!("{} must be free, but has {holder:?}", lock.name()),
        idle => idle.into_lease().ok_or(crate::Failure::new("no lease")),
    }
}

/// Takes a lock that must be free, for a grant that expires after `ttl` without being renewed.
pub(super) async fn doomed_lease(store: &Store, lock: &Lock, ttl: Duration) -> Verdict<Lease> {
    let lease = lease_of(lock).await?.with_ttl(ttl)?;
    let renewal = lease.renew(store).await?;
    ensure_eq!(renewal, kv_lock::Renewal::Renewed, "shortening a grant");
    Ok(lease)
}

/// Checks a lock that must be busy.
pub(super) async fn holder_of(lock: &Lock) -> Verdict<Holder> {
    match lock.check().await? {
        Check::Running(holder) => Ok(holder),
        idle => fail!("{} must be busy, but gave {idle:?}", lock.name()),
    }
}

pub(super) async fn await_waiters(cx: &Context, lock: &Lock, count: usize) -> Verdict {
    let there = async || Ok(lock.status().await?.waiters() == count);
    cx.eventually(&format!("{count} waiters"), there).await
}

/// Starts to wait, and returns once the queue has `position` waiters.
pub(super) async fn queue(cx: &Context, lock: &Lock, position: usize) -> Verdict<Waiter> {
    let waiter = start_waiting(lock);
    await_waiters(cx, lock, position).await?;
    Ok(waiter)
}

pub(super) fn start_waiting(lock: &Lock) -> Waiter {
    let lock = lock.clone();
    tokio::spawn(async move { lock.acquire().await })
}

pub(super) async fn served(cx: &Context, waiter: Waiter) -> Verdict<Guard> {
    Ok(cx.within("a waiter's turn", waiter).await???)
}

/// Runs `attempt` with ever longer TTLs, each time on a fresh lock, until it reports success.
pub(super) async fn with_some_ttl(
    cx: &Context,
    store: &Store,
    what: &str,
    mut attempt: impl AsyncFnMut(Lock, Duration) -> Verdict<bool>,
) -> Verdict {
    let mut ttl = ms(500);
    while ttl <= cx.settings().patience.min(MAX_TICKET_TTL) {
        if attempt(durable(store, &format!("job-{ttl:?}"))?, ttl).await? {
            return Ok(());
        }
        ttl *= 2;
    }
    fail!("{what} with no TTL up to {:?}", ttl / 2)
}

/// Has each lock taken `rounds` times, and gives the most holders that there were at once.
pub(super) async fn most_holders(cx: &Context, locks: Vec<Lock>, rounds: usize) -> Verdict<usize> {
    let inside = Arc::new(AtomicUsize::new(0));
    let patience = cx.settings().patience;
    let contend = |lock: Lock| {
        let inside = inside.clone();
        async move {
            let mut most = 0;
            for _ in 0..rounds {
                let Some(guard) = lock.acquire_within(patience).await? else {
                    fail!("a contender was not served within {patience:?}");
                };
                most = most.max(inside.fetch_add(1, Ordering::SeqCst) + 1);
                sleep(ms(2)).await;
                inside.fetch_sub(1, Ordering::SeqCst);
                guard.release().await?;
            }
            Ok(most)
        }
    };
    let each = in_parallel(locks.into_iter().map(contend)).await?;
    Ok(each.into_iter().max().unwrap_or_default())
}

/// `count` contenders for the lock `job`, spread over two handles.
pub(super) async fn contenders(cx: &Context, count: usize, limit: u32) -> Verdict<Vec<Lock>> {
    let stores = [cx.open().await?, cx.open().await?];
    let contender = |n: usize| Ok(durable(&stores[n % 2], "job")?.limit(limit)?);
    (0..count).map(contender).collect()
}
