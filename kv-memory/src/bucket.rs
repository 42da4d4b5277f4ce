use crate::address::Address;
use crate::clock::Clock;
use crate::ledger::Ledger;
use crate::record::Record;
use crate::table::Table;
use kv_core::backend::{Committed, Log, LogPage, Position, Sweeper, Transaction, Wanted};
use kv_core::{Entry, ErrorKind, Result, Scope, Timestamp};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::future::ready;
use std::sync::{Arc, Weak};
use tokio::time::Instant;

/// Below Tokio's budget of 128, so that a watch on the same thread keeps up with a mass expiry.
const SWEEP_BATCH: usize = 64;

/// The store's contents, and how readers, writers and the sweeper share them.
pub(crate) struct Bucket {
    pub(crate) table: Table,
    pub(crate) ledger: Mutex<Ledger>,
    pub(crate) clock: Clock,
    pub(crate) sweeper: Sweeper,
}

impl Bucket {
    pub(crate) fn new(ledger: Ledger) -> Arc<Self> {
        Arc::new_cyclic(|bucket: &Weak<Self>| {
            let bucket = bucket.clone();
            Self {
                table: Table::new(),
                ledger: Mutex::new(ledger),
                clock: Clock::new(),
                sweeper: Sweeper::new(move || ready(bucket.upgrade().and_then(|it| it.sweep().1))),
            }
        })
    }

    #[inline]
    pub(crate) fn get(&self, scope: &Scope, key: &str) -> Option<Entry> {
        let address = self.table.address(scope, key);
        let mut record = self.table.get(address);
        if record.as_ref().is_some_and(|it| self.is_overdue(it)) || self.table.is_mid_commit() {
            record = self.get_between_commits(address);
        }
        record.map(Record::into_entry)
    }

    /// A writer may be halfway through a commit, or renewing the entry as of a moment ago.
    #[cold]
    fn get_between_commits(&self, address: Address<'_>) -> Option<Record> {
        let _writers = self.ledger.lock();
        // An overwrite that takes the record after we have read it must not go by an earlier time.
        let now = self.clock.now();
        (self.table.get(address)).filter(|it| it.live_at(now).is_some())
    }

    #[inline]
    fn is_overdue(&self, record: &Record) -> bool {
        (record.stamp().expires_at).is_some_and(|due| due <= self.clock.now())
    }

    pub(crate) fn commit(&self, scope: &Scope, transaction: &Transaction<'_>) -> Result<Committed> {
        let mut addresses = SmallVec::<[_; 2]>::new();
        for step in transaction.steps() {
            let address = self.table.address(scope, &step.key);
            self.table.warm(address.slot);
            addresses.push(address);
        }
        let mut ledger = self.ledger.lock();
        let now = self.clock.now();
        let committed = loop {
            match ledger.commit(&self.table, scope, transaction, &addresses, now) {
                // Overdue entries are absent, so they must not take up room.
                Err(error)
                    if error.kind() == ErrorKind::Full
                        && ledger.sweep(&self.table, now, SWEEP_BATCH) > 0 => {}
                committed => break committed,
            }
        };
        if ledger.is_sweep_late(now) {
            ledger.sweep(&self.table, now, 2 * transaction.steps().len());
        }
        let due = ledger.next_deadline();
        drop(ledger);
        self.expect_sweep(due);
        committed
    }

    #[inline]
    pub(crate) fn expect_sweep(&self, due: Option<Timestamp>) {
        if let Some(due) = due {
            self.sweeper.expect(self.clock.instant_of(due));
        }
    }

    /// Removes some overdue entries. It gives their number, and when the next is due.
    pub(crate) fn sweep(&self) -> (usize, Option<Instant>) {
        let mut ledger = self.ledger.lock();
        let removed = ledger.sweep(&self.table, self.clock.now(), SWEEP_BATCH);
        let next = ledger.next_deadline();
        (removed, next.map(|due| self.clock.instant_of(due)))
    }
}

impl Log for Bucket {
    async fn head(&self, _: usize) -> Result<Position> {
        Ok(self.ledger.lock().history.head())
    }

    async fn oldest(&self, _: usize) -> Result<Position> {
        Ok(self.ledger.lock().history.oldest())
    }

    async fn read(&self, _: usize, after: Position, wanted: &Wanted) -> Result<LogPage> {
        self.ledger.lock().history.read(after, wanted)
    }
}
