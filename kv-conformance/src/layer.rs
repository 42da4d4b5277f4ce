use futures::stream::BoxStream;
use kv_core::backend::{Backend, Outcome, Reply, Scan, Subscription, Write};
use kv_core::{
    Cursor, Entry, Filter, Info, Item, Maintenance, Reclaimed, Result, Scope, Store, StoreId,
};
use std::fmt::Debug;
use std::sync::Arc;

pub(crate) type Inner = Arc<dyn Backend>;

/// Stands between a store and its backend, to make something go wrong at a chosen point. Whatever
/// it does not override is passed on.
pub(crate) trait Layer: Debug + Send + Sync + Sized + 'static {
    fn get<'a>(&'a self, inner: &'a Inner, at: Address<'a>) -> Reply<'a, Option<Entry>> {
        inner.get(at.0, at.1)
    }

    fn apply<'a>(&'a self, inner: &'a Inner, at: Address<'a>, it: Write<'a>) -> Reply<'a, Outcome> {
        inner.apply(at.0, at.1, it)
    }

    fn scan(&self, inner: &Inner, scan: Scan) -> BoxStream<'static, Result<Item>> {
        inner.scan(scan)
    }

    fn watch<'a>(
        &'a self,
        inner: &'a Inner,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Reply<'a, Subscription> {
        inner.watch(filter, after)
    }

    fn info<'a>(&'a self, inner: &'a Inner) -> Reply<'a, Info> {
        inner.info()
    }

    /// A handle on the same bucket whose requests pass through this layer.
    fn over(self, store: &Store) -> Store {
        let inner = store.backend().clone();
        let layered = Layered { layer: self, inner };
        Store::new(Arc::new(layered), store.options().clone())
    }
}

pub(crate) type Address<'a> = (&'a Scope, &'a str);

#[derive(Debug)]
struct Layered<L> {
    layer: L,
    inner: Inner,
}

impl<L: Layer> Backend for Layered<L> {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        self.layer.get(&self.inner, (scope, key))
    }

    fn apply<'a>(&'a self, scope: &'a Scope, key: &'a str, write: Write<'a>) -> Reply<'a, Outcome> {
        self.layer.apply(&self.inner, (scope, key), write)
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        self.layer.scan(&self.inner, scan)
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        self.layer.watch(&self.inner, filter, after)
    }

    fn id(&self) -> StoreId {
        self.inner.id()
    }

    fn info(&self) -> Reply<'_, Info> {
        self.layer.info(&self.inner)
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        self.inner.maintain(maintenance)
    }

    fn destroy(&self) -> Reply<'_, ()> {
        self.inner.destroy()
    }
}
