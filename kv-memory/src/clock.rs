use kv_core::Timestamp;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::Instant;

/// The coarse clock is a few milliseconds behind. A deadline nearer than this gets the precise one.
const COARSE_MARGIN: Duration = Duration::from_secs(1);

/// The wall time at opening plus the monotonic time since, so setting the date expires nothing.
pub(crate) struct Clock {
    opened_at: Timestamp,
    origin: Instant,
    /// The kernel's monotonic time at `origin`, where its coarse clock can stand in for Tokio's.
    kernel_origin: Option<u64>,
    /// How near a deadline must be to need the precise clock.
    margin: Duration,
    /// The latest precise time given out, so that no later coarse reading comes before it.
    floor: AtomicU64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        let flavor = Handle::try_current().map(|runtime| runtime.runtime_flavor());
        // Only there can a test make Tokio's clock jump, which the kernel's would not follow.
        let can_jump = matches!(flavor, Ok(RuntimeFlavor::CurrentThread));
        Self {
            opened_at: SystemTime::now().into(),
            origin: Instant::now(),
            kernel_origin: (!is_paused()).then(kernel::precise_micros).flatten(),
            margin: if can_jump {
                Duration::MAX
            } else {
                COARSE_MARGIN
            },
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
        self.coarse_unless_near(deadline)
            .unwrap_or_else(|| self.precise())
    }

    /// It leaves the floor alone, so that readers share no write.
    #[inline(never)]
    pub(crate) fn has_passed(&self, deadline: Timestamp) -> bool {
        let now = self.coarse_unless_near(deadline);
        deadline <= now.unwrap_or_else(|| self.read())
    }

    #[inline]
    fn coarse_unless_near(&self, deadline: Timestamp) -> Option<Timestamp> {
        let now = self.coarse();
        (self.kernel_origin.is_none() || now.saturating_add(self.margin) < deadline).then_some(now)
    }

    pub(crate) fn instant_of(&self, time: Timestamp) -> Instant {
        self.origin + time.saturating_duration_since(self.opened_at)
    }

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

    #[inline]
    fn micros(clock: ClockId) -> u64 {
        let time = clock_gettime(clock);
        time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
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
}
