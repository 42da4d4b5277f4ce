use crate::link::{Events, Fate, Link};
use crate::steps::*;
use futures::future::join_all;
use kv_core::{ErrorKind, Store};
use kv_lock::{Check, Lock};
use std::cell::RefCell;
use std::pin::pin;
use tokio::time::{Instant, sleep, timeout};

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_order_however_long_they_wait_and_whoever_leaves() {
    let store = kv_memory::open();
    let lock = job(&store);
    let mut holder = lock.acquire().await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..15 {
        waiters.push(queue(&lock).await);
    }
    for index in [14, 9, 8, 7, 3, 0] {
        waiters.remove(index).abort();
    }
    sleep(secs(600)).await;
    waiters.push(queue(&lock).await);

    for (served, waiter) in waiters.into_iter().enumerate() {
        assert_eq!(lock.status().await.unwrap().waiters(), 10 - served);
        let (token, released) = (holder.token(), Instant::now());
        holder.release().await.unwrap();
        (holder, _) = timeout(ms(5), waiter).await.unwrap().unwrap();
        assert!(holder.token() > token);
        assert_about(holder.deadline() - released, secs(27));
    }
    holder.release().await.unwrap();
    assert_eq!(keys(&store).await, Vec::<String>::new());
}

#[tokio::test(start_paused = true)]
async fn an_expired_holder_hands_over_at_its_deadline() {
    let lock = job(&kv_memory::open());
    let started = Instant::now();
    lease_of(&lock.clone().ttl(ms(4500)).unwrap()).await;
    let (_guard, granted) = queue(&lock).await.await.unwrap();
    assert_about(granted - started, ms(4500));
}

