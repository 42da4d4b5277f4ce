//! The process that ends the command's group in time, whatever becomes of the wrapper.
//!
//! Its stdin carries deadlines, one a line, in nanoseconds on the machine's monotonic clock. It
//! sends TERM when stdin closes or the last deadline is one grace away, and KILL one grace later or
//! at the deadline. It exits with "lock lost" if the deadline was the reason.

use super::group::{Group, POLL};
use super::role::{Arguments, Role};
use super::terminal::Terminal;
use crate::exit::{Failure, Outcome, Status};
use crate::signals::Interrupts;
use rustix::process::{Pid, Signal};
use rustix::time::{ClockId, clock_gettime};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Stdio};
use std::time::{Duration, Instant};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::time::sleep;

/// The wrapper's end of a guardian.
pub(super) struct Guardian {
    pub(super) pid: Pid,
    deadlines: Option<ChildStdin>,
}

impl Guardian {
    /// Starts a guardian, and returns once only KILL can end it.
    pub(super) fn start(
        group: Group,
        grace: Duration,
        deadline: Instant,
        terminal: Option<&Terminal>,
    ) -> io::Result<Self> {
        let mut child = (Role::Guardian.command()?)
            .arg(group.argument())
            .args([grace, on_shared_clock(deadline)].map(|time| time.as_nanos().to_string()))
            .args(terminal.map(|terminal| terminal.owner.argument()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // What is sent to the wrapper's group must not reach it.
            .process_group(0)
            .spawn()?;
        if let Some(mut ready) = child.stdout.take() {
            ready.read_exact(&mut [0])?;
        }
        Ok(Self {
            pid: Pid::from_child(&child),
            deadlines: child.stdin.take(),
        })
    }

    pub(super) fn extend(&mut self, deadline: Instant) {
        if let Some(deadlines) = &mut self.deadlines {
            let line = format!("{}\n", on_shared_clock(deadline).as_nanos());
            // If the guardian is gone, the job learns it when it reaps it.
            let _ = deadlines.write_all(line.as_bytes());
        }
    }

    /// Has the guardian end the group now.
    pub(super) fn end_group(&mut self) {
        self.deadlines = None;
    }
}

pub(super) async fn play(mut arguments: Arguments) -> Outcome {
    let group = Group(arguments.pid()?);
    let grace = Duration::from_nanos(arguments.number()?);
    let mut deadline = Duration::from_nanos(arguments.number()?);

    // A service manager sends TERM to every process of the service.
    let _caught = Interrupts::catch()?;
    let stdin = io::stdin().as_fd().try_clone_to_owned();
    let stdin = stdin.and_then(pipe::Receiver::from_owned_fd);
    let stdin = stdin.map_err(|cause| Failure::system("hear from the wrapper", cause))?;
    let mut lines = BufReader::new(stdin).lines();
    // If the wrapper has died, the read below finds out.
    let _ = io::stdout().write_all(b"\n");

    let status = loop {
        tokio::select! {
            biased;
            line = lines.next_line() => match line.ok().flatten().and_then(|line| line.parse().ok()) {
                Some(nanos) => deadline = Duration::from_nanos(nanos),
                None => break Status::DONE,
            },
            () = sleep(deadline.saturating_sub(now() + grace)) => break Status::LOCK_LOST,
        }
    };
    end(group, deadline.min(now() + grace)).await;
    if let Some(terminal) = Terminal::from_arguments(&mut arguments) {
        terminal.take_back(group);
    }
    Ok(status)
}

async fn end(group: Group, kill_at: Duration) {
    group.interrupt(Signal::TERM);
    while !group.is_gone() {
        let left = kill_at.saturating_sub(now());
        if left.is_zero() {
            return group.signal(Signal::KILL);
        }
        sleep(left.min(POLL)).await;
    }
}

/// An `Instant` cannot be sent to another process. Any error here is on the early side.
fn on_shared_clock(moment: Instant) -> Duration {
    now() + moment.saturating_duration_since(Instant::now())
}

fn now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}
