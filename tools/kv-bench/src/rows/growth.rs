//! What the growth rows of every backend share.

use crate::data::{VALUE, key};
use crate::harness::{Row, Side, Sides, Unit};
use anyhow::{Result, ensure};
use kv_core::{Scope, ScopedStore, Store};
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

/// A row that compares `side` at this size with itself at a tenth of it.
pub(super) fn tenfold(
    id: impl Into<String>,
    work: impl Into<String>,
    peer: impl Into<String>,
    size: u64,
    side: impl AsyncFn(u64) -> Result<Side> + 'static,
) -> Row {
    let set_up = async move || Ok(Sides::new(side(size).await?, side(size / 10).await?));
    Row::new(id, work, peer, set_up).growth().rounds(3)
}

/// A row that compares the p99 of a get, as `measure` gives it, with its limit.
pub(super) fn p99_under_limit(
    id: impl Into<String>,
    work: impl Into<String>,
    measure: impl AsyncFn() -> Result<f64> + Clone + 'static,
) -> Row {
    let set_up = async move || {
        Ok(Sides::new(
            Side::figure(measure.clone()),
            Side::limit(0.005),
        ))
    };
    let row = Row::new(id, work, "a limit of 5 ms", set_up);
    row.growth().unit(Unit::Seconds).rounds(3)
}

/// Writes `count` things with one deadline, which has not passed when this returns.
///
/// The deadline must be chosen before the first write. `attempt` is given a count and the time until
/// it, and gives a new store and how long its writes took. A short trial shows how much time to
/// allow, and if the writes still overrun it they start again.
pub(super) async fn before_their_deadline<Written>(
    count: u64,
    attempt: impl AsyncFn(u64, Duration) -> Result<(Written, Duration)>,
) -> Result<(Written, Duration)> {
    let mut allowed = attempt(count / 10, Duration::from_secs(3600)).await?.1 * 15;
    loop {
        let (written, took) = attempt(count, allowed).await?;
        if took < allowed {
            return Ok((written, took));
        }
        allowed = took.mul_f64(1.3);
    }
}

/// Puts a key in one of this many watched scopes, and waits for its event.
pub(super) async fn watchers(writer: &Store, watcher: &Store, count: u64) -> Result<Side> {
    let mut watched = Vec::new();
    for id in 0..count {
        let scope = Scope::execution(id.to_string())?;
        let (mut watch, run) = (watcher.watch(scope.clone()).await?, writer.scope(scope));
        // A key's first event can cost more, and the larger side would have ten times as many.
        run.put("key", VALUE).await?;
        watch.recv().await?;
        watched.push((Mutex::new(watch), run));
    }
    Ok(Side::operations(1, async move |number| {
        let (watch, run) = &watched[(number % count) as usize];
        let revision = run.put("key", VALUE).await?;
        let event = watch.lock().await.recv().await?;
        ensure!(event.revision() == revision, "another write's event came");
        Ok(())
    }))
}

/// Entries a second, over a run that adds them to an empty scope and one that changes them.
pub(super) async fn reconcile(scoped: ScopedStore, count: u64) -> Result<f64> {
    let started = Instant::now();
    for value in ["first", "second"] {
        let entries = (0..count).map(|number| (key(number), value));
        let done = scoped.reconcile("files/", entries).prune(true).await?;
        let written = done.put.len() as u64;
        ensure!(written == count, "{written} of {count} were written");
    }
    Ok(2.0 * count as f64 / started.elapsed().as_secs_f64())
}
