//! Notices a reboot, and a jump of the machine's clock, by comparing it with the uptime.

use crate::Synchronous;
use kv_core::Timestamp;
use kv_core::backend::{Cause, Disruption, uptime};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

/// A smaller jump is within the margin that a lock's holder leaves. Small ones add up.
const SMALLEST_STEP: Duration = Duration::from_millis(100);
/// Jumps this close together count as one, so that a small one does not hide a large one.
const STEP_MEMORY: Duration = Duration::from_secs(24 * 60 * 60);
/// The two clocks are read again if the thread was held up for longer between them.
const READING_ERROR: Duration = Duration::from_millis(2);

/// The time on the machine's clock, which every process that opens the file shares.
pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Changes at each boot. It is empty where the system has no such thing.
static BOOT: LazyLock<String> = LazyLock::new(|| {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.unwrap_or_default().trim().to_owned()
});

/// Both clocks at one instant.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reading {
    boot: &'static str,
    pub(crate) time: Timestamp,
    uptime: Duration,
}

impl Reading {
    pub(crate) fn take() -> Self {
        loop {
            let (before, time, uptime) = (uptime(), now(), uptime());
            if uptime.saturating_sub(before) < READING_ERROR {
                let boot = &BOOT;
                return Self { boot, time, uptime };
            }
        }
    }

    fn boot_time(self) -> Duration {
        Duration::from_micros(self.time.as_micros()).saturating_sub(self.uptime)
    }
}

/// What a bucket remembers of the clock.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ClockRecord {
    pub(crate) boot: Option<String>,
    pub(crate) boot_time: Duration,
    pub(crate) written_uptime: Duration,
    pub(crate) unsynced: bool,
    pub(crate) restarted: bool,
    pub(crate) stepped_uptime: Duration,
    pub(crate) stepped_by: Duration,
}

impl ClockRecord {
    /// Whether [`Self::update`] would change nothing.
    pub(crate) fn is_current(&self, reading: Reading, synchronous: Synchronous) -> bool {
        self.is_of_boot(reading.boot)
            && (reading.boot.is_empty() || self.boot.as_deref() != Some(""))
            && self.boot_time.abs_diff(reading.boot_time()) < SMALLEST_STEP
            && (self.unsynced || synchronous == Synchronous::Full)
    }

    /// To a process that cannot read the boot's id, a reboot shows as a jump forward.
    fn is_of_boot(&self, boot: &str) -> bool {
        (self.boot.as_deref()).is_some_and(|own| own == boot || own.is_empty() || boot.is_empty())
    }

    /// Takes note of a reading, and of how a handle that is about to write syncs.
    pub(crate) fn update(&mut self, reading: Reading, synchronous: Synchronous) {
        if self.is_current(reading, synchronous) {
            return;
        }
        let boot_time = reading.boot_time();
        if !self.is_of_boot(reading.boot) {
            *self = Self {
                boot: Some(reading.boot.to_owned()),
                boot_time,
                restarted: self.unsynced,
                ..Self::default()
            };
        }
        if boot_time >= self.boot_time + SMALLEST_STEP {
            // No lease began after the last write, so a job that runs once a day need not wait.
            let at = (self.written_uptime + Duration::from_secs(1)).min(reading.uptime);
            if at > self.stepped_uptime + STEP_MEMORY {
                self.stepped_by = Duration::ZERO;
            }
            self.stepped_uptime = at;
            self.stepped_by += boot_time - self.boot_time;
        }
        if self.boot_time.abs_diff(boot_time) >= SMALLEST_STEP {
            self.boot_time = boot_time;
        }
        if !reading.boot.is_empty() {
            self.boot = Some(reading.boot.to_owned());
        }
        self.unsynced |= synchronous == Synchronous::Normal;
    }

    pub(crate) fn note_write(&mut self, reading: Reading) {
        self.written_uptime = reading.uptime;
    }

    /// Each cause, with the uptime at which it happened.
    pub(crate) fn mishaps(&self) -> Mishaps {
        let step = (Cause::ClockStep(self.stepped_by), self.stepped_uptime);
        [
            self.restarted.then_some((Cause::Restart, Duration::ZERO)),
            (!self.stepped_by.is_zero()).then_some(step),
        ]
    }
}

pub(crate) type Mishaps = [Option<(Cause, Duration)>; 2];

pub(crate) fn disruptions(mishaps: Mishaps) -> Vec<Disruption> {
    let date = |(cause, at)| Disruption::new(cause, uptime().saturating_sub(at));
    mishaps.into_iter().flatten().map(date).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use Synchronous::{Full, Normal};

    fn reading(boot: &'static str, millis: u64, uptime_millis: u64) -> Reading {
        let time = Timestamp::from_micros((1_000_000_000 + millis) * 1000);
        let uptime = Duration::from_millis(uptime_millis);
        Reading { boot, time, uptime }
    }

    fn after(readings: &[(Reading, Synchronous)]) -> Vec<(Cause, Duration)> {
        let mut record = ClockRecord::default();
        for (reading, synchronous) in readings {
            record.update(*reading, *synchronous);
            assert!(record.is_current(*reading, *synchronous));
            record.note_write(*reading);
        }
        record.mishaps().into_iter().flatten().collect()
    }

    #[test]
    fn a_reboot_counts_only_after_a_handle_that_did_not_sync() {
        let (old, new) = (reading("a", 5000, 5000), reading("b", 9000, 10));
        assert_eq!(after(&[(old, Full), (new, Normal)]), []);
        let restart = [(Cause::Restart, Duration::ZERO)];
        assert_eq!(after(&[(old, Normal), (old, Full), (new, Full)]), restart);
    }

    #[test]
    fn a_process_that_cannot_read_the_boots_id_hides_no_jump() {
        let jump = [(
            Cause::ClockStep(Duration::from_secs(60)),
            Duration::from_secs(2),
        )];
        for [first, second] in [["", "a"], ["a", ""]] {
            let (before, later) = (reading(first, 1000, 1000), reading(second, 65_000, 5000));
            assert_eq!(after(&[(before, Full), (later, Full)]), jump);
        }
    }

    #[test]
    fn a_jump_forward_is_dated_just_after_the_last_write_and_small_ones_add_up() {
        let at = |millis, uptime| (reading("a", millis, uptime), Full);
        let step = |by, at| [(Cause::ClockStep(Duration::from_millis(by)), at)];
        let two_seconds = Duration::from_secs(2);
        assert_eq!(after(&[at(9000, 1000), at(3000, 2000)]), []);
        assert_eq!(
            after(&[at(1000, 1000), at(80_000, 50_000)]),
            step(30_000, two_seconds)
        );
        assert_eq!(
            after(&[at(1000, 1000), at(1560, 1500), at(2120, 2000)]),
            step(120, two_seconds)
        );
        assert_eq!(
            after(&[at(1000, 1000), at(61_500, 1500), at(62_200, 2000)]),
            step(60_200, two_seconds)
        );
    }
}
