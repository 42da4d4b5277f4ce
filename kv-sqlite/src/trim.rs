//! Keeps a history within its bounds, sparing what checkpoints have yet to read.

use crate::bucket_row::BucketRow;
use crate::column::{Unsigned, time, unsigned};
use crate::failure::Fallible;
use kv_core::HistoryLimits;
use kv_core::backend::{Detail, Scan, checkpoints};
use rusqlite::Connection;
use std::collections::BTreeSet;

/// The most that one commit trims, since a checkpoint that catches up can let go of far more.
const MOST_CHUNKS: usize = 2048;
const MOST_BYTES: u64 = 8 << 20;

/// How many steps this much is. A history may outgrow its bounds by one, and a chunk ends at one.
pub(crate) fn steps(limits: HistoryLimits, events: u64, bytes: u64) -> [u64; 2] {
    [
        events / ((limits.events() / 8).min(512) + 1),
        bytes / ((limits.bytes() / 8).min(256 << 10) + 1),
    ]
}

/// By how many steps the history is past its bounds.
pub(crate) fn surplus(bucket: &BucketRow) -> [u64; 2] {
    let events = bucket.history_events.saturating_sub(bucket.limits.events());
    let bytes = bucket.history_bytes.saturating_sub(bucket.limits.bytes());
    steps(bucket.limits, events, bytes)
}

/// Removes chunks that lie wholly past a bound, and counts their events.
pub(crate) fn to_bounds(connection: &Connection, bucket: &mut BucketRow) -> Fallible<u64> {
    let (holds, limits) = (holds(connection, bucket)?, bucket.limits);
    remove_while(connection, bucket, |bucket, last_revision, left| {
        let mut waiting = holds.range(bucket.trimmed..last_revision.max(bucket.trimmed));
        let limits = waiting.next().map_or(limits, |_| limits.held());
        left.events >= limits.events() || left.bytes >= limits.bytes()
    })
}

/// Removes the oldest chunks whatever the bounds, until they have made `bytes` of room.
pub(crate) fn for_room(
    connection: &Connection,
    bucket: &mut BucketRow,
    bytes: u64,
) -> Fallible<u64> {
    let target = bucket.history_bytes.saturating_sub(bytes);
    remove_while(connection, bucket, |it, _, _| it.history_bytes > target)
}

/// Removes some of the events up to this revision, whatever holds them, and counts them.
pub(crate) fn through(
    connection: &Connection,
    bucket: &mut BucketRow,
    revision: u64,
) -> Fallible<u64> {
    remove_while(connection, bucket, |it, _, _| it.trimmed < revision)
}

/// What the history would hold without its oldest chunk.
struct Left {
    events: u64,
    bytes: u64,
}

fn remove_while(
    connection: &Connection,
    bucket: &mut BucketRow,
    may_go: impl Fn(&BucketRow, u64, &Left) -> bool,
) -> Fallible<u64> {
    let (events_before, bytes_before) = (bucket.history_events, bucket.history_bytes);
    let mut query = connection.prepare_cached(
        "SELECT last_revision, bytes, time, count FROM history WHERE bucket = ?
         ORDER BY last_revision",
    )?;
    let mut rows = query.query([bucket.number])?;
    let mut chunks = 0;
    while chunks < MOST_CHUNKS
        && bytes_before - bucket.history_bytes < MOST_BYTES
        && let Some(row) = rows.next()?
    {
        let last_revision = unsigned(row, 0)?;
        let consecutive = last_revision.saturating_sub(bucket.trimmed);
        let count = row.get::<_, Option<Unsigned>>(3)?;
        let left = Left {
            events: (bucket.history_events).saturating_sub(count.map_or(consecutive, |it| it.0)),
            bytes: bucket.history_bytes.saturating_sub(unsigned(row, 1)?),
        };
        if !may_go(bucket, last_revision, &left) {
            break;
        }
        (bucket.history_events, bucket.history_bytes) = (left.events, left.bytes);
        (bucket.trimmed, bucket.trimmed_time) = (last_revision, time(row, 2)?);
        chunks += 1;
    }
    drop(rows);
    let delete = "DELETE FROM history WHERE bucket = ? AND last_revision <= ?";
    let mut delete = connection.prepare_cached(delete)?;
    delete.execute((bucket.number, Unsigned(bucket.trimmed)))?;
    Ok(events_before - bucket.history_events)
}

/// The revisions at which the bucket's checkpoints stand.
fn holds(connection: &Connection, bucket: &BucketRow) -> Fallible<BTreeSet<u64>> {
    let addresses = Scan::of_scope(checkpoints::scope(), "", Detail::Values).addresses();
    let mut query = connection.prepare_cached(
        "SELECT value FROM entries WHERE bucket = ? AND address >= ? AND address < ?",
    )?;
    let mut rows = query.query((bucket.number, addresses.start, addresses.end))?;
    let mut holds = BTreeSet::new();
    while let Some(row) = rows.next()? {
        if let Some(cursor) = checkpoints::cursor(row.get_ref(0)?.as_blob()?)
            && let [position] = cursor.positions()
            && position.epoch() == bucket.epoch
        {
            holds.insert(position.sequence());
        }
    }
    Ok(holds)
}
