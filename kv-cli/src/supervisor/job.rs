//! The wrapper's side: starts the command, passes signals and deadlines on, and reaps.

use super::gate;
use super::group::{Group, POLL};
use super::guardian::Guardian;
use super::terminal::Terminal;
use crate::exit::{Failure, Outcome, Status};
use crate::signals::{self, Interrupts};
use futures::FutureExt;
use kv_lock::Monitor;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_current_process_group, kill_process, wait,
    waitpid,
};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};
use tokio::signal::unix;
use tokio::time::sleep;

/// How long after a suspension the command goes on. Where nothing can suspend us, a command that
/// keeps asking for the terminal would otherwise make us spin.
const RESUME_AFTER: Duration = Duration::from_millis(50);

/// How a job ended. Its process group is gone by then.
#[derive(Debug)]
pub(crate) enum Ending {
    /// The command ended while the lock was held.
    Finished(Status),
    /// The command was stopped because the lock was lost, or was about to be.
    LockLost,
    /// The command was killed because its guardian was.
    GuardianLost,
}

/// A command that runs under a lock.
pub(crate) struct Job {
    lock: Monitor,
    /// The last deadline that the guardian was told.
    deadline: Instant,
    grace: Duration,
    group: Group,
    guardian: Guardian,
    /// How the guardian ended, once it has.
    verdict: Option<Status>,
    /// How the command ended, once it has.
    status: Option<Status>,
    children: unix::Signal,
    terminal: Option<Terminal>,
    wants_terminal: bool,
    /// Ctrl-Z, which comes to us unless the command has the terminal.
    suspends: Option<unix::Signal>,
    suspended: bool,
}

impl Job {
    /// Prepares the command, which does not start until [`Self::run`].
    pub(crate) fn prepare(
        words: &[OsString],
        environment: [(&str, String); 2],
        lock: Monitor,
        grace: Duration,
    ) -> Outcome<Self> {
        let children = signals::catch(Signal::CHILD)?;
        let terminal = Terminal::controlling();
        // In a pipeline another member, such as a pager, may need the terminal. There the command
        // gets it only when it asks.
        let wants_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let suspends = (terminal.as_ref())
            .filter(|terminal| !(wants_terminal && terminal.is_with_owner()))
            .map(|_| signals::catch(Signal::TSTP))
            .transpose()?;
        adopt_orphans();

        let gate = gate::command(words).and_then(|mut gate| gate.envs(environment).spawn());
        let gate = gate.map_err(|cause| {
            let message = format!("cannot start the command: {cause}");
            Failure::new(Status::CANNOT_EXECUTE, message)
        })?;
        let group = Group(Pid::from_child(&gate));
        let deadline = lock.deadline().into_std();
        let guardian = Guardian::start(group, grace, deadline, terminal.as_ref());
        let guardian = guardian.map_err(|cause| {
            group.signal(Signal::KILL);
            Failure::system("start the command's guardian", cause)
        })?;
        let at_gate = waitpid(Some(group.0), WaitOptions::UNTRACED).ok().flatten();
        Ok(Self {
            lock,
            deadline,
            grace,
            group,
            guardian,
            verdict: None,
            status: at_gate.and_then(|(_, status)| Status::of_child(status)),
            children,
            terminal,
            wants_terminal,
            suspends,
            suspended: false,
        })
    }

    /// Runs the command, and returns once every process of its group is gone.
    pub(crate) async fn run(mut self, interrupts: &mut Interrupts) -> Ending {
        match interrupts.next().now_or_never() {
            Some(signal) => self.group.interrupt(signal),
            None => self.resume(),
        }
        self.supervise(interrupts).await;
        let (finished, unguarded) = (self.status, self.verdict.is_some());
        let held = self.lock.is_held();
        self.end_group(interrupts).await;
        if let Some(terminal) = &self.terminal {
            terminal.take_back(self.group);
        }
        match finished {
            _ if !held || self.verdict == Some(Status::LOCK_LOST) => Ending::LockLost,
            Some(status) => Ending::Finished(status),
            None if unguarded => Ending::GuardianLost,
            None => Ending::LockLost,
        }
    }

    /// Returns when the command or its guardian has ended, or the lock is lost.
    async fn supervise(&mut self, interrupts: &mut Interrupts) {
        while self.status.is_none() && self.verdict.is_none() {
            let suspend = async { self.suspends.as_mut()?.recv().await };
            tokio::select! {
                renewed = self.lock.renewed() => {
                    let Some(deadline) = renewed else { return };
                    self.deadline = deadline.into_std();
                    self.guardian.extend(self.deadline);
                }
                _ = self.children.recv() => self.reap(),
                signal = interrupts.next() => self.group.interrupt(signal),
                Some(()) = suspend => {
                    self.group.signal(Signal::TSTP);
                    let _ = kill_process(getpid(), self.stop_signal());
                    self.suspended = true;
                }
                () = sleep(RESUME_AFTER), if self.suspended => self.resume(),
            }
        }
    }

    /// Has the guardian end what is left of the group, and stands in if it cannot.
    async fn end_group(&mut self, interrupts: &mut Interrupts) {
        let kill_at = self.deadline.min(Instant::now() + self.grace);
        self.guardian.end_group();
        loop {
            self.reap();
            let gone = self.group.is_gone();
            if gone && self.verdict.is_some() {
                return;
            }
            if !gone && (self.verdict.is_some() || Instant::now() >= kill_at) {
                self.group.signal(Signal::KILL);
            }
            tokio::select! {
                _ = self.children.recv() => {}
                signal = interrupts.next() => self.group.interrupt(signal),
                () = sleep(POLL) => {}
            }
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            match Status::of_child(status) {
                Some(ended) if pid == self.group.0 => self.status = Some(ended),
                Some(ended) if pid == self.guardian.pid => self.verdict = Some(ended),
                None if pid == self.group.0 => self.command_stopped(status),
                None if pid == self.guardian.pid => Group(pid).signal(Signal::CONT),
                _ => {}
            }
        }
    }

    /// Does for the command what a shell does for a job, and has the shell above see us as it.
    fn command_stopped(&mut self, status: WaitStatus) {
        let Some(terminal) = &self.terminal else {
            return;
        };
        let signal = status.stopping_signal().and_then(Signal::from_named_raw);
        let asks = signal.filter(|signal| [Signal::TTIN, Signal::TTOU].contains(signal));
        self.wants_terminal |= asks.is_some();
        let lent = terminal.is_with(self.group);
        let stop = match asks {
            Some(_) if lent || terminal.is_with_owner() => return self.resume(),
            Some(signal) => signal,
            None if lent => self.stop_signal(),
            // Whoever stopped it will continue it.
            None => return,
        };
        // By its id, group 1 would mean every process.
        let _ = kill_current_process_group(stop);
        self.suspended = true;
    }

    /// A signal that stops this process only if a shell is there to continue it, unlike STOP.
    fn stop_signal(&self) -> Signal {
        match self.suspends {
            Some(_) => Signal::TTIN,
            None => Signal::TSTP,
        }
    }

    fn resume(&mut self) {
        self.suspended = false;
        if !self.lock.is_held() {
            return;
        }
        if let Some(terminal) = &self.terminal
            && self.wants_terminal
            && terminal.is_with_owner()
        {
            terminal.give_to(self.group);
        }
        self.group.signal(Signal::CONT);
    }
}

/// Makes the command's orphans our children. A dead one counts as part of its group until it is
/// reaped, and in a container there may be nobody else to do that.
fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
}
