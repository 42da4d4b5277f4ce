//! Clients that take, hold, drop and cancel at random, over links that fail at random.

use crate::link::Fate;
use crate::mishaps::Mishaps;
use crate::steps::*;
use fastrand::Rng;
use futures::future::join_all;
use kv_core::Store;
use kv_lock::{Cause, Guard, Lock, Monitor, Token};
use std::cell::RefCell;
use tokio::time::{sleep, timeout};

const CLIENTS: usize = 6;
const ROUNDS: usize = 25;

/// Every grant so far.
type Grants = RefCell<Vec<(Token, Monitor)>>;

fn some_fate(random: &mut Rng) -> Fate {
    let delay = ms(random.u64(1..1500));
    match random.u8(..40) {
        0 => Fate::Refused,
        1 => Fate::Hangs,
        2 => Fate::ReplyLost,
        3 => Fate::RequestLost,
        4 => Fate::Straggles(delay),
        5 => Fate::SlowRequest(delay),
        6 => Fate::SlowReply(delay),
        7..20 => Fate::SlowRequest(ms(random.u64(1..10))),
        _ => Fate::SlowReply(ms(random.u64(1..10))),
    }
}

async fn take_somehow(lock: &Lock, random: &mut Rng) -> Option<Guard> {
    let patience = ms(random.u64(..4000));
    match random.u8(..3) {
        0 => lock.try_acquire().await.ok()?,
        1 => lock.acquire_within(patience).await.ok()?,
        _ => timeout(patience, lock.acquire()).await.ok()?.ok(),
    }
}

async fn client(store: &Store, limit: u32, grants: &Grants, mut random: Rng) {
    let (link, lock) = remote_job(store);
    let lock = lock.ttl(secs(1)).unwrap().limit(limit).unwrap();
    let lock = lock.longest_ttl(secs(1)).unwrap();
    for _ in 0..ROUNDS {
        link.next_writes((0..8).map(|_| some_fate(&mut random)));
        link.set(some_fate(&mut random));
        if let Some(guard) = take_somehow(&lock, &mut random).await {
            admit(&guard, limit, grants);
            sleep(ms(random.u64(..40).pow(2))).await;
            if random.bool() {
                let _ = guard.release().await;
            }
        }
        sleep(ms(random.u64(..100))).await;
    }
}

fn admit(guard: &Guard, limit: u32, grants: &Grants) {
    let mut grants = grants.borrow_mut();
    assert!(guard.is_held(), "a grant came past its deadline");
    let others = grants.iter().filter(|(_, it)| it.is_held()).count();
    assert!(others < limit as usize, "{others} already hold the lock");
    // A semaphore's grants may be returned in another order than they were made.
    let in_order = |(token, _): &(Token, _)| *token < guard.token() || limit > 1;
    assert!(grants.iter().all(in_order), "a token fell");
    grants.push((guard.token(), guard.monitor()));
}

#[tokio::test(start_paused = true)]
async fn no_mix_of_faults_admits_too_many_or_leaves_anything_behind() {
    for seed in 0..40 {
        println!("seed {seed}");
        fastrand::seed(seed);
        let (mut random, limit) = (Rng::with_seed(seed), [1, 1, 2, 3][seed as usize % 4]);
        let (store, idle) = store_and_tasks().await;
        let grants = Grants::default();
        join_all((0..CLIENTS).map(|_| client(&store, limit, &grants, random.fork()))).await;
        assert!(grants.borrow().len() >= ROUNDS, "too few were served");

        sleep(secs(20)).await;
        let status = job(&store).status().await.unwrap();
        assert_eq!(
            (tasks(), status.is_held(), status.waiters()),
            (idle, false, 0)
        );
        sleep(secs(120)).await;
        assert_eq!(keys(&store).await, Vec::<String>::new());
    }
}

#[tokio::test(start_paused = true)]
async fn no_mix_of_faults_and_lost_writes_admits_too_many() {
    for seed in 0..40 {
        println!("seed {seed}");
        fastrand::seed(seed);
        let (mut random, limit) = (Rng::with_seed(seed), [1, 1, 2, 3][seed as usize % 4]);
        let (mishaps, store) = Mishaps::open();
        let grants = Grants::default();
        let clients = join_all((0..CLIENTS).map(|_| client(&store, limit, &grants, random.fork())));
        let restarts = async {
            loop {
                let snapshot = records(&store).await;
                sleep(ms(random.u64(..80).pow(2))).await;
                let kept = if random.bool() { &snapshot[..] } else { &[] };
                mishaps.go_back_to(kept).await;
                mishaps.report(Cause::Restart);
            }
        };
        tokio::select! {
            _ = clients => {}
            () = restarts => {}
        }
        assert!(grants.borrow().len() >= 10, "too few were served");
    }
}
