//! K18 to K21: looking at locks, holding them for a time, running work under them, and rate limits.

use super::faults::Line;
use super::steps::*;
use crate::rules::prelude::*;
use kv_core::backend::Layer;
use kv_lock::{Admission, Check, Election, Holder, Lock, RateLimit, Release, Renewal};
use std::future::pending;

pub(super) const RULES: &[Rule] = rules![
    k18_a_status_names_every_holder_and_the_waiters_in_order,
    k18_a_listing_covers_every_namespace,
    k19_a_release_leaves_the_lock_taken_until_its_hold_ends,
    k20_run_releases_after_a_failure_and_stops_the_work_on_a_loss,
    k20_a_candidate_leads_again_after_a_loss_and_resigns_when_stopped,
    k20_closing_the_store_waits_for_a_dropped_guards_release,
    k21_a_rate_limit_admits_exactly_its_limit_and_tells_when_to_retry,
];

fn owners(holders: &[Holder]) -> Vec<&str> {
    holders.iter().map(Holder::owner).collect()
}

async fn k18_a_status_names_every_holder_and_the_waiters_in_order(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let pool = durable(&store, "job")?.limit(2)?;
    let named = |owner| pool.clone().owner(owner);
    let first = lease_of(&named("b")).await?;
    lease_of(&named("a")).await?;
    let granted = pool.status().await?.holder().map(Holder::last_update);
    for _ in 0..2 {
        ensure_eq!(first.renew(&store).await?, Renewal::Renewed, "a renewal");
    }
    let waiters = [
        queue(cx, &named("z"), 1).await?,
        queue(cx, &named("y"), 2).await?,
    ];

    let status = open_lock(cx).await?.status().await?;
    ensure_eq!(owners(status.holders()), ["b", "a"], "the holders");
    ensure_eq!(owners(status.waiting()), ["z", "y"], "the waiters");
    ensure_eq!(
        status.holders()[0].since(),
        granted,
        "a renewed grant's time"
    );
    for patience in [Duration::ZERO, ms(20)] {
        let busy = pool.acquire_or_holder(patience).await?.err();
        ensure_eq!(busy.as_ref().map(Holder::owner), Some("b"), "who is busy");
    }
    waiters.iter().for_each(Waiter::abort);
    first.release(&store).await?;
    match named("c").check_within(cx.settings().patience).await? {
        Check::Running(holder) => fail!("a check waited in vain for {holder:?}"),
        Check::Idle(_) => ensure_eq!(owners(pool.status().await?.holders()), ["a", "c"], "then"),
    }
    Ok(())
}

async fn k18_a_listing_covers_every_namespace(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let names = [("a", "2"), ("a.b", "1"), ("a.b", "10"), ("executions", "0")];
    for (namespace, id) in names.into_iter().rev() {
        lease_of(&Lock::in_namespace(&store, namespace, id)?.ttl(HOUR)?).await?;
    }
    let free = Lock::in_namespace(&store, "free", "1")?.limit(2)?;
    lease_of(&free).await?.release(&store).await?;
    let stranger = store.scope(Scope::namespace("other")?);
    stranger.put("held.1.a", "no lock").await?;

    let held = kv_lock::list_all(&cx.open().await?).await?;
    let listed = held
        .iter()
        .map(|it| (it.name().namespace(), it.name().id()));
    ensure_eq!(Vec::from_iter(listed), names, "the held locks");
    Ok(())
}

async fn k19_a_release_leaves_the_lock_taken_until_its_hold_ends(cx: &Context) -> Verdict {
    let other = open_lock(cx).await?;
    let lock = open_lock(cx).await?.owner("early");
    let guard = lock.clone().hold_at_least(HOUR / 2)?.acquire().await?;
    let granted = holder_of(&other).await?.last_update();
    ensure_eq!(guard.release().await?, Release::Released, "the release");
    let holder = holder_of(&other).await?;
    let got = (holder.owner(), holder.is_released(), holder.expires_at());
    let wanted = ("early", true, granted.saturating_add(HOUR / 2));
    ensure_eq!(got, wanted, "the holder after its release");
    other.force_release().await?;

    let hold = ms(200);
    let guard = lock.hold_at_least(hold)?.acquire().await?;
    let granted = holder_of(&other).await?.last_update();
    let waiter = queue(cx, &other, 1).await?;
    guard.release().await?;
    let _successor = served(cx, waiter).await?;
    let next = holder_of(&other).await?.last_update();
    let gap = next.saturating_duration_since(granted);
    ensure!(gap >= hold, "the next grant came after {gap:?} of {hold:?}");
    Ok(())
}

