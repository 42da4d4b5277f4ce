//! K11: semaphores.

use super::steps::*;
use crate::rules::prelude::*;
use kv_lock::Lock;

pub(super) const RULES: &[Rule] = rules![
    k11_contenders_never_exceed_the_limit,
    k11_as_many_checks_as_the_limit_get_idle,
    k11_permits_go_to_waiters_in_order,
    k11_a_release_that_races_expiry_leaves_the_capacity_alone,
    k11_callers_who_disagree_about_the_limit_get_an_error,
];

async fn k11_contenders_never_exceed_the_limit(cx: &Context) -> Verdict {
    let most = most_holders(cx, contenders(cx, 8, 3).await?, 4).await?;
    ensure!(most <= 3, "{most} held a semaphore of 3 at once");
    Ok(())
}

/// How many of `locks`, all checking at once, are admitted.
async fn admitted(locks: Vec<Lock>) -> Verdict<usize> {
    let check = |lock: Lock| async move { Ok(usize::from(lock.check().await?.is_idle())) };
    Ok(in_parallel(locks.into_iter().map(check))
        .await?
        .iter()
        .sum())
}

async fn k11_as_many_checks_as_the_limit_get_idle(cx: &Context) -> Verdict {
    let admitted = admitted(contenders(cx, 16, 5).await?).await?;
    ensure_eq!(admitted, 5, "the checks that were admitted");
    Ok(())
}

async fn k11_permits_go_to_waiters_in_order(cx: &Context) -> Verdict {
    let pool = open_lock(cx).await?.limit(2)?;
    let mut holders = vec![pool.acquire().await?, pool.acquire().await?];
    let mut waiters = Vec::new();
    for position in 1..=4 {
        waiters.push(queue(cx, &pool, position).await?);
    }
    for waiter in waiters {
        holders.remove(0).release().await?;
        holder_of(&pool).await?;
        holders.push(served(cx, waiter).await?);
        let rising = holders[0].token() < holders[1].token();
        ensure!(rising, "the tokens fell: {holders:?}");
    }
    Ok(())
}

async fn k11_a_release_that_races_expiry_leaves_the_capacity_alone(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let pool = durable(&store, "job")?.limit(2)?;
    lease_of(&pool).await?;
    for delay in 0..8 {
        let racing = doomed_lease(&store, &pool, ms(4)).await?;
        sleep(ms(delay)).await;
        let (release, successor) = tokio::join!(racing.release(&store), pool.acquire());
        release?;
        racing.release(&store).await?;
        holder_of(&pool).await?;
        successor?.release().await?;
    }
    let admitted = admitted(vec![pool; 4]).await?;
    ensure_eq!(admitted, 1, "the permits left of 2 while 1 is held");
    Ok(())
}

async fn k11_callers_who_disagree_about_the_limit_get_an_error(cx: &Context) -> Verdict {
    let (lock, other) = (open_lock(cx).await?, open_lock(cx).await?);
    for (ours, theirs) in [(3, 2), (2, 1), (1, 3), (2, 3)] {
        // Each round also shows that the limit may change while nobody holds the lock.
        let guard = lock.clone().limit(ours)?.acquire().await?;
        let (dissenter, what) = (other.clone().limit(theirs)?, "another limit");
        refused(dissenter.check().await, ErrorKind::InvalidInput, what)?;
        let waited = cx.within("a refusal", dissenter.acquire()).await?;
        refused(waited, ErrorKind::InvalidInput, what)?;
        guard.release().await?;
    }
    Ok(())
}
