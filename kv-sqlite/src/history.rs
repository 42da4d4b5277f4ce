//! The `history` table.

use crate::bucket_row::BucketRow;
use crate::chunk::{Chunk, unpack};
use crate::column::{Unsigned, time, unsigned};
use crate::failure::{Failure, Fallible};
use kv_core::backend::{LogPage, Position};
use kv_core::{Error, HistoryLimits, Revision, Timestamp};
use rusqlite::Connection;

const PAGE_EVENTS: u64 = 1024;
const PAGE_BYTES: usize = 1 << 20;

/// Whether this much is a step: how far a history may outgrow its bounds, and the most in a chunk.
pub(crate) fn is_a_step(limits: HistoryLimits, events: u64, bytes: u64) -> bool {
    events > (limits.events() / 8).min(512) || bytes > (limits.bytes() / 8).min(256 << 10)
}

/// Stores a chunk that ends at the bucket's revision.
pub(crate) fn append(
    connection: &Connection,
    bucket: &mut BucketRow,
    time: Timestamp,
    chunk: &Chunk,
) -> Fallible<()> {
    let mut insert =
        connection.prepare_cached("INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?)")?;
    insert.execute((
        bucket.number,
        Unsigned(bucket.revision),
        Unsigned::from(time),
        Unsigned(chunk.bytes),
        &chunk.packed,
    ))?;
    bucket.revision_time = time;
    bucket.history_bytes += chunk.bytes;
    Ok(())
}

pub(crate) fn is_due_a_trim(bucket: &BucketRow) -> bool {
    let limits = bucket.limits;
    let surplus_events = bucket.history_events().saturating_sub(limits.events());
    let surplus_bytes = bucket.history_bytes.saturating_sub(limits.bytes());
    is_a_step(limits, surplus_events, surplus_bytes)
}

/// Removes the chunks that lie wholly past a bound, and counts their events.
pub(crate) fn trim(connection: &Connection, bucket: &mut BucketRow) -> Fallible<u64> {
    let before = bucket.trimmed;
    let mut query = connection.prepare_cached(
        "SELECT last_revision, bytes, time FROM history WHERE bucket = ? ORDER BY last_revision",
    )?;
    let mut rows = query.query([bucket.number])?;
    while let Some(row) = rows.next()? {
        let last_revision = unsigned(row, 0)?;
        let bytes_left = bucket.history_bytes.saturating_sub(unsigned(row, 1)?);
        let events_left = bucket.revision.saturating_sub(last_revision);
        if events_left < bucket.limits.events() && bytes_left < bucket.limits.bytes() {
            break;
        }
        (bucket.trimmed, bucket.history_bytes) = (last_revision, bytes_left);
        bucket.trimmed_time = time(row, 2)?;
    }
    drop(rows);
    let delete = "DELETE FROM history WHERE bucket = ? AND last_revision <= ?";
    let mut delete = connection.prepare_cached(delete)?;
    delete.execute((bucket.number, Unsigned(bucket.trimmed)))?;
    Ok(bucket.trimmed.saturating_sub(before))
}

/// The next events after a position. `bucket` must have been read in the same transaction.
pub(crate) fn read(
    connection: &Connection,
    bucket: &BucketRow,
    after: Position,
) -> Fallible<LogPage> {
    check_position(connection, bucket, after)?;
    let start = after.sequence();
    let mut page = LogPage::new(after);
    let mut query = connection.prepare_cached(
        "SELECT last_revision, time, events FROM history
         WHERE bucket = ? AND last_revision > ? ORDER BY last_revision",
    )?;
    let mut rows = query.query((bucket.number, Unsigned(start)))?;
    let (mut revision, mut bytes) = (start, 0);
    while revision < bucket.revision && revision - start < PAGE_EVENTS && bytes < PAGE_BYTES {
        let row = rows.next()?.ok_or_else(gap)?;
        let time = time(row, 1)?;
        let packed = row.get_ref(2)?.as_blob()?;
        let records = unpack(packed)?;
        let unread = unsigned(row, 0)?.checked_sub(revision).ok_or_else(gap)?;
        let seen = (records.len() as u64).checked_sub(unread).ok_or_else(gap)?;
        for record in records.into_iter().skip(seen as usize) {
            revision += 1;
            let change = record.to_change(Revision::new(revision), time)?;
            page.push(bucket.position(revision, time), change);
        }
        bytes += packed.len();
    }
    Ok(page)
}

/// Makes sure that the history passes through this position.
fn check_position(connection: &Connection, bucket: &BucketRow, position: Position) -> Fallible<()> {
    let foreign = || {
        let cause = "the cursor is from another store, or this one was wiped or rolled back";
        Err(Error::lagged(cause).into())
    };
    let revision = position.sequence();
    let written_at = if position.epoch() != bucket.epoch || revision > bucket.revision {
        return foreign();
    } else if revision < bucket.trimmed {
        return Err(Error::lagged("the events after the cursor have left the history").into());
    } else if revision == bucket.trimmed {
        bucket.trimmed_time
    } else if revision == bucket.revision {
        bucket.revision_time
    } else {
        let mut query = connection.prepare_cached(
            "SELECT time FROM history WHERE bucket = ? AND last_revision >= ?
             ORDER BY last_revision",
        )?;
        let mut rows = query.query((bucket.number, Unsigned(revision)))?;
        time(rows.next()?.ok_or_else(gap)?, 0)?
    };
    if position != bucket.position(revision, written_at) {
        return foreign();
    }
    Ok(())
}

fn gap() -> Failure {
    Failure::damaged("events are missing from the history")
}
