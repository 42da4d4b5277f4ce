//! Changes entries, history and the revision counter together.

use crate::bucket_row::BucketRow;
use crate::chunk::{Chunk, Record};
use crate::clock::Reading;
use crate::entries::{Entries, RowId, address, split_address};
use crate::failure::{Failure, Fallible};
use crate::session::SWEEP_ENTRIES;
use crate::shared::Shared;
use crate::{Synchronous, history, trim};
use kv_core::backend::{Committed, Edit, Transaction, TtlRule, checkpoints};
use kv_core::{HistoryLimits, Result, Revision, Scope, Timestamp};
use rusqlite::Connection;
use std::time::Instant;

/// Above this, a column could not tell revisions apart.
const HIGHEST_REVISION: u64 = i64::MAX as u64 / 2;

/// One bucket, while the file's write lock is held.
///
/// After a [`Failure`] the SQLite transaction must be rolled back.
pub(crate) struct Ledger<'c> {
    connection: &'c Connection,
    entries: Entries<'c>,
    synchronous: Synchronous,
    saved: BucketRow,
    bucket: BucketRow,
    /// Events with consecutive revisions up to `chunk_end`, all at the time `now`.
    chunk: Chunk,
    chunk_end: u64,
    keeps_events: bool,
    checkpoint_moved: bool,
    reading: Reading,
    now: Timestamp,
    /// A moment before `now` was read.
    clock_read: Instant,
}

impl<'c> Ledger<'c> {
    /// `connection` must hold the write lock.
    pub(crate) fn new(connection: &'c Connection, shared: &Shared) -> Fallible<Self> {
        let saved = BucketRow::find_or_create(connection, &shared.bucket)?;
        if saved.issued > HIGHEST_REVISION || saved.revision > saved.issued {
            return Err(Failure::damaged("the bucket's revision is out of range"));
        }
        let mut bucket = saved.clone();
        bucket.issued = bucket.issued.max(shared.highest_revision());
        let (clock_read, reading) = (Instant::now(), Reading::take());
        bucket.clock.update(reading, shared.synchronous);
        let mut ledger = Self {
            connection,
            entries: Entries::new(connection, bucket.number)?,
            synchronous: shared.synchronous,
            saved,
            bucket,
            chunk: Chunk::default(),
            chunk_end: 0,
            keeps_events: true,
            checkpoint_moved: false,
            reading,
            now: reading.time,
            clock_read,
        };
        ledger.remove_gone()?;
        Ok(ledger)
    }

    /// Readers have taken what was overdue at the last event for gone, so it goes even if the clock
    /// has been set back since. It tells whether that is so.
    fn remove_gone(&mut self) -> Fallible<bool> {
        let last_event = self.bucket.revision_time;
        let is_set_back = self.now < last_event;
        while is_set_back && self.remove_due(last_event, SWEEP_ENTRIES)? > 0 {}
        Ok(is_set_back)
    }

    /// The inner error is the transaction's own, such as an overflow, and leaves the ledger sound.
    pub(crate) fn commit(
        &mut self,
        scope: &Scope,
        transaction: &Transaction<'_>,
        asked: Instant,
    ) -> Fallible<Result<Committed>> {
        let (mut rows, mut stored) = (Vec::new(), Vec::new());
        let mut has_deadline = false;
        for step in transaction.steps() {
            let (row, entry) = self.entries.find(&address(scope, &step.key))?.unzip();
            has_deadline |= !matches!(step.write.ttl, TtlRule::None | TtlRule::Keep)
                || entry.as_ref().is_some_and(|it| it.expires_at().is_some());
            rows.push(row);
            stored.push(entry);
        }
        // By a time from before the write was asked for, its entry would expire early, and one that
        // had expired would count as live.
        if has_deadline && asked > self.clock_read {
            self.flush()?;
            (self.clock_read, self.reading) = (Instant::now(), Reading::take());
            self.bucket.clock.update(self.reading, self.synchronous);
            self.now = self.reading.time;
            if self.remove_gone()? {
                // The entries that were just read may be among them.
                return self.commit(scope, transaction, self.clock_read);
            }
        }
        let plan = match transaction.plan(&stored, self.now, || self.next_revision()) {
            Ok(plan) => plan,
            Err(error) => return Ok(Err(error)),
        };
        for edit in &plan.edits {
            self.make(scope, edit, rows[edit.step].take())?;
        }
        Ok(Ok(plan.answer))
    }

    /// Removes up to `count` overdue entries, and says how many.
    pub(crate) fn sweep(&mut self, count: usize) -> Fallible<u64> {
        self.remove_due(self.now, count)
    }

    fn remove_due(&mut self, time: Timestamp, count: usize) -> Fallible<u64> {
        let overdue = self.entries.overdue(time, count)?;
        for (address, row, entry) in &overdue {
            let (scope, key) = split_address(address)?;
            let expiry = Edit::expiry(key, entry, self.next_revision(), self.now);
            self.make(&scope, &expiry, Some(*row))?;
        }
        Ok(overdue.len() as u64)
    }

    pub(crate) fn set_limits(&mut self, limits: HistoryLimits) {
        self.bucket.limits = limits;
    }

    /// Removes some of the history past its bounds, and says how many events that was.
    pub(crate) fn trim(&mut self) -> Fallible<u64> {
        trim::to_bounds(self.connection, &mut self.bucket)
    }

