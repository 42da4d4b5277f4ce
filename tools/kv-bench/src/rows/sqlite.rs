//! kv-sqlite beside rusqlite with one transaction for each put.

use super::at_other_sizes;
use super::workloads::{self, KEYS};
use crate::data::{Data, VALUE_BYTES};
use crate::deployment::{BackendKind, Disk};
use crate::harness::{Row, Sides, operations};
use anyhow::{Context, Result};
use rusqlite::Connection;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use tokio::sync::oneshot;

/// Long enough for a writer to pay for its checkpoints in every round.
pub(super) const SPANS_CHECKPOINTS: Duration = Duration::from_millis(700);

/// kv-sqlite's own pragmas, less its incremental vacuum, which would only slow the peer.
const SCHEMA: &str = "
    PRAGMA page_size = 1024;
    PRAGMA journal_mode = WAL;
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

pub(super) fn rows() -> Vec<Row> {
    fn row<const TASKS: u64>(id: &str, work: &str, disk: Disk, bytes: usize) -> Row {
        let peer = "one transaction per put, with its event";
        let row = Row::new(id, work, peer, async move || {
            puts::<TASKS>(disk, bytes, 1).await
        });
        row.rounds(5).round(SPANS_CHECKPOINTS)
    }
    let synced = "put, synced";
    let mut rows = vec![
        row::<1>("sqlite-put-c1", synced, Disk::Synced, VALUE_BYTES).target(0.75, 1.0),
        row::<64>("sqlite-put-c64", synced, Disk::Synced, VALUE_BYTES).target(10.0, 30.0),
        row::<1>("sqlite-put-unsynced-c1", "put", Disk::Unsynced, VALUE_BYTES),
        row::<64>(
            "sqlite-put-unsynced-c64",
            "put",
            Disk::Unsynced,
            VALUE_BYTES,
        ),
    ];
    let (peer, set_up) = (
        "one transaction for all waiting puts, with their events",
        async || puts::<64>(Disk::Synced, VALUE_BYTES, 64).await,
    );
    let grouped = Row::new("sqlite-put-grouped-c64", synced, peer, set_up);
    rows.push(grouped.rounds(5).round(SPANS_CHECKPOINTS));
    rows.extend(at_other_sizes(
        "sqlite-put-c64",
        synced,
        |id, work, bytes| row::<64>(&id, &work, Disk::Synced, bytes),
    ));
    rows
}

fn upsert(connection: &Connection, key: &str, value: &[u8]) -> rusqlite::Result<()> {
    connection.prepare_cached(UPSERT)?.execute((key, value))?;
    Ok(())
}

/// The least that gives a put a revision and an event. It keeps no times, and trims no history.
fn put_with_event(connection: &Connection, key: &str, value: &[u8]) -> rusqlite::Result<()> {
    connection
        .prepare_cached(APPEND_EVENT)?
        .execute((key, value))?;
    upsert(connection, key, value)
}

/// The peer commits up to `group` puts together.
async fn puts<const TASKS: u64>(disk: Disk, bytes: usize, group: usize) -> Result<Sides> {
    let (folder, data) = (tempfile::tempdir()?, Data::with_values_of(bytes, KEYS));
    let writer = start_writer(&folder.path().join("peer.db"), disk, data.for_peer(), group)?;
    let peer = operations!(TASKS, async move |number| {
        let (reply, answer) = oneshot::channel();
        writer.send((number, reply))?;
        answer.await.context("the peer failed to commit")
    });
    let ours = workloads::on_new_store(BackendKind::Sqlite, disk, data, workloads::put::<TASKS>);
    Ok(Sides::new(ours.await?, peer).keeping(folder))
}

type Request = (u64, oneshot::Sender<()>);

/// How async programs use SQLite: a thread that owns the connection.
fn start_writer(
    path: &Path,
    disk: Disk,
    data: Data,
    group: usize,
) -> Result<mpsc::Sender<Request>> {
    let mut connection = Connection::open(path)?;
    connection.execute_batch(SCHEMA)?;
    let synchronous = match disk {
        Disk::Synced => "FULL",
        Disk::Unsynced => "NORMAL",
    };
    connection.pragma_update(None, "synchronous", synchronous)?;
    let filling = connection.transaction()?;
    for (key, value) in data.entries() {
        upsert(&filling, key, value)?;
    }
    filling.commit()?;

    let (requests, queue) = mpsc::channel::<Request>();
    std::thread::spawn(move || -> rusqlite::Result<()> {
        for first in &queue {
            let mut replies = Vec::new();
            connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
            for (number, reply) in [first].into_iter().chain(queue.try_iter()).take(group) {
                put_with_event(&connection, data.key(number), data.value(number))?;
                replies.push(reply);
            }
            connection.prepare_cached("COMMIT")?.execute([])?;
            replies.into_iter().for_each(|reply| _ = reply.send(()));
        }
        Ok(())
    });
    Ok(requests)
}