async fn k20_run_releases_after_a_failure_and_stops_the_work_on_a_loss(cx: &Context) -> Verdict {
    let (lock, other) = (open_lock(cx).await?, open_lock(cx).await?);
    let failed = lock.run(async |_| Err::<(), _>("failed")).await?;
    ensure_eq!(failed, Err("failed"), "the work's result");
    ensure!(!other.status().await?.is_held(), "the lock stayed held");

    let endless = lock.run(async |_| other.force_release().await.and(pending().await));
    let stopped: Result<Result<()>> = cx.within("the work to be stopped", endless).await?;
    refused(stopped, ErrorKind::Other, "work that lost its lock").map(drop)
}

async fn k20_a_candidate_leads_again_after_a_loss_and_resigns_when_stopped(
    cx: &Context,
) -> Verdict {
    let (election, other) = (Election::new(open_lock(cx).await?)?, open_lock(cx).await?);
    let (won, mut terms) = tokio::sync::mpsc::unbounded_channel();
    let lead = async |term| {
        let _ = won.send(term);
        pending::<()>().await
    };
    let mut seen = None;
    let depose_once = async {
        let first = terms.recv().await;
        seen = Some((first, other.force_release().await, terms.recv().await));
    };
    let leading = election.lead_until("a", depose_once, lead);
    ensure_eq!(cx.within("two terms", leading).await??, None, "the end");
    let rose = matches!(seen, Some((first, Ok(true), second)) if first < second);
    ensure!(rose, "the terms and the deposal: {seen:?}");
    ensure_eq!(election.leader().await?, None, "the leader after a stop");
    Ok(())
}

async fn k20_closing_the_store_waits_for_a_dropped_guards_release(cx: &Context) -> Verdict {
    let (other, line) = (open_lock(cx).await?, Line::default());
    let store = line.clone().over(&cx.open().await?);
    let guard = durable(&store, "job")?.acquire().await?;
    line.refuse_writes(2);
    drop(guard);
    cx.within("the store to close", store.close()).await?;
    ensure!(!other.status().await?.is_held(), "the lock stayed held");
    Ok(())
}

async fn k21_a_rate_limit_admits_exactly_its_limit_and_tells_when_to_retry(
    cx: &Context,
) -> Verdict {
    let scopes = [job(&cx.open().await?), job(&cx.open().await?)];
    let rate = |n: usize| RateLimit::new(&scopes[n % 2], 7, HOUR);
    let calls = (0..16).map(rate).map(|rate| async move {
        let admission = rate?.admit_many("client", 2).await?;
        Ok(admission)
    });
    let mut left = Vec::new();
    for admission in in_parallel(calls).await? {
        match admission {
            Admission::Allowed { remaining } => left.push(remaining),
            Admission::Refused { retry_after } => {
                let fits = (HOUR / 2..=HOUR).contains(&retry_after);
                ensure!(fits, "told to retry after {retry_after:?} of an hour");
            }
        }
    }
    left.sort_unstable();
    ensure_eq!(left, [1, 3, 5], "what the admitted calls left");
    let last = rate(0)?.admit("client").await?;
    ensure_eq!(last, Admission::Allowed { remaining: 0 }, "a smaller call");

    let brief = RateLimit::new(&scopes[0], 1, ms(100))?;
    let told_truly = async || {
        let Admission::Refused { retry_after } = brief.admit("brief").await? else {
            return Ok(false);
        };
        sleep(retry_after).await;
        let retry = brief.admit("brief").await?;
        ensure!(retry.is_allowed(), "after {retry_after:?}: {retry:?}");
        Ok(true)
    };
    cx.eventually("a refusal", told_truly).await
}
