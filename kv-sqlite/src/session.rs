//! One connection, and the blocking calls made on it.

use crate::bucket_row::BucketRow;
use crate::entries;
use crate::failure::{Failure, Fallible};
use crate::schema::{self, number};
use crate::transaction::Transaction;
use kv_core::{Bucket, StoreId, Timestamp};
use rusqlite::Connection;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use tokio::sync::Notify;

/// How many overdue entries one transaction removes, and so how long it keeps other writers waiting.
pub(crate) const SWEEP_ENTRIES: usize = 256;
/// How many free pages one transaction gives back to the file system.
const SHRINK_PAGES: i64 = 1024;
/// How long a log, in pages, a handle accepts from earlier processes.
const INHERITED_LOG_PAGES: i64 = 512;

/// What a handle's threads and tasks share.
pub(crate) struct Shared {
    pub(crate) path: String,
    pub(crate) bucket: Bucket,
    pub(crate) timeout: Duration,
    /// Wakes the watches' feed after this handle's own commits, ahead of its next poll.
    pub(crate) committed: Notify,
    pub(crate) tidy_is_queued: AtomicBool,
    epoch: AtomicU64,
    closing: AtomicBool,
}

impl Shared {
    pub(crate) fn new(path: String, bucket: Bucket, timeout: Duration) -> Self {
        Self {
            path,
            bucket,
            timeout,
            committed: Notify::new(),
            tidy_is_queued: AtomicBool::new(false),
            epoch: AtomicU64::new(0),
            closing: AtomicBool::new(false),
        }
    }

    pub(crate) fn epoch(&self) -> StoreId {
        StoreId::new(self.epoch.load(Ordering::Relaxed))
    }

    pub(crate) fn saw(&self, bucket: &BucketRow) {
        self.epoch.store(bucket.epoch.get(), Ordering::Relaxed);
    }

    /// When a request made now must give up.
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }

    pub(crate) fn start_closing(&self) {
        self.closing.store(true, Ordering::Relaxed);
    }

    /// Repeats `attempt` for as long as the file is busy, up to the deadline.
    ///
    /// SQLite's own busy handler is not called for every lock, the switch to WAL among them, and
    /// backs off so far that a busy neighbour starves it.
    pub(crate) fn patiently<T>(
        &self,
        deadline: Instant,
        mut attempt: impl FnMut() -> Fallible<T>,
    ) -> Fallible<T> {
        let mut pause_micros = 100;
        loop {
            match attempt() {
                Err(Failure::Busy)
                    if Instant::now() < deadline && !self.closing.load(Ordering::Relaxed) => {}
                result => return result,
            }
            std::thread::sleep(Duration::from_micros(fastrand::u64(..pause_micros)));
            pause_micros = (pause_micros * 2).min(4000);
        }
    }
}

pub(crate) struct Session {
    pub(crate) connection: Connection,
    pub(crate) shared: Arc<Shared>,
}

impl Session {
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
        let _lock = (self.shared).patiently(deadline, || self.begin("BEGIN IMMEDIATE"))?;
        let result = write(&self.connection)?;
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
        change: impl FnOnce(&mut Transaction<'_>) -> Fallible<T>,
    ) -> Fallible<T> {
        let (result, bucket) = self.write(deadline, |connection| {
            let mut transaction = Transaction::new(connection, &self.shared.bucket)?;
            Ok((change(&mut transaction)?, transaction.finish()?))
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
        self.transact(deadline, |transaction| transaction.sweep(SWEEP_ENTRIES))
    }

    /// Gives some free pages back if more than `spare` are free, and says whether it did.
    pub(crate) fn shrink(&self, deadline: Instant, spare: i64) -> Fallible<bool> {
        let free = |connection: &_| number(connection, "PRAGMA freelist_count");
        if self.read(deadline, |connection, _| free(connection))? <= spare {
            return Ok(false);
        }
        self.write(deadline, |connection| {
            let before = free(connection)?;
            connection.pragma(None, "incremental_vacuum", SHRINK_PAGES, |_| Ok(()))?;
            Ok(free(connection)? < before)
        })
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

    fn begin(&self, statement: &str) -> Fallible<Rollback<'_>> {
        self.execute(statement)?;
        let rollback = Rollback(self);
        // A newer release may have converted the file since it was opened.
        schema::check_version(&self.connection)?;
        #[cfg(unix)]
        crate::file::check_in_place(&self.connection)?;
        Ok(rollback)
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
