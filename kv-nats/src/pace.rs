//! Keeps a mass expiry from outrunning the watches that wait for it.
//!
//! Each expiry is a message, and is quicker to write than to turn into an event. Unchecked, a
//! handle would push its own watches out of the history.

use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// Expiry must go on, even if callers write faster than the watches read.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A feed that has not reported for this long has ended.
const SILENCE: Duration = Duration::from_secs(5);

/// How far the feed of a handle's watches has read, and when it said so.
#[derive(Default)]
pub(crate) struct Pace(watch::Sender<Option<(u64, Instant)>>);

impl Pace {
    pub(crate) fn note_read(&self, sequence: u64) {
        self.0.send_replace(Some((sequence, Instant::now())));
    }

    /// Waits a moment for the feed, if there is one, to reach `sequence`.
    pub(crate) async fn wait_for(&self, sequence: u64) {
        let mut reports = self.0.subscribe();
        let reached = reports.wait_for(|report| {
            report.is_none_or(|(read, at)| read >= sequence || at.elapsed() > SILENCE)
        });
        drop(timeout(LONGEST_WAIT, reached).await);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::time::sleep;

    async fn wait(pace: &Pace, sequence: u64) -> Duration {
        let started = Instant::now();
        pace.wait_for(sequence).await;
        started.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn waits_only_for_a_live_feed_that_is_behind_and_not_for_long() {
        let pace = Pace::default();
        assert_eq!(wait(&pace, 10).await, Duration::ZERO);
        pace.note_read(9);
        assert_eq!(wait(&pace, 9).await, Duration::ZERO);
        assert_eq!(wait(&pace, 10).await, LONGEST_WAIT);

        let catching_up = Duration::from_millis(30);
        let (waited, ()) = tokio::join!(wait(&pace, 10), async {
            sleep(catching_up).await;
            pace.note_read(10);
        });
        assert_eq!(waited, catching_up);

        sleep(SILENCE * 2).await;
        assert_eq!(wait(&pace, 11).await, Duration::ZERO);
    }
}
