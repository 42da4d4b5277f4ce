//! What a handle's threads and tasks share.

use crate::Synchronous;
use crate::bucket_row::BucketRow;
use crate::clock::{self, Mishaps};
use crate::failure::{Failure, Fallible};
use kv_core::backend::Disruption;
use kv_core::{Access, Bucket, Options, StoreId};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use tokio::sync::Notify;

pub(crate) struct Shared {
    pub(crate) path: String,
    pub(crate) bucket: Bucket,
    pub(crate) access: Access,
    pub(crate) timeout: Duration,
    pub(crate) synchronous: Synchronous,
    /// Wakes the watches' feed after this handle's own commits, ahead of its next poll.
    pub(crate) committed: Notify,
    pub(crate) tidy_is_queued: AtomicBool,
    seen: Mutex<Seen>,
    closing: AtomicBool,
}

/// What the handle knows of its bucket without asking.
struct Seen {
    epoch: StoreId,
    highest_revision: u64,
    mishaps: Mishaps,
    /// Dated once, since a lock takes a later date for another disruption.
    disruptions: Vec<Disruption>,
}

impl Shared {
    pub(crate) fn new(path: String, options: &Options, synchronous: Synchronous) -> Self {
        Self {
            path,
            bucket: options.get_bucket().clone(),
            access: options.get_access(),
            timeout: options.backend_timeout(),
            synchronous,
            committed: Notify::new(),
            tidy_is_queued: AtomicBool::new(false),
            seen: Mutex::new(Seen {
                epoch: StoreId::new(0),
                highest_revision: 0,
                mishaps: Mishaps::default(),
                disruptions: Vec::new(),
            }),
            closing: AtomicBool::new(false),
        }
    }

    pub(crate) fn epoch(&self) -> StoreId {
        self.seen.lock().epoch
    }

    pub(crate) fn highest_revision(&self) -> u64 {
        self.seen.lock().highest_revision
    }

    pub(crate) fn disruptions(&self) -> Vec<Disruption> {
        self.seen.lock().disruptions.clone()
    }

    /// Whether a reader's row tells of no disruption that this handle has yet to learn of.
    pub(crate) fn knows(&self, bucket: &BucketRow) -> bool {
        self.seen.lock().mishaps == bucket.clock.mishaps()
    }

    /// Only the writing thread calls this, so the rows come in order.
    pub(crate) fn saw(&self, bucket: &BucketRow) {
        let mut seen = self.seen.lock();
        seen.epoch = bucket.epoch;
        seen.highest_revision = seen.highest_revision.max(bucket.issued);
        if seen.mishaps != bucket.clock.mishaps() {
            seen.mishaps = bucket.clock.mishaps();
            seen.disruptions = clock::disruptions(seen.mishaps);
        }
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
