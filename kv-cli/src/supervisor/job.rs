//! The wrapper's side: passes signals and deadlines on, and does for the command what a shell does
//! for a job.

use super::channel::{Channel, Moment, Order, Report};
use super::guardian::{self, Terms};
use super::terminal::Terminal;
use super::tree::{self, POLL, Tree};
use crate::exit::{Failure, Outcome, Status};
use crate::signals::{Interrupts, Signal, with_default_action};
use futures::FutureExt;
use kv_lock::{Loss, Monitor};
use rustix::process::{Pid, WaitOptions, getpid, waitpid};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;
use tokio::time::sleep;

/// How long after a suspension the command goes on. Where nothing can suspend us, a command that
/// keeps asking for the terminal would otherwise make us spin.
const RESUME_AFTER: Duration = Duration::from_millis(50);

/// How a job ended. Its processes are gone by then.
#[derive(Debug)]
pub(crate) enum Ending {
    /// The command ended while the lock was held.
    Finished(Status),
    /// The same, by a Ctrl-C that reached nobody else, because the command had the terminal.
    Interrupted,
    /// The command could not be started.
    NeverStarted(Status),
    /// The command was stopped because the lock was lost, or was about to be.
    LockLost,
    /// The command was killed because its guardian was.
    GuardianLost,
}

/// A command that runs under a lock.
pub(crate) struct Job {
    lock: Monitor,
    guardian: Pid,
    channel: Channel<Order, Report>,
    tree: Tree,
    /// The signals that would not end this process, and matter only while there is a command.
    notices: Interrupts,
    terminal: Option<Terminal>,
    wants_terminal: bool,
    is_suspended: bool,
}

impl Job {
    pub(crate) fn start(
        words: &[OsString],
        environment: [(&str, String); 2],
        lock: Monitor,
        grace: Duration,
    ) -> Outcome<Self> {
        use Signal as S;
        let notices = Interrupts::of([S::CHILD, S::TSTP, S::CONT, S::WINCH, S::URG])?;
        let terminal = Terminal::controlling();
        // In a pipeline another member, such as a pager, may need the terminal. There the command
        // gets it only when it asks.
        let wants_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let terms = Terms {
            deadline: Moment::of(lock.deadline()),
            grace,
            terminal_owner: terminal.as_ref().map(|it| it.owner.as_raw_nonzero().get()),
            lends_terminal: wants_terminal
                && terminal.as_ref().is_some_and(Terminal::is_with_owner),
        };
        tree::adopt_orphans();
        let tree = Tree::new();
        let (guardian, channel) = guardian::start(&terms, words, environment).map_err(|cause| {
            let message = format!("cannot start the command: {cause}");
            Failure::new(Status::CANNOT_EXECUTE, message)
        })?;
        Ok(Self {
            lock,
            guardian,
            channel,
            tree,
            notices,
            terminal,
            wants_terminal,
            is_suspended: false,
        })
    }

    /// Returns once the command's processes are gone. After a loss of the lock, they have their
    /// grace only until `succeeded` resolves.
    pub(crate) async fn run(mut self, signals: &mut Interrupts, succeeded: impl Future) -> Ending {
        let mut succeeded = pin!(succeeded.fuse());
        let (mut is_lost, mut got_interrupt, mut was_ctrl_c) = (false, false, false);
        loop {
            // Until there is a command, its signals wait.
            let command = self.tree.command;
            tokio::select! {
                report = self.channel.recv() => match report {
                    Some(Report::Started(pid)) => self.tree.command = Pid::from_raw(pid),
                    Some(Report::Stopped(signal)) => self.command_stopped(signal),
                    Some(Report::Interrupted) => was_ctrl_c = !got_interrupt,
                    Some(Report::Gone(status)) => {
                        return self.finish(status.map(Status::new), was_ctrl_c).await;
                    }
                    None => return self.stand_in().await,
                },
                renewed = self.lock.renewed(), if !is_lost => match renewed {
                    Some(deadline) => self.channel.send(Order::Deadline(Moment::of(deadline))),
                    None => {
                        is_lost = true;
                        self.channel.send(match self.lock.loss() {
                            Some(Loss::Removed) => Order::End,
                            _ => Order::Deadline(Moment::now()),
                        });
                    }
                },
                _ = &mut succeeded, if is_lost => self.channel.send(Order::Deadline(Moment::now())),
                signal = signals.next(), if command.is_some() => {
                    got_interrupt |= signal == Signal::INT;
                    self.heed(signal);
                }
                signal = self.notices.next(), if command.is_some() => self.heed(signal),
                () = sleep(RESUME_AFTER), if self.is_suspended => self.resume(),
            }
        }
    }

    async fn finish(mut self, status: Option<Status>, was_ctrl_c: bool) -> Ending {
        let status = status.filter(|_| self.lock.is_held());
        // Where nobody reaps orphans, the guardian would stay as a zombie.
        let _ = waitpid(Some(self.guardian), WaitOptions::empty());
        if status.is_none() {
            // It may have spared a daemon just before it would have heard of the loss.
            self.kill_tree().await;
        }
        match status {
            Some(_) if was_ctrl_c => Ending::Interrupted,
            Some(status) if self.tree.command.is_none() => Ending::NeverStarted(status),
            Some(status) => Ending::Finished(status),
            None => Ending::LockLost,
        }
    }

    async fn kill_tree(&mut self) {
        while !self.tree.is_gone() {
            self.tree.kill();
            sleep(POLL).await;
            self.reap();
        }
    }

    /// Ends what a guardian that was itself killed has left to us.
    async fn stand_in(mut self) -> Ending {
        self.kill_tree().await;
        if let (Some(terminal), Some(command)) = (&self.terminal, self.tree.command) {
            terminal.take_back(command);
        }
        match self.lock.is_held() {
            true => Ending::GuardianLost,
            false => Ending::LockLost,
        }
    }

    fn heed(&mut self, signal: Signal) {
        let Some(command) = self.tree.command else {
            return;
        };
        match signal {
            Signal::CHILD => self.reap(),
            Signal::CONT => self.resume(),
            // Ctrl-Z, which comes to us unless the command has the terminal.
            Signal::TSTP => {
                signal.send_to_group(command);
                with_default_action(signal, || signal.send_to(getpid()));
                self.is_suspended = true;
            }
            _ => tree::pass_on(signal, command),
        }
    }

    fn reap(&mut self) {
        for (pid, status) in tree::reap() {
            if pid == self.guardian && status.stopped() {
                Signal::CONT.send_to(pid);
            }
        }
    }

    /// Has the shell above see us as the command.
    fn command_stopped(&mut self, signal: Signal) {
        let (Some(terminal), Some(command)) = (&self.terminal, self.tree.command) else {
            return;
        };
        let asks = [Signal::TTIN, Signal::TTOU].contains(&signal);
        self.wants_terminal |= asks;
        let is_lent = terminal.is_with(command);
        // Unlike STOP, these stop us only if a shell is there to continue us.
        let stop = match asks {
            true if is_lent || terminal.is_with_owner() => return self.resume(),
            true => signal,
            false if is_lent => Signal::TSTP,
            // Whoever stopped it will continue it.
            false => return,
        };
        with_default_action(stop, || stop.send_to_own_group());
        self.is_suspended = true;
    }

    fn resume(&mut self) {
        self.is_suspended = false;
        let Some(command) = self.tree.command.filter(|_| self.lock.is_held()) else {
            return;
        };
        if let Some(terminal) = &self.terminal
            && self.wants_terminal
            && terminal.is_with_owner()
        {
            terminal.give_to(command);
        }
        Signal::CONT.send_to_group(command);
    }
}
