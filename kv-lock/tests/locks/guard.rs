use crate::link::Fate;
use crate::steps::*;
use kv_core::ErrorKind;
use kv_lock::{Loss, Release, Renewal};
use std::future::pending;
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn a_guard_makes_two_requests_a_second_and_writes_every_third_of_its_ttl() {
    let (link, lock) = remote_job(&kv_memory::open());
    let guard = lock.acquire().await.unwrap();
    link.take_work();
    let (mut monitor, started) = (guard.monitor(), Instant::now());
    for _ in 0..30 {
        monitor.renewed().await.unwrap();
    }
    assert_about(started.elapsed(), TTL * 10);
    assert_eq!(link.take_work(), 600);
    assert!(guard.is_held());
    let status = lock.status().await.unwrap();
    assert_eq!(status.holder().unwrap().token(), Some(guard.token()));
}

#[tokio::test(start_paused = true)]
async fn renewal_goes_on_through_every_kind_of_failure() {
    for fault in [
        Fate::Refused,
        Fate::Hangs,
        Fate::ReplyLost,
        Fate::RequestLost,
    ] {
        let (link, lock) = remote_job(&kv_memory::open());
        let guard = lock.acquire().await.unwrap();
        link.set(fault);
        sleep(secs(25)).await;
        link.set(Fate::Served);
        sleep(TTL * 2).await;
        assert!(guard.is_held(), "{fault:?}");
        assert_eq!(guard.release().await.unwrap(), Release::Released);
    }
}

