//! One client: a store handle, on which workers, a watcher, a lister, a teller and lock holders
//! run at once.

mod caller;
mod holder;
pub(crate) mod keys;
pub(crate) mod lister;
pub(crate) mod teller;
mod watcher;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use futures::future::try_join_all;
use kv_core::{Bucket, Options, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

pub(crate) use caller::{Caller, Session};
pub(crate) use holder::MUTEX;
pub(crate) use watcher::Watcher;

use crate::Moment;
use crate::history::Journal;
use worker::Worker;

/// How many workers each client runs.
pub(crate) const WORKERS: u32 = 3;

/// Short, so that many faults outlast it.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(1);

/// Patience is counted in attempts rather than in time, which a stalled machine would use up.
const ATTEMPTS: u32 = 240;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// What a client is to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) name: String,
    pub(crate) url: String,
    pub(crate) bucket: String,
    /// Where the round's journals are.
    pub(crate) folder: PathBuf,
    pub(crate) seed: u64,
    /// When the round began.
    pub(crate) origin: Moment,
    /// How many requests each worker makes in each tick.
    pub(crate) burst: u32,
}

impl Plan {
    pub(crate) fn options(&self) -> Result<Options> {
        let bucket = Bucket::new(&self.bucket)?;
        Ok(Options::new().bucket(bucket).timeout(TIMEOUT))
    }
}

/// Set once the client is to finish.
#[derive(Debug, Default)]
struct Stop(AtomicBool);

impl Stop {
    fn is_due(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Repeats `attempt` for as long as its errors are transient, within reason.
pub(crate) async fn patiently<T, F>(mut attempt: impl FnMut() -> F) -> kv_core::Result<T>
where
    F: Future<Output = kv_core::Result<T>>,
{
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if error.is_transient() => sleep(RETRY_PAUSE).await,
            result => return result,
        }
    }
    attempt().await
}

pub(crate) async fn open(url: &str, options: &Options) -> Result<Store> {
    let open = || {
        kv_connect::Builder::new(url)
            .options(options.clone())
            .open()
    };
    patiently(open).await.context("cannot open the store")
}

/// Works until `probes` closes. For each probe, it calls `answer` once it has written to every scope.
pub(crate) async fn run(
    plan: &Plan,
    store: Store,
    mut probes: UnboundedReceiver<()>,
    answer: impl Fn(),
) -> Result<()> {
    let session = Session {
        name: plan.name.as_str().into(),
        store,
        journal: Arc::new(Journal::create(&plan.folder, &plan.name)?),
        timeout: TIMEOUT,
    };
    let stop = Stop::default();
    let mut rng = Rng::with_seed(plan.seed);
    let mut workers = Vec::new();
    for number in 0..WORKERS {
        workers.push(Worker::new(Caller::new(&session, number), rng.fork())?.run(plan, &stop));
    }
    let watcher = Watcher::new(Caller::new(&session, WORKERS), rng.fork());
    let prober = async {
        let mut caller = Caller::new(&session, WORKERS + 1);
        while probes.recv().await.is_some() {
            caller.mark_scopes().await?;
            answer();
        }
        stop.0.store(true, Relaxed);
        Ok(())
    };
    tokio::try_join!(
        try_join_all(workers),
        watcher.run(&stop),
        lister::run(&session, &stop),
        holder::run(&session, rng.fork(), &stop),
        teller::run(&session, rng.fork(), &stop),
        prober,
    )?;
    Ok(())
}
