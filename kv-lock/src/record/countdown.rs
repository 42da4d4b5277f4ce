//! How long a record that we wrote is sure to last.

use kv_core::Ttl;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use tokio::time::Instant;

/// A TTL that counts from just before its write was sent, so the store's starts no earlier. Time
/// that the machine spends suspended counts too, and brings each of its instants forward.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Countdown {
    sent: Instant,
    slept_before: Duration,
    ttl: Duration,
}

impl Countdown {
    pub(crate) fn start(ttl: Ttl) -> Self {
        Self {
            slept_before: time_suspended(),
            sent: Instant::now(),
            ttl: ttl.as_duration(),
        }
    }

    pub(crate) fn sent(self) -> Instant {
        self.sent
    }

    pub(crate) fn renewal_due(self) -> Instant {
        self.after(self.ttl / 3)
    }

    /// The last tenth of the TTL allows for clocks that run at different rates.
    pub(crate) fn deadline(self) -> Instant {
        self.after(self.ttl * 9 / 10)
    }

    pub(crate) fn is_over(self) -> bool {
        Instant::now() >= self.deadline()
    }

    fn after(self, part: Duration) -> Instant {
        let slept = time_suspended().saturating_sub(self.slept_before);
        self.sent + part.saturating_sub(slept)
    }
}

/// How long the machine has been suspended since this was first asked.
fn time_suspended() -> Duration {
    /// Less than this is the gap between the readings of two clocks.
    const NOISE_MILLIS: u64 = 20;
    static MILLIS: AtomicU64 = AtomicU64::new(0);

    let measured = u64::try_from(missed_by_instant().as_millis()).unwrap_or(u64::MAX);
    let mut known = MILLIS.load(Ordering::Relaxed);
    if measured > known.saturating_add(NOISE_MILLIS) {
        known = MILLIS.fetch_max(measured, Ordering::Relaxed).max(measured);
    }
    let suspended = Duration::from_millis(known);
    #[cfg(test)]
    let suspended = suspended + tests::PRETENDED.get();
    suspended
}

/// The clocks are read in the order that makes any error an underestimate.
fn missed_by_instant() -> Duration {
    use kv_core::backend::uptime;
    use std::sync::LazyLock;
    use std::time::Instant;
    static START: LazyLock<(Instant, Duration)> = LazyLock::new(|| (Instant::now(), uptime()));

    let (awake_since, started) = *START;
    let passed = uptime().saturating_sub(started);
    passed.saturating_sub(awake_since.elapsed())
}

#[cfg(test)]
mod tests {
    use crate::{Lock, Loss};
    use std::cell::Cell;
    use std::time::Duration;
    use tokio::time::{Instant, sleep, timeout};

    thread_local! {
        pub(super) static PRETENDED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    }

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_suspension_past_the_deadline_is_a_loss_on_waking() {
        let lock = Lock::new(&kv_memory::open(), "job").unwrap();
        let guard = lock.acquire().await.unwrap();
        let monitor = guard.monitor();
        let lost = tokio::spawn(async move { monitor.lost().await });
        sleep(SECOND).await;

        PRETENDED.set(107 * SECOND);
        assert!(!guard.is_held());
        assert_eq!(timeout(SECOND, lost).await.unwrap().unwrap(), Loss::Lapsed);
    }

    #[tokio::test(start_paused = true)]
    async fn a_shorter_suspension_brings_the_deadline_and_the_renewal_forward() {
        let lock = Lock::new(&kv_memory::open(), "job").unwrap();
        let guard = lock.acquire().await.unwrap();

        PRETENDED.set(100 * SECOND);
        assert_eq!(guard.deadline(), Instant::now() + 8 * SECOND);
        sleep(SECOND).await;
        assert!(guard.deadline() >= Instant::now() + 107 * SECOND);
    }
}
