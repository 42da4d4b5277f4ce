use crate::checkpoint::{Claim, StoredFilter};
use crate::{Checkpoint, Events};
use kv_core::{Cursor, ErrorKind, Filter, Result, Store, Watch};

/// Which events to react to, and from where.
///
/// The [`Filter`] selects scopes (one, several, a kind or all), a key or prefix, and kinds of
/// event. [`Self::subscribe`] gives the [`Events`], to receive one by one, as a stream, or with a
/// handler.
#[derive(Debug, Clone)]
#[must_use = "a trigger does nothing until it subscribes"]
pub struct Trigger {
    store: Store,
    filter: Filter,
    after: Option<Cursor>,
    checkpoint: Option<String>,
}

impl Trigger {
    /// A trigger for the events that match `filter`, from the moment at which it subscribes.
    pub fn new(store: &Store, filter: impl Into<Filter>) -> Self {
        Self {
            store: store.clone(),
            filter: filter.into(),
            after: None,
            checkpoint: None,
        }
    }

    /// Starts after `cursor`, unless there is a saved [checkpoint](Self::checkpoint).
    pub fn after(mut self, cursor: Cursor) -> Self {
        self.after = Some(cursor);
        self
    }

    /// Keeps the place in the store, as the [`Checkpoint`] of this name, and starts from there.
    ///
    /// Each event is then delivered at least once: after a crash, those that were not yet
    /// committed come again. A checkpoint serves one subscriber at a time. A new one takes it over,
    /// and the old one gets a [`Superseded`](ErrorKind::Superseded) error at its next save.
    ///
    /// The store keeps the events after a checkpoint, [up to a bound](kv_core::HistoryLimits::held).
    pub fn checkpoint(mut self, name: impl Into<String>) -> Self {
        self.checkpoint = Some(name.into());
        self
    }

    /// Starts listening. Once this returns, no later write is missed.
    ///
    /// If the events after the cursor or checkpoint are gone, this call or a later one gives
    /// [`Lagged`](ErrorKind::Lagged), and the checkpoint keeps its place.
    pub async fn subscribe(&self) -> Result<Events> {
        let Some(name) = &self.checkpoint else {
            return Ok(Events::new(self.watch(self.after.as_ref()).await?, None));
        };
        let checkpoint = Checkpoint::new(&self.store, name)?;
        loop {
            let record = checkpoint.read().await?;
            let saved = record.as_ref().map(|record| &record.cursor);
            let watch = self.watch(saved.or(self.after.as_ref())).await;
            let watch = watch.map_err(|error| match error.kind() {
                ErrorKind::Lagged if saved.is_some() => checkpoint.blame(error),
                _ => error,
            })?;
            let seen = record.map(|record| record.revision);
            let filter = StoredFilter::new(&self.store, &self.filter);
            let claim = Claim::take(checkpoint.clone(), filter, seen, watch.cursor());
            if let Some(claim) = claim.await? {
                return Ok(Events::new(watch, Some(claim)));
            }
        }
    }

    async fn watch(&self, after: Option<&Cursor>) -> Result<Watch> {
        let filter = self.filter.clone();
        match after {
            Some(cursor) => self.store.watch_from(filter, cursor).await,
            None => self.store.watch(filter).await,
        }
    }
}
