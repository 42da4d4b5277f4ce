//! Contenders who take turns at a lock, and what their waits were.

use crate::harness::{Side, quantile};
use anyhow::{Result, ensure};
use futures::future::try_join_all;
use kv_lock::{Lock, Release};
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

pub(super) const NAME: &str = "nightly-export-000000001";
pub(super) const CONTENDERS: usize = 8;
const TURNS: usize = 25;
const HOLD: Duration = Duration::from_millis(2);

pub(super) trait Contender: Clone + Send + Sync + 'static {
    /// Waits for the lock, does `work` and releases.
    fn with_lock(
        &self,
        work: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = Result<()>> + Send;
}

impl Contender for Lock {
    async fn with_lock(&self, work: impl Future<Output = ()> + Send) -> Result<()> {
        let guard = self.acquire().await?;
        work.await;
        ensure!(guard.release().await? == Release::Released, "it was lost");
        Ok(())
    }
}

/// When a holder asks again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Manner {
    /// Once another has been granted the lock, so that every release is followed by a hand-over.
    Polite,
    /// As soon as it has released, which lets it take an unfair lock straight back.
    Greedy,
}

struct Turn {
    contender: usize,
    asked: Instant,
    granted: Instant,
    /// Just before the release.
    done: Instant,
}

/// In the order of their grants.
pub(super) struct Turns(Vec<Turn>);

#[derive(Clone, Copy)]
struct Progress {
    last_granted: Option<usize>,
    active: usize,
}

impl Turns {
    /// A side whose every round has the contenders take their turns.
    pub(super) fn side(all: Vec<impl Contender>, manner: Manner, figure: fn(&Self) -> f64) -> Side {
        Side::figure(async move || Ok(figure(&Self::take(&all, TURNS, manner).await?)))
    }

    /// Has each contender hold the lock `each` times.
    pub(super) async fn take(all: &[impl Contender], each: usize, manner: Manner) -> Result<Self> {
        let progress = watch::Sender::new(Progress {
            last_granted: None,
            active: all.len(),
        });
        let tasks = all.iter().cloned().zip(0..).map(|(lock, contender)| {
            tokio::spawn(contend(lock, contender, each, manner, progress.clone()))
        });
        let turns = try_join_all(tasks.map(async |task| task.await?)).await?;
        let mut turns = Vec::from_iter(turns.into_iter().flatten());
        turns.sort_by_key(|turn| turn.granted);
        let exclusive = turns.is_sorted_by(|one, next| one.done <= next.granted);
        ensure!(exclusive, "two contenders held the lock at once");
        Ok(Self(turns))
    }

    /// The last contender's turns after the others have finished are no hand-overs.
    pub(super) fn median_gap(&self) -> f64 {
        let pairs = self.0.iter().zip(self.0.iter().skip(1));
        let hand_overs = pairs.filter(|(one, next)| one.contender != next.contender);
        let gaps = hand_overs.map(|(one, next)| (next.granted - one.done).as_secs_f64());
        quantile(&gaps.collect::<Vec<_>>(), 0.5)
    }

    pub(super) fn pace(&self) -> f64 {
        let ends = self.0.first().zip(self.0.last());
        let whole = ends.map_or(Duration::ZERO, |(first, last)| last.done - first.asked);
        whole.as_secs_f64() / self.0.len() as f64
    }

    pub(super) fn longest_wait(&self) -> f64 {
        let waits = self.0.iter().map(|turn| turn.granted - turn.asked);
        waits.max().unwrap_or_default().as_secs_f64()
    }
}

async fn contend(
    lock: impl Contender,
    contender: usize,
    turns: usize,
    manner: Manner,
    progress: watch::Sender<Progress>,
) -> Result<Vec<Turn>> {
    let mut taken = Vec::new();
    for _ in 0..turns {
        let is_due = |it: &Progress| {
            manner == Manner::Greedy || it.active == 1 || it.last_granted != Some(contender)
        };
        progress.subscribe().wait_for(is_due).await?;
        let asked = Instant::now();
        let hold = async {
            let granted = Instant::now();
            progress.send_modify(|it| it.last_granted = Some(contender));
            // Tokio's timer would add a millisecond, and end the hold on a retry's tick.
            let _ = spawn_blocking(|| std::thread::sleep(HOLD)).await;
            taken.push(Turn {
                contender,
                asked,
                granted,
                done: Instant::now(),
            });
        };
        lock.with_lock(hold).await?;
    }
    progress.send_modify(|it| it.active -= 1);
    Ok(taken)
}
