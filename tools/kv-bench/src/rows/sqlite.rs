//! kv-sqlite beside rusqlite with one transaction for each put.

use super::workloads::{self, value};
use crate::data::{Keys, VALUE};
use crate::harness::{Row, Side, Sides};
use anyhow::Result;
use rusqlite::Connection;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use tokio::sync::oneshot;

const KEYS: u64 = 100_000;
/// Long enough for a writer to pay for its checkpoints in every round.
pub(super) const SPANS_CHECKPOINTS: Duration = Duration::from_millis(700);

/// kv-sqlite's own pragmas, less its incremental vacuum, which would only slow the peer.
const SCHEMA: &str = "
    PRAGMA page_size = 1024;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -32768;
    PRAGMA wal_autocheckpoint = 16384;
    PRAGMA journal_size_limit = 33554432;
    CREATE TABLE entries (key TEXT PRIMARY KEY, revision INTEGER, value BLOB) WITHOUT ROWID;
    CREATE TABLE events (revision INTEGER PRIMARY KEY, key TEXT, value BLOB, old_value BLOB);";

const UPSERT: &str = "
    INSERT INTO entries VALUES (?1, last_insert_rowid(), ?2)
    ON CONFLICT (key) DO UPDATE SET revision = excluded.revision, value = ?2";

const APPEND_EVENT: &str =
    "INSERT INTO events VALUES (NULL, ?1, ?2, (SELECT value FROM entries WHERE key = ?1))";

type Put = fn(&Connection, &str, &[u8]) -> rusqlite::Result<()>;

pub(super) fn rows() -> Vec<Row> {
    let (work, with_event, bare) = (
        "put, 100k keys",
        "one transaction per put, with its event",
        "bare upsert, no event",
    );
    let rows = [
        Row::new("sqlite-put-c64", work, with_event, async || {
            put::<64>(put_with_event).await
        })
        .target(2.0, 8.0),
        Row::new("sqlite-put-c1", work, with_event, async || {
            put::<1>(put_with_event).await
        }),
        Row::new("sqlite-put-bare-c64", work, bare, async || {
            put::<64>(upsert).await
        }),
    ];
    rows.map(|row| row.rounds(5).round(SPANS_CHECKPOINTS))
        .into()
}

fn upsert(connection: &Connection, key: &str, value: &[u8]) -> rusqlite::Result<()> {
    connection.prepare_cached(UPSERT)?.execute((key, value))?;
    Ok(())
}

/// The least that gives a put a revision and an event. It keeps no times, and trims no history.
fn put_with_event(connection: &Connection, key: &str, value: &[u8]) -> rusqlite::Result<()> {
    connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    connection
        .prepare_cached(APPEND_EVENT)?
        .execute((key, value))?;
    upsert(connection, key, value)?;
    connection.prepare_cached("COMMIT")?.execute([])?;
    Ok(())
}

async fn put<const TASKS: u64>(peer_put: Put) -> Result<Sides> {
    let (folder, keys) = (tempfile::tempdir()?, Keys::new(KEYS));

    let store = kv_sqlite::Builder::from_path(folder.path().join("ours.db"));
    let store = store.synchronous(kv_sqlite::Synchronous::Normal);
    let scoped = store.open().await?.cluster();
    keys.fill(&scoped).await?;
    let ours = workloads::put::<TASKS>(scoped, keys.clone());

    let writer = start_writer(&folder.path().join("peer.db"), keys, peer_put)?;
    let peer = Side::operations(TASKS, async move |number| {
        let (reply, answer) = oneshot::channel();
        writer.send((number, reply))?;
        Ok(answer.await??)
    });
    Ok(Sides::new(ours, peer).keeping(folder))
}

type Request = (u64, oneshot::Sender<rusqlite::Result<()>>);

/// How async programs use SQLite: a thread that owns the connection.
fn start_writer(path: &Path, keys: Keys, put: Put) -> Result<mpsc::Sender<Request>> {
    let mut connection = Connection::open(path)?;
    connection.execute_batch(SCHEMA)?;
    let filling = connection.transaction()?;
    for key in keys.sorted() {
        upsert(&filling, &key, VALUE)?;
    }
    filling.commit()?;

    let (requests, queue) = mpsc::channel::<Request>();
    std::thread::spawn(move || {
        for (number, reply) in queue {
            let _ = reply.send(put(&connection, keys.pick(number), &value(number)));
        }
    });
    Ok(requests)
}
