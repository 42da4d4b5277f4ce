//! Reading the history to its end.

use crate::backend::Backoff;
use crate::{
    Cursor, Error, ErrorKind, Event, Filter, Result, Store, Update, Updates, Watch, meter,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use std::time::Duration;
use tokio::time::{Instant, timeout};

impl Store {
    /// The matching events after `cursor` or, without one, all that the history still has. Unlike
    /// a watch, it ends once it has reached the present, and fails if the store falls silent.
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
            Result::<_>::Ok(up_to(present, watch, store.options().get_timeout()))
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

fn up_to(
    present: Cursor,
    watch: Watch,
    request_timeout: Duration,
) -> BoxStream<'static, Result<Event>> {
    // A watch that is getting on reports that at least once a second.
    let patience = request_timeout + Duration::from_secs(1);
    let silent = |_| Error::new(ErrorKind::Unavailable, "the store has stopped answering");
    let start = (watch.with_progress(), present, true);
    let next = move |(mut updates, present, ends_commit): (Updates, Cursor, bool)| async move {
        while !(ends_commit && updates.cursor().has_reached(&present)) {
            let update = timeout(patience, updates.try_next()).await;
            if let Some(Update::Event(event)) = update.map_err(silent)?? {
                let rest = (updates, present, event.ends_commit());
                return Ok(Some((event, rest)));
            }
        }
        Ok(None)
    };
    stream::try_unfold(start, next).boxed()
}
