use std::time::Duration;
use tokio::time::Instant;

const SHORTEST: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(600);
/// A report that comes this soon after a save may be about that save.
const ECHO: Duration = Duration::from_secs(2);
/// A store is busy after this many reports, each within `BUSY_GAP` of the one before.
const BUSY_REPORTS: u32 = 3;
const BUSY_GAP: Duration = Duration::from_millis(1100);

/// When to save a quiet watch's progress.
///
/// Where checkpoints share a log with the data, as on NATS, a save moves every watch on. Saving
/// each such move would keep an idle store writing for ever, so the wait doubles for as long as
/// saves seem to be all that happens.
#[derive(Debug)]
pub(crate) struct Pacing {
    saved_at: Instant,
    wait: Duration,
    /// The latest report since the save, and how many have come in quick succession.
    reported: Option<(Instant, u32)>,
}

impl Pacing {
    pub(crate) fn new() -> Self {
        Self {
            saved_at: Instant::now(),
            wait: SHORTEST,
            reported: None,
        }
    }

    pub(crate) fn progress_reported(&mut self) {
        let in_succession = match self.reported {
            Some((at, count)) if at.elapsed() <= BUSY_GAP => count.saturating_add(1),
            _ => 1,
        };
        let had_no_echo = self.reported.is_none() && self.saved_at.elapsed() > ECHO;
        if had_no_echo || in_succession >= BUSY_REPORTS {
            self.wait = SHORTEST;
        }
        self.reported = Some((Instant::now(), in_succession));
    }

    pub(crate) fn progress_saved(&mut self) {
        *self = Self {
            wait: (self.wait * 2).min(LONGEST),
            ..Self::new()
        };
    }

    /// When to save, if there is anything to save.
    pub(crate) fn due(&self) -> Option<Instant> {
        self.reported.map(|_| self.saved_at + self.wait)
    }
}
