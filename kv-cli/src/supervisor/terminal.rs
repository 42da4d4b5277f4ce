//! Lends the controlling terminal to the command's process group. Only the foreground group may
//! read from a terminal, and only it gets Ctrl-C.

use super::group::Group;
use super::role::{Arguments, Role};
use crate::exit::{Outcome, Status};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use std::fs::File;
use std::process::{Command, Stdio};

pub(super) struct Terminal(File);

impl Terminal {
    pub(super) fn controlling() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    pub(super) fn belongs_to(&self, group: Group) -> bool {
        tcgetpgrp(&self.0) == Ok(group.0)
    }

    pub(super) fn give_to(&self, group: Group) {
        // It fails if the terminal has hung up or the group is gone; either way it is not needed.
        let _ = tcsetpgrp(&self.0, group.0);
    }

    /// Returns the terminal to `owner` if `borrower` still has it.
    pub(super) fn take_back(&self, borrower: Group, owner: Group) {
        if !self.belongs_to(borrower) {
            return;
        }
        // From the background, that takes a process which ignores TTOU. Safe Rust cannot ignore a
        // signal; a shell can, and what it executes inherits that.
        if let Ok(helper) = Role::Foreground.command() {
            let _ = Command::new("/bin/sh")
                .args(["-c", r#"trap '' TTOU; exec "$@""#, "sh"])
                .arg(helper.get_program())
                .args(helper.get_args())
                .arg(owner.argument())
                .stdin(Stdio::null())
                .status();
        }
    }
}

pub(super) fn play(mut arguments: Arguments) -> Outcome {
    let owner = Group(arguments.pid()?);
    if let Some(terminal) = Terminal::controlling() {
        terminal.give_to(owner);
    }
    Ok(Status::DONE)
}
