//! Keeps a mass expiry in step with a handle's watches, compaction and callers.
//!
//! Each expiry is a message, and is quicker to write than to turn into an event. Unchecked, a
//! handle would push its own watches out of the history.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

const EXPIRIES_AT_ONCE: usize = 25;
const EXPIRIES_BESIDE_CALLERS: usize = 4;
/// Making way may not slow expiry to less than a pass in this time, as it would far from the server.
const SLOW_PASS: Duration = Duration::from_secs(2);
/// Expiry must go on, even if callers write faster than the watches read.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A feed that has not reported for this long has ended.
const SILENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Pace {
    /// How far the feed of the handle's watches has read, and when it said so.
    read: watch::Sender<Option<(u64, Instant)>>,
    /// Callers' requests since the last pass began.
    calls: AtomicUsize,
    mass_expiry: AtomicBool,
    /// Set for the rest of a mass expiry, once a pass was slow.
    hurried: AtomicBool,
}

impl Pace {
    pub(crate) fn note_call(&self) {
        self.calls.fetch_add(1, Relaxed);
    }

    /// Begins a pass over `due` of at most `most` keys, and gives how many to expire at once.
    ///
    /// Callers' requests wait behind the expiries, so a mass expiry makes way for them, unless they
    /// are busy enough to set deadlines faster than those are dealt with.
    pub(crate) fn begin_pass(&self, due: usize, most: usize) -> usize {
        let is_mass_expiry = due >= most;
        self.mass_expiry.store(is_mass_expiry, Relaxed);
        let is_hurried = self.hurried.fetch_and(is_mass_expiry, Relaxed);
        let outpaces_callers = (1..most).contains(&self.calls.swap(0, Relaxed));
        if is_mass_expiry && outpaces_callers && !is_hurried {
            return EXPIRIES_BESIDE_CALLERS;
        }
        EXPIRIES_AT_ONCE
    }

    pub(crate) fn end_pass(&self, took: Duration) {
        self.hurried.fetch_or(took > SLOW_PASS, Relaxed);
    }

    /// Whether more watched keys are overdue than one pass expires.
    pub(crate) fn is_mass_expiry(&self) -> bool {
        self.mass_expiry.load(Relaxed)
    }

    pub(crate) fn note_read(&self, sequence: u64) {
        self.read.send_replace(Some((sequence, Instant::now())));
    }

    /// Waits a moment for the feed, if there is one, to reach `sequence`.
    pub(crate) async fn wait_for(&self, sequence: u64) {
        let mut reports = self.read.subscribe();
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

    #[test]
    fn only_a_mass_expiry_makes_way_and_only_for_callers_that_it_outpaces() {
        let pace = Pace::default();
        for (calls, due, at_once, is_mass_expiry) in [
            (0, 1024, 25, true),
            (1, 1024, 4, true),
            (1023, 1024, 4, true),
            (1024, 1024, 25, true),
            (1, 1023, 25, false),
        ] {
            (0..calls).for_each(|_| pace.note_call());
            assert_eq!(
                pace.begin_pass(due, 1024),
                at_once,
                "{calls} calls, {due} due"
            );
            assert_eq!(pace.is_mass_expiry(), is_mass_expiry);
        }
    }

    #[test]
    fn a_slow_pass_ends_the_making_way_until_the_next_mass_expiry() {
        let pace = Pace::default();
        let passes = [(100, 2), (100, 3), (100, 1), (100, 1), (99, 1), (100, 1)];
        let at_once = passes.map(|(due, seconds)| {
            pace.note_call();
            let at_once = pace.begin_pass(due, 100);
            pace.end_pass(Duration::from_secs(seconds));
            at_once
        });
        assert_eq!(at_once, [4, 4, 25, 25, 25, 4]);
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
