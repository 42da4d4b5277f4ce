//! A release whose first waiter shares its connection.

use crate::link::Fate;
use crate::steps::*;
use kv_lock::Release;
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn a_guard_and_a_lease_hand_over_in_one_round_trip() {
    for through_lease in [false, true] {
        let (link, store) = crate::link::Link::to(&kv_memory::open());
        let holder = job(&store).acquire().await.unwrap();
        let (token, waiter) = (holder.token(), queue(&job(&store)).await);
        link.set(Fate::SlowRequest(ms(100)));
        let release = match through_lease {
            true => holder.detach().await.release(&store).await,
            false => holder.release().await,
        };
        assert_eq!(release.unwrap(), Release::Released);
        let released = Instant::now();
        let (heir, granted) = waiter.await.unwrap();
        assert_eq!(granted, released);
        assert!(heir.token() > token);
        assert_eq!(heir.release().await.unwrap(), Release::Released);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_goes_during_the_hand_over_leaves_nothing_behind() {
    for is_aborted in [false, true] {
        let store = kv_memory::open();
        let (link, lock) = remote_job(&store);
        let holder = lock.acquire().await.unwrap();
        let waiter = tokio::spawn(async move { lock.acquire_until(sleep(ms(150))).await });
        sleep(ms(100)).await;
        link.next_writes([Fate::SlowReply(ms(100))]);
        let release = tokio::spawn(holder.release());
        if is_aborted {
            sleep(ms(10)).await;
            waiter.abort();
        } else {
            assert!(waiter.await.unwrap().unwrap().is_none());
        }
        assert_eq!(release.await.unwrap().unwrap(), Release::Released);
        assert_eq!(keys(&store).await, Vec::<String>::new());
    }
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_whose_request_or_reply_is_lost_still_has_one_winner() {
    for fate in [
        Fate::ReplyLost,
        Fate::RequestLost,
        Fate::Straggles(secs(1)),
        Fate::Refused,
    ] {
        let store = kv_memory::open();
        let (link, lock) = remote_job(&store);
        let holder = lock.acquire().await.unwrap();
        let waiter = queue(&lock).await;
        link.next_writes([fate]);
        assert_eq!(
            holder.release().await.unwrap(),
            Release::Released,
            "{fate:?}"
        );
        let (heir, _) = waiter.await.unwrap();
        sleep(secs(100)).await;
        assert_eq!(heir.release().await.unwrap(), Release::Released, "{fate:?}");
        assert_eq!(keys(&store).await, Vec::<String>::new(), "{fate:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_was_replaced_hands_over_nothing() {
    let store = kv_memory::open();
    let (link, lock) = remote_job(&store);
    let former = lock.acquire().await.unwrap();
    let waiter = queue(&lock).await;
    link.set_events(crate::link::Events::Held);
    let locks = store.scope(kv_core::Scope::namespace("kv.lock.executions").unwrap());
    let other = r#"kv-lock/1 {"nonce":[1,2],"owner":"other","limit":1}"#;
    locks.put("held.3.job", other).await.unwrap();
    assert_eq!(former.release().await.unwrap(), Release::NotOwned);
    sleep(secs(10)).await;
    assert!(!waiter.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_stalled_past_its_ticket_is_passed_over() {
    let lock = job(&kv_memory::open());
    let holder = lock.acquire().await.unwrap();
    let mut stalled = std::pin::pin!(lock.acquire());
    tokio::time::timeout(ms(10), &mut stalled)
        .await
        .unwrap_err();
    sleep(secs(11)).await;
    assert_eq!(holder.release().await.unwrap(), Release::Released);
    assert!(!lock.status().await.unwrap().is_held());
}

#[tokio::test(start_paused = true)]
async fn a_read_only_handle_hands_nothing_over_and_still_sees_a_holder() {
    let store = kv_memory::open();
    let (lease, reader) = (lease_of(&job(&store)).await, store.read_only());
    let _waiter = queue(&job(&store)).await;
    let refusal = lease.release(&reader).await.unwrap_err();
    assert_eq!(refusal.kind(), kv_core::ErrorKind::ReadOnly);
    assert!(job(&reader).try_acquire().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_without_a_reply_is_a_release_though_the_heir_is_gone_by_the_next_try() {
    let store = kv_memory::open();
    let (link, lock) = remote_job(&store);
    let holder = lock.acquire().await.unwrap();
    let _waiter = queue(&lock.clone().ttl(secs(2)).unwrap()).await;
    link.next_writes([Fate::SlowReply(secs(60))]);
    assert_eq!(holder.release().await.unwrap(), Release::Released);
}
