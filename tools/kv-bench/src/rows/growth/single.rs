//! Cases that are one long run on a new store.

use crate::data::{Data, run_in};
use crate::rows::turns::{Manner, NAME, Turns};
use crate::rows::workloads::HOUR;
use anyhow::{Result, ensure};
use kv_core::Store;
use kv_lock::Lock;
use std::time::Instant;

/// New keys a second, until a watch has heard of them all. It fails if the watch lags.
pub(super) async fn burst(store: Store, count: u64) -> Result<f64> {
    let (data, mut watch) = (Data::new(count), run_in(&store)?.watch("").await?);
    let started = Instant::now();
    let listener = tokio::spawn(async move {
        for _ in 0..count {
            watch.recv().await?;
        }
        anyhow::Ok(())
    });
    data.fill(&store).await?;
    listener.await??;
    Ok(count as f64 / started.elapsed().as_secs_f64())
}

/// Entries a second, over a run that adds them to an empty scope and one that changes them.
pub(super) async fn reconcile(store: Store, count: u64) -> Result<f64> {
    let (run, data, started) = (run_in(&store)?, Data::new(count), Instant::now());
    for version in 0..2 {
        let entries = (0..count).map(|it| (data.key(it), data.value(it + version)));
        let done = run.reconcile("files/", entries).prune(true).await?;
        let written = done.put.len() as u64;
        ensure!(written == count, "{written} of {count} were written");
    }
    Ok(2.0 * count as f64 / started.elapsed().as_secs_f64())
}

/// Grants a second, one after another, until the semaphore is full.
pub(super) async fn semaphore(store: Store, count: u64) -> Result<f64> {
    let ttl = match store.backend().may_forget_locks() {
        true => kv_lock::DEFAULT_TTL,
        false => HOUR,
    };
    let lock = Lock::new(&store, NAME)?
        .ttl(ttl)?
        .limit(count.try_into()?)?;
    let started = Instant::now();
    for held in 0..=count {
        let is_granted = lock.check().await?.is_idle();
        ensure!(
            is_granted == (held < count),
            "a wrong answer with {held} holders"
        );
    }
    Ok(count as f64 / started.elapsed().as_secs_f64())
}

/// The median gap of some 400 hand-overs.
pub(super) async fn hand_over(store: Store, waiters: u64) -> Result<f64> {
    let contenders = (0..=waiters).map(|_| Lock::new(&store, NAME));
    let contenders = contenders.collect::<kv_core::Result<Vec<_>>>()?;
    let turns = Turns::take(&contenders, 400 / contenders.len() + 1, Manner::Polite);
    Ok(turns.await?.median_gap())
}
