//! Queues this handle's read-then-write operations by key, so that they do not defeat each other.

use crate::record::Record;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

/// What the previous writer stored, which spares the next one a read.
type Slot = tokio::sync::Mutex<Option<Record>>;

#[derive(Default)]
pub(crate) struct Lanes(Mutex<HashMap<String, (Arc<Slot>, usize)>>);

/// A place in one key's queue, which ends when its last user leaves.
pub(crate) struct Lane<'a> {
    lanes: &'a Lanes,
    subject: &'a str,
    pub(crate) slot: Arc<Slot>,
}

impl Lanes {
    pub(crate) fn enter<'a>(&'a self, subject: &'a str) -> Lane<'a> {
        let mut lanes = self.0.lock();
        let (slot, users) = lanes.entry(subject.to_owned()).or_default();
        *users += 1;
        Lane {
            lanes: self,
            subject,
            slot: slot.clone(),
        }
    }
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        let mut lanes = self.lanes.0.lock();
        match lanes.get_mut(self.subject) {
            Some((_, users)) if *users > 1 => *users -= 1,
            _ => drop(lanes.remove(self.subject)),
        }
    }
}
