//! kv-lock beside rslock, both on one Redis server.

use crate::deployment::{open_unsynced, unsynced_redis};
use crate::harness::{Row, Side, Sides, Unit, quantile};
use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kv_core::Store;
use kv_lock::{DEFAULT_TTL, Lock, Release};
use kv_testbed::Redis;
use rslock::LockManager;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio::task::{spawn_blocking, spawn_local};

const NAME: &str = "nightly-export-00001";
const CONTENDERS: usize = 8;
const TURNS: usize = 25;
const HOLD: Duration = Duration::from_millis(2);

/// What the contenders share, when they ask again, and how rslock's retry.
#[derive(Clone, Copy, PartialEq)]
enum Setting {
    Defaults,
    QuickRetry,
    OwnConnections,
    /// A holder asks again as soon as it has released, which lets rslock's take the lock back.
    Greedy,
}

pub(super) fn rows() -> Vec<Row> {
    let gap = |id, work, peer, setting| contended(id, work, peer, setting, Turns::median_gap);
    let wait = |id, work, peer, setting| contended(id, work, peer, setting, Turns::longest_wait);
    let (gaps, waits) = (
        "median hand-over, 8 contenders",
        "longest wait, 8 contenders",
    );
    let (defaults, quick) = ("rslock defaults", "rslock, 2 ms retry");
    let apart = "median hand-over, 8 contenders on a connection each";
    let greedy = "time per turn, 8 contenders who ask again at once";
    let starved = "longest wait, 8 contenders who ask again at once";
    let fresh = "uncontended take and release, new handle each time";
    let crowd = "Redis CPU per hand-over, 200 waiters";
    vec![
        Row::new(
            "lock-cycle",
            "uncontended take and release",
            "rslock",
            async || cycle(|kept, _| Ok(kept.clone())).await,
        )
        .target(0.5, 0.9),
        gap("lock-handoff", gaps, defaults, Setting::Defaults).target(15.0, 50.0),
        wait("lock-worst-wait", waits, defaults, Setting::Defaults).target(15.0, 50.0),
        Row::new("lock-cycle-new-handle", fresh, "rslock", async || {
            cycle(|_, store| Lock::new(store, NAME)).await
        }),
        gap("lock-handoff-2ms", gaps, quick, Setting::QuickRetry),
        wait("lock-worst-wait-2ms", waits, quick, Setting::QuickRetry),
        gap(
            "lock-handoff-apart",
            apart,
            defaults,
            Setting::OwnConnections,
        ),
        contended(
            "lock-greedy",
            greedy,
            defaults,
            Setting::Greedy,
            Turns::pace,
        ),
        wait("lock-greedy-wait", starved, defaults, Setting::Greedy),
        Row::new("lock-waiters-200", crowd, "2 waiters", server_cost)
            .unit(Unit::Seconds)
            .rounds(3)
            .growth(),
    ]
}

async fn cycle(handle: fn(&Lock, &Store) -> kv_core::Result<Lock>) -> Result<Sides> {
    let server = unsynced_redis()?;
    let store = open_unsynced(&server).await?;
    let kept = Lock::new(&store, NAME)?;
    let ours = Side::operations(1, async move |_| {
        handle(&kept, &store)?.with_lock(async {}).await
    });
    let manager = LockManager::new(vec![server.url()]);
    let peer = Side::operations(1, async move |_| manager.with_lock(async {}).await);
    Ok(Sides::new(ours, peer).keeping(server))
}

trait Contender: Clone + 'static {
    /// Waits for the lock, does `work` and releases.
    async fn with_lock(&self, work: impl Future<Output = ()>) -> Result<()>;
}

impl Contender for Lock {
    async fn with_lock(&self, work: impl Future<Output = ()>) -> Result<()> {
        let guard = self.acquire().await?;
        work.await;
        ensure!(guard.release().await? == Release::Released, "it was lost");
        Ok(())
    }
}

impl Contender for LockManager {
    async fn with_lock(&self, work: impl Future<Output = ()>) -> Result<()> {
        let lock = self.acquire_no_guard(NAME, DEFAULT_TTL).await?;
        work.await;
        self.unlock(&lock).await;
        Ok(())
    }
}

struct Turn {
    contender: usize,
    asked: Instant,
    granted: Instant,
    /// Just before the release.
    done: Instant,
}

/// In the order of their grants.
struct Turns(Vec<Turn>);

