//! Removes entries at their deadlines, with one task that sleeps until the earliest.

use crate::state::State;
use kv_core::{EventKind, Timestamp};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::timeout_at;

/// Below Tokio's budget of 128, so that a watch on the same thread keeps up with a mass expiry.
const BATCH: usize = 64;
/// When the sweeper is this late, writers sweep too, so that they cannot outrun it.
const LATE: Duration = Duration::from_secs(1);
const UNSET: u64 = u64::MAX;

/// When the sweeper next looks at the deadlines.
pub(crate) struct Alarm {
    micros: AtomicU64,
    is_running: AtomicBool,
    moved: Arc<Notify>,
}

impl Alarm {
    pub(crate) fn new() -> Self {
        Self {
            micros: AtomicU64::new(UNSET),
            is_running: AtomicBool::new(false),
            moved: Arc::default(),
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.moved.notify_one();
    }
}

impl State {
    /// Sees to it that a deadline that was just booked will be met. No lock may be held.
    #[inline]
    pub(crate) fn expect_deadline(self: &Arc<Self>, deadline: Timestamp, now: Timestamp) {
        let alarm = self.alarm.micros.load(SeqCst);
        if deadline.as_micros() < alarm {
            self.alarm.micros.fetch_min(deadline.as_micros(), SeqCst);
            self.alarm.moved.notify_one();
        } else if Timestamp::from_micros(alarm).saturating_add(LATE) < now {
            self.sweep(2);
        }
        self.ensure_sweeper();
    }

    /// Starts the task on the current runtime, if there is none yet or its runtime has shut down.
    #[inline]
    pub(crate) fn ensure_sweeper(self: &Arc<Self>) {
        if !self.alarm.is_running.load(SeqCst)
            && let Ok(runtime) = Handle::try_current()
            && !self.alarm.is_running.swap(true, SeqCst)
        {
            runtime.spawn(Sweeper(Arc::downgrade(self)).run(self.alarm.moved.clone()));
        }
    }

    /// Removes some overdue entries and counts them, or gives `None` if there were none. The count
    /// is short of what was overdue when another thread got there first.
    pub(crate) fn sweep_batch(&self) -> Option<usize> {
        self.sweep(BATCH)
    }

    fn sweep(&self, limit: usize) -> Option<usize> {
        let now = self.clock.precise();
        let overdue: Vec<_> = {
            let mut ledger = self.ledger.lock();
            let earliest = ledger.deadlines().next();
            // Setting the alarm under the lock means that a writer either is seen here or sees it.
            let alarm = earliest.map_or(UNSET, |(deadline, _)| deadline.as_micros());
            if alarm < self.alarm.micros.swap(alarm, SeqCst) {
                self.alarm.moved.notify_one();
            }
            let overdue = ledger
                .deadlines()
                .take_while(|(deadline, _)| *deadline <= now);
            overdue.take(limit).collect()
        };
        if overdue.is_empty() {
            return None;
        }
        let mut removed = 0;
        for (deadline, hash) in overdue {
            let mut shard = self.table.lock(hash);
            if let Some(old) = shard.remove_if(hash, |record| record.deadline() == Some(deadline)) {
                self.book_removal(hash, &old, EventKind::Expired, now);
                removed += 1;
            }
        }
        Some(removed)
    }
}

/// Holds the store weakly, so that dropping the last handle ends the task.
struct Sweeper(Weak<State>);

impl Sweeper {
    async fn run(self, moved: Arc<Notify>) {
        while let Some(state) = self.0.upgrade() {
            if state.sweep_batch().is_some() {
                drop(state);
                tokio::task::yield_now().await;
                continue;
            }
            let alarm = Some(state.alarm.micros.load(SeqCst)).filter(|micros| *micros != UNSET);
            let wake_at =
                alarm.map(|micros| state.clock.instant_of(Timestamp::from_micros(micros)));
            drop(state);
            match wake_at {
                Some(instant) => drop(timeout_at(instant, moved.notified()).await),
                None => moved.notified().await,
            }
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        if let Some(state) = self.0.upgrade() {
            state.alarm.is_running.store(false, SeqCst);
        }
    }
}
