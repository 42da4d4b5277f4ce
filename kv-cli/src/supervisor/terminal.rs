//! Lends the controlling terminal to the command's process group. Only the foreground group may
//! read from a terminal, and only it gets Ctrl-C.

use super::group::Group;
use super::role::{Arguments, Role};
use crate::exit::{Outcome, Status};
use rustix::process::getpgrp;
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use std::fs::File;
use std::process::{Command, Stdio};

pub(super) struct Terminal {
    file: File,
    /// The wrapper's process group.
    pub(super) owner: Group,
}

impl Terminal {
    /// The wrapper's terminal, if it has one.
    pub(super) fn controlling() -> Option<Self> {
        let file = File::open("/dev/tty").ok()?;
        // A group outside our PID namespace has no id here, and could not get the terminal back.
        tcgetpgrp(&file).ok()?;
        let owner = Group(getpgrp());
        Some(Self { file, owner })
    }

    /// The same terminal in another process, which was given the owner as its last argument.
    pub(super) fn from_arguments(arguments: &mut Arguments) -> Option<Self> {
        let owner = Group(arguments.pid().ok()?);
        let file = File::open("/dev/tty").ok()?;
        Some(Self { file, owner })
    }

    pub(super) fn is_with(&self, group: Group) -> bool {
        tcgetpgrp(&self.file) == Ok(group.0)
    }

    pub(super) fn is_with_owner(&self) -> bool {
        self.is_with(self.owner)
    }

    pub(super) fn give_to(&self, group: Group) {
        // It fails if the terminal has hung up or the group is gone; either way it is not needed.
        let _ = tcsetpgrp(&self.file, group.0);
    }

    /// Returns the terminal to its owner if `borrower` still has it.
    pub(super) fn take_back(&self, borrower: Group) {
        if !self.is_with(borrower) {
            return;
        }
        // From the background, that takes a process which ignores TTOU. Safe Rust cannot ignore a
        // signal; a shell can, and what it executes inherits that.
        if let Ok(helper) = Role::Foreground.command() {
            let _ = Command::new("/bin/sh")
                .args(["-c", r#"trap '' TTOU; exec "$@""#, "sh"])
                .arg(helper.get_program())
                .args(helper.get_args())
                .arg(self.owner.argument())
                .stdin(Stdio::null())
                .status();
        }
    }
}

pub(super) fn play(mut arguments: Arguments) -> Outcome {
    if let Some(terminal) = Terminal::from_arguments(&mut arguments) {
        terminal.give_to(terminal.owner);
    }
    Ok(Status::DONE)
}