#[tokio::test(start_paused = true)]
async fn a_timer_backs_up_a_watch_that_loses_events() {
    let store = kv_memory::open();
    let holder = job(&store).acquire().await.unwrap();
    let (link, lock) = remote_job(&store);
    link.set_events(Events::Dropped);
    let (first, second) = (queue(&lock).await, queue(&lock).await);
    drop(holder);
    drop(timeout(secs(4), first).await.unwrap());
    drop(timeout(secs(4), second).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn fifty_dead_waiters_stall_the_queue_for_one_ticket_ttl() {
    let store = kv_memory::open();
    let holder = job(&store).acquire().await.unwrap();
    let (link, doomed) = remote_job(&store);
    for _ in 0..50 {
        queue(&doomed).await;
    }
    link.set(Fate::Hangs);
    let died = Instant::now();
    let survivor = queue(&job(&store)).await;
    drop(holder);
    assert_about(survivor.await.unwrap().1 - died, secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_paused_past_its_ticket_goes_to_the_back_and_gets_a_fresh_grant() {
    let lock = job(&kv_memory::open());
    let holder = lock.acquire().await.unwrap();
    let mut paused = pin!(lock.acquire());
    assert!(timeout(ms(1), &mut paused).await.is_err());
    let second = queue(&lock).await;
    drop(holder);
    let (second, _) = second.await.unwrap();
    let third = queue(&lock).await;
    sleep(TTL * 2).await;

    drop(second);
    assert!(timeout(secs(1), &mut paused).await.is_err());
    drop(third.await.unwrap());
    let guard = paused.await.unwrap();
    assert_about(guard.deadline() - Instant::now(), secs(27));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_paused_while_its_grant_is_on_the_way_does_not_get_that_grant() {
    let store = kv_memory::open();
    let holder = job(&store).acquire().await.unwrap();
    let (link, lock) = remote_job(&store);
    let mut paused = pin!(lock.acquire());
    assert!(timeout(ms(1), &mut paused).await.is_err());
    link.next_writes([Fate::SlowReply(secs(1))]);
    drop(holder);
    assert!(timeout(ms(5), &mut paused).await.is_err());

    let (usurper, _) = queue(&job(&store)).await.await.unwrap();
    assert!(timeout(secs(5), &mut paused).await.is_err());
    let token = usurper.token();
    drop(usurper);
    assert!(paused.await.unwrap().token() > token);
}

#[tokio::test(start_paused = true)]
async fn nobody_gets_ahead_of_a_slow_waiter_while_the_lock_is_free() {
    let store = kv_memory::open();
    let lock = job(&store);
    let holder = lock.acquire().await.unwrap();
    let (link, slow) = remote_job(&store);
    let waiter = queue(&slow.owner("slow")).await;
    link.set_events(Events::Held);
    holder.release().await.unwrap();

    assert!(lock.try_acquire().await.unwrap().is_none());
    assert!(lock.acquire_within(secs(1)).await.unwrap().is_none());
    let Check::Running(next) = lock.check().await.unwrap() else {
        panic!("the check jumped the queue");
    };
    assert_eq!((next.owner(), next.token()), ("slow", None));
    link.set_events(Events::Flow);
    drop(timeout(ms(5), waiter).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_queue_whose_waiters_have_all_died_turns_nobody_away() {
    let store = kv_memory::open();
    let lock = job(&store);
    let holder = lock.acquire().await.unwrap();
    let (link, doomed) = remote_job(&store);
    queue(&doomed).await;
    link.set(Fate::Hangs);
    drop(holder);
    sleep(secs(11)).await;

    lease_of(&lock).await.release(&store).await.unwrap();
    let guard = lock.try_acquire().await.unwrap().unwrap();
    guard.release().await.unwrap();
    let guard = lock.acquire_within(ms(0)).await.unwrap().unwrap();
    guard.release().await.unwrap();
    assert_eq!(keys(&store).await, Vec::<String>::new());
}

#[tokio::test(start_paused = true)]
async fn a_waiter_rides_out_an_outage_but_an_unreachable_store_is_an_error_at_the_start() {
    let store = kv_memory::open();
    let holder = job(&store).acquire().await.unwrap();
    let (link, lock) = remote_job(&store);
    let waiter = queue(&lock).await;
    link.set(Fate::Refused);
    let error = lock.acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    sleep(secs(300)).await;
    drop(holder);
    link.set(Fate::Served);
    drop(timeout(secs(2), waiter).await.unwrap().unwrap());
}

/// Takes the lock for `hold` again and again, and notes `who` each time, until the log is full.
async fn contend(lock: Lock, who: usize, hold: u64, log: &RefCell<Vec<usize>>, rounds: usize) {
    while log.borrow().len() < rounds {
        let guard = lock.acquire().await.unwrap();
        log.borrow_mut().push(who);
        sleep(ms(hold)).await;
        guard.release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_contender_next_to_the_store_takes_turns_with_far_ones() {
    let (store, log) = (kv_memory::open(), RefCell::default());
    let contenders = [0, 3, 11, 20]
        .into_iter()
        .enumerate()
        .map(|(who, latency)| {
            let (link, lock) = remote_job(&store);
            if latency > 0 {
                link.set(Fate::SlowRequest(ms(latency)));
            }
            contend(lock, who, 25, &log, 200)
        });
    join_all(contenders).await;
    for who in 0..4 {
        let turns = log.borrow().iter().filter(|it| **it == who).count();
        assert!((45..=56).contains(&turns), "{who} had {turns} turns");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_whose_ticket_was_overlooked_is_not_starved() {
    let (store, log) = (kv_memory::open(), RefCell::new(Vec::new()));
    let (link, lock) = remote_job(&store);
    link.set(Fate::SlowRequest(ms(3)));
    // The other takes the lock and dissolves the queue between this one's number and its ticket.
    link.next_writes([Fate::Served, Fate::SlowRequest(ms(200))]);
    let overlooked = async {
        drop(lock.acquire().await.unwrap());
        log.borrow().len()
    };
    let ((), rounds) = tokio::join!(contend(job(&store), 0, 20, &log, 100), overlooked);
    assert!(rounds <= 13, "it was served after {rounds} rounds");
}

/// The store's work for each of 400 hand-overs among contenders who queue again at once.
async fn work_per_hand_over(store: &Store, contenders: usize) -> f64 {
    let (link, store) = Link::to(store);
    let log = RefCell::default();
    let rounds = 3 * contenders + 400;
    let all = join_all((0..contenders).map(|who| contend(job(&store), who, 2, &log, rounds)));
    let measure = async {
        let reach = async |round| {
            while log.borrow().len() < round {
                sleep(ms(1)).await;
            }
            link.take_work()
        };
        reach(2 * contenders).await;
        reach(2 * contenders + 400).await
    };
    tokio::join!(all, measure).1 as f64 / 400.0
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_costs_the_store_as_much_with_200_waiters_as_with_two() {
    let few = work_per_hand_over(&kv_memory::open(), 3).await;
    let many = work_per_hand_over(&kv_memory::open(), 201).await;
    assert!(
        few >= 5.0 && many <= few * 1.2,
        "{few} with 2, {many} with 200"
    );
}

#[tokio::test(start_paused = true)]
async fn a_waiter_outlasts_a_server_that_is_a_replica_for_a_while() {
    let store = kv_memory::open();
    let holder = job(&store).acquire().await.unwrap();
    let (link, lock) = remote_job(&store);
    let waiter = queue(&lock).await;
    link.set(Fate::ReadOnly);
    sleep(secs(15)).await;
    drop(holder);
    link.set(Fate::Served);
    drop(timeout(secs(2), waiter).await.unwrap().unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_late_waiter_takes_over_when_a_dead_holder_expires() {
    let lock = job(&kv_memory::open());
    let started = Instant::now();
    lease_of(&lock).await;
    sleep(secs(20)).await;
    let (_guard, granted) = queue(&lock).await.await.unwrap();
    assert_about(granted - started, TTL);
}
