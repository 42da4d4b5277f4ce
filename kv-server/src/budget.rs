//! One bound on the memory of all large bodies together, however many clients are slow with them.

use crate::refusal::{Answer, Refusal};
use bytes::Bytes;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A body up to this size is bounded well enough by the number of connections.
pub(crate) const SMALL: usize = 16 << 10;

pub(crate) struct Budget {
    kibibytes: Arc<Semaphore>,
    /// What one body is charged at most, so that even the largest gets its turn.
    largest_share: u32,
}

/// Room in the budget, which is given back on drop.
pub(crate) struct Room(OwnedSemaphorePermit);

impl Budget {
    pub(crate) fn new(bytes: usize) -> Self {
        let kibibytes = (bytes >> 10).clamp(2, 1 << 28);
        Self {
            kibibytes: Arc::new(Semaphore::new(kibibytes)),
            largest_share: (kibibytes / 2) as u32,
        }
    }

    /// `bytes`, which count until they have been written or dropped.
    pub(crate) fn try_hold(&self, bytes: Bytes) -> Answer<Bytes> {
        match bytes.len() {
            ..=SMALL => Ok(bytes),
            size => Ok(self.try_take(size)?.hold(bytes)),
        }
    }

    pub(crate) fn try_take(&self, bytes: usize) -> Answer<Room> {
        let taken = (self.kibibytes.clone()).try_acquire_many_owned(self.share(bytes));
        taken.map(Room).map_err(|_| no_room())
    }

    pub(crate) async fn take(&self, bytes: usize) -> Answer<Room> {
        let taken = (self.kibibytes.clone()).acquire_many_owned(self.share(bytes));
        taken.await.map(Room).map_err(|_| no_room())
    }

    fn share(&self, bytes: usize) -> u32 {
        let kibibytes = u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX);
        kibibytes.min(self.largest_share)
    }
}

pub(crate) fn no_room() -> Refusal {
    Refusal::unavailable("too many large requests and replies are on their way: try again")
}

impl Room {
    /// Keeps the room until the last of `bytes` has been written or dropped.
    pub(crate) fn hold(self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Held {
            bytes,
            _room: self.0,
        })
    }
}

struct Held {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
