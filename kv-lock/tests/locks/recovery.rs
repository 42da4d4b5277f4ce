//! Exclusion through lost writes and jumps of the store's clock.

use crate::link::Fate;
use crate::mishaps::Mishaps;
use crate::steps::*;
use kv_lock::{
    Cause, Check, DEFAULT_TTL, Election, Holder, Leadership, Lock, Loss, Release, Renewal,
};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const HOUR: Duration = secs(3600);

async fn in_the_way(lock: &Lock) -> Holder {
    match lock.check().await.unwrap() {
        Check::Running(holder) => holder,
        idle => panic!("the check gave {idle:?}"),
    }
}

async fn time_to_acquire(lock: &Lock) -> Duration {
    let started = Instant::now();
    lock.acquire().await.unwrap().release().await.unwrap();
    started.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_check_gives_the_reason_and_the_end_of_the_wait_and_leaves_no_grant() {
    let (mishaps, store) = Mishaps::open();
    let lease = lease_of(&job(&store)).await;
    settle().await;
    let wiped = store.info().await.unwrap().now;
    mishaps.wipe().await;
    sleep(secs(20)).await;

    // This handle hears of the wipe only in the reply to its own grant.
    let (_link, lock) = remote_job(&store);
    let unknown = in_the_way(&lock).await;
    assert_eq!(keys(&store).await, Vec::<String>::new());
    assert_eq!(
        (unknown.disruption(), unknown.token()),
        (Some(Cause::Wipe), None)
    );
    assert_eq!(unknown.last_update(), wiped);
    assert_eq!(unknown.expires_at(), wiped.saturating_add(DEFAULT_TTL));
    assert_eq!(lock.unknown_holder().await.unwrap(), Some(unknown));
    assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Expired);
    assert_about(time_to_acquire(&lock).await, secs(100));
}

#[tokio::test(start_paused = true)]
async fn a_handle_that_skips_the_survey_gives_its_grant_back_and_later_skips_it_again() {
    let (mishaps, store) = Mishaps::open();
    let (link, lock) = remote_job(&store);
    time_to_acquire(&lock).await;
    mishaps.wipe().await;
    assert!(lock.try_acquire().await.unwrap().is_none());
    assert_about(time_to_acquire(&lock).await, DEFAULT_TTL);

    time_to_acquire(&lock).await;
    link.set(Fate::SlowRequest(secs(1)));
    assert_about(time_to_acquire(&lock).await, secs(2));
}

#[tokio::test(start_paused = true)]
async fn the_wait_is_the_longest_of_the_promised_the_own_and_the_noted_ttl() {
    for (promised, own, wait) in [(TTL, secs(5), TTL), (secs(5), TTL, TTL), (HOUR, TTL, HOUR)] {
        let (mishaps, store) = Mishaps::open();
        let lock = job(&store).ttl(own).unwrap().longest_ttl(promised).unwrap();
        mishaps.wipe().await;
        assert_about(time_to_acquire(&lock).await, wait);
    }
    for is_lengthened in [false, true] {
        let (mishaps, store) = Mishaps::open();
        let first = if is_lengthened { TTL } else { HOUR };
        let lease = lease_of(&job(&store).ttl(first).unwrap()).await;
        if is_lengthened {
            let _ = lease.with_ttl(HOUR).unwrap().renew(&store).await.unwrap();
        }
        let mut notes = records(&store).await;
        notes.retain(|item| item.key().starts_with("long."));
        mishaps.go_back_to(&notes).await;
        mishaps.report(Cause::Failover);

        let unrelated = Lock::new(&store, "jo").unwrap();
        let lock = job(&store);
        let waits = tokio::join!(time_to_acquire(&lock), time_to_acquire(&unrelated));
        assert_about(waits.0, HOUR);
        assert_about(waits.1, DEFAULT_TTL);
    }
}

