//! Reading the history to its end.

use crate::backend::Backoff;
use crate::{Cursor, ErrorKind, Event, Filter, Result, Store, Update, Watch, meter};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use std::time::Duration;
use tokio::time::Instant;

impl Store {
    /// The matching events after `cursor` or, without one, all that the history still has. Unlike
    /// a watch, it ends once it has reached the present.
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
            Result::<_>::Ok(up_to(present, watch))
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

fn up_to(present: Cursor, watch: Watch) -> BoxStream<'static, Result<Event>> {
    let start = (watch.with_progress(), present, true);
    let events = stream::try_unfold(start, async |(mut updates, present, ends_commit)| {
        while !(ends_commit && updates.cursor().has_reached(&present)) {
            if let Some(Update::Event(event)) = updates.try_next().await? {
                let rest = (updates, present, event.ends_commit());
                return Ok(Some((event, rest)));
            }
        }
        Ok(None)
    });
    events.boxed()
}
