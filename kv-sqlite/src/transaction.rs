//! Changes entries, history and the revision counter together.

use crate::bucket_row::BucketRow;
use crate::chunk::{Chunk, Record};
use crate::entries::{Entries, NewEntry, Stored};
use crate::failure::{Failure, Fallible};
use crate::history;
use crate::session::SWEEP_ENTRIES;
use kv_core::backend::{Effect, Outcome, TtlRule, Write};
use kv_core::{Bucket, HistoryLimits, Result, Revision, Timestamp};
use rusqlite::Connection;
use std::time::{Instant, SystemTime};

/// The time on the machine's clock, which every process that opens the file shares.
pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Writes to one bucket, made under the file's write lock.
///
/// After a [`Failure`] it must be rolled back.
pub(crate) struct Transaction<'c> {
    connection: &'c Connection,
    entries: Entries<'c>,
    saved: BucketRow,
    bucket: BucketRow,
    chunk: Chunk,
    now: Timestamp,
    /// A moment before `now` was read.
    clock_read: Instant,
}

impl<'c> Transaction<'c> {
    /// `connection` must hold the write lock.
    pub(crate) fn new(connection: &'c Connection, name: &Bucket) -> Fallible<Self> {
        let bucket = BucketRow::find_or_create(connection, name)?;
        let mut transaction = Self {
            connection,
            entries: Entries::new(connection, bucket.number)?,
            saved: bucket,
            bucket,
            chunk: Chunk::default(),
            clock_read: Instant::now(),
            now: now(),
        };
        // The clock was set back. Readers have taken what was overdue at the last event for gone.
        if transaction.now < bucket.revision_time {
            while transaction.remove_due(bucket.revision_time, SWEEP_ENTRIES)? > 0 {}
        }
        Ok(transaction)
    }

    /// The inner error is the write's own, such as an overflow, and leaves the transaction sound.
    pub(crate) fn apply(
        &mut self,
        address: &[u8],
        write: &Write<'_>,
        asked: Instant,
    ) -> Fallible<Result<Outcome>> {
        let mut old = self.entries.find(address)?;
        let has_deadline = !matches!(write.ttl, TtlRule::None | TtlRule::Keep)
            || (old.as_ref()).is_some_and(|old| old.entry.expires_at().is_some());
        // By a time from before the write was asked for, its entry would expire early, and one that
        // had expired would count as live. The events in a chunk share one time.
        if has_deadline && asked > self.clock_read {
            self.flush()?;
            (self.clock_read, self.now) = (Instant::now(), now().max(self.now));
        }
        if let Some(overdue) = old.take_if(|old| old.entry.is_expired_at(self.now)) {
            self.remove(address, &overdue, overdue.entry.expires_at())?;
        }
        let current = old.as_ref().map(|old| (&old.entry).into());
        let effect = match write.effect(current, self.now) {
            Ok(effect) => effect,
            Err(error) => return Ok(Err(error)),
        };
        let revision = Revision::new(self.bucket.revision + 1);
        Ok(Ok(match (effect, &old) {
            (Effect::Reject, _) => Outcome::Rejected(old.map(|old| old.entry)),
            (Effect::Unchanged, _) => Outcome::Unchanged,
            (Effect::Nothing, _) | (Effect::Remove, None) => Outcome::Absent,
            (Effect::Remove, Some(old)) => {
                self.remove(address, old, None)?;
                Outcome::Applied(revision)
            }
            (Effect::Store { value, expires_at }, old) => {
                value.with_bytes(|value| self.store(address, old.as_ref(), value, expires_at))?;
                value.outcome(revision)
            }
        }))
    }

    /// Removes up to `count` overdue entries, and says how many.
    pub(crate) fn sweep(&mut self, count: usize) -> Fallible<u64> {
        self.remove_due(self.now, count)
    }

    fn remove_due(&mut self, time: Timestamp, count: usize) -> Fallible<u64> {
        let overdue = self.entries.overdue(time, count)?;
        for (address, stored) in &overdue {
            self.remove(address, stored, stored.entry.expires_at())?;
        }
        Ok(overdue.len() as u64)
    }

    pub(crate) fn set_limits(&mut self, limits: HistoryLimits) {
        self.bucket.limits = limits;
    }

    /// Removes the history past its bounds, and says how many events that was.
    pub(crate) fn trim(&mut self) -> Fallible<u64> {
        history::trim(self.connection, &mut self.bucket)
    }

    /// Writes what is still held in memory, and gives the bucket as the commit will leave it.
    pub(crate) fn finish(mut self) -> Fallible<BucketRow> {
        self.flush()?;
        if history::is_due_a_trim(&self.bucket) {
            self.trim()?;
        }
        if self.bucket != self.saved {
            self.bucket.save(self.connection)?;
        }
        Ok(self.bucket)
    }

    fn store(
        &mut self,
        address: &[u8],
        old: Option<&Stored>,
        value: &[u8],
        expires_at: Option<Timestamp>,
    ) -> Fallible<()> {
        let new = NewEntry {
            value,
            revision: self.bucket.revision + 1,
            written_at: self.now,
            expires_at,
        };
        self.entries.store(address, old, new)?;
        self.record(Record {
            address,
            value: Some(value),
            old_value: old.map(|old| old.entry.value().as_bytes()),
            deadline: expires_at,
        })
    }

    fn remove(
        &mut self,
        address: &[u8],
        old: &Stored,
        passed_deadline: Option<Timestamp>,
    ) -> Fallible<()> {
        self.entries.remove(old)?;
        self.record(Record {
            address,
            value: None,
            old_value: Some(old.entry.value()),
            deadline: passed_deadline,
        })
    }

    fn record(&mut self, record: Record<'_>) -> Fallible<()> {
        // A column would store every higher revision as this one.
        if self.bucket.revision >= i64::MAX as u64 {
            return Err(Failure::damaged("the bucket's revision is out of range"));
        }
        self.bucket.revision += 1;
        self.chunk.push(record);
        if history::is_a_step(self.bucket.limits, self.chunk.events, self.chunk.bytes) {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Fallible<()> {
        let chunk = std::mem::take(&mut self.chunk);
        if chunk.events > 0 {
            history::append(self.connection, &mut self.bucket, self.now, &chunk)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kv_core::Ttl;
    use kv_core::backend::Action;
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
        let mut transaction = Transaction::new(&connection, &Bucket::new("kv")?)?;

        let_the_ttl_pass();
        let called = now();
        let count = Write::new(Action::Add(1), TtlRule::After(Ttl::new(TTL)?));
        transaction.apply(b"ckey", &count, Instant::now())??;
        let stored = transaction.entries.find(b"ckey")?;
        assert!(stored.and_then(|it| it.entry.expires_at()) >= Some(called.saturating_add(TTL)));

        let_the_ttl_pass();
        let delete = Write::new(Action::Delete, TtlRule::None);
        let outcome = transaction.apply(b"ckey", &delete, Instant::now())??;
        assert!(matches!(outcome, Outcome::Absent), "{outcome:?}");
        Ok(())
    }
}
