use crate::StoreId;
use std::cmp::Ordering;

/// A place in one shard's history: just after an event, or before the first.
///
/// Positions of one epoch are ordered by sequence, then by step. Those of different epochs are not
/// ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    epoch: StoreId,
    sequence: u64,
    step: u8,
}

impl Position {
    /// Stands in a cursor for a shard that its watch did not follow.
    pub const UNKNOWN: Self = Self::new(StoreId::new(0), 0, 0);

    /// `epoch` changes when the shard is wiped. `sequence` is usually the revision, and `step`
    /// tells apart the events that share one.
    #[inline]
    pub const fn new(epoch: StoreId, sequence: u64, step: u8) -> Self {
        Self {
            epoch,
            sequence,
            step,
        }
    }

    /// Which incarnation of the shard this is in.
    pub fn epoch(self) -> StoreId {
        self.epoch
    }

    /// How far into the history this is.
    pub fn sequence(self) -> u64 {
        self.sequence
    }

    /// Which of a sequence's events this is.
    pub fn step(self) -> u8 {
        self.step
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let order = (self.sequence, self.step).cmp(&(other.sequence, other.step));
        (self.epoch == other.epoch).then_some(order)
    }
}
