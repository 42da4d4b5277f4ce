//! A store whose next writes or listings fail, or are slow, on request.

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kv_core::backend::{
    Committed, Inner, Layer, Reply, Scan, Subscription, Transaction, checkpoints,
};
use kv_core::{Cursor, Error, ErrorKind, Filter, Item, Result, Scope, Store};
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

#[derive(Debug, Default)]
pub(crate) struct Faults {
    /// Each also makes an event, as on a backend that has one log for everything.
    pub(crate) loud_saves: Times,
    pub(crate) saves: AtomicU32,
    pub(crate) refused_writes: Times,
    pub(crate) lost_answers: Times,
    /// Each takes a second to start.
    pub(crate) slow_writes: Times,
    /// Each takes a second to start.
    pub(crate) slow_watches: Times,
    /// Each fails after its first item.
    pub(crate) broken_listings: Times,
    /// Each reads the keys anew a second after its first item, as for a second page.
    pub(crate) slow_listings: Times,
}

#[derive(Debug)]
struct Faulty(Arc<Faults>);

pub(crate) fn wrap(store: &Store) -> (Store, Arc<Faults>) {
    let faults = Arc::<Faults>::default();
    (Faulty(faults.clone()).over(store), faults)
}

impl Layer for Faulty {
    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        Reply::later(async move {
            self.0.slow_writes.delay().await;
            if self.0.refused_writes.take() {
                return Err(Error::new(ErrorKind::Unavailable, "down"));
            }
            if checkpoints::is_scope(scope) {
                self.0.saves.fetch_add(1, SeqCst);
                if self.0.loud_saves.take() {
                    let log = Store::new(inner.clone(), Default::default());
                    log.scope(Scope::namespace("log")?).put("save", "").await?;
                }
            }
            let committed = inner.commit(scope, transaction).await;
            if self.0.lost_answers.take() {
                return Err(Error::new(ErrorKind::OutcomeUnknown, "no answer"));
            }
            committed
        })
    }

    fn scan(&self, inner: &Inner, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let items = inner.scan(scan.clone());
        if self.0.slow_listings.take() {
            let (inner, pause) = (inner.clone(), tokio::time::sleep(Duration::from_secs(1)));
            let rest = stream::once(pause).flat_map(move |()| inner.scan(scan.clone()).skip(1));
            return items.take(1).chain(rest).boxed();
        }
        if !self.0.broken_listings.take() {
            return items;
        }
        let failure = Error::new(ErrorKind::Unavailable, "down");
        items.take(1).chain(stream::iter([Err(failure)])).boxed()
    }

    fn watch<'a>(
        &'a self,
        inner: &'a Inner,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Reply<'a, Subscription> {
        Reply::later(async move {
            self.0.slow_watches.delay().await;
            inner.watch(filter, after).await
        })
    }
}