impl Turns {
    /// Has each contender hold the lock `each` times. Unless they are `greedy`, each asks again only
    /// once another has been granted the lock, so that every release is followed by a hand-over.
    async fn take(
        contenders: &[impl Contender],
        (each, greedy): (usize, bool),
        note: Rc<dyn Fn()>,
    ) -> Result<Self> {
        let turns = Rc::new(RefCell::new(Vec::new()));
        let (grants, active) = (watch::Sender::new(0), Rc::new(Cell::new(contenders.len())));
        let tasks = contenders
            .iter()
            .cloned()
            .zip(0..)
            .map(|(lock, contender)| {
                let (turns, note) = (turns.clone(), note.clone());
                let (grants, active) = (grants.clone(), active.clone());
                let task = spawn_local(async move {
                    let mut own = None;
                    for _ in 0..each {
                        let is_due =
                            |latest: &usize| greedy || active.get() == 1 || own != Some(*latest);
                        grants.subscribe().wait_for(is_due).await?;
                        let asked = Instant::now();
                        let hold = async {
                            let granted = Instant::now();
                            grants.send_modify(|count| *count += 1);
                            own = Some(*grants.borrow());
                            note();
                            // Tokio's timer would add a millisecond, and end the hold on a retry's tick.
                            let _ = spawn_blocking(|| std::thread::sleep(HOLD)).await;
                            turns.borrow_mut().push(Turn {
                                contender,
                                asked,
                                granted,
                                done: Instant::now(),
                            });
                        };
                        lock.with_lock(hold).await?;
                    }
                    grants.send_modify(|_| active.set(active.get() - 1));
                    anyhow::Ok(())
                });
                async { task.await? }
            });
        try_join_all(tasks).await?;
        let turns = turns.take();
        let exclusive = turns.is_sorted_by(|one, next| one.done <= next.granted);
        ensure!(exclusive, "two contenders held the lock at once");
        Ok(Self(turns))
    }

    /// The last contender's turns after the others have finished are no hand-overs.
    fn median_gap(&self) -> f64 {
        let pairs = self.0.iter().zip(self.0.iter().skip(1));
        let hand_overs = pairs.filter(|(one, next)| one.contender != next.contender);
        let gaps = hand_overs.map(|(one, next)| (next.granted - one.done).as_secs_f64());
        quantile(&gaps.collect::<Vec<_>>(), 0.5)
    }

    fn pace(&self) -> f64 {
        let ends = self.0.first().zip(self.0.last());
        let whole = ends.map_or(Duration::ZERO, |(first, last)| last.done - first.asked);
        whole.as_secs_f64() / self.0.len() as f64
    }

    fn longest_wait(&self) -> f64 {
        let waits = self.0.iter().map(|turn| turn.granted - turn.asked);
        waits.max().unwrap_or_default().as_secs_f64()
    }
}

fn contended(id: &str, work: &str, peer: &str, setting: Setting, figure: fn(&Turns) -> f64) -> Row {
    fn side(contenders: Vec<impl Contender>, setting: Setting, figure: fn(&Turns) -> f64) -> Side {
        Side::figure(async move || {
            let load = (TURNS, setting == Setting::Greedy);
            let turns = Turns::take(&contenders, load, Rc::new(|| {})).await?;
            Ok(figure(&turns))
        })
    }
    let set_up = async move || {
        let server = unsynced_redis()?;
        let connect = async || {
            let store = open_unsynced(&server).await?;
            anyhow::Ok((store, LockManager::new(vec![server.url()])))
        };
        let (mut store, mut manager) = connect().await?;
        let (mut ours, mut peers) = (Vec::new(), Vec::new());
        for _ in 0..CONTENDERS {
            match setting {
                Setting::Defaults | Setting::Greedy => {}
                Setting::QuickRetry => manager.set_retry(u32::MAX, Duration::from_millis(2)),
                Setting::OwnConnections => (store, manager) = connect().await?,
            }
            ours.push(Lock::new(&store, NAME)?);
            peers.push(manager.clone());
        }
        let (ours, peer) = (side(ours, setting, figure), side(peers, setting, figure));
        Ok(Sides::new(ours, peer).keeping(server))
    };
    let row = Row::new(id, work, peer, set_up);
    let rounds = if setting == Setting::Defaults { 5 } else { 3 };
    row.unit(Unit::Seconds).rounds(rounds)
}

/// The server's CPU time for each of 400 hand-overs, while the queue stays at its full length.
async fn server_cost() -> Result<Sides> {
    const MEASURED: usize = 400;
    let server = Rc::new(unsynced_redis()?);
    let store = open_unsynced(&server).await?;
    let side = |waiters: usize| {
        let contenders = (0..=waiters).map(|_| Lock::new(&store, NAME));
        let contenders = contenders.collect::<kv_core::Result<Vec<_>>>()?;
        let server = server.clone();
        anyhow::Ok(Side::figure(async move || {
            let (start, readings) = (contenders.len(), Rc::new(RefCell::new(Vec::new())));
            let (server, noted, grants) = (server.clone(), readings.clone(), Cell::new(0));
            let note = move || {
                if [start, start + MEASURED].contains(&grants.replace(grants.get() + 1)) {
                    noted.borrow_mut().push(cpu_seconds(&server));
                }
            };
            Turns::take(&contenders, (MEASURED / start + 3, false), Rc::new(note)).await?;
            let readings = readings.take().into_iter().collect::<Result<Vec<_>>>()?;
            Ok((readings[1] - readings[0]) / MEASURED as f64)
        }))
    };
    Ok(Sides::new(side(200)?, side(2)?))
}

fn cpu_seconds(server: &Redis) -> Result<f64> {
    let info = server.command(&["INFO", "cpu"])?;
    let field = |name| anyhow::Ok(info.field(name).context(name)?.parse::<f64>()?);
    Ok(field("used_cpu_sys")? + field("used_cpu_user")?)
}
