//! Queues this handle's read-then-write operations by key, so that they do not defeat each other.

use crate::record::Record;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tokio::sync::{OwnedMutexGuard, watch};

type Slot = tokio::sync::Mutex<Option<Left>>;

/// What the previous writer left, which spares the next one a read.
enum Left {
    Stored(Record),
    Sent(Flight),
}

/// A swap of a chain, whose turn ended when it was sent.
pub(crate) struct Flight {
    pub(crate) id: u64,
    /// What it is predicted to store. Until it has landed, only a chained swap may rely on that.
    pub(crate) record: Record,
    /// Its place in the chain, from 1.
    pub(crate) place: u32,
    landed: watch::Receiver<Option<bool>>,
    /// Shared by the whole chain.
    broken: Arc<AtomicBool>,
}

/// Tells what became of a [`Flight`]. If it is dropped first, that is not known.
pub(crate) struct Landing {
    landed: watch::Sender<Option<bool>>,
    broken: Arc<AtomicBool>,
}

#[derive(Default)]
pub(crate) struct Lanes(Mutex<HashMap<String, (Arc<Slot>, usize)>>);

/// The head of some keys' queues. A queue ends when its last user leaves.
pub(crate) struct Turn<'a> {
    lanes: &'a Lanes,
    entered: Vec<&'a str>,
    slots: Vec<OwnedMutexGuard<Option<Left>>>,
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
        match self.slots.iter_mut().rfold(None, |_, slot| slot.take()) {
            Some(Left::Stored(record)) => Some(record),
            _ => None,
        }
    }

    /// What the previous writer stored, if the turn is for one key.
    pub(crate) fn handed_on(&self) -> Option<&Record> {
        match &self.slots[..] {
            [slot] => match &**slot {
                Some(Left::Stored(record)) => Some(record),
                _ => None,
            },
            _ => None,
        }
    }

    /// Takes the swap that the previous writer left under way, if the turn is for one key.
    pub(crate) fn take_flight(&mut self) -> Option<Flight> {
        let [slot] = &mut self.slots[..] else {
            return None;
        };
        match slot.take_if(|it| matches!(it, Left::Sent(_))) {
            Some(Left::Sent(flight)) => Some(flight),
            _ => None,
        }
    }

    /// Lets the key's next writer go ahead. The queue lasts until this is dropped.
    pub(crate) fn pass(&mut self, flight: Flight) {
        if let Some(mut slot) = self.slots.pop() {
            *slot = Some(Left::Sent(flight));
        }
    }

    pub(crate) fn is_held(&self) -> bool {
        !self.slots.is_empty()
    }

    /// Leaves what was stored to the key's next writer, if the turn is for one key.
    pub(crate) fn hand_on(&mut self, stored: Option<Record>) {
        if let [slot] = &mut self.slots[..] {
            **slot = stored.map(Left::Stored);
        }
    }
}

impl Flight {
    pub(crate) fn new(id: u64, record: Record, ahead: Option<&Self>) -> (Self, Landing) {
        let (sender, landed) = watch::channel(None);
        let broken = ahead.map_or_else(Arc::default, |it| it.broken.clone());
        let landing = Landing {
            landed: sender,
            broken: broken.clone(),
        };
        let flight = Self {
            id,
            record,
            place: ahead.map_or(1, |it| it.place + 1),
            landed,
            broken,
        };
        (flight, landing)
    }

    /// Whether some swap of its chain went wrong, so that any further one would be refused.
    pub(crate) fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }

    /// Whether its caller is done with it.
    pub(crate) fn is_over(&self) -> bool {
        self.landed.has_changed().is_err()
    }

    /// Waits to learn whether it was stored as predicted, or never will be, if its caller finds out.
    pub(crate) async fn has_landed(&self) -> Option<bool> {
        *self.landed.clone().wait_for(Option::is_some).await.ok()?
    }
}

impl Landing {
    pub(crate) fn report(self, as_predicted: bool) {
        self.broken.fetch_or(!as_predicted, Relaxed);
        self.landed.send_replace(Some(as_predicted));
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
