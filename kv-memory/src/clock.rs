use kv_core::Timestamp;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::Instant;

/// The coarse clock is a few milliseconds behind. A deadline nearer than this gets the precise one.
const COARSE_MARGIN: Duration = Duration::from_secs(1);
const MICROS: u64 = 1_000_000;

/// The wall time at opening plus the monotonic time since, so setting the date expires nothing.
pub(crate) struct Clock {
    opened_at: Timestamp,
    origin: Instant,
    /// The kernel's monotonic time at `origin`, where its coarse clock can stand in for Tokio's.
    kernel_origin: Option<u64>,
    /// How near a deadline must be to need the precise clock.
    margin: Duration,
    /// This plus the coarse clock's whole seconds is a time that has surely not come yet.
    horizon_at_boot: u64,
    /// The latest precise time given out, so that no later coarse reading comes before it.
    floor: AtomicU64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        let flavor = Handle::try_current().map(|runtime| runtime.runtime_flavor());
        // Only there can a test make Tokio's clock jump, which the kernel's would not follow.
        let can_jump = matches!(flavor, Ok(RuntimeFlavor::CurrentThread));
        let (opened_at, origin) = (Timestamp::from(SystemTime::now()), Instant::now());
        let kernel_origin = (!is_paused()).then(kernel::precise_micros).flatten();
        let margin = if can_jump {
            Duration::MAX
        } else {
            COARSE_MARGIN
        };
        // The further second stands for the fraction that whole seconds leave out.
        let horizon = opened_at.saturating_add(margin).as_micros() + MICROS;
        let horizon_at_boot = kernel_origin.map_or(u64::MAX, |up| horizon.saturating_sub(up));
        Self {
            opened_at,
            origin,
            kernel_origin,
            margin,
            horizon_at_boot,
            floor: AtomicU64::new(0),
        }
    }

    /// The time, to the microsecond.
    pub(crate) fn precise(&self) -> Timestamp {
        let now = self.read();
        self.floor.fetch_max(now.as_micros(), Ordering::Relaxed);
        now
    }

    /// The time, to a tick of the kernel. It costs a fraction of the precise time.
    #[inline]
    pub(crate) fn coarse(&self) -> Timestamp {
        let Some(origin) = self.kernel_origin else {
            return self.read();
        };
        let elapsed = kernel::coarse_micros().saturating_sub(origin);
        let floor = self.floor.load(Ordering::Relaxed);
        Timestamp::from_micros(floor.max(self.opened_at.as_micros() + elapsed))
    }

    /// A time that is on the right side of `deadline`: precise only if that is near.
    #[inline]
    pub(crate) fn against(&self, deadline: Timestamp) -> Timestamp {
        let now = self.coarse();
        if self.kernel_origin.is_none() || now.saturating_add(self.margin) < deadline {
            return now;
        }
        self.precise()
    }

    /// It leaves the floor alone, so that readers share no write.
    ///
    /// A far deadline takes so few instructions that the processor can overlap the cache misses of
    /// consecutive gets, as it does for entries that have none.
    #[inline(always)]
    pub(crate) fn has_passed(&self, deadline: Timestamp) -> bool {
        let horizon = (kernel::coarse_seconds() * MICROS).saturating_add(self.horizon_at_boot);
        deadline.as_micros() <= horizon && deadline <= self.read()
    }

    pub(crate) fn instant_of(&self, time: Timestamp) -> Instant {
        self.origin + time.saturating_duration_since(self.opened_at)
    }

    #[inline(never)]
    fn read(&self) -> Timestamp {
        self.opened_at.saturating_add(self.origin.elapsed())
    }
}

fn is_paused() -> bool {
    let (before, real) = (Instant::now(), std::time::Instant::now());
    while real.elapsed().is_zero() {}
    Instant::now() == before
}

#[cfg(target_os = "linux")]
mod kernel {
    use rustix::time::{ClockId, clock_gettime};

    pub(super) fn precise_micros() -> Option<u64> {
        // Rounding the origin up keeps coarse readings from running ahead of precise ones.
        Some(micros(ClockId::Monotonic) + 2)
    }

    #[inline]
    pub(super) fn coarse_micros() -> u64 {
        micros(ClockId::MonotonicCoarse)
    }

    #[inline(always)]
    pub(super) fn coarse_seconds() -> u64 {
        clock_gettime(ClockId::MonotonicCoarse).tv_sec as u64
    }

    #[inline]
    fn micros(clock: ClockId) -> u64 {
        let time = clock_gettime(clock);
        time.tv_sec as u64 * super::MICROS + time.tv_nsec as u64 / 1000
    }
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    pub(super) fn precise_micros() -> Option<u64> {
        None
    }

    pub(super) fn coarse_micros() -> u64 {
        0
    }

    pub(super) fn coarse_seconds() -> u64 {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_present_has_passed_at_every_fraction_of_the_kernels_second() {
        let clock = Clock::new();
        let end = clock.precise().saturating_add(Duration::from_millis(1100));
        while clock.precise() < end {
            let now = clock.precise();
            assert!(clock.has_passed(now));
            assert!(!clock.has_passed(now.saturating_add(Duration::from_secs(3600))));
            std::thread::yield_now();
        }
    }

    #[tokio::test]
    async fn a_far_deadline_passes_when_a_test_jumps_to_it() {
        let (clock, year) = (Clock::new(), Duration::from_secs(365 * 86_400));
        let deadline = clock.precise().saturating_add(year);
        assert!(!clock.has_passed(deadline));
        tokio::time::pause();
        tokio::time::advance(year).await;
        assert!(clock.has_passed(deadline));
    }
}
