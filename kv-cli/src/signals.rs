//! The signals that ask a process to end.

use crate::exit::{Failure, Outcome};
use rustix::process::Signal;
use std::future::poll_fn;
use std::task::Poll;
use tokio::signal::unix::{self, SignalKind};

/// TERM, INT, HUP and QUIT. Once this exists, they no longer end the process.
pub(crate) struct Interrupts(Vec<(Signal, unix::Signal)>);

impl Interrupts {
    pub(crate) fn catch() -> Outcome<Self> {
        // Catching a signal would undo `nohup`, for the commands that we start too.
        let hangup = (!is_ignored(Signal::HUP)).then_some(Signal::HUP);
        let signals = [Signal::TERM, Signal::INT, Signal::QUIT].into_iter();
        let caught = (signals.chain(hangup)).map(|signal| Ok((signal, catch(signal)?)));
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

pub(crate) fn catch(signal: Signal) -> Outcome<unix::Signal> {
    let stream = unix::signal(SignalKind::from_raw(signal.as_raw()));
    stream.map_err(|cause| Failure::system("catch signals", cause))
}

/// Only Linux tells this without `unsafe`.
fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| (mask >> (signal.as_raw() - 1)) & 1 == 1)
}
