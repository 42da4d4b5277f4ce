//! Workers race for one lock. The winner makes a workflow scope equal to a directory and counts the
//! run in a key with a TTL, while a trigger prints every event.
//!
//! ```sh
//! cargo run -p kv-lock --example sync_directory -- DIR [RUNS]
//! ```
//!
//! Runs are a second apart: edit or remove a file between two to see it updated or deleted.

use anyhow::{Context, Result, ensure};
use kv_core::{EventKind, Scope, ScopedStore};
use kv_events::{Events, Trigger};
use kv_lock::Lock;
use std::io::Write;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Barrier;
use tokio::task::{JoinSet, spawn_blocking};
use walkdir::{DirEntry, WalkDir};

const WORKERS: usize = 4;
const RUNS_KEY: &str = "runs";
const RUNS_TTL: Duration = Duration::from_secs(2);
const USAGE: &str = "usage: sync_directory DIR [RUNS]";

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run().await else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn run() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let directory = PathBuf::from(arguments.next().context(USAGE)?);
    let runs = match arguments.next() {
        Some(runs) => runs.to_string_lossy().parse().context(USAGE)?,
        None => NonZeroU32::MIN,
    };

    let store = kv_memory::open();
    let workflow = store.scope(Scope::workflow("sync")?);
    let trigger = Trigger::new(&store, workflow.scope().clone());
    let events = trigger.subscribe().await?;
    let races = async {
        for run in 0..runs.get() {
            tokio::time::sleep(Duration::from_secs(run.min(1).into())).await;
            race(&workflow, &directory).await?;
        }
        Ok(())
    };
    tokio::try_join!(races, print(events, runs.get(), std::io::stdout())).map(drop)
}

/// Prints each event, until every run has been counted and the counter has expired.
pub(crate) async fn print(mut events: Events, mut runs: u32, mut out: impl Write) -> Result<()> {
    loop {
        let event = events.recv().await?;
        writeln!(out, "{:<8}{}", event.kind(), event.key().escape_debug())?;
        match (event.key(), event.kind()) {
            (RUNS_KEY, EventKind::Expired) if runs == 0 => return Ok(()),
            (RUNS_KEY, EventKind::Added | EventKind::Updated) => runs -= 1,
            _ => {}
        }
    }
}

pub(crate) async fn race(workflow: &ScopedStore, directory: &Path) -> Result<()> {
    let all_have_tried = Arc::new(Barrier::new(WORKERS));
    let mut workers = JoinSet::new();
    for number in 1..=WORKERS {
        let worker = format!("worker {number}");
        let lock = Lock::new(workflow.store(), "sync")?.owner(&worker);
        let (workflow, directory) = (workflow.clone(), directory.to_owned());
        let all_have_tried = all_have_tried.clone();
        workers.spawn(async move {
            let guard = lock.try_acquire().await;
            // A small directory would otherwise be done before the last worker has started.
            all_have_tried.wait().await;
            let Some(guard) = guard? else {
                eprintln!("{worker} found the lock taken");
                return Ok(());
            };
            eprintln!("{worker} won the lock, with token {}", guard.token());
            let synced = guard.while_held(sync(&workflow, directory)).await;
            guard.release().await?;
            synced?
        });
    }
    workers.join_all().await.into_iter().collect()
}

async fn sync(workflow: &ScopedStore, directory: PathBuf) -> Result<()> {
    let limit = workflow.store().options().get_max_value_bytes();
    let files = spawn_blocking(move || read_files(&directory, limit)).await??;
    let done = workflow.reconcile("files/", files).prune(true).await?;
    let run = workflow.increment(RUNS_KEY).ttl(RUNS_TTL).await?;
    let (put, deleted, unchanged) = (done.put.len(), done.deleted.len(), done.unchanged);
    eprintln!("run {run}: {put} put, {deleted} deleted, {unchanged} unchanged");
    Ok(())
}

/// Each file's relative path and content.
fn read_files(directory: &Path, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
    ensure!(directory.is_dir(), "{directory:?} is not a directory");
    let (mut files, mut oversized) = (Vec::new(), Vec::new());
    let walk = WalkDir::new(directory).min_depth(1).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(is_source) {
        let entry = entry?;
        if !entry.file_type().is_file() {
            continue;
        }
        let path = entry.path().strip_prefix(directory)?;
        let key = path.to_str();
        let key = key.with_context(|| format!("the name {path:?} is not UTF-8"))?;
        let size = entry.metadata()?.len();
        if size > limit as u64 {
            oversized.push(format!("{key:?} ({size} bytes)"));
        } else {
            let content = std::fs::read(entry.path());
            let content = content.with_context(|| format!("cannot read {path:?}"))?;
            files.push((key.to_owned(), content));
        }
    }
    ensure!(
        oversized.is_empty(),
        "nothing was written; a value holds at most {limit} bytes: {}",
        oversized.join(", ")
    );
    ensure!(!files.is_empty(), "{directory:?} has no files");
    Ok(files)
}

/// Leaves out Git's data and Cargo's build directory.
fn is_source(entry: &DirEntry) -> bool {
    let is_build =
        entry.file_name() == "target" && entry.path().with_file_name("Cargo.toml").exists();
    entry.file_name() != ".git" && !is_build
}
