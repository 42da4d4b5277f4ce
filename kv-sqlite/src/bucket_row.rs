//! The `buckets` table.

use crate::column::{Unsigned, time, unsigned};
use crate::failure::{Failure, Fallible};
use kv_core::backend::Position;
use kv_core::{Bucket, Error, HistoryLimits, StoreId, Timestamp};
use rusqlite::{Connection, OptionalExtension};

/// A bucket's identity, and the extent of its history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BucketRow {
    pub(crate) number: i64,
    pub(crate) epoch: StoreId,
    pub(crate) revision: u64,
    pub(crate) revision_time: Timestamp,
    pub(crate) trimmed: u64,
    pub(crate) trimmed_time: Timestamp,
    pub(crate) history_bytes: u64,
    pub(crate) limits: HistoryLimits,
}

impl BucketRow {
    pub(crate) fn find(connection: &Connection, name: &Bucket) -> Fallible<Option<Self>> {
        let mut query = connection.prepare_cached(
            "SELECT number, epoch, revision, revision_time, trimmed, trimmed_time, history_bytes,
                    max_events, max_bytes
             FROM buckets WHERE name = ?",
        )?;
        let found = query.query_row([name.as_str()], |row| {
            Ok(Self {
                number: row.get(0)?,
                epoch: StoreId::new(row.get::<_, i64>(1)? as u64),
                revision: unsigned(row, 2)?,
                revision_time: time(row, 3)?,
                trimmed: unsigned(row, 4)?,
                trimmed_time: time(row, 5)?,
                history_bytes: unsigned(row, 6)?,
                limits: HistoryLimits::new(unsigned(row, 7)?, unsigned(row, 8)?),
            })
        });
        Ok(found.optional()?)
    }

    /// The row of a bucket that a watch follows.
    pub(crate) fn watched(connection: &Connection, name: &Bucket) -> Fallible<Self> {
        let row = Self::find(connection, name)?;
        Ok(row.ok_or_else(|| Error::lagged("the bucket was destroyed"))?)
    }

    pub(crate) fn find_or_create(connection: &Connection, name: &Bucket) -> Fallible<Self> {
        if let Some(row) = Self::find(connection, name)? {
            return Ok(row);
        }
        let limits = HistoryLimits::default();
        connection.execute(
            "INSERT INTO buckets
             SELECT NULL, ?, ?, revision_floor, 0, revision_floor, 0, 0, ?, ? FROM file",
            (
                name.as_str(),
                StoreId::random().get() as i64,
                Unsigned(limits.events()),
                Unsigned(limits.bytes()),
            ),
        )?;
        Self::find(connection, name)?.ok_or_else(|| Failure::damaged("table `file` is empty"))
    }

    pub(crate) fn save(&self, connection: &Connection) -> Fallible<()> {
        let mut update = connection.prepare_cached(
            "UPDATE buckets
             SET revision = ?, revision_time = ?, trimmed = ?, trimmed_time = ?, history_bytes = ?,
                 max_events = ?, max_bytes = ?
             WHERE number = ?",
        )?;
        update.execute((
            Unsigned(self.revision),
            Unsigned::from(self.revision_time),
            Unsigned(self.trimmed),
            Unsigned::from(self.trimmed_time),
            Unsigned(self.history_bytes),
            Unsigned(self.limits.events()),
            Unsigned(self.limits.bytes()),
            self.number,
        ))?;
        Ok(())
    }

    /// Removes the bucket with its entries and history.
    pub(crate) fn destroy(&self, connection: &Connection) -> Fallible<()> {
        let raise_floor = "UPDATE file SET revision_floor = max(revision_floor, ?)";
        connection.execute(raise_floor, [Unsigned(self.revision)])?;
        connection.execute("DELETE FROM entries WHERE bucket = ?", [self.number])?;
        connection.execute("DELETE FROM history WHERE bucket = ?", [self.number])?;
        connection.execute("DELETE FROM buckets WHERE number = ?", [self.number])?;
        Ok(())
    }

    /// The place just after the event with this revision and time.
    ///
    /// A power loss or a restored backup lets revisions be used again. A byte of the time tells a
    /// cursor into the lost events from one into those that took their place.
    pub(crate) fn position(&self, revision: u64, time: Timestamp) -> Position {
        Position::new(self.epoch, revision, time.as_micros() as u8)
    }

    pub(crate) fn head(&self) -> Position {
        self.position(self.revision, self.revision_time)
    }

    pub(crate) fn history_events(&self) -> u64 {
        self.revision.saturating_sub(self.trimmed)
    }
}
