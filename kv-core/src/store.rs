use crate::backend::{Backend, Detail, Reply};
use crate::meter::{self, Operation, Timing};
use crate::request::flight::{Risk, within};
use crate::update::Queues;
use crate::{
    Access, Bucket, Connection, Cursor, Error, ErrorKind, Filter, Info, KeyInfo, Listing,
    Maintenance, Options, Reclaimed, Result, Scope, ScopeSet, ScopedStore, StoreId, Watch,
};
use futures::TryStreamExt;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, debug_span};

/// One bucket on one backend. Clones share it.
///
/// Its background tasks end when the last clone, and the last scope, listing and watch made from
/// it, is dropped.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

#[derive(Clone)]
struct Shared {
    backend: Arc<dyn Backend>,
    options: Options,
    own_instance: Scope,
    updates: Arc<Queues>,
    cleanups: TaskTracker,
}

impl Store {
    /// Wraps a backend. Backend crates call this; their users call the crate's `open`.
    pub fn new(backend: Arc<dyn Backend>, options: Options) -> Self {
        let own_instance = options.instance_scope();
        Self(Arc::new(Shared {
            backend,
            options,
            own_instance,
            updates: Arc::default(),
            cleanups: TaskTracker::new(),
        }))
    }

    /// A handle on the same connection whose requests give up after `timeout`, if that is sooner
    /// than the store's own. It costs no I/O, so it can serve a single call.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let timeout = timeout.min(self.options().get_timeout());
        self.with_options(self.options().clone().timeout(timeout))
    }

    /// A handle on the same connection that refuses every write.
    #[must_use]
    pub fn read_only(&self) -> Self {
        self.with_options(self.options().clone().access(Access::ReadOnly))
    }

    fn with_options(&self, options: Options) -> Self {
        Self(Arc::new(Shared {
            options,
            ..Shared::clone(&self.0)
        }))
    }

    pub(crate) fn with_backend(&self, backend: Arc<dyn Backend>) -> Self {
        Self(Arc::new(Shared {
            backend,
            ..Shared::clone(&self.0)
        }))
    }

    /// A handle that reads and writes the keys of `scope`. It costs no I/O.
    pub fn scope(&self, scope: Scope) -> ScopedStore {
        ScopedStore::new(self.clone(), scope.resolve(&self.0.own_instance))
    }

    /// Short for `scope(Scope::cluster())`.
    pub fn cluster(&self) -> ScopedStore {
        self.scope(Scope::cluster())
    }

    /// Lists the entries of several scopes, such as [`ScopeSet::all`], whose keys start with
    /// `prefix`. No order is promised between scopes.
    pub fn list(&self, scopes: impl Into<ScopeSet>, prefix: &str) -> Listing {
        Listing::new(self, self.resolve(scopes), prefix, Detail::Values)
    }

    /// Like [`Self::list`], without fetching the values.
    pub fn keys(&self, scopes: impl Into<ScopeSet>, prefix: &str) -> Listing<KeyInfo> {
        Listing::new(self, self.resolve(scopes), prefix, Detail::Keys)
    }

    /// The scopes among [`ScopeSet::all`] that have entries, in order. It reads every key, and no
    /// value.
    pub async fn scopes(&self) -> Result<Vec<Scope>> {
        let (mut keys, mut scopes) = (self.keys(ScopeSet::all(), ""), BTreeSet::new());
        while let Some(key) = keys.try_next().await? {
            scopes.insert(key.scope().clone());
        }
        Ok(Vec::from_iter(scopes))
    }

    /// Watches for changes. Once this returns, no later write is missed.
    ///
    /// ```
    /// use kv_core::{EventKind, Filter};
    ///
    /// # #[tokio::main] async fn main() -> kv_core::Result<()> {
    /// let store = kv_memory::open();
    /// let mut watch = store.watch(Filter::all().prefix("config.")).await?;
    /// store.cluster().put("config.retries", "3").await?;
    ///
    /// let event = watch.recv().await?;
    /// assert_eq!((event.kind(), event.key()), (EventKind::Added, "config.retries"));
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// Like Tokio's own timers, a watch panics if it is polled outside a runtime that has them.
    pub async fn watch(&self, filter: impl Into<Filter>) -> Result<Watch> {
        self.subscribe(filter.into(), None).await
    }

    /// Watches for the changes after `cursor`.
    ///
    /// If they are no longer all in the history, or the cursor is from another store, this call or
    /// the watch gives [`Lagged`](crate::ErrorKind::Lagged).
    pub async fn watch_from(&self, filter: impl Into<Filter>, cursor: &Cursor) -> Result<Watch> {
        self.subscribe(filter.into(), Some(cursor.clone())).await
    }

    async fn subscribe(&self, filter: Filter, after: Option<Cursor>) -> Result<Watch> {
        let filter = filter.resolve(&self.0.own_instance)?;
        let span = debug_span!(target: "kv_core", "watch", bucket = %self.bucket(), ?filter);
        let subscribed = self.read(&meter::WATCH, |backend| backend.watch(filter, after));
        Ok(Watch::new(self.clone(), subscribed.instrument(span).await?))
    }

    /// Asks for the backend's version, time, limits and warnings.
    pub async fn info(&self) -> Result<Info> {
        let span = debug_span!(target: "kv_core", "info", bucket = %self.bucket());
        self.read(&meter::INFO, |backend| backend.info())
            .instrument(span)
            .await
    }

    /// Makes one round trip, as a health check. Other requests wait for a server that refuses
    /// connections, up to the timeout; this fails at once.
    pub async fn ping(&self) -> Result<()> {
        self.read(&meter::PING, |backend| backend.ping()).await
    }

    /// Tells when the handle loses its server, and when it has it back. Each is also logged.
    pub fn connection(&self) -> Connection {
        Connection::new(self.clone())
    }

    /// Runs `cleanup` in a task that [`Self::close`] waits for, as a dropped lock guard does its
    /// release. It must end by itself. Outside a Tokio runtime, it is dropped.
    pub fn spawn_cleanup(&self, cleanup: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.0.cleanups.spawn_on(cleanup, &runtime);
        }
    }

    /// Waits for the background releases of this handle and its clones, and drops it. Call it
    /// before the program ends, since a runtime that shuts down abandons them.
    ///
    /// Dropping the last handle of a SQLite store waits for the disk. Here that blocks no task.
    pub async fn close(self) {
        self.0.cleanups.close();
        self.0.cleanups.wait().await;
        let _ = tokio::task::spawn_blocking(move || drop(self)).await;
    }

    /// Reclaims space now. Stores also do so by themselves as they are used.
    pub async fn maintain(&self, maintenance: Maintenance) -> Result<Reclaimed> {
        self.check_writable()?;
        let span = debug_span!(target: "kv_core", "maintain", bucket = %self.bucket());
        let maintained = async { self.backend().maintain(maintenance).await };
        maintained.instrument(span).await
    }

    /// Removes the bucket with all its entries and history, for every client.
    pub async fn destroy(self) -> Result<()> {
        self.check_writable()?;
        let span = debug_span!(target: "kv_core", "destroy", bucket = %self.bucket());
        async { self.backend().destroy().await }
            .instrument(span)
            .await
    }

    /// The store's identity, which all its handles share, in whichever process.
    pub fn id(&self) -> StoreId {
        self.backend().id()
    }

    /// The bucket's name.
    pub fn bucket(&self) -> &Bucket {
        self.options().get_bucket()
    }

    /// The settings that this handle was opened with.
    #[inline]
    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// The backend, for sharing with a handle that has other settings. It checks no limit: to send
    /// a ready-made write, use [`ScopedStore::commit`].
    #[inline]
    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.0.backend
    }

    pub(crate) fn updates(&self) -> &Queues {
        &self.0.updates
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        match self.options().get_access() {
            Access::ReadOnly => Err(Error::new(ErrorKind::ReadOnly, "the handle is read-only")),
            Access::Create | Access::Existing => Ok(()),
        }
    }

    fn resolve(&self, scopes: impl Into<ScopeSet>) -> ScopeSet {
        scopes.into().resolve(&self.0.own_instance)
    }

    pub(crate) async fn read<'a, T>(
        &'a self,
        operation: &'static Operation,
        ask: impl FnOnce(&'a dyn Backend) -> Reply<'a, T>,
    ) -> Result<T> {
        let timing = Timing::start(operation);
        let reply = ask(self.backend().as_ref());
        within(self.options().get_timeout(), Risk::Read, timing, reply).await
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("bucket", self.bucket())
            .field("backend", self.backend())
            .finish_non_exhaustive()
    }
}
