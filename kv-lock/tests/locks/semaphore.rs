use crate::link::Fate;
use crate::steps::*;
use kv_core::{ErrorKind, Store};
use kv_lock::{Lock, MAX_LIMIT};
use tokio::time::{sleep, timeout};

fn pool(store: &Store, limit: u32) -> Lock {
    job(store).limit(limit).unwrap()
}

async fn is_refused(lock: &Lock) -> bool {
    let outcome = lock.acquire_within(secs(1)).await;
    outcome.is_err_and(|error| error.kind() == ErrorKind::InvalidInput)
}

#[tokio::test(start_paused = true)]
async fn a_release_that_races_expiry_leaves_the_capacity_as_it_was() {
    for delay in [999, 1000, 1001, 1500] {
        let store = kv_memory::open();
        let (link, remote) = crate::link::Link::to(&store);
        let _steady = pool(&store, 2).acquire().await.unwrap();
        let racing = lease_of(&pool(&store, 2).ttl(secs(1)).unwrap()).await;
        let (first, second) = (queue(&pool(&store, 2)).await, queue(&pool(&store, 2)).await);

        link.next_writes([Fate::SlowRequest(ms(delay - 2))]);
        racing.release(&remote).await.unwrap();
        racing.release(&remote).await.unwrap();
        let (first, _) = first.await.unwrap();
        sleep(TTL * 2).await;
        assert!(first.is_held() && !second.is_finished());
        assert_eq!(job(&store).status().await.unwrap().holders().len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn permits_that_come_free_together_go_to_the_first_waiters_at_once() {
    let lock = pool(&kv_memory::open(), 3);
    let (mut holders, mut waiters) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        holders.push(lock.acquire().await.unwrap());
    }
    for _ in 0..5 {
        waiters.push(queue(&lock).await);
    }
    drop(holders);
    settle().await;
    let served: Vec<_> = waiters.iter().map(|it| it.is_finished()).collect();
    assert_eq!(served, [true, true, true, false, false]);
}

#[tokio::test(start_paused = true)]
async fn the_limit_stands_for_as_long_as_the_longest_permit() {
    let store = kv_memory::open();
    let long = lease_of(&pool(&store, 3).ttl(secs(3600)).unwrap()).await;
    drop(
        pool(&store, 3)
            .ttl(secs(1))
            .unwrap()
            .acquire()
            .await
            .unwrap(),
    );
    sleep(secs(3000)).await;
    let _ = long.renew(&store).await.unwrap();
    sleep(secs(3000)).await;
    assert!(is_refused(&job(&store)).await && is_refused(&pool(&store, 2)).await);
    sleep(secs(601)).await;
    assert_eq!(keys(&store).await, ["long.3.job.3600000"]);
    sleep(secs(26 * 3600)).await;
    assert_eq!(keys(&store).await, Vec::<String>::new());
}

#[tokio::test(start_paused = true)]
async fn of_two_callers_who_arrive_together_with_different_limits_exactly_one_is_admitted() {
    for (ours, theirs) in [(1, 3), (3, 1), (2, 3)] {
        for stale_limit in [None, Some(ours), Some(theirs), Some(7)] {
            for head_start in 0..16 {
                let store = kv_memory::open();
                if let Some(limit) = stale_limit {
                    let guard = pool(&store, limit).acquire().await.unwrap();
                    guard.release().await.unwrap();
                }
                let arrive = async |limit, after| {
                    let (link, lock) = remote_job(&store);
                    link.set(Fate::SlowRequest(ms(10)));
                    sleep(after).await;
                    lock.limit(limit).unwrap().try_acquire().await
                };
                let both = tokio::join!(arrive(ours, ms(0)), arrive(theirs, ms(5) * head_start));
                match both {
                    (Ok(Some(_)), Err(error)) | (Err(error), Ok(Some(_))) => {
                        assert_eq!(error.kind(), ErrorKind::InvalidInput);
                    }
                    both => panic!("{ours} and {theirs} after {stale_limit:?}: {both:?}"),
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_handle_that_met_no_contention_still_notices_another_limit() {
    let store = kv_memory::open();
    let lock = job(&store);
    lock.acquire().await.unwrap().release().await.unwrap();
    let permit = pool(&store, 2).acquire().await.unwrap();
    assert!(is_refused(&lock).await);
    permit.release().await.unwrap();
    assert!(timeout(ms(5), lock.acquire()).await.unwrap().is_ok());
}

#[test]
fn a_limit_of_zero_or_past_the_maximum_is_refused() {
    for limit in [0, MAX_LIMIT + 1] {
        let error = job(&kv_memory::open()).limit(limit).unwrap_err();
        assert!(error.to_string().contains("from 1 to 10000"));
    }
}

#[tokio::test(start_paused = true)]
async fn filling_a_large_semaphore_does_not_list_its_holders_for_each() {
    const LIMIT: usize = 1024;
    let (link, lock) = remote_job(&kv_memory::open());
    let lock = lock.limit(LIMIT as u32).unwrap();
    for _ in 0..LIMIT {
        assert!(lock.check().await.unwrap().is_idle());
    }
    // Listing would come to half of LIMIT for each.
    assert!(link.take_work() < 100 * LIMIT);
    assert!(!lock.check().await.unwrap().is_idle());
}
