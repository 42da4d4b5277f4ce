//! `Lock::hold_at_least`, and the time of a grant that it counts from.

use crate::link::Fate;
use crate::steps::*;
use kv_core::ErrorKind;
use kv_lock::{Election, Lock, Release, Renewal};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Longer than the TTL, and than the TTL that others assume.
const HOLD: Duration = secs(300);

fn held(lock: Lock) -> Lock {
    lock.hold_at_least(HOLD).unwrap()
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_release_leaves_the_lock_taken_until_the_hold_ends() {
    for (way, limit, work) in [
        ("release", 1, ms(0)),
        ("release", 1, secs(100)),
        ("release", 2, secs(100)),
        ("drop", 1, secs(1)),
        ("lease", 1, secs(25)),
        ("lost reply", 1, secs(1)),
        ("outage", 1, secs(1)),
    ] {
        let store = kv_memory::open();
        let (link, lock) = remote_job(&store);
        let other = job(&store).limit(limit).unwrap();
        let _neighbour = match limit {
            1 => None,
            _ => Some(other.acquire().await.unwrap()),
        };
        let guard = held(lock.limit(limit).unwrap()).acquire().await.unwrap();
        let (granted, waiter) = (Instant::now(), queue(&other).await);
        sleep(work).await;
        match way {
            "drop" => drop(guard),
            "outage" => {
                link.next_writes([Fate::Refused; 2]);
                guard.release().await.unwrap_err();
            }
            "lease" => {
                let release = guard.detach().await.release(&store).await;
                assert_eq!(release.unwrap(), Release::Released);
            }
            _ => {
                link.next_writes((way == "lost reply").then_some(Fate::ReplyLost));
                assert_eq!(guard.release().await.unwrap(), Release::Released);
            }
        }
        assert_about(granted.elapsed(), work);
        assert_about(waiter.await.unwrap().1 - granted, HOLD);
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_outlasts_the_hold_frees_the_lock_at_once() {
    let lock = held(job(&kv_memory::open()));
    lock.run(|_| sleep(HOLD + ms(1))).await.unwrap();
    assert!(!lock.status().await.unwrap().is_held());
}

#[tokio::test(start_paused = true)]
async fn a_released_grant_is_over_though_its_record_stays() {
    let store = kv_memory::open();
    let lock = held(job(&store));
    let guard = lock.acquire().await.unwrap();
    let lease = guard.lease();
    assert_eq!(lease.release(&store).await.unwrap(), Release::Released);
    let sitting_out = lock.status().await.unwrap();

    assert_eq!(guard.lost().await, kv_lock::Loss::Removed);
    assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Expired);
    assert_eq!(lease.release(&store).await.unwrap(), Release::Expired);
    assert_eq!(lock.status().await.unwrap(), sitting_out);

    assert!(lock.force_release().await.unwrap());
    assert!(lock.check().await.unwrap().is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_its_caller_never_saw_holds_nothing() {
    let store = kv_memory::open();
    // The grant is written at once, and its reply is on the way until 10 ms.
    let slow = || {
        let (link, lock) = remote_job(&store);
        link.set(Fate::SlowReply(ms(10)));
        held(lock)
    };
    assert!(slow().acquire_until(sleep(ms(5))).await.unwrap().is_none());
    assert!(!job(&store).status().await.unwrap().is_held());

    tokio::time::timeout(ms(5), slow().acquire())
        .await
        .unwrap_err();
    sleep(secs(1)).await;
    assert!(!job(&store).status().await.unwrap().is_held());
}

#[tokio::test(start_paused = true)]
async fn holders_and_waiters_keep_their_time_through_renewals() {
    // The shorter TTL is renewed more often than a guard looks at its record.
    for ttl in [ms(300), TTL] {
        let lock = job(&kv_memory::open()).ttl(ttl).unwrap();
        let _guard = lock.acquire().await.unwrap();
        let _waiter = queue(&lock).await;
        let before = lock.status().await.unwrap();
        sleep(TTL * 2).await;
        let after = lock.status().await.unwrap();
        let holders = (&before.holders()[0], &after.holders()[0]);
        for (before, after) in [holders, (&before.waiting()[0], &after.waiting()[0])] {
            assert_eq!(after.since(), Some(before.last_update()));
            assert!(after.last_update() > before.last_update());
        }
    }
}

#[tokio::test]
async fn an_endless_hold_and_a_hold_on_an_election_are_refused() {
    let lock = job(&kv_memory::open());
    let endless = lock.clone().hold_at_least(Duration::MAX).unwrap_err();
    assert_eq!(endless.kind(), ErrorKind::InvalidInput);
    let election = Election::new(held(lock.clone())).unwrap_err();
    assert_eq!(election.kind(), ErrorKind::InvalidInput);
    Election::new(held(lock).hold_at_least(Duration::ZERO).unwrap()).unwrap();
}
