//! Lends the controlling terminal to the command's process group. Only the foreground group may
//! read from a terminal, and only it gets Ctrl-C.

use crate::signals::{Signal, with_signal_blocked};
use rustix::process::{Pid, getpgrp};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use std::fs::File;

pub(super) struct Terminal {
    file: File,
    /// The wrapper's process group.
    pub(super) owner: Pid,
}

impl Terminal {
    /// The wrapper's terminal, if it has one.
    pub(super) fn controlling() -> Option<Self> {
        let file = File::open("/dev/tty").ok()?;
        // A group outside our PID namespace has no id here, and could not get the terminal back.
        tcgetpgrp(&file).ok()?;
        let owner = getpgrp();
        Some(Self { file, owner })
    }

    /// The same terminal in the guardian.
    pub(super) fn owned_by(owner: Pid) -> Option<Self> {
        let file = File::open("/dev/tty").ok()?;
        Some(Self { file, owner })
    }

    pub(super) fn is_with(&self, group: Pid) -> bool {
        tcgetpgrp(&self.file) == Ok(group)
    }

    pub(super) fn is_with_owner(&self) -> bool {
        self.is_with(self.owner)
    }

    pub(super) fn give_to(&self, group: Pid) {
        // From the background, this would otherwise stop us.
        with_signal_blocked(Signal::TTOU, || {
            // It fails if the terminal has hung up or the group is gone; then it is not needed.
            let _ = tcsetpgrp(&self.file, group);
        });
    }

    /// Returns the terminal to its owner if `borrower` still has it.
    pub(super) fn take_back(&self, borrower: Pid) {
        if self.is_with(borrower) {
            self.give_to(self.owner);
        }
    }
}
