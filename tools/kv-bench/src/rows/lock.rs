//! kv-lock beside rslock, both on one Redis server.

use super::turns::{CONTENDERS, Contender, Manner, NAME, Turns};
use crate::deployment::Disk;
use crate::harness::{Row, Side, Sides, Unit, operations};
use anyhow::Result;
use kv_core::Store;
use kv_lock::{DEFAULT_TTL, Lock};
use rslock::LockManager;
use std::time::Duration;

pub(super) const CYCLE: &str = "uncontended take and release, new handle";
pub(super) const HAND_OVER: &str = "median hand-over, 8 contenders";
const RETRY: Duration = Duration::from_millis(2);

pub(super) fn rows() -> Vec<Row> {
    let row = |id, work, connections, manner, figure| {
        let set_up = async move || contended(connections, manner, figure).await;
        Row::new(id, work, "rslock, 2 ms retry", set_up)
            .unit(Unit::Seconds)
            .rounds(5)
    };
    let (gap, wait, pace): (Figure, Figure, Figure) =
        (Turns::median_gap, Turns::longest_wait, Turns::pace);
    let waits = "longest wait, 8 contenders";
    let apart = "median hand-over, 8 contenders on a connection each";
    let greedy = "time per turn, 8 contenders who ask again at once";
    let starved = "longest wait, 8 contenders who ask again at once";
    vec![
        Row::new("lock-cycle", CYCLE, "rslock", cycles).target(0.55, 0.9),
        row("lock-handoff", HAND_OVER, 1, Manner::Polite, gap).target(0.9, 2.0),
        row("lock-worst-wait", waits, 1, Manner::Polite, wait).target(4.0, 10.0),
        row("lock-handoff-apart", apart, CONTENDERS, Manner::Polite, gap),
        row("lock-greedy", greedy, 1, Manner::Greedy, pace),
        row("lock-greedy-wait", starved, 1, Manner::Greedy, wait),
    ]
}

type Figure = fn(&Turns) -> f64;

pub(super) fn cycle(store: Store) -> Side {
    operations!(1, async move |_| {
        Lock::new(&store, NAME)?.with_lock(async {}).await
    })
}

async fn cycles() -> Result<Sides> {
    let server = Disk::Unsynced.redis()?;
    let ours = cycle(kv_connect::open(Disk::Unsynced.redis_url(&server)).await?);
    let manager = LockManager::new(vec![server.url()]);
    let peer = operations!(1, async move |_| manager.with_lock(async {}).await);
    Ok(Sides::new(ours, peer).keeping(server))
}

impl Contender for LockManager {
    async fn with_lock(&self, work: impl Future<Output = ()> + Send) -> Result<()> {
        let lock = self.acquire_no_guard(NAME, DEFAULT_TTL).await?;
        work.await;
        self.unlock(&lock).await;
        Ok(())
    }
}

async fn contended(connections: usize, manner: Manner, figure: Figure) -> Result<Sides> {
    let server = Disk::Unsynced.redis()?;
    let (mut ours, mut peers) = (Vec::new(), Vec::new());
    for _ in 0..connections {
        let store = kv_connect::open(Disk::Unsynced.redis_url(&server)).await?;
        let mut manager = LockManager::new(vec![server.url()]);
        manager.set_retry(u32::MAX, RETRY);
        for _ in 0..CONTENDERS / connections {
            ours.push(Lock::new(&store, NAME)?);
            peers.push(manager.clone());
        }
    }
    let ours = Turns::side(ours, manner, figure);
    Ok(Sides::new(ours, Turns::side(peers, manner, figure)).keeping(server))
}
