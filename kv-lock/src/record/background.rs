//! Work that must go on after its caller has lost interest.

use crate::Lock;
use kv_core::backend::Backoff;
use kv_core::{Error, ErrorKind, Result, Store};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::time::timeout;

/// Where clean-ups run, so that [`Store::close`] waits for them.
#[derive(Debug)]
pub(crate) struct Background {
    store: Store,
    /// For a drop that happens outside any runtime.
    runtime: Handle,
}

impl Background {
    pub(crate) fn of(lock: &Lock) -> Self {
        Self {
            store: lock.scoped.store().clone(),
            runtime: Handle::current(),
        }
    }

    pub(crate) fn spawn(&self, clean_up: impl Future<Output = ()> + Send + 'static) {
        // A thread that is ending can enter no runtime. The record is then left to its TTL.
        if !Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed()) {
            let _inside = self.runtime.enter();
            self.store.spawn_cleanup(clean_up);
        }
    }
}

/// Whether waiting may help. A server that takes no writes may be a replica for a while.
pub(crate) fn is_outage(error: &Error) -> bool {
    error.is_transient() || error.kind() == ErrorKind::ReadOnly
}

/// Repeats a clean-up until it reports that it is done, fails for good, or `ttl` has made it moot.
pub(crate) async fn persist<F>(ttl: Duration, mut clean_up: impl FnMut() -> F)
where
    F: Future<Output = Result<bool>>,
{
    let tries = async {
        let mut backoff = Backoff::for_outage();
        loop {
            match clean_up().await {
                Ok(true) => return,
                Err(error) if !is_outage(&error) => {
                    return tracing::warn!(%error, "a lock's record is left to expire");
                }
                Ok(false) | Err(_) => backoff.pause().await,
            }
        }
    };
    let _ = timeout(ttl, tries).await;
}
