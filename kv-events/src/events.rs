use crate::checkpoint::Claim;
use crate::pacing::Pacing;
use futures::StreamExt;
use futures::future::{self, Either};
use futures::stream::{self, BoxStream};
use kv_core::{Cursor, Error, Event, Result, Update, Updates, Watch};
use std::pin::pin;
use tokio::time::{Instant, timeout_at};

/// The events of a subscribed [`Trigger`](crate::Trigger): in revision order within each scope,
/// without gaps or repeats. It reconnects by itself.
#[derive(Debug)]
#[must_use = "events are only delivered when asked for"]
pub struct Events {
    updates: Updates,
    claim: Option<Claim>,
    /// Whether an event has been given out that the checkpoint must not pass yet.
    uncommitted: bool,
    pacing: Pacing,
}

impl Events {
    pub(crate) fn new(watch: Watch, claim: Option<Claim>) -> Self {
        Self {
            updates: watch.with_progress(),
            claim,
            uncommitted: false,
            pacing: Pacing::new(),
        }
    }

    /// Waits for the next event. Cancelling the wait loses nothing.
    ///
    /// While it waits, and every event so far is [committed](Self::commit), it moves the
    /// checkpoint past other writes, so that the checkpoint does not age out of the history.
    pub async fn recv(&mut self) -> Result<Event> {
        loop {
            let update = match self.progress_due() {
                Some(due) if due <= Instant::now() => {
                    self.save().await?;
                    self.pacing.progress_saved();
                    continue;
                }
                Some(due) => match timeout_at(due, self.updates.next()).await {
                    Ok(update) => update,
                    Err(_) => continue,
                },
                None => self.updates.next().await,
            };
            let ended = || Error::invalid("the trigger has already ended with an error");
            match update
                .ok_or_else(ended)?
                .map_err(|error| self.blame(error))?
            {
                Update::Event(event) if !self.is_bookkeeping(&event) => {
                    self.uncommitted = true;
                    return Ok(event);
                }
                _ => self.pacing.progress_reported(),
            }
        }
    }

    /// Marks every event that was received as handled, by saving the checkpoint if there is one.
    ///
    /// If the store is unavailable, it waits until the store is back.
    pub async fn commit(&mut self) -> Result<()> {
        self.save().await?;
        self.uncommitted = false;
        self.pacing = Pacing::new();
        Ok(())
    }

    /// Where to resume so as to get the events that have not been received yet.
    pub fn cursor(&self) -> &Cursor {
        self.updates.cursor()
    }

    /// The events as a stream, which ends only after an error.
    ///
    /// Asking for an event commits the one before it. So with a checkpoint, do not read ahead of
    /// the work, as `buffered` and `for_each_concurrent` do.
    pub fn into_stream(self) -> BoxStream<'static, Result<Event>> {
        let events = stream::try_unfold(self, |mut events| async move {
            if events.uncommitted {
                events.commit().await?;
            }
            Ok(Some((events.recv().await?, events)))
        });
        events.fuse().boxed()
    }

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
    /// finished and committed first.
    pub async fn handle_until<F, E>(
        mut self,
        stop: impl Future,
        mut handler: impl FnMut(Event) -> F,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
        E: From<Error>,
    {
        let mut stop = pin!(async { drop(stop.await) });
        loop {
            let event = match future::select(stop.as_mut(), pin!(self.recv())).await {
                Either::Left(_) => return Ok(()),
                Either::Right((event, _)) => event?,
            };
            handler(event).await?;
            if !self.commit_unless(stop.as_mut()).await? {
                return Ok(());
            }
        }
    }

    /// Commits, and tells whether to go on. Once `stop` completes it makes one last attempt, since
    /// waiting out an outage would hold up the stop.
    async fn commit_unless(&mut self, stop: impl Future<Output = ()> + Unpin) -> Result<bool> {
        if let Either::Left((committed, _)) = future::select(pin!(self.commit()), stop).await {
            return committed.map(|()| true);
        }
        if let Some(claim) = &mut self.claim {
            claim.save_once(self.updates.cursor()).await?;
        }
        Ok(false)
    }

    async fn save(&mut self) -> Result<()> {
        match &mut self.claim {
            Some(claim) => claim.save(self.updates.cursor()).await,
            None => Ok(()),
        }
    }

    fn progress_due(&self) -> Option<Instant> {
        let may_save = self.claim.is_some() && !self.uncommitted;
        self.pacing.due().filter(|_| may_save)
    }

    /// Delivering a checkpoint's write would lead to another one, without end.
    fn is_bookkeeping(&self, event: &Event) -> bool {
        let scope = self.claim.as_ref().map(|claim| claim.checkpoint().scope());
        scope == Some(event.scope())
    }

    fn blame(&self, error: Error) -> Error {
        match &self.claim {
            Some(claim) => claim.checkpoint().blame(error),
            None => error,
        }
    }
}
