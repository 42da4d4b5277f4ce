use crate::{Error, Result, StoreId};
use std::cmp::Ordering;

/// A place in one shard's history: just after an event, or before the first.
///
/// Positions of one epoch are ordered by sequence, then by step. Those of different epochs are not
/// ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    epoch: StoreId,
    sequence: u64,
    step: u64,
}

impl Position {
    /// Stands in a cursor for a shard that its watch did not follow.
    pub const UNKNOWN: Self = Self::new(StoreId::new(0), 0, 0);

    /// `epoch` changes when the shard is wiped. `sequence` is usually the revision. `step` tells
    /// apart the positions that share one: its several events, or, as a checksum, the branches of a
    /// history that can fork.
    #[inline]
    pub const fn new(epoch: StoreId, sequence: u64, step: u64) -> Self {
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

    /// Which of a sequence's positions this is.
    pub fn step(self) -> u64 {
        self.step
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let order = (self.sequence, self.step).cmp(&(other.sequence, other.step));
        (self.epoch == other.epoch).then_some(order)
    }
}

/// The positions from which one shard's history can still be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    epoch: StoreId,
    trimmed: u64,
    head: u64,
}

impl Extent {
    /// A history that has lost the events up to the sequence `trimmed`, and ends at `head`.
    pub fn new(epoch: StoreId, trimmed: u64, head: u64) -> Self {
        Self {
            epoch,
            trimmed,
            head,
        }
    }

    /// Gives [`Lagged`](crate::ErrorKind::Lagged), with the reason, for a position outside.
    pub fn check(self, position: Position) -> Result<()> {
        if position.epoch != self.epoch || position.sequence > self.head {
            Err(foreign_cursor())
        } else if position.sequence < self.trimmed {
            Err(Error::lagged(
                "the events after the cursor have left the history",
            ))
        } else {
            Ok(())
        }
    }
}

pub(crate) fn foreign_cursor() -> Error {
    Error::lagged("the cursor is from another store, or this one was wiped or rolled back")
}
