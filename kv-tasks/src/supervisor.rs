use crate::Data;
use crate::report::Report;
use crate::task::Task;
use futures::FutureExt;
use futures::future::{self, BoxFuture, Either, MaybeDone};
use kv_core::Error;
use std::ops::ControlFlow;
use std::pin::pin;
use std::time::Duration;

/// Why a run ends early.
pub(crate) enum Interruption {
    Stopped,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Interruption {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(crate) type Interruptible<T> = Result<T, Interruption>;

pub(crate) type Observer<'a> =
    Box<dyn FnMut(Report<Data>) -> BoxFuture<'a, ControlFlow<()>> + Send + 'a>;

/// The caller's side of a run: it hears reports, and may ask for a stop.
pub(crate) struct Supervisor<'a> {
    stop: MaybeDone<BoxFuture<'a, ()>>,
    observe: Observer<'a>,
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new(stop: BoxFuture<'a, ()>, observe: Observer<'a>) -> Self {
        let stop = future::maybe_done(stop);
        Self { stop, observe }
    }

    pub(crate) async fn report(&mut self, report: Report<Data>) -> Interruptible<()> {
        match (self.observe)(report).await {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Interruption::Stopped),
        }
    }

    pub(crate) fn check_stop(&mut self) -> Interruptible<()> {
        match (&mut self.stop).now_or_never() {
            Some(()) => Err(Interruption::Stopped),
            None => Ok(()),
        }
    }

    pub(crate) async fn stopped(&mut self) {
        (&mut self.stop).await;
    }

    /// Awaits `wait`, which must be safe to drop.
    pub(crate) async fn unless_stopped<T>(
        &mut self,
        wait: impl Future<Output = T>,
    ) -> Interruptible<T> {
        match future::select(&mut self.stop, pin!(wait)).await {
            Either::Left(_) => Err(Interruption::Stopped),
            Either::Right((result, _)) => Ok(result),
        }
    }

    /// Gives the wait before `task` is tried again after `error`, or fails if it must not be.
    pub(crate) fn back_off(
        &mut self,
        task: &Task,
        error: Error,
        delays: &mut impl Iterator<Item = Duration>,
    ) -> Result<impl Future<Output = Interruptible<()>>, Error> {
        let error = task.blame(error);
        let Some(delay) = delays.next().filter(|_| error.is_safe_to_retry()) else {
            return Err(error);
        };
        Ok(async move {
            self.report(Report::Retrying { error, delay }).await?;
            self.unless_stopped(tokio::time::sleep(delay)).await
        })
    }
}