#[tokio::test(start_paused = true)]
async fn a_live_holder_puts_its_record_back_and_its_release_ends_the_wait() {
    for holds_on in [ms(1), ms(700), secs(10), secs(200)] {
        let (mishaps, store) = Mishaps::open();
        let guard = remote_job(&store).1.acquire().await.unwrap();
        let waiter = queue(&remote_job(&store).1).await;
        mishaps.wipe().await;
        sleep(holds_on).await;
        if holds_on > ms(500) {
            assert_eq!(in_the_way(&job(&store)).await.token(), Some(guard.token()));
        }
        assert!(guard.is_held() && !waiter.is_finished());

        assert_eq!(guard.release().await.unwrap(), Release::Released);
        let served = timeout(secs(4), waiter).await;
        assert!(served.is_ok(), "still waiting after a hold of {holds_on:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_holder_replaces_an_earlier_grant_that_the_store_has_brought_back() {
    let (mishaps, store) = Mishaps::open();
    let earlier = lease_of(&job(&store)).await;
    let snapshot = records(&store).await;
    earlier.release(&store).await.unwrap();
    let guard = job(&store).acquire().await.unwrap();
    settle().await;
    mishaps.go_back_to(&snapshot).await;
    mishaps.report(Cause::Restart);

    sleep(secs(1)).await;
    assert_eq!(in_the_way(&job(&store)).await.token(), Some(guard.token()));
    assert_eq!(earlier.renew(&store).await.unwrap(), Renewal::Taken);
}

#[tokio::test(start_paused = true)]
async fn a_holder_waits_for_a_newcomer_to_give_its_grant_back_but_yields_to_one_that_stays() {
    for stays in [false, true] {
        let (mishaps, store) = Mishaps::open();
        let guard = job(&store).acquire().await.unwrap();
        settle().await;
        mishaps.wipe().await;
        let (link, newcomer) = remote_job(&store);
        let delay = if stays { secs(4) } else { ms(900) };
        link.next_writes([Fate::Served, Fate::SlowRequest(delay)]);
        assert!(newcomer.try_acquire().await.unwrap().is_none());
        sleep(secs(1)).await;
        assert_eq!(guard.monitor().loss(), stays.then_some(Loss::Taken));
    }
}

#[tokio::test(start_paused = true)]
async fn an_all_clear_does_not_cover_a_later_disruption() {
    let (mishaps, store) = Mishaps::open();
    mishaps.wipe().await;
    assert!(job(&store).force_release().await.unwrap());
    let snapshot = records(&store).await;
    lease_of(&job(&store)).await;
    settle().await;
    mishaps.go_back_to(&snapshot).await;
    mishaps.report(Cause::Restart);
    assert_about(time_to_acquire(&job(&store)).await, DEFAULT_TTL);
}

#[tokio::test(start_paused = true)]
async fn a_release_that_may_have_let_in_a_successor_gives_no_all_clear() {
    let (mishaps, store) = Mishaps::open();
    let (link, lock) = remote_job(&store);
    let guard = lock.acquire().await.unwrap();
    link.set(Fate::ReplyLost);
    let crash = async {
        settle().await;
        lease_of(&job(&store)).await;
        mishaps.wipe().await;
        link.set(Fate::Served);
    };
    let (release, ()) = tokio::join!(guard.release_within(TTL), crash);
    assert_eq!(release.unwrap(), Release::Released);
    assert_eq!(
        in_the_way(&job(&store)).await.disruption(),
        Some(Cause::Wipe)
    );
}

#[tokio::test(start_paused = true)]
async fn a_broken_lock_is_not_put_back() {
    for is_record_lost in [false, true] {
        let (mishaps, store) = Mishaps::open();
        let (link, lock) = remote_job(&store);
        let guard = lock.acquire().await.unwrap();
        link.set(Fate::Refused);
        settle().await;
        match is_record_lost {
            true => mishaps.wipe().await,
            false => mishaps.report(Cause::Restart),
        }
        assert!(job(&store).force_release().await.unwrap());
        link.set(Fate::Served);
        assert_eq!(timeout(secs(1), guard.lost()).await, Ok(Loss::Removed));
        assert_eq!(guard.release().await.unwrap(), Release::Expired);
        assert!(job(&store).check().await.unwrap().is_idle());
    }
}

#[tokio::test(start_paused = true)]
async fn a_semaphore_waits_in_full_since_no_holder_knows_of_the_others() {
    let (mishaps, store) = Mishaps::open();
    let pool = job(&store).limit(2).unwrap();
    let (live, _lease) = (pool.acquire().await.unwrap(), lease_of(&pool).await);
    settle().await;
    mishaps.wipe().await;
    sleep(secs(5)).await;
    let status = pool.status().await.unwrap();
    assert_eq!(status.holder().unwrap().token(), Some(live.token()));
    assert_eq!(live.release().await.unwrap(), Release::Released);
    assert_about(time_to_acquire(&pool).await, DEFAULT_TTL - secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_leader_keeps_its_term_and_payload() {
    let (mishaps, store) = Mishaps::open();
    let election = Election::new(job(&store)).unwrap();
    let office = election.campaign("a:1").await.unwrap();
    let rival = queue(&election.candidate("b:2")).await;
    mishaps.wipe().await;
    sleep(DEFAULT_TTL * 2).await;
    let Leadership::Leader(leader) = election.observe().recv().await else {
        panic!("nobody leads");
    };
    assert!(leader.term() == office.token() && leader.payload() == "a:1");
    assert!(office.is_held() && !rival.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_small_step_of_the_clock_delays_a_free_lock_only_by_its_own_length() {
    for (step, wait) in [(secs(3), secs(3)), (HOUR, DEFAULT_TTL)] {
        let (mishaps, store) = Mishaps::open();
        mishaps.report(Cause::ClockStep(step));
        assert_about(time_to_acquire(&job(&store)).await, wait);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_handle_that_does_not_wait_sits_out_a_brief_step_of_the_clock() {
    let (mishaps, store) = Mishaps::open();
    mishaps.report(Cause::ClockStep(secs(1)));
    let started = Instant::now();
    let guard = job(&store).try_acquire().await.unwrap().unwrap();
    assert_about(started.elapsed(), secs(1));
    guard.release().await.unwrap();

    let (mishaps, store) = Mishaps::open();
    mishaps.report(Cause::ClockStep(secs(1)));
    assert!(job(&store).check().await.unwrap().is_idle());

    let (mishaps, store) = Mishaps::open();
    mishaps.report(Cause::ClockStep(secs(3)));
    assert!(in_the_way(&job(&store)).await.disruption().is_some());
}

#[tokio::test(start_paused = true)]
async fn waiters_sit_out_the_lease_that_they_saw_even_if_the_store_says_nothing() {
    for limit in [1, 2] {
        let (mishaps, store) = Mishaps::open();
        let (lock, started) = (job(&store).limit(limit).unwrap(), Instant::now());
        for _ in 0..limit {
            lease_of(&lock).await;
        }
        let first = queue(&lock).await;
        sleep(secs(5)).await;
        mishaps.go_back_to(&[]).await;
        assert_about(first.await.unwrap().1 - started, TTL);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_further_back_sits_out_the_lease_too() {
    let (mishaps, store) = Mishaps::open();
    let (lock, started) = (job(&store), Instant::now());
    lease_of(&lock).await;
    let (link, doomed) = remote_job(&store);
    queue(&doomed).await;
    let second = queue(&lock).await;
    link.set(Fate::Hangs);
    mishaps.go_back_to(&[]).await;
    assert_about(second.await.unwrap().1 - started, TTL);
}

#[tokio::test(start_paused = true)]
async fn a_loss_just_before_a_waiters_grant_makes_it_give_that_back() {
    let (mishaps, store) = Mishaps::open();
    let started = Instant::now();
    lease_of(&job(&store)).await;
    let (link, lock) = remote_job(&store);
    let waiter = queue(&lock).await;
    // It renews its ticket after a third of 10 s, and then tries the lock.
    link.next_writes([Fate::Served, Fate::SlowRequest(secs(1))]);
    sleep(secs(4)).await;
    mishaps.go_back_to(&[]).await;
    assert_about(waiter.await.unwrap().1 - started, TTL);
}
