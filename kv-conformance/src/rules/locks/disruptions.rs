//! K5 and K15 to K17: locks through a store that loses a grant.

use super::faults::Line;
use super::steps::{holder_of, lease_of};
use crate::rules::prelude::*;
use kv_core::backend::{Cause, Layer};
use kv_lock::Lock;
use tokio::time::Instant;

pub(super) const RULES: &[Rule] = rules![
    k5_tokens_go_on_rising_in_a_bucket_that_is_created_anew,
    k15_a_healthy_store_withholds_no_lock,
    k15_a_free_lock_is_withheld_for_a_lease_after_a_disruption,
    k15_a_live_holder_puts_a_lost_grant_back,
    k16_a_guard_learns_within_a_second_that_its_lock_was_broken,
    k17_a_waiter_sits_out_the_lease_that_it_saw,
];

const LEASE: Duration = ms(1500);

fn lock(store: &Store, ttl: Duration) -> Verdict<Lock> {
    Ok(Lock::new(store, "job")?.ttl(ttl)?.longest_ttl(ttl)?)
}

fn lock_scope() -> Verdict<Scope> {
    Ok(Scope::namespace("kv.lock.executions")?)
}

/// Removes the holder's record and the queue behind everyone's back.
async fn lose_grant(store: &Store) -> Verdict {
    store.scope(lock_scope()?).clear("").await?;
    Ok(())
}

async fn k5_tokens_go_on_rising_in_a_bucket_that_is_created_anew(cx: &Context) -> Verdict {
    let old = cx.open().await?;
    let mut highest = lock(&old, HOUR)?.acquire().await?;
    for _ in 0..5 {
        highest.release().await?;
        highest = lock(&old, HOUR)?.acquire().await?;
    }
    let before = highest.token();
    highest.release().await?;
    old.destroy().await?;
    let after = lock(&cx.open().await?, HOUR)?.acquire().await?.token();
    ensure!(after > before, "token {after} followed {before}");
    Ok(())
}

async fn k15_a_healthy_store_withholds_no_lock(cx: &Context) -> Verdict {
    lease_of(&lock(&cx.open().await?, HOUR)?).await.map(drop)
}

async fn k15_a_free_lock_is_withheld_for_a_lease_after_a_disruption(cx: &Context) -> Verdict {
    let line = Line::default();
    let store = line.clone().over(&cx.open().await?);
    let before = Instant::now();
    line.report(Cause::Restart);
    holder_of(&lock(&store, HOUR)?).await?;
    let _guard = cx
        .within("the lock", lock(&store, LEASE)?.acquire())
        .await??;
    let waited = before.elapsed();
    ensure!(waited >= LEASE, "it was granted after only {waited:?}");
    Ok(())
}

async fn k15_a_live_holder_puts_a_lost_grant_back(cx: &Context) -> Verdict {
    let (line, other) = (Line::default(), cx.open().await?);
    let store = line.clone().over(&cx.open().await?);
    let guard = lock(&store, HOUR)?.acquire().await?;
    line.cut();
    lose_grant(&other).await?;
    line.report(Cause::Failover);
    line.mend();
    let watched = lock(&other, HOUR)?;
    let is_back = async || Ok(watched.status().await?.is_held());
    cx.eventually("the grant to be back", is_back).await?;
    let token = holder_of(&watched).await?.token();
    ensure_eq!(token, Some(guard.token()), "its token");
    ensure!(guard.is_held(), "the guard gave up");
    Ok(())
}

async fn k16_a_guard_learns_within_a_second_that_its_lock_was_broken(cx: &Context) -> Verdict {
    let (own, other) = (cx.open().await?, cx.open().await?);
    let attempt = async || {
        let guard = lock(&own, HOUR)?.acquire().await?;
        lock(&other, HOUR)?.force_release().await?;
        let broken = Instant::now();
        cx.within("the loss", guard.lost()).await?;
        Ok(broken.elapsed())
    };
    cx.best_of(attempt, ms(1000), "learning of the loss").await
}

async fn k17_a_waiter_sits_out_the_lease_that_it_saw(cx: &Context) -> Verdict {
    let (line, other) = (Line::default(), cx.open().await?);
    let store = line.clone().over(&cx.open().await?);
    let (holder, before) = (lock(&other, 2 * LEASE)?, Instant::now());
    lease_of(&holder).await?;
    let waiter = lock(&store, HOUR)?.ticket_ttl(LEASE)?;
    let tickets = Filter::new(lock_scope()?).prefix("wait.");
    let mut renewals = other.watch(tickets.kinds([EventKind::Updated])).await?;
    let lose_in_silence = async {
        // A waiter draws its ticket before it looks at the holder, and renews it afterwards.
        cx.within("a renewed ticket", renewals.recv()).await??;
        line.go_deaf();
        line.cut();
        lose_grant(&other).await?;
        line.mend();
        std::future::pending::<Verdict>().await
    };
    tokio::select! {
        failure = lose_in_silence => failure?,
        granted = cx.within("the lock", waiter.acquire()) => drop(granted??),
    }
    let waited = before.elapsed();
    ensure!(waited >= 2 * LEASE, "it took over after only {waited:?}");
    Ok(())
}
