//! The process that starts the command, and ends its tree in time whatever becomes of the wrapper.
//!
//! It sends TERM when the command ends, the wrapper says so or dies, or the deadline is one grace
//! away. KILL follows one grace later, or at the deadline.

use super::channel::{Channel, Moment, Order, Report};
use super::terminal::Terminal;
use super::tether::Tether;
use super::tree::{self, POLL, Tree};
use crate::exit::{Failure, Outcome, Status};
use crate::signals::{self, Interrupts, Signal};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, WaitStatus, getpid};
use serde::{Deserialize, Serialize};
use std::env::{self, ArgsOs};
use std::ffi::OsString;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{fs, io};
use tokio::time::sleep;

const FLAG: &str = "--internal-guardian";
/// A timer stands still while the machine is suspended, so the clock is read this often.
const CLOCK_CHECK: Duration = Duration::from_millis(250);
/// How long a daemon that the command started last has for calling `setsid`.
const TIME_TO_DETACH: Duration = Duration::from_millis(100);

/// What a guardian is started with.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) deadline: Moment,
    pub(super) grace: Duration,
    /// The wrapper's process group, if there is a terminal.
    pub(super) terminal_owner: Option<i32>,
    /// Whether the command starts in the foreground.
    pub(super) lends_terminal: bool,
}

/// Starts a guardian for the command `words`, and gives its id and the wrapper's end of the channel.
pub(super) fn start(
    terms: &Terms,
    words: &[OsString],
    environment: [(&str, String); 2],
) -> io::Result<(Pid, Channel<Order, Report>)> {
    let (ours, theirs) = UnixStream::pair()?;
    let channel = Channel::new(ours)?;
    fcntl_setfd(&theirs, FdFlags::empty())?;
    let guardian = Command::new(this_program()?)
        .arg(FLAG)
        .arg(serde_json::to_string(&(theirs.as_raw_fd(), terms))?)
        .args(words)
        .envs(environment)
        // What is sent to the wrapper's group must not reach it.
        .process_group(0)
        .spawn()?;
    Ok((Pid::from_child(&guardian), channel))
}

fn this_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        // This still names the running version after an upgrade, and gives the guardian a process
        // name that `killall kv` does not match.
        return Ok(fs::canonicalize("/proc/self")?.join("exe"));
    }
    env::current_exe()
}

/// What follows the flag, if this process was started as a guardian.
pub(crate) fn arguments() -> Option<ArgsOs> {
    let mut arguments = env::args_os();
    (arguments.nth(1)? == FLAG).then_some(arguments)
}

/// Acts as the guardian.
pub(crate) fn play(mut arguments: ArgsOs) -> Outcome {
    let misuse = || Failure::bad_input("this option is only for `kv lock run` itself");
    let terms = (arguments.next()).and_then(|text| serde_json::from_str(text.to_str()?).ok());
    let (descriptor, terms): (RawFd, Terms) = terms.ok_or_else(misuse)?;
    let socket = inherited_socket(descriptor).ok_or_else(misuse)?;
    let mut command = Command::new(arguments.next().ok_or_else(misuse)?);
    command.args(arguments);
    crate::block_on(1, async {
        let channel = Channel::new(socket);
        let channel = channel.map_err(|cause| Failure::system("hear from the wrapper", cause))?;
        tree::adopt_orphans();
        let mut guardian = Guardian {
            signals: Interrupts::catch_all()?,
            children: Interrupts::of([Signal::CHILD])?,
            tree: Tree::new(),
            ended: None,
            is_lock_lost: false,
            is_wrapper_gone: false,
            channel,
            terms,
        };
        let status = guardian.guard(command).await;
        guardian
            .channel
            .send(Report::Gone(status.map(Status::code)));
        Ok(Status::DONE)
    })
}

#[allow(unsafe_code)]
fn inherited_socket(descriptor: RawFd) -> Option<UnixStream> {
    // SAFETY: `fcntl` only sets a flag, and so shows that the descriptor is open. This process has
    // opened nothing yet, so nothing else owns it.
    unsafe {
        let is_open = libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) == 0;
        (is_open && descriptor > libc::STDERR_FILENO).then(|| UnixStream::from_raw_fd(descriptor))
    }
}

struct Guardian {
    terms: Terms,
    channel: Channel<Report, Order>,
    signals: Interrupts,
    children: Interrupts,
    tree: Tree,
    /// How the command ended, once it has.
    ended: Option<WaitStatus>,
    is_lock_lost: bool,
    is_wrapper_gone: bool,
}

