//! Catching and sending signals, whatever mask and dispositions this process inherited.

mod system;

pub(crate) use system::{reset_for_child, with_default_action, with_signal_blocked};

use crate::exit::{Failure, Outcome};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use std::future::poll_fn;
use std::task::Poll;
use tokio::signal::unix::{self, SignalKind};

/// Unlike rustix's, this can be a real-time signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Signal(i32);

impl Signal {
    pub(crate) const CHILD: Self = Self(libc::SIGCHLD);
    pub(crate) const CONT: Self = Self(libc::SIGCONT);
    pub(crate) const HUP: Self = Self(libc::SIGHUP);
    pub(crate) const INT: Self = Self(libc::SIGINT);
    pub(crate) const KILL: Self = Self(libc::SIGKILL);
    pub(crate) const TERM: Self = Self(libc::SIGTERM);
    pub(crate) const TSTP: Self = Self(libc::SIGTSTP);
    pub(crate) const TTIN: Self = Self(libc::SIGTTIN);
    pub(crate) const TTOU: Self = Self(libc::SIGTTOU);
    pub(crate) const URG: Self = Self(libc::SIGURG);
    pub(crate) const WINCH: Self = Self(libc::SIGWINCH);

    /// Those that ask a process to end.
    pub(crate) const INTERRUPTS: [Self; 4] =
        [Self::TERM, Self::INT, Self(libc::SIGQUIT), Self::HUP];

    /// Those that mean what a program makes of them, and end one that makes nothing of them. PIPE
    /// and the faults are left out, since they tell a process of its own acts.
    fn messages() -> impl Iterator<Item = Self> {
        use libc::*;
        let named = [
            SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGABRT, SIGXCPU, SIGXFSZ,
        ];
        let named = named.into_iter();
        #[cfg(target_os = "linux")]
        let named = named.chain([SIGPWR]).chain(SIGRTMIN()..=SIGRTMAX());
        named.map(Self)
    }

    pub(crate) const fn from_raw(number: i32) -> Self {
        Self(number)
    }

    pub(crate) const fn as_raw(self) -> i32 {
        self.0
    }

    /// Sends it to one process, which may be gone or another user's.
    pub(crate) fn send_to(self, process: Pid) {
        system::kill(process.as_raw_nonzero().get(), self);
    }

    /// Sends it to the process group that `leader` started.
    pub(crate) fn send_to_group(self, leader: Pid) {
        // Group 1 would mean every process.
        if !leader.is_init() {
            system::kill(-leader.as_raw_nonzero().get(), self);
        }
    }

    pub(crate) fn send_to_own_group(self) {
        system::kill(0, self);
    }
}

/// Signals that no longer have their usual effect on this process, and are read from here.
pub(crate) struct Interrupts(Vec<(Signal, unix::Signal)>);

impl Interrupts {
    /// Catches TERM, INT, QUIT and HUP.
    pub(crate) fn catch() -> Outcome<Self> {
        Self::of(Signal::INTERRUPTS)
    }

    /// Catches every signal that another process might end this one with, but for KILL.
    pub(crate) fn catch_all() -> Outcome<Self> {
        Self::of(Signal::INTERRUPTS.into_iter().chain(Signal::messages()))
    }

    pub(crate) fn of(signals: impl IntoIterator<Item = Signal>) -> Outcome<Self> {
        // Catching HUP would undo `nohup`, for the commands that we start too.
        let is_wanted = |signal: &Signal| *signal != Signal::HUP || !system::is_ignored(*signal);
        Self::exactly(signals.into_iter().filter(is_wanted))
    }

    /// Like [`Self::catch`], but under `nohup` too: to a server, HUP means "reload".
    pub(crate) fn catch_for_server() -> Outcome<Self> {
        Self::exactly(Signal::INTERRUPTS)
    }

    fn exactly(signals: impl IntoIterator<Item = Signal>) -> Outcome<Self> {
        let caught = signals.into_iter().map(|signal| {
            let stream = unix::signal(SignalKind::from_raw(signal.0));
            let stream = stream.map_err(|cause| Failure::system("catch signals", cause))?;
            system::unblock(signal);
            Ok((signal, stream))
        });
        caught.collect::<Outcome<_>>().map(Self)
    }

    pub(crate) async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let mut streams = self.0.iter_mut();
            let arrived = streams
                .find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
