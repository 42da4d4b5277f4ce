//! Running a handler for each event.

use crate::Events;
use futures::FutureExt;
use futures::future::{self, Either, MaybeDone};
use kv_core::{Error, Event, Result};
use std::pin::{Pin, pin};
use std::time::Duration;
use tokio::time::sleep;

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
        self.handle_with(stop, handler, give_up).await
    }

    /// Like [`Self::handle_until`], and `recover` decides what follows a failure. It gets the event,
    /// the handler's error, and how often the handler has failed on that event in this call.
    pub async fn handle_with<F, E>(
        self,
        stop: impl Future,
        mut handler: impl FnMut(Event) -> F,
        recover: impl FnMut(&Event, E, u32) -> Recovery<E>,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
        E: From<Error>,
    {
        let stop = pin!(future::maybe_done(stop.map(drop)));
        let mut handling = Handling::new(self, stop, recover);
        while let Some(event) = handling.next().await? {
            handling.note(handler(event.clone()).await, event)?;
        }
        handling.events.close().await;
        Ok(())
    }

    /// Like [`Self::handle_until`], for an `async` closure, which may change what it captures.
    ///
    /// In a spawned task, write `async move`: the compiler cannot prove that an `async` closure
    /// that borrows is `Send`.
    pub async fn process_until<E: From<Error>>(
        self,
        stop: impl Future,
        handler: impl AsyncFnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.process_with(stop, handler, give_up).await
    }

    /// Like [`Self::handle_with`], for an `async` closure. See [`Self::process_until`].
    // `handle_with` cannot call this: its callers' futures would stop being `Send`.
    pub async fn process_with<E: From<Error>>(
        self,
        stop: impl Future,
        mut handler: impl AsyncFnMut(Event) -> Result<(), E>,
        recover: impl FnMut(&Event, E, u32) -> Recovery<E>,
    ) -> Result<(), E> {
        let stop = pin!(future::maybe_done(stop.map(drop)));
        let mut handling = Handling::new(self, stop, recover);
        while let Some(event) = handling.next().await? {
            handling.note(handler(event.clone()).await, event)?;
        }
        handling.events.close().await;
        Ok(())
    }
}

/// Everything about handling events but the call of the handler.
struct Handling<'a, S: Future, R> {
    events: Events,
    stop: Pin<&'a mut MaybeDone<S>>,
    recover: R,
    step: Step,
    /// How often the handler has failed on the event in hand.
    failures: u32,
}

enum Step {
    Receive,
    Retry(Event, Duration),
    /// A transaction is finished even after a stop.
    Continue,
    Commit,
}

impl<'a, S: Future, R> Handling<'a, S, R> {
    fn new(events: Events, stop: Pin<&'a mut MaybeDone<S>>, recover: R) -> Self {
        Self {
            events,
            stop,
            recover,
            step: Step::Receive,
            failures: 0,
        }
    }

    /// The event to handle next, unless it is time to stop.
    async fn next(&mut self) -> Result<Option<Event>> {
        let mut stop = self.stop.as_mut();
        match std::mem::replace(&mut self.step, Step::Receive) {
            Step::Retry(event, pause) => {
                return Ok(unless(stop, sleep(pause)).await.map(|()| event));
            }
            Step::Continue => return self.events.recv().await.map(Some),
            Step::Commit => self.events.commit_until(stop.as_mut()).await?,
            Step::Receive => {}
        }
        unless(stop, self.events.recv()).await.transpose()
    }

    /// Decides what follows from the handler's outcome. It waits for nothing, so `E` need not be
    /// `Send`.
    fn note<E>(&mut self, outcome: Result<(), E>, event: Event) -> Result<(), E>
    where
        R: FnMut(&Event, E, u32) -> Recovery<E>,
    {
        if let Err(error) = outcome {
            self.failures = self.failures.saturating_add(1);
            match (self.recover)(&event, error, self.failures) {
                Recovery::Retry(pause) => {
                    self.step = Step::Retry(event, pause);
                    return Ok(());
                }
                Recovery::Skip => {}
                Recovery::Fail(error) => return Err(error),
            }
        }
        self.failures = 0;
        self.step = match event.ends_commit() {
            true => Step::Commit,
            false => Step::Continue,
        };
        Ok(())
    }
}

fn give_up<E>(_: &Event, error: E, _failures: u32) -> Recovery<E> {
    Recovery::Fail(error)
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
