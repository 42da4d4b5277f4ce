//! One connection, and the blocking calls made on it.

use crate::bucket_row::BucketRow;
use crate::companions::Companions;
use crate::failure::{Failure, Fallible};
use crate::ledger::Ledger;
use crate::room::Room;
use crate::schema::{self, Format};
use crate::shared::Shared;
use crate::{entries, trim};
use kv_core::{Access, Bucket, Error, ErrorKind, Timestamp};
use rusqlite::Connection;
use std::sync::Arc;
use std::time::Instant;

/// How many overdue entries one transaction removes, and so how long it keeps other writers waiting.
pub(crate) const SWEEP_ENTRIES: usize = 256;
/// How long a log, in pages, a handle accepts from earlier processes.
const INHERITED_LOG_PAGES: i64 = 512;

pub(crate) struct Session {
    pub(crate) connection: Connection,
    pub(crate) shared: Arc<Shared>,
    pub(crate) companions: Companions,
    /// It is dropped after the connection, whose closing frees the room of the log.
    pub(crate) room: Room,
}

impl Session {
    pub(crate) fn new(connection: Connection, shared: Arc<Shared>) -> Self {
        Self {
            companions: Companions::of(&connection),
            room: Room::beside(&connection),
            connection,
            shared,
        }
    }

    /// Runs `read` on one snapshot of the file.
    pub(crate) fn read<T>(
        &self,
        deadline: Instant,
        read: impl Fn(&Connection, &Bucket) -> Fallible<T>,
    ) -> Fallible<T> {
        self.shared.patiently(deadline, || {
            let needs_its_own = self.connection.is_autocommit();
            let _snapshot = needs_its_own.then(|| self.begin("BEGIN")).transpose()?;
            read(&self.connection, &self.shared.bucket)
        })
    }

    /// Lets every [`Self::read`] in `reads` use one snapshot, since taking it costs more than a get.
    ///
    /// If that fails, each read tries for itself and reports why.
    pub(crate) fn sharing_a_snapshot(&self, reads: impl FnOnce()) {
        let _snapshot = self.begin("BEGIN");
        reads();
    }

    /// Runs `write` under the file's write lock, and commits unless it fails.
    pub(crate) fn write<T>(
        &self,
        deadline: Instant,
        write: impl FnOnce(&Connection) -> Fallible<T>,
    ) -> Fallible<T> {
        self.companions.check(&self.connection)?;
        let (_lock, format) =
            (self.shared).patiently(deadline, || self.begin("BEGIN IMMEDIATE"))?;
        if format == Format::One {
            // Converting would shut out the earlier release, which a mere reader must not do.
            if self.shared.access == Access::ReadOnly {
                return Err(Error::new(ErrorKind::ReadOnly, "it is open for reading").into());
            }
            schema::convert(&self.connection)?;
        }
        let result = write(&self.connection)?;
        self.room.claim(&self.connection)?;
        // Outside WAL mode, as in a database in memory, a commit can wait for readers.
        let committed = self.shared.patiently(deadline, || self.execute("COMMIT"));
        committed.map_err(Failure::in_commit)?;
        self.shared.committed.notify_waiters();
        Ok(result)
    }

    /// Like [`Self::write`], for changes to the bucket. It creates the bucket if it is missing.
    pub(crate) fn transact<T>(
        &self,
        deadline: Instant,
        change: impl FnOnce(&mut Ledger<'_>) -> Fallible<T>,
    ) -> Fallible<T> {
        let (result, bucket) = self.write(deadline, |connection| {
            let mut ledger = Ledger::new(connection, &self.shared)?;
            Ok((change(&mut ledger)?, ledger.finish()?))
        })?;
        self.shared.saw(&bucket);
        Ok(result)
    }

    /// Removes the longest overdue entries, and says how many. If none was due by `time`, it takes
    /// no lock and removes none.
    pub(crate) fn sweep(&self, deadline: Instant, time: Timestamp) -> Fallible<u64> {
        let any_overdue =
            |connection: &_, bucket: &_| entries::any_overdue(connection, bucket, time);
        if !self.read(deadline, any_overdue)? {
            return Ok(0);
        }
        self.transact(deadline, |ledger| ledger.sweep(SWEEP_ENTRIES))
    }

    /// Trims a history that is a step or more past its bounds, and says by how many events.
    pub(crate) fn trim_surplus(&self, deadline: Instant) -> Fallible<u64> {
        match self.read(deadline, BucketRow::find)? {
            Some(bucket) if trim::surplus(&bucket) != [0, 0] => {
                self.transact(deadline, |ledger| ledger.trim())
            }
            _ => Ok(0),
        }
    }

    /// Copies the write-ahead log into the file if it is long, so that the next write starts it anew.
    ///
    /// SQLite does so after a commit, but forgets once no process has the file open. Processes that
    /// each write once and exit without closing would lengthen the log for ever.
    pub(crate) fn fold_inherited_log(&self) -> Fallible<()> {
        let backlog = |row: &rusqlite::Row<'_>| Ok(row.get::<_, i64>(1)? - row.get::<_, i64>(2)?);
        let count = "PRAGMA wal_checkpoint(NOOP)";
        if self.connection.query_row(count, [], backlog)? > INHERITED_LOG_PAGES {
            (self.connection).execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
        }
        Ok(())
    }

    fn begin(&self, statement: &str) -> Fallible<(Rollback<'_>, Format)> {
        self.execute(statement)?;
        let rollback = Rollback(self);
        // A newer release may have converted the file since it was opened.
        let format = schema::format(&self.connection)?;
        #[cfg(unix)]
        crate::file::check_in_place(&self.connection)?;
        Ok((rollback, format))
    }

    fn execute(&self, statement: &str) -> Fallible<()> {
        self.connection.prepare_cached(statement)?.execute([])?;
        Ok(())
    }
}

/// Ends a transaction that was not committed.
struct Rollback<'s>(&'s Session);

impl Drop for Rollback<'_> {
    fn drop(&mut self) {
        if !self.0.connection.is_autocommit()
            && let Err(failure) = self.0.execute("ROLLBACK")
        {
            tracing::warn!(target: "kv_sqlite", ?failure, "a rollback failed");
        }
    }
}
