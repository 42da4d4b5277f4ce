//! The small parts that copies of this program play for `kv lock run`.

use super::{gate, guardian, terminal};
use crate::exit::{Failure, Outcome};
use rustix::process::Pid;
use std::env::{self, ArgsOs};
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;
use std::{fs, io};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Role {
    Gate,
    Guardian,
    Foreground,
}

impl Role {
    /// The role that the first argument names, if any, and the arguments after it.
    pub(crate) fn of_this_process() -> Option<(Self, Arguments)> {
        let mut arguments = env::args_os();
        let first = arguments.nth(1)?;
        let mut roles = [Self::Gate, Self::Guardian, Self::Foreground].into_iter();
        let role = roles.find(|role| first == role.flag())?;
        Some((role, Arguments(arguments)))
    }

    pub(crate) fn play(self, arguments: Arguments) -> Outcome {
        match self {
            Self::Gate => gate::play(arguments),
            Self::Guardian => crate::block_on(guardian::play(arguments)),
            Self::Foreground => terminal::play(arguments),
        }
    }

    /// A command that starts this program in the role.
    pub(super) fn command(self) -> io::Result<Command> {
        let mut command = Command::new(this_program()?);
        command.arg(self.flag());
        Ok(command)
    }

    fn flag(self) -> &'static str {
        match self {
            Self::Gate => "--internal-gate",
            Self::Guardian => "--internal-guardian",
            Self::Foreground => "--internal-foreground",
        }
    }
}

fn this_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        // This still names the running version after an upgrade, and gives the guardian a process
        // name that `killall kv` does not match.
        return Ok(fs::canonicalize("/proc/self")?.join("exe"));
    }
    env::current_exe()
}

/// What a role was started with.
#[derive(Debug)]
pub(crate) struct Arguments(pub(super) ArgsOs);

impl Arguments {
    pub(super) fn number<T: FromStr>(&mut self) -> Outcome<T> {
        let number = self.0.next().and_then(|text| text.to_str()?.parse().ok());
        number.ok_or_else(misuse)
    }

    pub(super) fn pid(&mut self) -> Outcome<Pid> {
        let number = Some(self.number::<i32>()?).filter(|number| *number > 0);
        number.and_then(Pid::from_raw).ok_or_else(misuse)
    }
}

pub(super) fn misuse() -> Failure {
    Failure::bad_input("this option is only for `kv lock run` itself")
}
