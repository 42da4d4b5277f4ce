//! Output for a command that has something to put in order when a signal stops it.

use super::{Output, unwritable};
use crate::exit::{Failure, Outcome, Status};
use crate::signals::Interrupts;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

/// How long a write may still take once a signal has come.
const GRACE: Duration = Duration::from_secs(1);

/// Catches the signals that end a process, and writes so that a stalled reader cannot hold up
/// the stop.
pub(crate) struct Shutdown(Shared<BoxFuture<'static, Status>>);

impl Shutdown {
    pub(crate) fn catch() -> Outcome<Self> {
        let mut interrupts = Interrupts::catch()?;
        let status = async move { Status::of_signal(interrupts.next().await.as_raw()) };
        Ok(Self(status.boxed().shared()))
    }

    /// Waits for a signal, and gives the status to exit with.
    pub(crate) async fn requested(&self) -> Status {
        self.0.clone().await
    }

    /// The status to exit with, if a signal was seen.
    pub(crate) fn status(&self) -> Option<Status> {
        self.0.peek().copied()
    }

    /// Writes what `output` has gathered to stdout.
    pub(crate) fn flush<'a>(
        &'a self,
        output: &mut Output,
    ) -> impl Future<Output = Outcome<()>> + use<'a> {
        self.write(io::stdout(), std::mem::take(&mut output.pending))
    }

    /// Like [`super::note`]. Only a signal makes it fail.
    pub(crate) async fn note(&self, message: String) -> Outcome<()> {
        match self.write(io::stderr(), super::note_line(message)).await {
            Err(failure) if self.status().is_some() => Err(failure),
            _ => Ok(()),
        }
    }

    async fn write(&self, stream: impl AsFd, bytes: Vec<u8>) -> Outcome<()> {
        // A thread that stays blocked on its own descriptor holds no lock that the exit needs.
        let mut file = File::from(stream.as_fd().try_clone_to_owned().map_err(unwritable)?);
        let written = tokio::task::spawn_blocking(move || file.write_all(&bytes));
        let given_up = async {
            let status = self.requested().await;
            tokio::time::sleep(GRACE).await;
            status
        };
        tokio::select! {
            written = written => written.unwrap_or_else(|cause| Err(cause.into())).map_err(unwritable),
            status = given_up => Err(Failure::quiet(status)),
        }
    }
}
