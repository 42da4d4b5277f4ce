//! What a handle knows of its bucket without asking.

use crate::protocol::{Disrupted, MAY_FORGET_LOCKS_HEADER, STORE_ID_HEADER};
use http::HeaderMap;
use kv_core::StoreId;
use kv_core::backend::{Cause, Disruption};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::mem::discriminant;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// To forget one only makes it count again, a little later.
const REMEMBERED_REPORTS: usize = 256;

#[derive(Default)]
pub(super) struct Learned {
    id: AtomicU64,
    may_forget_locks: AtomicBool,
    disruptions: Mutex<Disruptions>,
}

/// One that is reported for any scope counts for all, which can only make a lock wait longer.
#[derive(Default)]
struct Disruptions {
    /// The latest of each cause.
    latest: Vec<Disruption>,
    /// Each report is dated once, since a lock takes a later date for another disruption.
    report_ids: VecDeque<String>,
}

impl Learned {
    pub(super) fn id(&self) -> StoreId {
        StoreId::new(self.id.load(SeqCst))
    }

    pub(super) fn may_forget_locks(&self) -> bool {
        self.may_forget_locks.load(SeqCst)
    }

    /// Another id means that the bucket was lost under this handle, with whatever locks it had.
    pub(super) fn note_id(&self, headers: &HeaderMap) {
        let text = headers.get(STORE_ID_HEADER).and_then(|it| it.to_str().ok());
        let Some(id) = text.and_then(|text| text.parse::<StoreId>().ok()) else {
            return;
        };
        let may_forget_locks = headers.contains_key(MAY_FORGET_LOCKS_HEADER);
        self.may_forget_locks.store(may_forget_locks, SeqCst);
        if self.id() != id {
            let mut disruptions = self.disruptions.lock();
            if ![0, id.get()].contains(&self.id.swap(id.get(), SeqCst)) {
                disruptions.add(Disruption::new(Cause::Wipe, Duration::ZERO));
            }
        }
    }

    pub(super) fn note_disruptions(&self, reports: Vec<Disrupted>) {
        for report in reports {
            let mut known = self.disruptions.lock();
            if !known.report_ids.contains(&report.id) {
                known.add(report.dated());
                known.report_ids.truncate(REMEMBERED_REPORTS);
                known.report_ids.push_front(report.id);
            }
        }
    }

    pub(super) fn disruptions(&self) -> Vec<Disruption> {
        self.disruptions.lock().latest.clone()
    }
}

impl Disruptions {
    fn add(&mut self, new: Disruption) {
        let is_alike = |old: &&mut Disruption| discriminant(&old.cause) == discriminant(&new.cause);
        let Some(old) = self.latest.iter_mut().find(is_alike) else {
            return self.latest.push(new);
        };
        old.at = old.at.max(new.at);
        // Two shards' clocks may have jumped, and the longer jump decides the wait.
        if let (Cause::ClockStep(old), Cause::ClockStep(new)) = (&mut old.cause, new.cause) {
            *old = new.max(*old);
        }
    }
}
