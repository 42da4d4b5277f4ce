//! A client's line to the backend, which a test can cut.

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use kv_core::backend::{
    Cause, Committed, Disruption, Inner, Layer, Reply, Scan, Subscription, Transaction,
};
use kv_core::{Cursor, Entry, Error, ErrorKind, Filter, Item, Result, Scope};
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use tokio::sync::watch;

/// Clones control the same line.
#[derive(Debug, Clone, Default)]
pub(crate) struct Line {
    is_cut: watch::Sender<bool>,
    is_deaf: watch::Sender<bool>,
    disruption: watch::Sender<Option<Disruption>>,
    writes_to_refuse: Arc<AtomicUsize>,
    replies_to_lose: Arc<AtomicUsize>,
    listings: Arc<AtomicUsize>,
}

impl Line {
    /// Holds up every request and event until the line is mended.
    pub(crate) fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    pub(crate) fn mend(&self) {
        self.is_cut.send_replace(false);
    }

    /// Drops every event from now on.
    pub(super) fn go_deaf(&self) {
        self.is_deaf.send_replace(true);
    }

    /// Has the backend say that this has just happened.
    pub(super) fn report(&self, cause: Cause) {
        let disruption = Disruption::new(cause, Duration::ZERO);
        self.disruption.send_replace(Some(disruption));
    }

    pub(super) fn refuse_writes(&self, count: usize) {
        self.writes_to_refuse.store(count, Ordering::SeqCst);
    }

    /// Applies the next write, and reports that its outcome is unknown.
    pub(super) fn lose_reply(&self) {
        self.replies_to_lose.store(1, Ordering::SeqCst);
    }

    /// How many listings there have been.
    pub(crate) fn listings(&self) -> usize {
        self.listings.load(Ordering::SeqCst)
    }

    fn whole(&self) -> impl Future<Output = ()> + Send + use<> {
        let line = self.is_cut.clone();
        async move { drop(line.subscribe().wait_for(|is_cut| !is_cut).await) }
    }
}

fn take_one(count: &AtomicUsize) -> bool {
    let less = |left: usize| left.checked_sub(1);
    let before = count.fetch_update(Ordering::SeqCst, Ordering::SeqCst, less);
    before.is_ok()
}

impl Layer for Line {
    fn get<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        key: &'a str,
    ) -> Reply<'a, Option<Entry>> {
        let get = move |()| inner.get(scope, key).into_future();
        Reply::later(self.whole().then(get))
    }

    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        it: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        Reply::later(async move {
            self.whole().await;
            if take_one(&self.writes_to_refuse) {
                return Err(Error::new(ErrorKind::Unavailable, "the write was refused"));
            }
            let outcome = inner.commit(scope, it).await;
            if take_one(&self.replies_to_lose) {
                return Err(Error::new(ErrorKind::OutcomeUnknown, "the reply was lost"));
            }
            outcome
        })
    }

    fn disruptions(&self, inner: &Inner, scope: &Scope) -> Vec<Disruption> {
        let reported = *self.disruption.borrow();
        inner
            .disruptions(scope)
            .into_iter()
            .chain(reported)
            .collect()
    }

    fn scan(&self, inner: &Inner, scan: Scan) -> BoxStream<'static, Result<Item>> {
        self.listings.fetch_add(1, Ordering::SeqCst);
        let inner = inner.clone();
        let items = self.whole().map(move |()| inner.scan(scan));
        items.flatten_stream().boxed()
    }

    fn watch<'a>(
        &'a self,
        inner: &'a Inner,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Reply<'a, Subscription> {
        Reply::later(async move {
            self.whole().await;
            let (start, updates) = inner.watch(filter, after).await?.into_parts();
            let (line, is_deaf) = (self.clone(), self.is_deaf.clone());
            let updates = updates.filter(move |_| ready(!*is_deaf.borrow()));
            let updates = updates.then(move |update| line.whole().map(|()| update));
            Ok(Subscription::new(start, updates))
        })
    }
}
