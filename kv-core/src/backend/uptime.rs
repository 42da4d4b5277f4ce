use std::sync::LazyLock;
use std::time::Duration;

/// The time since the machine booted. Unlike an `Instant`, it goes on while the machine sleeps, and
/// all of its processes agree on it. Nobody can set it, so it shows when a wall clock has jumped.
#[cfg(unix)]
pub fn uptime() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    /// How far a container's uptime is ahead of the machine's, in nanoseconds.
    static LEAD: LazyLock<Option<i128>> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
        let mut fields = offsets.split_once("boottime")?.1.split_whitespace();
        let mut next = || fields.next()?.parse::<i128>().ok();
        Some(next()? * 1_000_000_000 + next()?)
    });
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Monotonic);
    let nanos = i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec);
    Duration::from_nanos((nanos - LEAD.unwrap_or(0)).try_into().unwrap_or(0))
}

/// A steady clock that began at the wall clock's time, since `std` gives no uptime here.
#[cfg(not(unix))]
pub fn uptime() -> Duration {
    use std::time::{Instant, UNIX_EPOCH};
    static START: LazyLock<(Duration, Instant)> =
        LazyLock::new(|| (UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now()));
    START.0 + START.1.elapsed()
}
