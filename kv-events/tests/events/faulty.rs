//! A store whose next writes or listings fail, or are slow, on request.

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kv_core::backend::{Backend, Outcome, Reply, Scan, Subscription, Write};
use kv_core::{
    Cursor, Entry, Error, ErrorKind, Filter, Info, Item, Maintenance, Reclaimed, Result, Scope,
    Store, StoreId,
};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

#[derive(Debug, Default)]
pub(crate) struct Times(AtomicU32);

impl Times {
    pub(crate) fn set(&self, times: u32) {
        self.0.store(times, SeqCst);
    }

    pub(crate) fn left(&self) -> u32 {
        self.0.load(SeqCst)
    }

    fn take(&self) -> bool {
        let left = self.left();
        self.set(left.saturating_sub(1));
        left > 0
    }

    async fn delay(&self) {
        if self.take() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

#[derive(Debug)]
pub(crate) struct Faulty {
    inner: Arc<dyn Backend>,
    pub(crate) refused_writes: Times,
    pub(crate) lost_answers: Times,
    /// Each takes a second to start.
    pub(crate) slow_writes: Times,
    /// Each takes a second to start.
    pub(crate) slow_watches: Times,
    /// Each fails after its first item.
    pub(crate) broken_listings: Times,
}

pub(crate) fn wrap(store: &Store) -> (Store, Arc<Faulty>) {
    let faulty = Arc::new(Faulty {
        inner: store.backend().clone(),
        refused_writes: Times::default(),
        lost_answers: Times::default(),
        slow_writes: Times::default(),
        slow_watches: Times::default(),
        broken_listings: Times::default(),
    });
    (Store::new(faulty.clone(), store.options().clone()), faulty)
}

impl Backend for Faulty {
    fn apply<'a>(&'a self, scope: &'a Scope, key: &'a str, write: Write<'a>) -> Reply<'a, Outcome> {
        Reply::later(async move {
            self.slow_writes.delay().await;
            if self.refused_writes.take() {
                return Err(Error::new(ErrorKind::Unavailable, "down"));
            }
            let outcome = self.inner.apply(scope, key, write).await;
            if self.lost_answers.take() {
                return Err(Error::new(ErrorKind::OutcomeUnknown, "no answer"));
            }
            outcome
        })
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let items = self.inner.scan(scan);
        if !self.broken_listings.take() {
            return items;
        }
        let failure = Error::new(ErrorKind::Unavailable, "down");
        items.take(1).chain(stream::iter([Err(failure)])).boxed()
    }

    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        self.inner.get(scope, key)
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(async move {
            self.slow_watches.delay().await;
            self.inner.watch(filter, after).await
        })
    }

    fn id(&self) -> StoreId {
        self.inner.id()
    }

    fn info(&self) -> Reply<'_, Info> {
        self.inner.info()
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        self.inner.maintain(maintenance)
    }

    fn destroy(&self) -> Reply<'_, ()> {
        self.inner.destroy()
    }
}
