//! Waiting for a key to exist.

use crate::backend::Backoff;
use crate::{Entry, ErrorKind, Filter, Result, ScopedStore};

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
        let mut watch = self.store().watch(filter).await?;
        // It may have come while the watch was starting.
        let mut found = self.get(key).await?;
        loop {
            match found {
                Some(entry) => return Ok(entry),
                None => found = watch.recv().await?.entry(),
            }
        }
    }
}