    /// Removes some of the events up to this revision, and says how many.
    pub(crate) fn trim_through(&mut self, revision: u64) -> Fallible<u64> {
        trim::through(self.connection, &mut self.bucket, revision)
    }

    /// Removes about this much of the oldest history, and says how many events that was.
    pub(crate) fn give_up_history(&mut self, bytes: u64) -> Fallible<u64> {
        trim::for_room(self.connection, &mut self.bucket, bytes)
    }

    /// If the history is empty, leaves it so: a delete then needs no room for its old value.
    pub(crate) fn forgo_events(&mut self) {
        self.keeps_events = self.bucket.history_events > 0;
    }

    /// Writes what is still held in memory, and gives the bucket as the commit will leave it.
    pub(crate) fn finish(mut self) -> Fallible<BucketRow> {
        self.flush()?;
        // While a checkpoint holds the history back, there is a surplus at every commit.
        let surplus = trim::surplus(&self.bucket);
        if surplus != [0, 0] && (self.checkpoint_moved || surplus != trim::surplus(&self.saved)) {
            self.trim()?;
        }
        if self.bucket != self.saved {
            self.bucket.save(self.connection)?;
        }
        Ok(self.bucket)
    }

    /// Revisions follow the time, so that fencing tokens go on rising in a restored or a new file.
    fn next_revision(&mut self) -> Revision {
        self.bucket.issued = self.now.as_micros().max(self.bucket.issued + 1);
        Revision::new(self.bucket.issued)
    }

    fn make(&mut self, scope: &Scope, edit: &Edit<'_>, row: Option<RowId>) -> Fallible<()> {
        let address = address(scope, edit.key);
        self.entries.edit(&address, row, edit)?;
        self.bucket.clock.note_write(self.reading);
        if checkpoints::is_scope(scope) {
            self.checkpoint_moved = true;
            return Ok(());
        }
        let revision = edit.revision.get();
        if !self.keeps_events {
            (self.bucket.revision, self.bucket.revision_time) = (revision, self.now);
            (self.bucket.trimmed, self.bucket.trimmed_time) = (revision, self.now);
            return Ok(());
        }
        if revision != self.chunk_end + 1 {
            self.flush()?;
        }
        self.chunk.push(Record::of(&address, edit));
        self.chunk_end = revision;
        if trim::steps(self.bucket.limits, self.chunk.events, self.chunk.bytes) != [0, 0] {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Fallible<()> {
        let chunk = std::mem::take(&mut self.chunk);
        if chunk.events > 0 {
            let bucket = &mut self.bucket;
            history::append(self.connection, bucket, self.chunk_end, self.now, &chunk)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::now;
    use kv_core::backend::{Action, Outcome, Write};
    use kv_core::{Options, Ttl};
    use std::time::Duration;

    const TTL: Duration = Duration::from_millis(1);

    fn let_the_ttl_pass() {
        let end = now().saturating_add(TTL);
        while now() <= end {
            std::thread::yield_now();
        }
    }

    #[test]
    fn a_write_that_joins_a_stalled_commit_goes_by_the_time_of_its_call() -> Fallible<()> {
        let connection = Connection::open_in_memory()?;
        crate::schema::install(&connection)?;
        let shared = Shared::new(String::new(), &Options::new(), Synchronous::Full);
        let mut ledger = Ledger::new(&connection, &shared)?;
        let scope = Scope::cluster();

        let_the_ttl_pass();
        let called = now();
        let count = Write::new(Action::Add(1), TtlRule::After(Ttl::new(TTL)?));
        ledger.commit(&scope, &Transaction::of("key", count), Instant::now())??;
        let stored = ledger.entries.find(b"ckey")?;
        assert!(stored.and_then(|it| it.1.expires_at()) >= Some(called.saturating_add(TTL)));

        let_the_ttl_pass();
        let delete = Transaction::of("key", Write::new(Action::Delete, TtlRule::None));
        let committed = ledger.commit(&scope, &delete, Instant::now())??;
        assert_eq!(committed.into_outcome(), Outcome::Absent);
        Ok(())
    }

    #[test]
    fn a_write_that_joins_a_commit_after_the_clock_went_back_goes_by_the_new_time() -> Fallible<()>
    {
        let connection = Connection::open_in_memory()?;
        crate::schema::install(&connection)?;
        let shared = Shared::new(String::new(), &Options::new(), Synchronous::Full);
        let mut ledger = Ledger::new(&connection, &shared)?;
        let (scope, opened) = (Scope::cluster(), ledger.clock_read);
        let count = Write::new(Action::Add(1), TtlRule::After(Ttl::new(TTL)?));
        let count = Transaction::of("key", count);
        ledger.commit(&scope, &count, opened)??;
        ledger.flush()?;

        // An event by the clock as it was, at which the count was overdue.
        ledger.now = ledger.now.saturating_add(Duration::from_secs(3600));
        let other = Transaction::of("other", Write::new(Action::Add(1), TtlRule::None));
        ledger.commit(&scope, &other, opened)??;
        let_the_ttl_pass();
        let outcome = ledger
            .commit(&scope, &count, Instant::now())??
            .into_outcome();
        assert!(matches!(outcome, Outcome::Counted(1, _)));
        let deadline = ledger
            .entries
            .find(b"ckey")?
            .and_then(|it| it.1.expires_at());
        assert!(deadline.is_some_and(|it| it <= now().saturating_add(TTL)));
        Ok(())
    }
}
