//! Keeps a mass expiry in step with a handle's watches, compaction and callers.
//!
//! Each expiry is a message, and is quicker to write than to turn into an event. Unchecked, a
//! handle would push its own watches out of the history.

use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// How much of a pass is under way at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stride {
    /// How many keys are read in one request.
    pub(crate) batch: usize,
    /// How many are expired at once.
    pub(crate) at_once: usize,
}

const ALONE: Stride = Stride {
    batch: 128,
    at_once: 96,
};
const BESIDE_CALLERS: Stride = Stride {
    batch: 32,
    at_once: 25,
};
const MAKING_WAY: Stride = Stride {
    batch: 32,
    at_once: 8,
};
/// A handle has callers for this long after a request.
const CALLERS_STAY: Duration = Duration::from_secs(2);
/// Making way may not slow expiry to less than a pass in this time, as it would far from the server.
const SLOW_PASS: Duration = Duration::from_secs(2);
/// Expiry must go on, even if callers write faster than the watches read.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A feed that has not reported for this long has ended.
const SILENCE: Duration = Duration::from_secs(5);
/// A watch that is catching up is waited for only if it asks for its pages this quickly.
const BRISK: Duration = Duration::from_millis(500);

/// How far the handle's watches have read, and when they said so.
#[derive(Default)]
struct Reports {
    feed: Option<(u64, Instant)>,
    /// A watch that has fallen behind the feed, and reads by itself.
    catching_up: Option<(u64, Instant)>,
}

#[derive(Default)]
pub(crate) struct Pace {
    read: watch::Sender<Reports>,
    /// Callers' requests since the last pass began.
    calls: AtomicUsize,
    /// When a pass last found that there had been any.
    called: Mutex<Option<Instant>>,
    mass_expiry: AtomicBool,
    /// Set for the rest of a mass expiry, once a pass was slow.
    hurried: AtomicBool,
}

impl Pace {
    pub(crate) fn note_call(&self) {
        self.calls.fetch_add(1, Relaxed);
    }

    /// Begins a pass over `due` of at most `most` keys.
    ///
    /// Callers' requests wait behind the expiries, so a mass expiry makes way for them, unless they
    /// are busy enough to set deadlines faster than those are dealt with.
    pub(crate) fn begin_pass(&self, due: usize, most: usize) -> Stride {
        let is_mass_expiry = due >= most;
        self.mass_expiry.store(is_mass_expiry, Relaxed);
        let is_hurried = self.hurried.fetch_and(is_mass_expiry, Relaxed);
        let (calls, mut called) = (self.calls.swap(0, Relaxed), self.called.lock());
        if calls > 0 {
            *called = Some(Instant::now());
        }
        if called.is_none_or(|called| called.elapsed() > CALLERS_STAY) {
            ALONE
        } else if is_mass_expiry && calls < most && !is_hurried {
            MAKING_WAY
        } else {
            BESIDE_CALLERS
        }
    }

    pub(crate) fn end_pass(&self, took: Duration) {
        self.hurried.fetch_or(took > SLOW_PASS, Relaxed);
    }

    /// Whether more watched keys are overdue than one pass expires.
    pub(crate) fn is_mass_expiry(&self) -> bool {
        self.mass_expiry.load(Relaxed)
    }

    pub(crate) fn note_read(&self, sequence: u64) {
        (self.read).send_modify(|it| it.feed = Some((sequence, Instant::now())));
    }

    pub(crate) fn note_catching_up(&self, sequence: u64) {
        (self.read).send_modify(|it| it.catching_up = Some((sequence, Instant::now())));
    }

    /// Waits a moment for the feed, if there is one, to reach `sequence`. In a mass expiry, one
    /// burst can leave a quick watch behind the feed, so that is waited for too.
    pub(crate) async fn wait_for(&self, sequence: u64) {
        let is_behind = |report: Option<(u64, Instant)>, within| {
            report.is_some_and(|(read, at)| read < sequence && at.elapsed() <= within)
        };
        let mut reports = self.read.subscribe();
        let reached = reports.wait_for(|reports| {
            let catching_up = reports.catching_up.filter(|_| self.is_mass_expiry());
            !is_behind(reports.feed, SILENCE) && !is_behind(catching_up, BRISK)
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
    async fn only_a_mass_expiry_makes_way_and_only_for_callers_that_it_outpaces() {
        let pace = Pace::default();
        for (calls, due, stride, is_mass_expiry) in [
            (0, 1024, ALONE, true),
            (1, 1024, MAKING_WAY, true),
            (0, 1024, MAKING_WAY, true),
            (1023, 1024, MAKING_WAY, true),
            (1024, 1024, BESIDE_CALLERS, true),
            (1, 1023, BESIDE_CALLERS, false),
        ] {
            (0..calls).for_each(|_| pace.note_call());
            assert_eq!(
                pace.begin_pass(due, 1024),
                stride,
                "{calls} calls, {due} due"
            );
            assert_eq!(pace.is_mass_expiry(), is_mass_expiry);
        }
        sleep(CALLERS_STAY * 2).await;
        assert_eq!(pace.begin_pass(1024, 1024), ALONE);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_mass_expiry_waits_for_a_watch_that_is_catching_up_and_only_for_a_quick_one() {
        let pace = Pace::default();
        pace.note_catching_up(9);
        assert_eq!(wait(&pace, 10).await, Duration::ZERO);
        pace.begin_pass(1024, 1024);
        assert_eq!(wait(&pace, 9).await, Duration::ZERO);
        assert_eq!(wait(&pace, 10).await, LONGEST_WAIT);
        assert_eq!(wait(&pace, 10).await, Duration::ZERO);
    }

    #[test]
    fn a_slow_pass_ends_the_making_way_until_the_next_mass_expiry() {
        let pace = Pace::default();
        let passes = [(100, 2), (100, 3), (100, 1), (100, 1), (99, 1), (100, 1)];
        let at_once = passes.map(|(due, seconds)| {
            pace.note_call();
            let at_once = pace.begin_pass(due, 100).at_once;
            pace.end_pass(Duration::from_secs(seconds));
            at_once
        });
        assert_eq!(at_once, [8, 8, 25, 25, 25, 8]);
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
