//! What the wrapper and the guardian tell each other, as lines of JSON on a socket.

use crate::signals::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io;
use std::marker::PhantomData;
use std::os::unix::net;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::time::Instant;

/// From the wrapper.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    /// Nothing may run after this moment, in place of the last one.
    Deadline(Moment),
    /// The lock is lost: end the tree now.
    End,
}

/// From the guardian.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    /// The command runs, with this process id.
    Started(i32),
    Stopped(Signal),
    /// INT ended the command while it had the terminal.
    Interrupted,
    /// The tree is gone. This is the command's exit status, unless the guardian had to end it.
    Gone(Option<u8>),
}

/// One side's end.
pub(super) struct Channel<Out, In> {
    lines: Lines<BufReader<UnixStream>>,
    /// The same socket, for writes that never wait.
    writer: net::UnixStream,
    messages: PhantomData<(Out, In)>,
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    pub(super) fn new(socket: net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            writer: socket.try_clone()?,
            lines: BufReader::new(UnixStream::from_std(socket)?).lines(),
            messages: PhantomData,
        })
    }

    /// If the other side is gone, [`Self::recv`] tells.
    pub(super) fn send(&mut self, message: Out) {
        if let Ok(line) = serde_json::to_string(&message) {
            let _ = io::Write::write_all(&mut self.writer, (line + "\n").as_bytes());
        }
    }

    /// Gives `None` once the other side is gone. Cancelling the wait loses nothing.
    pub(super) async fn recv(&mut self) -> Option<In> {
        serde_json::from_str(&self.lines.next_line().await.ok()??).ok()
    }
}

/// A time on a clock that all processes share, and that runs while the machine is suspended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Moment(Duration);

impl Moment {
    pub(super) fn now() -> Self {
        Self(kv_core::backend::uptime())
    }

    /// Any error is on the early side.
    pub(super) fn of(instant: Instant) -> Self {
        Self::now().plus(instant.saturating_duration_since(Instant::now()))
    }

    pub(super) fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }

    pub(super) fn time_left(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }
}
