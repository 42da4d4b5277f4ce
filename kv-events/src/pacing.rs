use std::time::Duration;
use tokio::time::Instant;

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST_WHILE_BUSY: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(600);

/// When to save a quiet watch's progress.
///
/// A save is itself a write, which the watch reports as progress. Saving every report would keep
/// an idle store writing for ever. So the wait doubles with each save, and is cut short when there
/// are more reports than our own write explains.
#[derive(Debug)]
pub(crate) struct Pacing {
    saved_at: Instant,
    wait: Duration,
    reports: u32,
}

impl Pacing {
    pub(crate) fn new() -> Self {
        Self {
            saved_at: Instant::now(),
            wait: SHORTEST,
            reports: 0,
        }
    }

    pub(crate) fn progress_reported(&mut self) {
        self.reports = self.reports.saturating_add(1);
        if self.reports > 1 {
            self.wait = self.wait.min(LONGEST_WHILE_BUSY);
        }
    }

    pub(crate) fn progress_saved(&mut self) {
        *self = Self {
            wait: (self.wait * 2).min(LONGEST),
            ..Self::new()
        };
    }

    /// When to save, if there is anything to save.
    pub(crate) fn due(&self) -> Option<Instant> {
        (self.reports > 0).then(|| self.saved_at + self.wait)
    }
}
