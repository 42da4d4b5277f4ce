use super::{
    Backend, Committed, ConnectionMonitor, Disruption, Reply, Scan, Subscription, Transaction,
};
use crate::{
    Cursor, Entry, Filter, Info, Item, Maintenance, Reclaimed, Result, Scope, Store, StoreId,
};
use futures::stream::BoxStream;
use std::fmt::Debug;
use std::sync::Arc;

/// The backend behind a [`Layer`].
pub type Inner = Arc<dyn Backend>;

/// Stands between a store and its backend, to count, restrict or disturb requests. Whatever it does
/// not override is passed on.
///
/// ```
/// use kv_core::Scope;
/// use kv_core::backend::{Committed, Inner, Layer, Reply, Transaction};
/// use std::sync::Arc;
/// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
///
/// #[derive(Debug)]
/// struct CountCommits(Arc<AtomicUsize>);
///
/// impl Layer for CountCommits {
///     fn commit<'a>(
///         &'a self,
///         inner: &'a Inner,
///         scope: &'a Scope,
///         transaction: Transaction<'a>,
///     ) -> Reply<'a, Committed> {
///         self.0.fetch_add(1, Relaxed);
///         inner.commit(scope, transaction)
///     }
/// }
///
/// # #[tokio::main] async fn main() -> kv_core::Result<()> {
/// let commits = Arc::default();
/// let store = CountCommits(Arc::clone(&commits)).over(&kv_memory::open());
/// store.cluster().put("a", "1").await?;
/// assert_eq!(commits.load(Relaxed), 1);
/// # Ok(()) }
/// ```
pub trait Layer: Debug + Send + Sync + Sized + 'static {
    /// See [`Backend::get`].
    fn get<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        key: &'a str,
    ) -> Reply<'a, Option<Entry>> {
        inner.get(scope, key)
    }

    /// See [`Backend::commit`].
    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        inner.commit(scope, transaction)
    }

    /// See [`Backend::scan`].
    fn scan(&self, inner: &Inner, scan: Scan) -> BoxStream<'static, Result<Item>> {
        inner.scan(scan)
    }

    /// See [`Backend::watch`].
    fn watch<'a>(
        &'a self,
        inner: &'a Inner,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Reply<'a, Subscription> {
        inner.watch(filter, after)
    }

    /// See [`Backend::oldest`].
    fn oldest<'a>(&'a self, inner: &'a Inner) -> Reply<'a, Cursor> {
        inner.oldest()
    }

    /// See [`Backend::ping`].
    fn ping<'a>(&'a self, inner: &'a Inner) -> Reply<'a, ()> {
        inner.ping()
    }

    /// See [`Backend::id`].
    fn id(&self, inner: &Inner) -> StoreId {
        inner.id()
    }

    /// See [`Backend::disruptions`].
    fn disruptions(&self, inner: &Inner, scope: &Scope) -> Vec<Disruption> {
        inner.disruptions(scope)
    }

    /// See [`Backend::may_forget_locks`].
    fn may_forget_locks(&self, inner: &Inner) -> bool {
        inner.may_forget_locks()
    }

    /// See [`Backend::info`].
    fn info<'a>(&'a self, inner: &'a Inner) -> Reply<'a, Info> {
        inner.info()
    }

    /// See [`Backend::maintain`].
    fn maintain<'a>(&'a self, inner: &'a Inner, maintenance: Maintenance) -> Reply<'a, Reclaimed> {
        inner.maintain(maintenance)
    }

    /// See [`Backend::destroy`].
    fn destroy<'a>(&'a self, inner: &'a Inner) -> Reply<'a, ()> {
        inner.destroy()
    }

    /// A handle on the same bucket, with the same settings, whose requests pass through this layer.
    fn over(self, store: &Store) -> Store {
        let inner = store.backend().clone();
        let layered = Layered { layer: self, inner };
        store.with_backend(Arc::new(layered))
    }
}

#[derive(Debug)]
struct Layered<L> {
    layer: L,
    inner: Inner,
}

#[deny(clippy::missing_trait_methods)]
impl<L: Layer> Backend for Layered<L> {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        self.layer.get(&self.inner, scope, key)
    }

    fn commit<'a>(
        &'a self,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        self.layer.commit(&self.inner, scope, transaction)
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        self.layer.scan(&self.inner, scan)
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        self.layer.watch(&self.inner, filter, after)
    }

    fn oldest(&self) -> Reply<'_, Cursor> {
        self.layer.oldest(&self.inner)
    }

    fn ping(&self) -> Reply<'_, ()> {
        self.layer.ping(&self.inner)
    }

    fn connection(&self) -> Option<&ConnectionMonitor> {
        self.inner.connection()
    }

    fn id(&self) -> StoreId {
        self.layer.id(&self.inner)
    }

    fn disruptions(&self, scope: &Scope) -> Vec<Disruption> {
        self.layer.disruptions(&self.inner, scope)
    }

    fn may_forget_locks(&self) -> bool {
        self.layer.may_forget_locks(&self.inner)
    }

    fn info(&self) -> Reply<'_, Info> {
        self.layer.info(&self.inner)
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        self.layer.maintain(&self.inner, maintenance)
    }

    fn destroy(&self) -> Reply<'_, ()> {
        self.layer.destroy(&self.inner)
    }
}
