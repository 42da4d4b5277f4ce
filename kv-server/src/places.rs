//! Bounds on connections, streams and waits.

use crate::refusal::{Answer, Refusal};
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A bound on how many of something there are at once.
pub(crate) struct Places {
    name: &'static str,
    most: usize,
    free: Arc<Semaphore>,
}

impl Places {
    pub(crate) fn new(name: &'static str, most: usize) -> Self {
        let most = most.min(Semaphore::MAX_PERMITS);
        let free = Arc::new(Semaphore::new(most));
        Self { name, most, free }
    }

    pub(crate) fn take(&self) -> Answer<OwnedSemaphorePermit> {
        let Self { name, most, free } = self;
        free.clone().try_acquire_owned().map_err(|_| {
            Refusal::unavailable(format!(
                "the server has its limit of {most} {name}: try again"
            ))
        })
    }

    pub(crate) fn taken(&self) -> usize {
        self.most - self.free.available_permits()
    }
}
