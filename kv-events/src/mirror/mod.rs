//! A copy of some keys in memory, which a task keeps up to date.

mod feed;

use feed::Feed;
use kv_core::{Entry, Error, Filter, Result, ScopedStore, quote};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use tokio::sync::watch;

/// A copy of a prefix, or of one key, that follows the store and is read without I/O.
///
/// Each [`View`] is a state that the keys really had: it never shows part of a transaction, or of
/// a snapshot that is being fetched. Through an outage the mirror keeps its last view, and says
/// that it [is stale](Self::is_stale). Clones share one task, which ends with the last of them.
#[derive(Debug, Clone)]
pub struct Mirror(watch::Receiver<State>);

#[derive(Debug)]
struct State {
    view: View,
    staleness: Option<Error>,
}

impl Mirror {
    /// Mirrors the keys that start with `prefix`. It returns once it has them all.
    pub async fn prefix(scoped: &ScopedStore, prefix: &str) -> Result<Self> {
        Self::start(scoped, Filter::new(scoped.scope().clone()).prefix(prefix)).await
    }

    /// Mirrors one key, which need not exist. It lists nothing.
    pub async fn key(scoped: &ScopedStore, key: &str) -> Result<Self> {
        Self::start(scoped, Filter::new(scoped.scope().clone()).key(key)).await
    }

    async fn start(scoped: &ScopedStore, filter: Filter) -> Result<Self> {
        Feed::start(scoped.store().clone(), filter).await.map(Self)
    }

    /// The keys as they are now. The view itself never changes. While one is kept, the next commit
    /// costs a copy of the keys.
    pub fn view(&self) -> View {
        self.0.borrow().view.clone()
    }

    /// Whether the view may lack changes, because the mirror is cut off or has yet to catch up.
    ///
    /// It knows of a lost connection as soon as [`Store::connection`](kv_core::Store::connection)
    /// does. It also makes sure every 5 s that events still arrive within the request timeout.
    pub fn is_stale(&self) -> bool {
        self.0.borrow().staleness.is_some()
    }

    /// Why the mirror is stale, if it is. Whatever the cause, it keeps trying.
    pub fn staleness(&self) -> Option<Error> {
        self.0.borrow().staleness.clone()
    }

    /// Waits until the keys or [`Self::is_stale`] have changed since this last returned, and gives
    /// the view. Changes that come together are reported once. Cancelling the wait loses nothing.
    pub async fn changed(&mut self) -> View {
        if self.0.changed().await.is_err() {
            pending().await
        }
        self.0.borrow_and_update().view.clone()
    }
}

/// What a [`Mirror`] held at one instant, by full key. It is cheap to clone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct View(Arc<BTreeMap<String, Entry>>);

impl View {
    /// A key's entry.
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.0.get(key)
    }

    /// A key's value as JSON.
    pub fn get_json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.get(key).map(|entry| entry.value().json());
        (value.transpose()).map_err(|error| error.context(format_args!("key {}", quote(key))))
    }

    /// The keys and their entries, in byte order of the keys.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Entry)> {
        self.0.iter().map(|(key, entry)| (key.as_str(), entry))
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no key.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
