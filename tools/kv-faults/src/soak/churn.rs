//! The soak's client: endless short-lived scopes, keys, locks, watches and handles.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use futures::future::join_all;
use kv_core::{Bucket, ErrorKind, HistoryLimits, Options, Scope, Store};
use kv_lock::Lock;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use crate::client::{self, TIMEOUT, patiently};
use crate::clock::{TICK, until_next_tick};

/// About how many requests one use of a scope makes.
const REQUESTS_PER_SCOPE: f32 = 10.0;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) url: String,
    pub(crate) bucket: String,
    pub(crate) seed: u64,
    pub(crate) rate: u32,
}

/// What the client process holds.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) scopes: u64,
    pub(crate) resident_kib: u64,
    /// What is allocated and not yet freed, by Rust and by SQLite.
    pub(crate) heap_kib: u64,
    pub(crate) tasks: u64,
    /// Connections and open files.
    pub(crate) descriptors: u64,
}

impl Usage {
    fn measure(scopes: u64) -> Result<Self> {
        let status = fs::read_to_string("/proc/self/status")?;
        let resident = (status.lines())
            .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next())
            .context("the kernel does not tell the resident size")?;
        Ok(Self {
            scopes,
            resident_kib: resident.parse()?,
            heap_kib: heap_bytes().context("only glibc tells the size of its heap")? as u64 / 1024,
            tasks: Handle::current().metrics().num_alive_tasks() as u64,
            descriptors: fs::read_dir("/proc/self/fd")?.count() as u64,
        })
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn heap_bytes() -> Option<usize> {
    // SAFETY: it takes no argument, and locks each arena while it counts.
    let heap = unsafe { libc::mallinfo() };
    usize::try_from(heap.uordblks.checked_add(heap.hblkhd)?).ok()
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn heap_bytes() -> Option<usize> {
    None
}

/// Works until `questions` closes, and answers each with the usage.
pub(crate) async fn churn(
    plan: &Plan,
    mut questions: UnboundedReceiver<()>,
    answer: impl Fn(Usage),
) -> Result<()> {
    // A short history fills within the first third, after which storage has no reason to grow.
    let options = (Options::new().bucket(Bucket::new(&plan.bucket)?))
        .timeout(TIMEOUT)
        .history(HistoryLimits::new(400, 1 << 20));
    let store = client::open(&plan.url, &options).await?;
    // An old entry that stays must not hold back the clean-up of what comes after it.
    let cluster = store.cluster();
    patiently(|| cluster.put("settings", "unchanged").into_future()).await?;
    let scopes = AtomicU64::new(0);
    let report = async {
        while questions.recv().await.is_some() {
            answer(Usage::measure(scopes.load(Relaxed))?);
        }
        Ok(())
    };
    tokio::select! {
        result = report => result,
        result = use_scopes(&store, plan, &scopes) => result,
        result = use_handles(&store, &plan.url) => result,
        result = follow(&store) => result,
    }
}

fn unless_transient<T>(result: kv_core::Result<T>) -> kv_core::Result<Option<T>> {
    match result {
        Err(error) if error.is_transient() => Ok(None),
        result => result.map(Some),
    }
}

async fn use_scopes(store: &Store, plan: &Plan, done: &AtomicU64) -> Result<()> {
    let per_tick = (plan.rate as f32 * TICK.as_secs_f32() / REQUESTS_PER_SCOPE).ceil() as u32;
    let mut rng = Rng::with_seed(plan.seed);
    loop {
        sleep(until_next_tick()).await;
        for result in join_all((0..per_tick).map(|_| use_scope(store, rng.fork()))).await {
            done.fetch_add(unless_transient(result)?.map_or(0, |()| 1), Relaxed);
        }
    }
}

/// Every key has a TTL, so a run that fails midway leaves nothing for good. Nothing reads or
/// watches the keys that expire: the store must reclaim them by itself.
async fn use_scope(store: &Store, mut rng: Rng) -> kv_core::Result<()> {
    let id = format!("{:016x}", rng.u64(..));
    let run = store.scope(Scope::execution(&id)?);
    let ttl = Duration::from_millis(rng.u64(100..2000));
    let lock = Lock::new(store, &id)?.ttl(2 * TIMEOUT)?;
    let lock = lock.longest_ttl(2 * TIMEOUT)?;
    let guard = lock.acquire().await?;
    run.put("input", vec![b'x'; rng.usize(..400)])
        .ttl(ttl)
        .await?;
    run.increment("steps").ttl_if_new(ttl).await?;
    run.get("input").await?;
    if rng.bool() {
        run.clear("").await?;
    }
    store.cluster().put("latest", id.as_str()).ttl(ttl).await?;
    if rng.bool() {
        guard.release().await?;
    }
    Ok(())
}

/// Each second, drops a watch on the lasting handle, and a whole handle with a watch of its own.
async fn use_handles(store: &Store, url: &str) -> Result<()> {
    loop {
        sleep(Duration::from_secs(1)).await;
        let passing = client::open(url, store.options()).await?;
        for store in [store, &passing] {
            unless_transient(store.cluster().watch("latest").await)?;
        }
    }
}

async fn follow(store: &Store) -> Result<()> {
    let cluster = store.cluster();
    loop {
        let mut watch = patiently(|| cluster.watch("")).await?;
        loop {
            match watch.recv().await {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Lagged => break,
                Err(error) => return Err(error.into()),
            }
        }
    }
}
