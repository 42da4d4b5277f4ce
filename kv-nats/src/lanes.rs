//! Queues this handle's read-then-write operations by key, so that they do not defeat each other.

use crate::record::Record;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::OwnedMutexGuard;

/// What the previous writer stored, which spares the next one a read.
type Slot = tokio::sync::Mutex<Option<Record>>;

#[derive(Default)]
pub(crate) struct Lanes(Mutex<HashMap<String, (Arc<Slot>, usize)>>);

/// The head of some keys' queues. A queue ends when its last user leaves.
pub(crate) struct Turn<'a> {
    lanes: &'a Lanes,
    entered: Vec<&'a str>,
    slots: Vec<OwnedMutexGuard<Option<Record>>>,
}

impl Lanes {
    pub(crate) async fn enter<'a>(&'a self, subjects: &[&'a str]) -> Turn<'a> {
        let mut turn = Turn {
            lanes: self,
            entered: Vec::new(),
            slots: Vec::new(),
        };
        // In one order for all, so that no two wait for each other.
        let mut subjects = subjects.to_vec();
        subjects.sort_unstable();
        for subject in subjects {
            let slot = self.join(subject);
            turn.entered.push(subject);
            turn.slots.push(slot.lock_owned().await);
        }
        turn
    }

    fn join(&self, subject: &str) -> Arc<Slot> {
        let mut lanes = self.0.lock();
        let (slot, users) = lanes.entry(subject.to_owned()).or_default();
        *users += 1;
        slot.clone()
    }
}

impl Turn<'_> {
    /// Empties the slots, and gives what the first one had.
    pub(crate) fn take_over(&mut self) -> Option<Record> {
        self.slots.iter_mut().rfold(None, |_, slot| slot.take())
    }

    /// Leaves what was stored to the key's next writer, if the turn is for one key.
    pub(crate) fn hand_on(&mut self, stored: Option<Record>) {
        if let [slot] = &mut self.slots[..] {
            **slot = stored;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut lanes = self.lanes.0.lock();
        for subject in &self.entered {
            match lanes.get_mut(*subject) {
                Some((_, users)) if *users > 1 => *users -= 1,
                _ => drop(lanes.remove(*subject)),
            }
        }
    }
}
