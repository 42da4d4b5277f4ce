use crate::clock::Clock;
use crate::ledger::Ledger;
use crate::table::Table;
use kv_core::backend::{
    Action, Committed, Log, LogPage, Position, Step, Sweeper, Transaction, Wanted, checkpoints,
};
use kv_core::{Entry, ErrorKind, Result, Scope, Timestamp};
use parking_lot::Mutex;
use std::future::ready;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::time::Instant;

/// Below Tokio's budget of 128, so that a watch on the same thread keeps up with a mass expiry.
const SWEEP_BATCH: usize = 64;
/// When the sweeper is this late, writers sweep too, so that they cannot outrun it.
const LATE: Duration = Duration::from_secs(1);

/// Enough tries to outlast another thread's overwrite.
const SPINS: usize = 100;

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
                table: Table::default(),
                ledger: Mutex::new(ledger),
                clock: Clock::new(),
                sweeper: Sweeper::new(move || ready(bucket.upgrade().and_then(|it| it.sweep().1))),
            }
        })
    }

    pub(crate) fn get(&self, scope: &Scope, key: &str) -> Option<Entry> {
        let is_overdue = |it: &Entry| it.expires_at().is_some_and(|due| due <= self.clock.now());
        let entry = self.table.get(scope, key);
        if !entry.as_ref().is_some_and(is_overdue) && !self.table.is_mid_commit() {
            return entry;
        }
        // A writer may be halfway through a commit, or renewing the entry as of a moment ago.
        let _writers = self.ledger.lock();
        self.table
            .get(scope, key)
            .filter(|entry| !is_overdue(entry))
    }

    pub(crate) fn commit(&self, scope: &Scope, transaction: &Transaction<'_>) -> Result<Committed> {
        if let [step] = transaction.steps()
            && let Some(committed) = self.overwrite(scope, step)
        {
            return Ok(committed);
        }
        let mut ledger = self.ledger.lock();
        let now = self.clock.now();
        let committed = loop {
            match ledger.commit(&self.table, scope, transaction, now) {
                // Overdue entries are absent, so they must not take up room.
                Err(error)
                    if error.kind() == ErrorKind::Full
                        && ledger.sweep(&self.table, now, SWEEP_BATCH) > 0 => {}
                committed => break committed,
            }
        };
        if is_sweeper_late(&ledger, now) {
            ledger.sweep(&self.table, now, 2 * transaction.steps().len());
        }
        if let Some(due) = ledger.next_deadline() {
            drop(ledger);
            self.sweeper.expect(self.clock.instant_of(due));
        }
        committed
    }

    /// A lone put or increment spends most of its time waiting for its record to come from memory. So
    /// it fetches that before it takes the ledger's lock, and other threads can write meanwhile.
    fn overwrite(&self, scope: &Scope, step: &Step<'_>) -> Option<Committed> {
        let is_plain = matches!(step.write.action, Action::Put(_) | Action::Add(_)) && !step.reads;
        if !is_plain || checkpoints::is_scope(scope) {
            return None;
        }
        let slot = self.table.slot(scope, &step.key);
        let (committed, due) = self.table.with_record(slot, scope, &step.key, |record| {
            record.fetch();
            // Its holder may be waiting for this record, so there is no waiting for it.
            let mut tries = (0..SPINS).map(|_| self.ledger.try_lock().or_else(pause));
            let mut ledger = tries.find_map(|ledger| ledger)?;
            let now = self.clock.now();
            if is_sweeper_late(&ledger, now) {
                return None;
            }
            let committed = ledger.overwrite((slot, record), scope, step, now)?;
            Some((committed, ledger.next_deadline()))
        })?;
        if let Some(due) = due {
            self.sweeper.expect(self.clock.instant_of(due));
        }
        Some(committed)
    }

    /// Removes some overdue entries. It gives their number, and when the next is due.
    pub(crate) fn sweep(&self) -> (usize, Option<Instant>) {
        let mut ledger = self.ledger.lock();
        let removed = ledger.sweep(&self.table, self.clock.now(), SWEEP_BATCH);
        let next = ledger.next_deadline();
        (removed, next.map(|due| self.clock.instant_of(due)))
    }
}

fn is_sweeper_late(ledger: &Ledger, now: Timestamp) -> bool {
    (ledger.next_deadline()).is_some_and(|due| due.saturating_add(LATE) < now)
}

fn pause<T>() -> Option<T> {
    std::hint::spin_loop();
    None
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
