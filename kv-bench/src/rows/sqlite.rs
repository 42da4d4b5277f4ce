//! kv-sqlite beside bare rusqlite.

use super::workloads::{self, value};
use crate::data::{Keys, VALUE};
use crate::harness::{Row, Side, Sides};
use anyhow::Result;
use rusqlite::Connection;
use std::path::Path;
use std::sync::mpsc;
use tokio::sync::oneshot;

const UPSERT: &str =
    "INSERT INTO entries VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value";

pub(super) fn rows() -> Vec<Row> {
    let peer = "one transaction per put, same pragmas";
    vec![
        Row::new("sqlite-put-c64", "put, 100k keys", peer, async || {
            put::<64>(100_000).await
        })
        .target(2.0, 8.0),
        Row::new("sqlite-put-1k-c64", "put, 1k keys", peer, async || {
            put::<64>(1_000).await
        }),
        Row::new("sqlite-put-c1", "put, 100k keys", peer, async || {
            put::<1>(100_000).await
        }),
    ]
}

async fn put<const TASKS: u64>(count: u64) -> Result<Sides> {
    let (folder, keys) = (tempfile::tempdir()?, Keys::new(count));

    let store = kv_sqlite::Builder::from_path(folder.path().join("ours.db"));
    let scoped = store.open().await?.cluster();
    keys.fill(&scoped).await?;
    let ours = workloads::put::<TASKS>(scoped, keys.clone());

    let writer = bare_writer(&folder.path().join("peer.db"), keys)?;
    let peer = Side::operations(TASKS, async move |number| {
        let (reply, answer) = oneshot::channel();
        writer.send((number, reply))?;
        answer.await??;
        Ok(())
    });
    Ok(Sides::new(ours, peer).keeping(folder))
}

type BarePut = (u64, oneshot::Sender<rusqlite::Result<usize>>);

/// How async programs use SQLite: a thread that owns the connection. Each put is one prepared
/// upsert into a plain table, with no revision, deadline or event.
fn bare_writer(path: &Path, keys: Keys) -> Result<mpsc::Sender<BarePut>> {
    let mut connection = Connection::open(path)?;
    connection.execute_batch(concat!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;",
        "PRAGMA cache_size = -32768; PRAGMA journal_size_limit = 16777216;",
        "CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;",
    ))?;
    let filling = connection.transaction()?;
    for key in keys.sorted() {
        filling.prepare_cached(UPSERT)?.execute((key, VALUE))?;
    }
    filling.commit()?;

    let (puts, queue) = mpsc::channel::<BarePut>();
    std::thread::spawn(move || -> Result<()> {
        let mut upsert = connection.prepare(UPSERT)?;
        for (number, reply) in queue {
            let _ = reply.send(upsert.execute((keys.pick(number), value(number))));
        }
        Ok(())
    });
    Ok(puts)
}
