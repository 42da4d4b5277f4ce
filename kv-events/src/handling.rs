//! Running a handler for each event.

use crate::Events;
use futures::FutureExt;
use futures::future::{self, Either, MaybeDone};
use kv_core::{Error, Event, Result};
use std::pin::{Pin, pin};
use std::time::Duration;

/// What to do about an event on which a handler has failed. See [`Events::handle_with`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recovery<E> {
    /// Run the handler for it again, after this pause.
    Retry(Duration),
    /// Commit it unhandled, and go on.
    Skip,
    /// End with this error. The checkpoint's next subscriber gets the event again.
    Fail(E),
}

impl Events {
    /// Runs `handler` for one event at a time, and commits each when the handler succeeds.
    ///
    /// It returns only with an error, the store's or the handler's. The event on which the handler
    /// failed is not committed, so the checkpoint's next subscriber gets it again.
    pub async fn handle<F, E>(self, handler: impl FnMut(Event) -> F) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
        E: From<Error>,
    {
        self.handle_until(future::pending::<()>(), handler).await
    }

    /// Like [`Self::handle`], until `stop` completes. An event that is being handled then is
    /// finished and committed first, with the rest of its transaction.
    pub async fn handle_until<F, E>(
        self,
        stop: impl Future,
        handler: impl FnMut(Event) -> F,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
        E: From<Error>,
    {
        let fail = |_: &Event, error, _| Recovery::Fail(error);
        self.handle_with(stop, handler, fail).await
    }

    /// Like [`Self::handle_until`], and `recover` decides what follows a failure. It gets the event,
    /// the handler's error, and how often the handler has failed on that event in this call.
    pub async fn handle_with<F, E>(
        mut self,
        stop: impl Future,
        mut handler: impl FnMut(Event) -> F,
        mut recover: impl FnMut(&Event, E, u32) -> Recovery<E>,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
        E: From<Error>,
    {
        let mut stop = pin!(future::maybe_done(stop.map(drop)));
        while let Some(event) = unless(stop.as_mut(), self.recv()).await {
            let mut event = event?;
            loop {
                let mut failures = 0_u32;
                while let Err(error) = handler(event.clone()).await {
                    failures = failures.saturating_add(1);
                    let pause = match recover(&event, error, failures) {
                        Recovery::Retry(pause) => tokio::time::sleep(pause),
                        Recovery::Skip => break,
                        Recovery::Fail(error) => return Err(error),
                    };
                    if unless(stop.as_mut(), pause).await.is_none() {
                        return Ok(());
                    }
                }
                if event.ends_commit() {
                    break;
                }
                event = self.recv().await?;
            }
            self.commit_until(stop.as_mut()).await?;
        }
        self.close().await;
        Ok(())
    }
}

async fn unless<T>(
    stop: Pin<&mut MaybeDone<impl Future>>,
    wait: impl Future<Output = T>,
) -> Option<T> {
    match future::select(stop, pin!(wait)).await {
        Either::Left(_) => None,
        Either::Right((result, _)) => Some(result),
    }
}
