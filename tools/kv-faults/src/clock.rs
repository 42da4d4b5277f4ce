use std::ops::Add;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Microseconds on the machine's monotonic clock. Unlike an `Instant`, it can be compared between
/// processes, whatever their wall clocks say.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Moment(pub i64);

impl Moment {
    /// Later than every other moment.
    pub const NEVER: Self = Self(i64::MAX);

    /// The present.
    pub fn now() -> Self {
        let time = clock_gettime(ClockId::Monotonic);
        Self(time.tv_sec * 1_000_000 + time.tv_nsec / 1000)
    }

    /// The time since `earlier`, or zero if that is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let micros = duration.as_micros().try_into().unwrap_or(i64::MAX);
        Self(self.0.saturating_add(micros))
    }
}

/// Clients work in bursts that start together at this interval. That keeps their rate modest and
/// still makes their requests overlap.
pub(crate) const TICK: Duration = Duration::from_millis(100);

/// The time until the next burst, which every process on the machine agrees on.
pub(crate) fn until_next_tick() -> Duration {
    let past = Moment::now().since(Moment(0)).as_micros() % TICK.as_micros();
    TICK - Duration::from_micros(past as u64)
}