#[tokio::test(start_paused = true)]
async fn one_renewal_that_hangs_for_longer_than_the_ttl_does_not_cost_the_lock() {
    let (link, lock) = remote_job(&kv_memory::open());
    let guard = lock.ttl(secs(3)).unwrap().acquire().await.unwrap();
    link.next_writes([Fate::Hangs]);
    sleep(secs(10)).await;
    assert!(guard.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_slower_than_the_spacing_of_retries_still_renews() {
    let (link, lock) = remote_job(&kv_memory::open());
    let guard = lock.acquire().await.unwrap();
    link.set(Fate::SlowRequest(secs(3)));
    sleep(TTL * 10).await;
    assert!(guard.is_held());
}

#[tokio::test(start_paused = true)]
async fn the_deadline_counts_from_when_the_request_was_sent() {
    let (link, lock) = remote_job(&kv_memory::open());
    link.next_writes([Fate::SlowReply(secs(4)), Fate::SlowReply(ms(900))]);
    let started = Instant::now();
    let mut monitor = {
        let guard = lock.acquire().await.unwrap();
        assert_eq!(guard.deadline(), started + secs(27));
        let monitor = guard.monitor();
        tokio::spawn(async move { guard.lost().await });
        monitor
    };
    assert_about(monitor.renewed().await.unwrap() - started, secs(10 + 27));
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_is_cut_off_learns_of_it_before_its_successor_starts() {
    let store = kv_memory::open();
    let (link, lock) = remote_job(&store);
    let started = Instant::now();
    let guard = lock.acquire().await.unwrap();
    link.set(Fate::Hangs);
    let successor = queue(&job(&store)).await;

    guard.monitor().expiring(secs(5)).await;
    assert_about(started.elapsed(), secs(22));
    assert!(guard.is_held());
    assert_eq!(guard.while_held(pending::<()>()).await, Err(Loss::Lapsed));
    assert_about(started.elapsed(), secs(27));
    assert_about(successor.await.unwrap().1 - started, TTL);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_renewal_does_not_take_a_lost_lock_again() {
    let store = kv_memory::open();
    for has_successor in [false, true] {
        let (link, lock) = remote_job(&store);
        let guard = lock.acquire().await.unwrap();
        link.next_writes([Fate::Straggles(secs(25))]);
        link.set(Fate::Hangs);
        sleep(secs(31)).await;
        link.set(Fate::Served);
        let successor = match has_successor {
            true => Some(lease_of(&job(&store)).await.token()),
            false => None,
        };
        sleep(secs(20)).await;
        let status = lock.status().await.unwrap();
        assert_eq!(status.holder().and_then(|it| it.token()), successor);
        assert!(!guard.is_held());
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_whose_reply_comes_after_the_deadline_does_not_undo_the_loss() {
    let (link, lock) = remote_job(&kv_memory::open());
    let guard = lock.acquire().await.unwrap();
    link.set(Fate::Refused);
    sleep(ms(24_500)).await;
    link.set(Fate::SlowReply(secs(3)));
    assert_eq!(guard.lost().await, Loss::Lapsed);
    link.set(Fate::Served);
    sleep(secs(5)).await;
    assert!(lock.status().await.unwrap().is_held());
    assert!(!guard.is_held());
    assert_eq!(guard.monitor().renewed().await, None);
}

#[tokio::test]
async fn is_held_reads_the_clock_even_if_no_task_can_run() {
    let lock = job(&kv_memory::open()).ttl(ms(300)).unwrap();
    let guard = lock.acquire().await.unwrap();
    std::thread::sleep(ms(300));
    assert!(!guard.is_held());
}

#[tokio::test]
async fn work_that_blocks_its_thread_past_the_deadline_is_reported_as_a_loss() {
    let lock = job(&kv_memory::open()).ttl(ms(300)).unwrap();
    let guard = lock.acquire().await.unwrap();
    let work = async { std::thread::sleep(ms(300)) };
    assert_eq!(guard.while_held(work).await, Err(Loss::Lapsed));
}

#[tokio::test(start_paused = true)]
async fn a_grant_whose_reply_is_slow_is_renewed_or_taken_anew_before_it_is_returned() {
    for delay in [ms(1500), ms(2800), secs(4)] {
        let store = kv_memory::open();
        let (link, lock) = remote_job(&store);
        link.next_writes([Fate::SlowReply(delay)]);
        let guard = lock.ttl(secs(3)).unwrap().acquire().await.unwrap();
        assert_about(guard.deadline() - Instant::now(), ms(2700));
        let renewal = guard.lease().renew(&store).await.unwrap();
        assert_eq!(renewal, Renewal::Renewed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ttl_shorter_than_the_round_trip_is_an_error_that_says_so() {
    let (link, lock) = remote_job(&kv_memory::open());
    link.set(Fate::SlowReply(ms(50)));
    let error = lock.ttl(ms(10)).unwrap().acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("TTL of 10ms is too short"));
}

#[tokio::test(start_paused = true)]
async fn a_guard_says_why_it_lost_its_lock() {
    let lock = job(&kv_memory::open());
    let guard = lock.acquire().await.unwrap();
    lock.force_release().await.unwrap();
    assert_eq!(guard.lost().await, Loss::Removed);
    let error = kv_core::Error::from(guard.lost().await);
    assert_eq!(error.kind(), ErrorKind::Other);
    assert!(error.to_string().contains("broken"));

    let guard = lock.acquire().await.unwrap();
    lock.force_release().await.unwrap();
    let successor = lock.acquire().await.unwrap();
    assert_eq!(guard.lost().await, Loss::Taken);
    assert_eq!(guard.release().await.unwrap(), Release::NotOwned);

    let monitor = successor.monitor();
    drop(successor);
    assert!(!monitor.is_held());
    assert_eq!(monitor.lost().await, Loss::GivenUp);
}

#[tokio::test(start_paused = true)]
async fn a_guard_keeps_a_lock_that_is_also_renewed_through_its_lease() {
    let store = kv_memory::open();
    let guard = job(&store).acquire().await.unwrap();
    for _ in 0..10 {
        sleep(secs(7)).await;
        assert_eq!(guard.lease().renew(&store).await.unwrap(), Renewal::Renewed);
    }
    assert!(guard.is_held());
    assert_eq!(guard.release().await.unwrap(), Release::Released);
}

#[tokio::test(start_paused = true)]
async fn a_detached_guard_leaves_the_lock_for_one_ttl() {
    let lock = job(&kv_memory::open());
    lock.acquire().await.unwrap().detach().await;
    sleep(TTL - secs(1)).await;
    assert!(lock.status().await.unwrap().is_held());
    sleep(secs(1)).await;
    assert!(!lock.status().await.unwrap().is_held());
}

#[tokio::test(start_paused = true)]
async fn a_new_handle_takes_and_releases_in_two_round_trips() {
    let (link, lock) = remote_job(&kv_memory::open());
    link.set(Fate::SlowRequest(secs(1)));
    let started = Instant::now();
    lock.acquire().await.unwrap().release().await.unwrap();
    assert_about(started.elapsed(), secs(2));
    assert_eq!(link.take_work(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_guard_restores_a_grant_that_its_lease_has_shortened() {
    let store = kv_memory::open();
    let guard = job(&store).acquire().await.unwrap();
    let shorter = guard.lease().with_ttl(secs(2)).unwrap();
    assert_eq!(shorter.renew(&store).await.unwrap(), Renewal::Renewed);
    sleep(secs(5)).await;
    assert_eq!(guard.release().await.unwrap(), Release::Released);
}

#[tokio::test(start_paused = true)]
async fn a_patient_release_rides_out_an_outage_and_no_longer_than_it_says() {
    for fault in [Fate::Refused, Fate::ReadOnly, Fate::ReplyLost] {
        let store = kv_memory::open();
        let (link, lock) = remote_job(&store);
        let guard = lock.acquire().await.unwrap();
        link.set(fault);
        let mend = async {
            sleep(secs(5)).await;
            link.set(Fate::Served);
        };
        let (release, ()) = tokio::join!(guard.release_within(secs(10)), mend);
        assert_eq!(release.unwrap(), Release::Released, "{fault:?}");

        let (guard, started) = (lock.acquire().await.unwrap(), Instant::now());
        link.set(fault);
        guard.release_within(secs(10)).await.unwrap_err();
        assert!((secs(10)..=secs(11)).contains(&started.elapsed()));
    }
}
