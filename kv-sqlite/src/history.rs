//! The `history` table: adding to it, and reading it.

use crate::bucket_row::BucketRow;
use crate::chunk::{Chunk, Record, unpack};
use crate::column::{Unsigned, time, unsigned};
use crate::entries::split_address;
use crate::failure::{Failure, Fallible};
use crate::schema::Format;
use kv_core::backend::{Extent, LogPage, Position, Wanted};
use kv_core::{Error, Revision, Timestamp};
use rusqlite::Connection;

const PAGE_EVENTS: usize = 1024;
const PAGE_BYTES: usize = 1 << 20;

/// Stores a chunk that ends at `last_revision`, and moves the bucket's head there.
pub(crate) fn append(
    connection: &Connection,
    bucket: &mut BucketRow,
    last_revision: u64,
    time: Timestamp,
    chunk: &Chunk,
) -> Fallible<()> {
    let mut insert =
        connection.prepare_cached("INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    insert.execute((
        bucket.number,
        Unsigned(last_revision),
        Unsigned::from(time),
        Unsigned(chunk.bytes),
        &chunk.packed,
        Unsigned(bucket.revision),
        Unsigned(chunk.events),
        chunk.outline()?,
    ))?;
    (bucket.revision, bucket.revision_time) = (last_revision, time);
    bucket.history_events += chunk.events;
    bucket.history_bytes += chunk.bytes;
    Ok(())
}

/// The next events after a position. `bucket` must have been read in the same transaction.
pub(crate) fn read(
    connection: &Connection,
    bucket: &BucketRow,
    after: Position,
    wanted: &Wanted,
) -> Fallible<LogPage> {
    check_position(connection, bucket, after)?;
    let mut page = LogPage::new(after);
    let mut query = connection.prepare_cached(match bucket.format {
        Format::One => {
            "SELECT last_revision, time, events, NULL, NULL FROM history
             WHERE bucket = ? AND last_revision > ? ORDER BY last_revision"
        }
        Format::Two => {
            "SELECT last_revision, time, coalesce(outline, events), previous,
                    iif(outline NOTNULL, id, NULL)
             FROM history WHERE bucket = ? AND last_revision > ? ORDER BY last_revision"
        }
    })?;
    let mut rows = query.query((bucket.number, Unsigned(after.sequence())))?;
    let (mut events, mut bytes) = (0, 0);
    while page.end().sequence() < bucket.revision && events < PAGE_EVENTS && bytes < PAGE_BYTES {
        let row = rows.next()?.ok_or_else(gap)?;
        let (last, time) = (unsigned(row, 0)?, time(row, 1)?);
        let packed = row.get_ref(2)?.as_blob()?;
        let whole: Vec<u8>;
        let mut records = unpack(packed)?;
        // An outline does for a chunk that nobody wants. A watch may begin at any moment, so the
        // choice is made once.
        let is_wanted = records.iter().map(|record| is_wanted(record, wanted));
        let is_wanted = is_wanted.collect::<Fallible<Vec<_>>>()?;
        if let Some(id) = row.get::<_, Option<i64>>(4)?
            && is_wanted.contains(&true)
        {
            let mut query = connection.prepare_cached("SELECT events FROM history WHERE id = ?")?;
            whole = query.query_row([id], |row| row.get(0))?;
            records = unpack(&whole)?;
            bytes += whole.len();
        }
        (events, bytes) = (events + records.len(), bytes + packed.len());

        let before = last.checked_sub(records.len() as u64).ok_or_else(gap)?;
        let previous = row.get::<_, Option<Unsigned>>(3)?.map_or(before, |it| it.0);
        let at = page.end().sequence();
        if at != previous && at <= before || records.len() != is_wanted.len() || before == last {
            return Err(gap());
        }
        let unread = (before + 1..).zip(records.into_iter().zip(is_wanted));
        for (revision, (record, is_wanted)) in unread.filter(|(revision, _)| *revision > at) {
            let position = bucket.position(revision, time);
            if is_wanted {
                page.push(position, record.to_change(Revision::new(revision), time)?);
            } else {
                let (scope, key) = split_address(record.address)?;
                page.pass_over(position, scope, key);
            }
            if record.continues {
                page.continue_commit();
            }
        }
    }
    Ok(page)
}

fn is_wanted(record: &Record<'_>, wanted: &Wanted) -> Fallible<bool> {
    let (scope, key) = split_address(record.address)?;
    Ok(wanted.matches(&scope, key))
}

/// Makes sure that the history passes through this position.
fn check_position(connection: &Connection, bucket: &BucketRow, position: Position) -> Fallible<()> {
    Extent::new(bucket.epoch, bucket.trimmed, bucket.revision).check(position)?;
    let revision = position.sequence();
    let written_at = if revision == bucket.trimmed {
        Some(bucket.trimmed_time)
    } else if revision == bucket.revision {
        Some(bucket.revision_time)
    } else {
        time_of_event(connection, bucket, revision)?
    };
    if written_at.map(|time| bucket.position(revision, time)) != Some(position) {
        let cause = "the cursor is from writes that were lost when the store was rolled back";
        return Err(Error::lagged(cause).into());
    }
    Ok(())
}

/// When the event with this revision was, unless the revision lies between two chunks.
fn time_of_event(
    connection: &Connection,
    bucket: &BucketRow,
    revision: u64,
) -> Fallible<Option<Timestamp>> {
    let mut query = connection.prepare_cached(match bucket.format {
        Format::One => {
            "SELECT time, TRUE FROM history WHERE bucket = ?1 AND last_revision >= ?2
             ORDER BY last_revision"
        }
        Format::Two => {
            "SELECT time, count ISNULL OR last_revision - count < ?2 FROM history
             WHERE bucket = ?1 AND last_revision >= ?2 ORDER BY last_revision"
        }
    })?;
    let mut rows = query.query((bucket.number, Unsigned(revision)))?;
    let row = rows.next()?.ok_or_else(gap)?;
    Ok(row.get::<_, bool>(1)?.then_some(time(row, 0)?))
}

fn gap() -> Failure {
    Failure::damaged("events are missing from the history")
}
