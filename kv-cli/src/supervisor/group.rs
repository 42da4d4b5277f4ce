//! A process group, and how to end it.

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use std::time::Duration;

/// How often to look whether a group that was told to end has done so. No event says it.
pub(super) const POLL: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Group(pub(super) Pid);

impl Group {
    pub(super) fn signal(self, signal: Signal) {
        // The group may be gone, or hold only another user's processes. `is_gone` tells.
        let _ = kill_process_group(self.0, signal);
    }

    /// Sends `signal`, and wakes the processes that are stopped, so that they act on it.
    pub(super) fn interrupt(self, signal: Signal) {
        self.signal(signal);
        self.signal(Signal::CONT);
    }

    /// Whether every process has ended and has been reaped.
    pub(super) fn is_gone(self) -> bool {
        test_kill_process_group(self.0) == Err(Errno::SRCH)
    }

    /// The id, as an argument for another process.
    pub(super) fn argument(self) -> String {
        self.0.as_raw_nonzero().to_string()
    }
}
