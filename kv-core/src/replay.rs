//! Reading the history to its end.

use crate::backend::Backoff;
use crate::{Cursor, ErrorKind, Event, Filter, Result, Store, Update, Updates, Watch, meter};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// A watch that is getting on reports that more often than this.
const SILENCE: Duration = Duration::from_secs(2);

impl Store {
    /// The matching events after `cursor` or, without one, all that the history still has. Unlike
    /// a watch, it ends once it has reached the present, and fails in an outage.
    ///
    /// ```
    /// use futures::TryStreamExt;
    /// use kv_core::Filter;
    ///
    /// # #[tokio::main] async fn main() -> kv_core::Result<()> {
    /// let store = kv_memory::open();
    /// store.cluster().put("region", "eu").await?;
    /// store.cluster().delete("region").await?;
    ///
    /// let past: Vec<_> = store.replay(Filter::all().key("region"), None).try_collect().await?;
    /// assert_eq!(past.len(), 2);
    /// # Ok(()) }
    /// ```
    pub fn replay(
        &self,
        filter: impl Into<Filter>,
        cursor: Option<&Cursor>,
    ) -> BoxStream<'static, Result<Event>> {
        let (store, filter, cursor) = (self.clone(), filter.into(), cursor.cloned());
        let started = async move {
            let present = store.watch(filter.clone()).await?.cursor().clone();
            let watch = match cursor {
                Some(cursor) => store.watch_from(filter, &cursor).await?,
                None => store.watch_from_oldest(filter).await?,
            };
            Result::<_>::Ok(watch.until(present))
        };
        stream::once(started).try_flatten().boxed()
    }

    /// A history that is full loses its oldest event with every write.
    async fn watch_from_oldest(&self, filter: Filter) -> Result<Watch> {
        let deadline = Instant::now() + self.options().get_timeout();
        let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(50));
        loop {
            let oldest = self.read(&meter::WATCH, |it| it.oldest()).await?;
            match self.watch_from(filter.clone(), &oldest).await {
                Err(error) if error.kind() == ErrorKind::Lagged && Instant::now() < deadline => {
                    backoff.pause().await;
                }
                started => return started,
            }
        }
    }
}

impl Watch {
    /// The watch's remaining events up to `end`, the cursor of a later watch with the same filter.
    /// It gives whole commits, perhaps some past `end`, and fails in an outage.
    pub fn until(self, end: Cursor) -> BoxStream<'static, Result<Event>> {
        let next = async |(mut updates, end, ends_commit): (Updates, Cursor, bool)| {
            while !(ends_commit && updates.cursor().has_reached(&end)) {
                match timeout(SILENCE, updates.try_next()).await {
                    Ok(update) => {
                        if let Some(Update::Event(event)) = update? {
                            let rest = (updates, end, event.ends_commit());
                            return Ok(Some((event, rest)));
                        }
                    }
                    // A watch would wait out an outage, but it may only be slow.
                    Err(_) => updates.store.ping().await?,
                }
            }
            Ok(None)
        };
        stream::try_unfold((self.with_progress(), end, true), next).boxed()
    }
}
