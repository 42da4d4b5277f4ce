//! K6 to K9: the guard, and lost replies.

use super::faults::Line;
use super::steps::*;
use crate::rules::prelude::*;
use kv_core::backend::Layer;
use kv_lock::{Guard, Lock, Loss, Release};
use tokio::time::timeout;

pub(super) const RULES: &[Rule] = rules![
    k6_a_guard_outlives_its_ttl_through_failed_renewals,
    k7_a_holder_that_is_cut_off_has_lost_the_lock_before_its_successor_starts,
    k7_after_a_long_wait_the_ttl_counts_from_the_grant,
    k8_releasing_or_dropping_a_guard_frees_the_lock,
    k8_an_acquire_that_is_dropped_at_any_point_leaves_nothing_behind,
    k9_an_acquire_whose_reply_is_lost_is_adopted,
    k9_a_repeated_release_leaves_a_later_grant_alone,
];

/// A guard with a short TTL, or `None` if the machine was too slow to grant one.
async fn short_lived(lock: Lock, ttl: Duration) -> Verdict<Option<Guard>> {
    match lock.ttl(ttl)?.acquire().await {
        Err(error) if error.is_transient() => Ok(None),
        guard => Ok(Some(guard?)),
    }
}

async fn k6_a_guard_outlives_its_ttl_through_failed_renewals(cx: &Context) -> Verdict {
    let line = Line::default();
    let store = line.clone().over(&cx.open().await?);
    with_some_ttl(cx, &store, "a guard kept its lock", async |lock, ttl| {
        line.refuse_writes(0);
        let Some(guard) = short_lived(lock.clone(), ttl).await? else {
            return Ok(false);
        };
        line.refuse_writes(2);
        sleep(ttl * 2).await;
        let holder = lock.status().await?.holder().and_then(|it| it.token());
        let kept = guard.is_held();
        let agreed = !kept || holder == Some(guard.token());
        ensure!(agreed, "{guard:?} is held, but the store has {holder:?}");
        Ok(kept)
    })
    .await
}

async fn k7_a_holder_that_is_cut_off_has_lost_the_lock_before_its_successor_starts(
    cx: &Context,
) -> Verdict {
    let (store, other) = (cx.open().await?, cx.open().await?);
    with_some_ttl(cx, &other, "a guard was granted", async |lock, ttl| {
        let line = Line::default();
        let remote = durable(&line.clone().over(&store), lock.name().id())?;
        let Some(guard) = short_lived(remote, ttl).await? else {
            return Ok(false);
        };
        line.cut();
        let successor = served(cx, start_waiting(&lock)).await?;
        ensure!(!guard.is_held(), "two guards hold the lock");
        let loss = cx.within("the loss to be reported", guard.lost()).await?;
        ensure_eq!(loss, Loss::Lapsed, "the cause");

        line.mend();
        ensure_eq!(guard.release().await?, Release::NotOwned, "a late release");
        ensure_eq!(successor.release().await?, Release::Released, "the next");
        Ok(true)
    })
    .await
}

async fn k7_after_a_long_wait_the_ttl_counts_from_the_grant(cx: &Context) -> Verdict {
    let lock = open_lock(cx).await?;
    let time_lost = async || {
        let holder = lock.acquire().await?;
        let waiter = queue(cx, &lock, 1).await?;
        sleep(ms(50)).await;
        let released = Instant::now();
        holder.release().await?;
        let guard = served(cx, waiter).await?;
        let counted_from = guard.deadline() - HOUR * 9 / 10;
        ensure!(counted_from <= Instant::now(), "the deadline is too late");
        guard.release().await?;
        Ok(released.saturating_duration_since(counted_from))
    };
    let what = "the part of the wait that counts against the TTL";
    cx.best_of(time_lost, Duration::ZERO, what).await
}

async fn await_unused(cx: &Context, lock: &Lock) -> Verdict {
    let unused = async || Ok(lock.status().await?.limit().is_none());
    cx.eventually("no holder and no waiter", unused).await
}

async fn k8_releasing_or_dropping_a_guard_frees_the_lock(cx: &Context) -> Verdict {
    let (lock, other) = (open_lock(cx).await?, open_lock(cx).await?);
    let release = lock.acquire().await?.release().await?;
    ensure_eq!(release, Release::Released, "the release");
    ensure!(!other.status().await?.is_held(), "the lock is still held");
    for _ in 0..20 {
        drop(cx.within("a dropped lock", lock.acquire()).await??);
    }
    await_unused(cx, &other).await
}

async fn k8_an_acquire_that_is_dropped_at_any_point_leaves_nothing_behind(cx: &Context) -> Verdict {
    let lock = open_lock(cx).await?;
    for contended in [false, true] {
        for wake_ups in 1..10 {
            let holder = match contended {
                true => Some(cx.within("a free lock", lock.acquire()).await??),
                false => None,
            };
            let (mut acquire, mut left) = (Box::pin(lock.acquire()), wake_ups);
            let some_polls = std::future::poll_fn(|task| {
                left -= 1;
                match acquire.as_mut().poll(task) {
                    std::task::Poll::Pending if left > 0 => std::task::Poll::Pending,
                    _ => std::task::Poll::Ready(()),
                }
            });
            let _ = timeout(ms(20), some_polls).await;
            drop((acquire, holder));
        }
    }
    drop(cx.within("the lock", lock.acquire()).await??);
    await_unused(cx, &lock).await
}

async fn k9_an_acquire_whose_reply_is_lost_is_adopted(cx: &Context) -> Verdict {
    let (store, line) = (cx.open().await?, Line::default());
    let lock = durable(&line.clone().over(&store), "job")?;
    line.lose_reply();
    let lease = lease_of(&lock).await?;
    let token = holder_of(&lock).await?.token();
    ensure_eq!(token, Some(lease.token()), "the adopted token");
    ensure_eq!(lease.release(&store).await?, Release::Released, "its end");
    Ok(())
}

async fn k9_a_repeated_release_leaves_a_later_grant_alone(cx: &Context) -> Verdict {
    let (store, line) = (cx.open().await?, Line::default());
    let guard = durable(&line.clone().over(&store), "job")?
        .acquire()
        .await?;
    let lease = guard.lease();
    let waiter = queue(cx, &durable(&store, "job")?, 1).await?;
    line.lose_reply();
    ensure_eq!(guard.release().await?, Release::Released, "the release");
    let successor = served(cx, waiter).await?;
    ensure_eq!(lease.release(&store).await?, Release::NotOwned, "a repeat");
    ensure_eq!(successor.release().await?, Release::Released, "the next");
    Ok(())
}
