//! Waiting for a key to exist.

use crate::backend::Backoff;
use crate::{Entry, ErrorKind, EventKind, Filter, Result, ScopedStore};

impl ScopedStore {
    /// Gives the key's entry as soon as it exists, however briefly. It waits through outages, so
    /// bound it with `tokio::time::timeout`.
    pub async fn wait_for(&self, key: &str) -> Result<Entry> {
        let mut backoff = Backoff::for_outage();
        loop {
            match self.look_then_watch(key).await {
                Err(error) if error.is_transient() || error.kind() == ErrorKind::Lagged => {
                    backoff.pause().await;
                }
                found => return found,
            }
        }
    }

    async fn look_then_watch(&self, key: &str) -> Result<Entry> {
        if let Some(entry) = self.get(key).await? {
            return Ok(entry);
        }
        let filter = Filter::new(self.scope().clone()).key(key);
        let written = filter.kinds([EventKind::Added, EventKind::Updated]);
        let mut watch = self.store().watch(written).await?;
        // It may have come while the watch was starting.
        if let Some(entry) = self.get(key).await? {
            return Ok(entry);
        }
        let event = watch.recv().await?;
        let value = event.value().cloned().unwrap_or_default();
        Ok(Entry::new(
            value,
            event.revision(),
            event.time(),
            event.expires_at(),
        ))
    }
}
