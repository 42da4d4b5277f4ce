//! The server's time, sampled and then carried forward on the monotonic clock.

use crate::link::Generation;
use kv_core::Timestamp;
use std::time::{Duration, Instant, SystemTime};

/// A sample is trusted for this long, since the server's clock may be set meanwhile.
const TRUSTED_FOR: Duration = Duration::from_secs(5);
/// Two clocks are taken to differ in rate by at most one part in this many.
const DRIFT: u32 = 1000;

/// The moment before the server was asked for its time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Asked {
    pub(crate) at: Instant,
    /// The monotonic clock stands still while the machine is suspended, and this one does not.
    wall: SystemTime,
    generation: Generation,
}

impl Asked {
    pub(crate) fn now(generation: Generation) -> Self {
        Self {
            at: Instant::now(),
            wall: SystemTime::now(),
            generation,
        }
    }

    pub(crate) fn answered(self, server: Timestamp) -> Sample {
        Sample {
            asked: self,
            answered: Instant::now(),
            server,
        }
    }
}

/// The server's time at some moment between a request and its answer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) asked: Asked,
    answered: Instant,
    pub(crate) server: Timestamp,
}

impl Sample {
    /// Whether the server has reached `deadline`, if this sample leaves no doubt.
    pub(crate) fn has_passed(&self, deadline: Timestamp, generation: Generation) -> Option<bool> {
        let by_wall = self.asked.wall.elapsed().unwrap_or_default();
        let (least, most) = (
            self.answered.elapsed(),
            self.asked.at.elapsed().max(by_wall),
        );
        if most > TRUSTED_FOR || generation != self.asked.generation {
            None
        } else if deadline <= self.server.saturating_add(least - least / DRIFT) {
            Some(true)
        } else {
            (deadline > self.server.saturating_add(most + most / DRIFT)).then_some(false)
        }
    }

    /// The latest that the server's time is likely to be.
    pub(crate) fn estimate(&self) -> Timestamp {
        self.server.saturating_add(self.asked.at.elapsed())
    }
}