impl Guardian {
    /// Returns once the tree is gone, with the command's status if it ended by itself.
    async fn guard(&mut self, command: Command) -> Option<Status> {
        if self.time_to_run().is_zero() {
            return None;
        }
        let (command, _tether) = match self.spawn(command) {
            Ok(started) => started,
            Err(failure) => return Some(failure.report()),
        };
        self.tree.command = Some(command);
        let started = Report::Started(command.as_raw_nonzero().get());
        self.channel.send(started);
        while self.ended.is_none() && !self.time_to_run().is_zero() {
            self.attend(self.time_to_run().min(CLOCK_CHECK)).await;
        }
        let ended = self.ended;
        self.end_tree(ended.is_some_and(WaitStatus::exited)).await;
        if let Some(terminal) = self.terminal() {
            let signal = ended.and_then(WaitStatus::terminating_signal);
            if signal == Some(Signal::INT.as_raw()) && terminal.is_with(command) {
                self.channel.send(Report::Interrupted);
            }
            terminal.take_back(command);
        }
        ended.and_then(Status::of_child)
    }

    /// How long until the tree must be told to end.
    fn time_to_run(&self) -> Duration {
        let Terms {
            deadline, grace, ..
        } = self.terms;
        match self.is_lock_lost || self.is_wrapper_gone {
            true => Duration::ZERO,
            false => deadline.time_left().saturating_sub(grace),
        }
    }

    fn terminal(&self) -> Option<Terminal> {
        Terminal::owned_by(Pid::from_raw(self.terms.terminal_owner?)?)
    }

    #[allow(unsafe_code)]
    fn spawn(&self, mut command: Command) -> Outcome<(Pid, Tether)> {
        let tether = Tether::new().map_err(|cause| {
            let message = format_args!("cannot start the command: {cause}");
            Failure::new(Status::CANNOT_EXECUTE, message)
        })?;
        let tie = tether.knot();
        let lent = || self.terminal().filter(|_| self.terms.lends_terminal);
        let terminal = lent();
        let prepare = move || {
            tie();
            if let Some(terminal) = &terminal {
                terminal.give_to(getpid());
            }
            signals::reset_for_child();
            Ok(())
        };
        // SAFETY: `prepare` makes only system calls, and neither allocates nor locks.
        let child = unsafe { command.process_group(0).pre_exec(prepare) }.spawn();
        let started = child.map(|child| (Pid::from_child(&child), tether));
        started.map_err(|cause| {
            if let Some(terminal) = lent() {
                terminal.give_to(terminal.owner);
            }
            let status = match cause.kind() {
                io::ErrorKind::NotFound => Status::NOT_FOUND,
                _ => Status::CANNOT_EXECUTE,
            };
            let program = command.get_program().display();
            Failure::new(status, format_args!("cannot run {program}: {cause}"))
        })
    }

    async fn end_tree(&mut self, exited_normally: bool) {
        self.tree.spares_daemons = exited_normally;
        let detached_by = Moment::now().plus(TIME_TO_DETACH);
        while exited_normally && !self.is_tree_gone() {
            let left = detached_by.time_left().min(self.time_to_run());
            if left.is_zero() {
                break;
            }
            self.attend(left.min(POLL)).await;
        }
        let grace_ends = Moment::now().plus(self.terms.grace);
        if !self.terms.deadline.time_left().is_zero() {
            self.tree.signal(Signal::TERM);
            self.tree.signal(Signal::CONT);
        }
        while !self.is_tree_gone() {
            let left = grace_ends.min(self.terms.deadline).time_left();
            if left.is_zero() {
                // Finding the rest of the tree takes a while on a busy machine.
                if let Some(command) = self.running_command() {
                    Signal::KILL.send_to_group(command);
                }
                self.tree.kill();
            }
            let pause = if left.is_zero() { POLL } else { left.min(POLL) };
            self.attend(pause).await;
        }
    }

    fn is_tree_gone(&mut self) -> bool {
        self.tree.spares_daemons &=
            !self.is_lock_lost && !self.terms.deadline.time_left().is_zero();
        self.running_command().is_none() && self.tree.is_gone()
    }

    /// The command, until it is reaped. So long, its id and its group's cannot be another's.
    fn running_command(&self) -> Option<Pid> {
        self.tree.command.filter(|_| self.ended.is_none())
    }

    /// Waits for one thing to happen, for at most `patience`, and takes note of it.
    async fn attend(&mut self, patience: Duration) {
        tokio::select! {
            biased;
            order = self.channel.recv(), if !self.is_wrapper_gone => match order {
                Some(Order::Deadline(deadline)) => self.terms.deadline = deadline,
                Some(Order::End) => self.is_lock_lost = true,
                None => self.is_wrapper_gone = true,
            },
            _ = self.children.next() => self.reap(),
            // To the command, this process is the parent.
            signal = self.signals.next() => {
                if let Some(command) = self.running_command() {
                    tree::pass_on(signal, command);
                }
            }
            () = sleep(patience) => {}
        }
    }

    fn reap(&mut self) {
        for (_, status) in tree::reap().filter(|(pid, _)| Some(*pid) == self.tree.command) {
            match status.stopping_signal() {
                Some(signal) => self.channel.send(Report::Stopped(Signal::from_raw(signal))),
                None => self.ended = Some(status),
            }
        }
    }
}
