use crate::checkpoint::Claim;
use crate::pacing::Pacing;
use futures::StreamExt;
use futures::future::{self, Either};
use futures::stream::{self, BoxStream};
use kv_core::backend::checkpoints;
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
    /// The latest place between two of the store's commits. No other place is ever saved.
    boundary: Cursor,
    /// Whether an event has been given out that the checkpoint must not pass yet.
    uncommitted: bool,
    pacing: Pacing,
}

impl Events {
    pub(crate) fn new(watch: Watch, claim: Option<Claim>) -> Self {
        Self {
            boundary: watch.cursor().clone(),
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
            let update = (update.ok_or_else(ended)?).map_err(|error| self.blame(error))?;
            if !matches!(&update, Update::Event(event) if !event.ends_commit()) {
                self.boundary = update.cursor().clone();
            }
            match update {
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
    /// The checkpoint never lies inside a transaction: it passes one with that transaction's
    /// [last event](Event::ends_commit). If the store is unavailable, it waits until the store is
    /// back.
    pub async fn commit(&mut self) -> Result<()> {
        self.commit_until(future::pending::<()>()).await
    }

    /// Like [`Self::commit`], but once `stop` completes it makes only one more attempt.
    pub async fn commit_until(&mut self, stop: impl Future) -> Result<()> {
        if let Some(claim) = &mut self.claim {
            let saved = match future::select(pin!(claim.save(&self.boundary)), pin!(stop)).await {
                Either::Left((saved, _)) => Some(saved),
                Either::Right(_) => None,
            };
            match saved {
                Some(saved) => saved?,
                None => claim.save_once(&self.boundary).await?,
            }
        }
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
    /// A stream cannot tell when an event has been handled, since `buffered` and the like read
    /// ahead of the work. So with a checkpoint its only item is an
    /// [`InvalidInput`](kv_core::ErrorKind::InvalidInput) error: use [`Self::handle`], or
    /// [`Self::recv`] and [`Self::commit`].
    pub fn into_stream(self) -> BoxStream<'static, Result<Event>> {
        let events = stream::try_unfold(self, |mut events| async move {
            if events.claim.is_some() {
                return Err(Error::invalid(
                    "a stream cannot tell its checkpoint which events were handled: in place of \
                     into_stream, use handle, or recv and then commit",
                ));
            }
            Ok(Some((events.recv().await?, events)))
        });
        events.fuse().boxed()
    }

    /// Stops cleanly. If every event so far is committed, it moves the checkpoint past the other
    /// writes that it has seen. That only spares history, so it is tried once and cannot fail.
    pub async fn close(mut self) {
        let claim = self.claim.as_mut().filter(|_| !self.uncommitted);
        if let Some(claim) = claim.filter(|claim| *claim.saved() != self.boundary)
            && let Err(error) = claim.save_once(&self.boundary).await
        {
            tracing::debug!(target: "kv_events", %error, "the last progress was not saved");
        }
    }

    async fn save(&mut self) -> Result<()> {
        match &mut self.claim {
            Some(claim) => claim.save(&self.boundary).await,
            None => Ok(()),
        }
    }

    fn progress_due(&self) -> Option<Instant> {
        let may_save = self.claim.is_some() && !self.uncommitted;
        self.pacing.due().filter(|_| may_save)
    }

    /// Delivering a checkpoint's write would lead to another one, without end.
    fn is_bookkeeping(&self, event: &Event) -> bool {
        self.claim.is_some() && checkpoints::is_scope(event.scope())
    }

    fn blame(&self, error: Error) -> Error {
        match &self.claim {
            Some(claim) => claim.checkpoint().blame(error),
            None => error,
        }
    }
}
