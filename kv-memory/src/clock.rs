use kv_core::Timestamp;
use std::time::SystemTime;
use tokio::time::Instant;

/// The wall time at opening plus Tokio's monotonic time since. So setting the date expires nothing,
/// and a test can pause time.
pub(crate) struct Clock {
    opened_at: Timestamp,
    origin: Instant,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self {
            opened_at: SystemTime::now().into(),
            origin: Instant::now(),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.opened_at.saturating_add(self.origin.elapsed())
    }

    pub(crate) fn instant_of(&self, time: Timestamp) -> Instant {
        self.origin + time.saturating_duration_since(self.opened_at)
    }
}
