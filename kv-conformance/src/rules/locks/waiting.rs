//! K10: the queue.

use super::faults::Line;
use super::steps::*;
use crate::rules::prelude::*;
use futures::future::select_all;
use kv_core::backend::Layer;

pub(super) const RULES: &[Rule] = rules![
    k10_contenders_exclude_each_other,
    k10_waiters_are_served_in_order_whoever_leaves,
    k10_a_wait_that_times_out_leaves_the_queue,
    k10_newcomers_do_not_jump_the_queue,
    k10_a_release_or_an_expiry_wakes_the_next_waiter,
    k10_dead_waiters_stall_the_queue_for_one_ticket_ttl_in_all,
    k10_hand_overs_do_not_list_the_queue,
];

async fn k10_contenders_exclude_each_other(cx: &Context) -> Verdict {
    let most = most_holders(cx, contenders(cx, 6, 1).await?, 8).await?;
    ensure_eq!(most, 1, "the most holders at once");
    Ok(())
}

async fn k10_waiters_are_served_in_order_whoever_leaves(cx: &Context) -> Verdict {
    let locks = contenders(cx, 12, 1).await?;
    let mut holder = locks[0].acquire().await?;
    let mut waiters = Vec::new();
    for (position, lock) in (1..).zip(&locks) {
        waiters.push(queue(cx, lock, position).await?);
    }
    for leaver in [11, 6, 5, 0] {
        waiters.remove(leaver).abort();
    }
    await_waiters(cx, &locks[0], waiters.len()).await?;
    while !waiters.is_empty() {
        holder.release().await?;
        let any = select_all(&mut waiters);
        let (guard, position, _) = cx.within("anyone's turn", any).await?;
        ensure_eq!(position, 0, "the position of the waiter that was served");
        waiters.remove(0);
        holder = guard??;
    }
    Ok(())
}

async fn k10_a_wait_that_times_out_leaves_the_queue(cx: &Context) -> Verdict {
    let lock = open_lock(cx).await?;
    let holder = lock.acquire().await?;
    let started = Instant::now();
    let guard = lock.acquire_within(ms(100)).await?;
    ensure!(guard.is_none(), "a held lock was granted");
    ensure!(started.elapsed() >= ms(100), "the wait ended early");
    ensure_eq!(lock.status().await?.waiters(), 0, "the waiters left");
    holder.release().await?;
    lease_of(&lock).await.map(drop)
}

async fn k10_newcomers_do_not_jump_the_queue(cx: &Context) -> Verdict {
    let (store, line) = (cx.open().await?, Line::default());
    let lock = durable(&store, "job")?;
    let holder = lock.acquire().await?;
    let slow = durable(&line.clone().over(&store), "job")?.owner("slow");
    let waiter = queue(cx, &slow, 1).await?;
    line.cut();
    holder.release().await?;

    let jumped =
        lock.try_acquire().await?.is_some() || lock.acquire_within(ms(30)).await?.is_some();
    ensure!(!jumped, "the last holder took the lock again");
    ensure_eq!(holder_of(&lock).await?.owner(), "slow", "who is next");
    line.mend();
    served(cx, waiter).await.map(drop)
}

async fn k10_a_release_or_an_expiry_wakes_the_next_waiter(cx: &Context) -> Verdict {
    let (store, lock) = (cx.open().await?, open_lock(cx).await?);
    for (expires, what) in [(false, "a release"), (true, "an expiry")] {
        let hand_over = async || {
            let lease = lease_of(&lock).await?.with_ttl(ms(20))?;
            let waiter = queue(cx, &lock, 1).await?;
            // Time for the waiter to fall asleep, so that only an event can wake it.
            sleep(ms(30)).await;
            match expires {
                true => drop(lease.renew(&store).await?),
                false => drop(lease.release(&store).await?),
            }
            let freed = Instant::now();
            let guard = served(cx, waiter).await?;
            let gap = freed.elapsed();
            guard.release().await?;
            Ok(gap)
        };
        let what = format!("a hand-over after {what}");
        cx.best_of(hand_over, ms(500), &what).await?;
    }
    Ok(())
}

async fn k10_dead_waiters_stall_the_queue_for_one_ticket_ttl_in_all(cx: &Context) -> Verdict {
    const DEAD: usize = 8;
    let (store, other) = (cx.open().await?, cx.open().await?);
    with_some_ttl(cx, &other, "the stall was short", async |lock, ttl| {
        let line = Line::default();
        let doomed = durable(&line.clone().over(&store), lock.name().id())?.ticket_ttl(ttl)?;
        let holder = lock.acquire().await?;
        let dead: Vec<_> = (0..DEAD).map(|_| start_waiting(&doomed)).collect();
        let all_queued = tokio::time::timeout(ttl * 2, await_waiters(cx, &lock, DEAD)).await;
        line.cut();
        let died = Instant::now();
        let survivor = start_waiting(&lock);
        // A dead waiter's write that is still on its way must not win the lock.
        sleep(ttl / 2).await;
        holder.release().await?;
        let in_time = tokio::time::timeout_at(died + ttl * 2, survivor).await;
        dead.iter().for_each(Waiter::abort);
        Ok(all_queued.is_ok() && in_time.is_ok_and(|it| matches!(it, Ok(Ok(_)))))
    })
    .await
}

async fn k10_hand_overs_do_not_list_the_queue(cx: &Context) -> Verdict {
    const WAITERS: usize = 12;
    let (store, line) = (cx.open().await?, Line::default());
    let (lock, counted) = (durable(&store, "job")?, line.clone().over(&store));
    let mut holder = lock.acquire().await?;
    let mut waiters = Vec::new();
    for position in 1..=WAITERS {
        waiters.push(start_waiting(&durable(&counted, "job")?));
        await_waiters(cx, &lock, position).await?;
    }
    for waiter in waiters {
        holder.release().await?;
        holder = served(cx, waiter).await?;
    }
    // A waiter whose timer fires between a removal and its event does look.
    let listings = line.listings();
    ensure!(listings <= WAITERS / 3, "there were {listings} listings");
    Ok(())
}
