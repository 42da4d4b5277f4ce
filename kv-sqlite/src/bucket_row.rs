//! The `buckets` table.

use crate::clock::ClockRecord;
use crate::column::{Unsigned, duration, time, unsigned};
use crate::failure::{Failure, Fallible};
use crate::schema::Format;
use kv_core::backend::Position;
use kv_core::{Bucket, Error, HistoryLimits, StoreId, Timestamp};
use rusqlite::{Connection, OptionalExtension, Row};

/// How many columns the table has in format 1, which is read as it is until the first write.
const FORMAT_1_COLUMNS: usize = 10;

/// A bucket's identity, and the extent of its history.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct BucketRow {
    pub(crate) format: Format,
    pub(crate) number: i64,
    pub(crate) epoch: StoreId,
    /// Of the newest event.
    pub(crate) revision: u64,
    pub(crate) revision_time: Timestamp,
    pub(crate) trimmed: u64,
    pub(crate) trimmed_time: Timestamp,
    pub(crate) history_bytes: u64,
    pub(crate) limits: HistoryLimits,
    /// The highest revision given out. A checkpoint takes one without making an event.
    pub(crate) issued: u64,
    pub(crate) history_events: u64,
    pub(crate) clock: ClockRecord,
}

impl BucketRow {
    pub(crate) fn find(connection: &Connection, name: &Bucket) -> Fallible<Option<Self>> {
        let mut query = connection.prepare_cached("SELECT * FROM buckets WHERE name = ?")?;
        Ok(query.query_row([name.as_str()], Self::read).optional()?)
    }

    pub(crate) fn names(connection: &Connection) -> Fallible<Vec<Bucket>> {
        let mut query = connection.prepare("SELECT name FROM buckets ORDER BY name")?;
        let names = query.query_map([], |row| row.get::<_, String>(0))?;
        names.map(|name| Ok(Bucket::new(name?)?)).collect()
    }

    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let mut bucket = Self {
            format: Format::One,
            number: row.get(0)?,
            epoch: StoreId::new(row.get::<_, i64>(2)? as u64),
            revision: unsigned(row, 3)?,
            revision_time: time(row, 4)?,
            trimmed: unsigned(row, 5)?,
            trimmed_time: time(row, 6)?,
            history_bytes: unsigned(row, 7)?,
            limits: HistoryLimits::new(unsigned(row, 8)?, unsigned(row, 9)?),
            issued: 0,
            history_events: 0,
            clock: ClockRecord::default(),
        };
        if row.as_ref().column_count() > FORMAT_1_COLUMNS {
            bucket.format = Format::Two;
            bucket.issued = unsigned(row, 10)?;
            bucket.history_events = unsigned(row, 11)?;
            bucket.clock = ClockRecord {
                boot: row.get(12)?,
                boot_time: duration(row, 13)?,
                written_uptime: duration(row, 14)?,
                unsynced: row.get(15)?,
                restarted: row.get(16)?,
                stepped_uptime: duration(row, 17)?,
                stepped_by: duration(row, 18)?,
            };
        }
        Ok(bucket)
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
            "INSERT INTO buckets (name, epoch, revision, revision_time, trimmed, trimmed_time,
                                  history_bytes, max_events, max_bytes, issued)
             SELECT ?, ?, revision_floor, 0, revision_floor, 0, 0, ?, ?, revision_floor FROM file",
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
                 max_events = ?, max_bytes = ?, issued = ?, history_events = ?, boot = ?,
                 boot_time = ?, written_uptime = ?, unsynced = ?, restarted = ?,
                 stepped_uptime = ?, stepped_by = ?
             WHERE number = ?",
        )?;
        update.execute(rusqlite::params![
            Unsigned(self.revision),
            Unsigned::from(self.revision_time),
            Unsigned(self.trimmed),
            Unsigned::from(self.trimmed_time),
            Unsigned(self.history_bytes),
            Unsigned(self.limits.events()),
            Unsigned(self.limits.bytes()),
            Unsigned(self.issued),
            Unsigned(self.history_events),
            self.clock.boot,
            Unsigned::from(self.clock.boot_time),
            Unsigned::from(self.clock.written_uptime),
            self.clock.unsynced,
            self.clock.restarted,
            Unsigned::from(self.clock.stepped_uptime),
            Unsigned::from(self.clock.stepped_by),
            self.number,
        ])?;
        Ok(())
    }

    /// Removes the bucket with its entries and history.
    pub(crate) fn destroy(&self, connection: &Connection) -> Fallible<()> {
        let raise_floor = "UPDATE file SET revision_floor = max(revision_floor, ?)";
        connection.execute(raise_floor, [Unsigned(self.issued)])?;
        connection.execute("DELETE FROM entries WHERE bucket = ?", [self.number])?;
        connection.execute("DELETE FROM history WHERE bucket = ?", [self.number])?;
        connection.execute("DELETE FROM buckets WHERE number = ?", [self.number])?;
        Ok(())
    }

    /// The place just after the event with this revision and time.
    ///
    /// Format 1 gave revisions out again after a restored backup. A byte of the time tells a cursor
    /// into the lost events from one into those that took their place.
    pub(crate) fn position(&self, revision: u64, time: Timestamp) -> Position {
        Position::new(self.epoch, revision, time.as_micros() & 0xff)
    }

    pub(crate) fn head(&self) -> Position {
        self.position(self.revision, self.revision_time)
    }
}
