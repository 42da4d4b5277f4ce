use crate::link::{Fate, Link};
use crate::steps::*;
use kv_core::ErrorKind;
use kv_lock::{Check, Release, Renewal};
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn a_check_whose_reply_or_request_is_lost_is_still_idle() {
    for fault in [Fate::ReplyLost, Fate::RequestLost, Fate::Hangs] {
        let store = kv_memory::open();
        let (link, lock) = remote_job(&store);
        link.next_writes([fault]);
        let lease = lease_of(&lock).await;
        sleep(secs(20)).await;
        assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Renewed);
        sleep(secs(20)).await;
        assert_eq!(lease.release(&store).await.unwrap(), Release::Released);
    }
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_cannot_be_confirmed_is_released_once_the_store_is_back() {
    let store = kv_memory::open();
    let (link, lock) = remote_job(&store);
    link.next_writes([Fate::ReplyLost, Fate::Refused]);
    let error = lock.check().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    link.set(Fate::Refused);
    sleep(secs(3)).await;
    assert_eq!(keys(&store).await.len(), 1);
    link.set(Fate::Served);
    sleep(secs(2)).await;
    assert_eq!(keys(&store).await.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_lands_after_its_grant_has_ended_is_removed_and_is_not_that_grant() {
    let store = kv_memory::open();
    let (link, lock) = remote_job(&store);
    link.next_writes([Fate::Straggles(secs(5))]);
    let lease = lease_of(&lock).await;
    assert_eq!(lease.release(&store).await.unwrap(), Release::Released);

    link.set(Fate::Refused);
    sleep(secs(6)).await;
    assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Taken);
    link.set(Fate::Served);
    sleep(secs(2)).await;
    assert!(matches!(lock.check().await.unwrap(), Check::Idle(_)));
}

#[tokio::test(start_paused = true)]
async fn the_look_out_for_a_lost_write_ends_after_a_minute_unless_the_store_is_down() {
    let (store, idle) = store_and_tasks().await;
    let (link, lock) = remote_job(&store);
    let lock = lock.ttl(secs(86_400)).unwrap();
    link.next_writes([Fate::RequestLost]);
    lease_of(&lock).await.release(&store).await.unwrap();
    sleep(secs(62)).await;
    assert_eq!(tasks(), idle);

    link.next_writes([Fate::ReplyLost, Fate::Refused]);
    lock.check().await.unwrap_err();
    link.set(Fate::Refused);
    sleep(secs(600)).await;
    link.set(Fate::Served);
    sleep(secs(2)).await;
    assert_eq!(tasks(), idle);
    assert_eq!(keys(&store).await, ["long.3.job.86400000"]);
}

#[tokio::test(start_paused = true)]
async fn a_release_that_is_sent_again_does_not_remove_the_successor() {
    for fault in [Fate::ReplyLost, Fate::Straggles(secs(2))] {
        let store = kv_memory::open();
        let (link, lock) = remote_job(&store);
        let guard = lock.acquire().await.unwrap();
        let successor = queue(&job(&store)).await;
        link.next_writes([fault, Fate::SlowRequest(secs(1))]);
        assert_eq!(guard.release().await.unwrap(), Release::Released);
        let (successor, _) = successor.await.unwrap();
        sleep(TTL).await;
        assert_eq!(successor.release().await.unwrap(), Release::Released);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_renews_and_releases_through_a_lost_reply() {
    let (link, store) = Link::to(&kv_memory::open());
    let lease = lease_of(&job(&store)).await;
    link.next_writes([Fate::ReplyLost]);
    assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Renewed);
    link.next_writes([Fate::ReplyLost]);
    assert_eq!(lease.release(&store).await.unwrap(), Release::Released);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_served_promptly_whichever_of_its_writes_is_lost() {
    for fault in [Fate::ReplyLost, Fate::RequestLost, Fate::Refused] {
        // A caller whose very first request is refused gets that error.
        for good_writes in usize::from(fault == Fate::Refused)..8 {
            let store = kv_memory::open();
            let holder = job(&store).acquire().await.unwrap();
            let (link, lock) = remote_job(&store);
            link.next_writes(vec![Fate::Served; good_writes]);
            link.next_writes([fault]);
            let (waiter, next) = (queue(&lock).await, queue(&job(&store)).await);
            let started = tokio::time::Instant::now();
            let served = async |waiter: tokio::task::JoinHandle<_>| drop(waiter.await.unwrap());
            drop(holder);
            tokio::join!(served(waiter), served(next));
            // One pause, of 50 to 100 ms.
            let took = started.elapsed();
            assert!(took <= ms(100), "{fault:?} after {good_writes}: {took:?}");
        }
    }
}
