use crate::link::Fate;
use crate::steps::*;
use kv_core::ErrorKind;
use std::future::ready;
use tokio::time::{Instant, sleep, timeout};

const NOTHING: [&str; 0] = [];

#[tokio::test(start_paused = true)]
async fn taking_and_dropping_in_a_tight_loop_leaves_no_task_and_no_record() {
    let (store, idle) = store_and_tasks().await;
    let lock = job(&store);
    for _ in 0..1000 {
        drop(lock.acquire().await.unwrap());
    }
    settle().await;
    assert_eq!((tasks(), keys(&store).await), (idle, Vec::new()));
}

/// Each request takes 10 ms, so steps of 5 ms stop the future at every await point.
#[tokio::test(start_paused = true)]
async fn an_acquire_that_is_dropped_at_any_await_point_leaves_no_task_and_no_holder() {
    let fates = [Fate::SlowRequest(ms(10)), Fate::SlowReply(ms(10))];
    for (fate, limit) in fates.into_iter().flat_map(|fate| [(fate, 1), (fate, 2)]) {
        for busy_for in [ms(0), ms(25), ms(80)] {
            for step in 0..40 {
                let (store, idle) = store_and_tasks().await;
                let (link, lock) = remote_job(&store);
                let lock = lock.limit(limit).unwrap();
                if step % 2 == 0 {
                    lock.acquire().await.unwrap().release().await.unwrap();
                }
                let mut blockers = Vec::new();
                for _ in 0..limit {
                    blockers.push(job(&store).limit(limit).unwrap().acquire().await.unwrap());
                }
                link.set(fate);
                let unblock = async move {
                    sleep(busy_for).await;
                    drop(blockers);
                };
                let cycle = async { lock.acquire().await.unwrap().release().await };
                let _ = tokio::join!(unblock, timeout(ms(5) * step, cycle));

                sleep(ms(200)).await;
                let status = lock.status().await.unwrap();
                let left = (tasks(), status.holders().len(), status.waiters());
                assert_eq!(left, (idle, 0, 0), "{fate:?}, limit {limit}, step {step}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_that_is_dropped_after_its_write_has_landed_gives_the_lock_back() {
    let store = kv_memory::open();
    let (link, lock) = remote_job(&store);
    link.next_writes([Fate::SlowReply(secs(2))]);
    assert!(timeout(secs(1), lock.check()).await.is_err());
    assert_eq!(keys(&store).await.len(), 1);
    sleep(secs(2)).await;
    assert_eq!(keys(&store).await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_is_dropped_in_an_outage_releases_afterwards_or_gives_up_after_one_ttl() {
    let (store, idle) = store_and_tasks().await;
    let (link, lock) = remote_job(&store);
    let guard = lock.acquire().await.unwrap();
    link.set(Fate::Refused);
    drop(guard);
    sleep(secs(5)).await;
    link.set(Fate::Served);
    sleep(secs(2)).await;
    assert_eq!((tasks(), keys(&store).await), (idle, Vec::new()));

    let guard = lock.acquire().await.unwrap();
    link.set(Fate::Refused);
    assert!(guard.release().await.is_err());
    sleep(TTL + secs(1)).await;
    assert_eq!((tasks(), keys(&store).await), (idle, Vec::new()));
}

#[test]
fn a_guard_can_be_dropped_outside_its_runtime_and_after_it() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let lock = job(&kv_memory::open());
    drop(runtime.block_on(lock.acquire()).unwrap());
    let guard = runtime.block_on(lock.acquire_within(TTL / 2)).unwrap();
    assert!(guard.is_some());
    drop(runtime);
    drop(guard);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_ends_has_left_the_queue_by_the_time_it_returns() {
    let store = kv_memory::open();
    let _holder = job(&store).acquire().await.unwrap();
    let (link, lock) = remote_job(&store);
    link.set(Fate::SlowRequest(ms(10)));
    for step in 0..12 {
        assert!(lock.acquire_within(ms(5) * step).await.unwrap().is_none());
        assert_eq!(keys(&store).await, ["held.3.job"]);
        let cancelled = lock.acquire_until(sleep(ms(5) * step)).await;
        assert!(cancelled.unwrap().is_none());
        assert_eq!(keys(&store).await, ["held.3.job"]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_patience_still_takes_a_free_lock_but_a_cancelled_wait_does_not_keep_it() {
    let store = kv_memory::open();
    let (link, lock) = remote_job(&store);
    link.set(Fate::SlowReply(ms(10)));
    assert!(lock.acquire_until(ready(())).await.unwrap().is_none());
    assert!(lock.acquire_until(sleep(ms(5))).await.unwrap().is_none());
    assert_eq!(keys(&store).await, NOTHING);
    assert!(lock.acquire_within(ms(0)).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_ends_in_an_outage_is_an_error_within_one_request_timeout() {
    let store = kv_memory::open();
    let _holder = job(&store).acquire().await.unwrap();
    for fault in [Fate::Refused, Fate::Hangs] {
        let (link, lock) = remote_job(&store);
        let started = Instant::now();
        let outage = async {
            sleep(secs(1)).await;
            link.set(fault);
        };
        let (waited, ()) = tokio::join!(lock.acquire_within(secs(20)), outage);
        assert_eq!(waited.unwrap_err().kind(), ErrorKind::Unavailable);
        assert!(started.elapsed() <= secs(25) + ms(20), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn closing_the_store_waits_for_whatever_a_drop_left_to_the_background() {
    for dropped in ["guard", "guard in an outage", "waiter", "grant in flight"] {
        let shared = kv_memory::open();
        let (link, store) = crate::link::Link::to(&shared);
        let lock = job(&store);
        let holder = match dropped {
            "waiter" => Some(lease_of(&job(&shared)).await),
            _ => None,
        };
        link.set(Fate::SlowRequest(ms(10)));
        let patience = ms(if dropped == "grant in flight" { 5 } else { 500 });
        let guard = tokio::time::timeout(patience, lock.acquire()).await;
        assert_eq!(guard.is_ok(), dropped.starts_with("guard"));
        if dropped == "guard in an outage" {
            link.next_writes([Fate::Refused; 3]);
        }
        drop(guard);

        store.close().await;
        let left = Vec::from_iter(holder.map(|_| "held.3.job"));
        assert_eq!(keys(&shared).await, left, "after a {dropped}");
        settle().await;
        assert_eq!(keys(&shared).await, left, "a moment after a {dropped}");
    }
}

#[tokio::test(start_paused = true)]
async fn closing_the_store_looks_once_for_a_grant_whose_replies_were_lost() {
    for fate in [Fate::ReplyLost, Fate::RequestLost] {
        let shared = kv_memory::open();
        let (link, store) = crate::link::Link::to(&shared);
        link.set(Fate::SlowRequest(ms(10)));
        link.next_writes([fate; 2]);
        job(&store).check().await.unwrap_err();
        let closing = tokio::time::timeout(secs(1), store.close());
        closing.await.unwrap();
        assert_eq!(keys(&shared).await, Vec::<String>::new());
    }
}
