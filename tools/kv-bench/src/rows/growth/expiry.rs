//! Stores whose keys all expire at one instant.

use crate::data::{Data, in_bulk, key, run_in};
use crate::deployment::{BackendKind, Deployment, Disk};
use crate::harness::quantile;
use crate::rows::workloads::{HOUR, numbered_run};
use anyhow::{Context, Result, ensure};
use kv_core::{EventKind, Filter, Maintenance, Store, Timestamp};
use std::time::{Duration, Instant};
use tokio::task::JoinHandle;
use tokio::time::{sleep_until, timeout};

/// A new store whose keys all have one deadline, which has not passed.
struct Doomed {
    store: Store,
    due: Instant,
    writing: Duration,
    deployment: Deployment,
}

impl Doomed {
    /// The deadline must be chosen before the first write. A short trial shows how much time to allow,
    /// and if the writes still overrun it they start again.
    async fn write(
        backend: BackendKind,
        count: u64,
        write: impl AsyncFn(&Store, u64, Timestamp) -> Result<()>,
    ) -> Result<Self> {
        let attempt = async |count, allowed| {
            let deployment = Deployment::start(backend, Disk::Unsynced)?;
            let store = deployment.open().await?;
            let started = Instant::now();
            let deadline = store.info().await?.now.saturating_add(allowed);
            let due = Instant::now() + allowed;
            in_bulk(0..count, async |it| write(&store, it, deadline).await).await?;
            anyhow::Ok(Self {
                store,
                due,
                writing: started.elapsed(),
                deployment,
            })
        };
        let margin = Duration::from_millis(500);
        let mut allowed = attempt(count / 10, HOUR).await?.writing * 16 + 2 * margin;
        loop {
            let doomed = attempt(count, allowed).await?;
            if doomed.writing + margin < allowed {
                return Ok(doomed);
            }
            allowed = doomed.writing.mul_f64(1.3) + 2 * margin;
        }
    }

    /// Waits for the deadline, and gives a task that ends once a watch has heard of every expiry.
    async fn expire(&self, count: u64) -> Result<JoinHandle<Result<()>>> {
        let expiries = Filter::all().kinds([EventKind::Expired]);
        let mut watch = self.store.watch(expiries).await?;
        sleep_until(self.due.into()).await;
        Ok(tokio::spawn(async move {
            for heard in 0..count {
                let next = timeout(Duration::from_secs(60), watch.recv()).await;
                next.with_context(|| format!("only {heard} of {count} expiries were reported"))??;
            }
            Ok(())
        }))
    }
}

/// What came of writing many scopes and letting them expire.
#[derive(Clone, Copy)]
pub(super) struct ShortLived {
    /// Not counting the wait for their common deadline.
    pub(super) per_second: f64,
    pub(super) bytes_before: f64,
    /// After `maintain`, and with the history, which is full of expiries.
    pub(super) bytes_left: f64,
}

pub(super) async fn scopes(backend: BackendKind, count: u64) -> Result<ShortLived> {
    let data = Data::new(3);
    let doomed = Doomed::write(backend, count, async |store, number, deadline| {
        let run = store.scope(numbered_run(number)?);
        for (key, value) in data.entries() {
            run.put(key, value).expires_at(deadline).await?;
        }
        Ok(())
    });
    let doomed = doomed.await?;
    let bytes_before = doomed.deployment.stored_bytes(&doomed.store).await?;
    doomed.expire(3 * count).await?.await??;
    let busy = doomed.writing + doomed.due.elapsed();
    doomed.store.maintain(Maintenance::Routine).await?;
    let bytes_left = doomed.deployment.stored_bytes(&doomed.store).await?;
    let has_leaked = backend == BackendKind::Memory && bytes_left > 0.0;
    ensure!(!has_leaked, "{bytes_left} bytes of entries are left");
    Ok(ShortLived {
        per_second: count as f64 / busy.as_secs_f64(),
        bytes_before,
        bytes_left,
    })
}

/// One task reads the expiring keys until a watch has heard of them all.
pub(super) async fn p99_of_gets(backend: BackendKind, count: u64) -> Result<f64> {
    let data = Data::new(count);
    let doomed = Doomed::write(backend, count, async |store, number, deadline| {
        let run = run_in(store)?;
        let put = run.put(data.key(number), data.value(number));
        Ok(put.expires_at(deadline).await.map(drop)?)
    });
    let doomed = doomed.await?;
    let (run, listener) = (run_in(&doomed.store)?, doomed.expire(count).await?);
    let reader = tokio::spawn(async move {
        let mut latencies = Vec::new();
        while !listener.is_finished() {
            // In another order than they were written in, and so are swept in.
            let (wanted, started) = (key(latencies.len() as u64 % count), Instant::now());
            // A get in memory never waits by itself, so it is made to queue behind the sweeper.
            tokio::task::yield_now().await;
            ensure!(run.get(&wanted).await?.is_none(), "a key did not expire");
            latencies.push(started.elapsed().as_secs_f64());
        }
        listener.await??;
        Ok(quantile(&latencies, 0.99))
    });
    reader.await?
}
