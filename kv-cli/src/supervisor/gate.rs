//! The process that becomes the command. It stops itself first, so that no instruction of the
//! command runs unguarded or without its terminal.

use super::role::{Arguments, Role, misuse};
use crate::exit::{Failure, Outcome, Status};
use rustix::process::{Signal, getpid, getppid, kill_process};
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

/// A command that starts a gate for `words`, as the leader of a new process group.
pub(super) fn command(words: &[OsString]) -> io::Result<Command> {
    let mut command = Role::Gate.command()?;
    command.arg(process::id().to_string());
    command.args(words).process_group(0);
    Ok(command)
}

pub(super) fn play(mut arguments: Arguments) -> Outcome {
    let wrapper = arguments.pid()?;
    let program = arguments.0.next().ok_or_else(misuse)?;

    // A wrapper that dies now would leave this process stopped for ever.
    die_with_parent(true);
    if getppid() != Some(wrapper) {
        return Ok(Status::LOCK_LOST);
    }
    kill_process(getpid(), Signal::STOP).map_err(|cause| Failure::system("pause", cause))?;
    if getppid() != Some(wrapper) {
        return Ok(Status::LOCK_LOST);
    }
    die_with_parent(false);

    let cause = Command::new(&program).args(arguments.0).exec();
    let status = match cause.kind() {
        io::ErrorKind::NotFound => Status::NOT_FOUND,
        _ => Status::CANNOT_EXECUTE,
    };
    let message = format!("cannot run {}: {cause}", program.display());
    Err(Failure::new(status, message))
}

#[cfg(target_os = "linux")]
fn die_with_parent(die: bool) {
    // It fails only for an invalid signal.
    let _ = rustix::process::set_parent_process_death_signal(die.then_some(Signal::KILL));
}

/// Elsewhere, the hangup that an orphaned and stopped group is sent has to do.
#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: bool) {}
