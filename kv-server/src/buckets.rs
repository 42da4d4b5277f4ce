//! The handles that the server keeps open, one for each bucket.

use kv_connect::BackendKind;
use kv_core::backend::{Cause, Disruption, Inner, Layer};
use kv_core::{Access, Bucket, Error, ErrorKind, HistoryLimits, Options, Result, Scope, Store};
use parking_lot::{Mutex, RwLock};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// To find that a bucket is missing takes a connection, so a flood of names must take turns.
const OPENING_AT_ONCE: usize = 4;
/// Buckets in memory can never be closed, and cost little.
const MORE_IN_MEMORY: usize = 16;

/// An open bucket. While a request holds it, it is not closed to make room.
pub(crate) struct Handle {
    pub(crate) store: Store,
    pub(crate) read_only: Store,
    last_used: Mutex<Instant>,
}

impl Handle {
    fn new(mut store: Store, restart: Option<Restarted>) -> Arc<Self> {
        if let Some(restart) = restart {
            store = restart.over(&store);
        }
        Arc::new(Self {
            read_only: store.read_only(),
            store,
            last_used: Mutex::new(Instant::now()),
        })
    }
}

impl Drop for Handle {
    /// Dropping the last clone of a store may wait for its disk.
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(self.store.clone().close());
        }
    }
}

/// A store in memory ends with its server, but the holders of its locks do not. No server can tell
/// that it is the first.
#[derive(Debug, Clone, Copy)]
struct Restarted(Disruption);

impl Layer for Restarted {
    fn disruptions(&self, _: &Inner, _: &Scope) -> Vec<Disruption> {
        vec![self.0]
    }

    fn may_forget_locks(&self, _: &Inner) -> bool {
        true
    }
}

pub(crate) struct Buckets {
    source: kv_connect::Builder,
    options: Options,
    /// Whether a bucket exists only for as long as its handle.
    is_in_memory: bool,
    restart: Option<Restarted>,
    most: usize,
    open: RwLock<HashMap<Bucket, Arc<Handle>>>,
    opening: Semaphore,
}

impl Buckets {
    pub(crate) fn new(source: kv_connect::Builder, url: &str, first: Store, most: usize) -> Self {
        let is_in_memory = matches!(BackendKind::of(url), Ok(BackendKind::Memory));
        let restart = Restarted(Disruption::new(Cause::Restart, Duration::ZERO));
        let restart = is_in_memory.then_some(restart);
        Self {
            source,
            restart,
            options: first.options().clone(),
            is_in_memory,
            most: most.saturating_mul(if is_in_memory { MORE_IN_MEMORY } else { 1 }),
            open: RwLock::new([(first.bucket().clone(), Handle::new(first, restart))].into()),
            opening: Semaphore::new(OPENING_AT_ONCE),
        }
    }

    pub(crate) async fn existing(&self, bucket: &Bucket) -> Result<Option<Arc<Handle>>> {
        if let Some(handle) = self.find(bucket) {
            return Ok(Some(handle));
        }
        if self.is_in_memory {
            return Ok(None);
        }
        match Box::pin(self.open(self.options(bucket).access(Access::Existing))).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// The bucket, which gets `history` as its bounds if this creates it.
    pub(crate) async fn created(
        &self,
        bucket: &Bucket,
        history: Option<HistoryLimits>,
    ) -> Result<Arc<Handle>> {
        let options = || {
            history
                .into_iter()
                .fold(self.options(bucket), Options::history)
        };
        match self.find(bucket) {
            Some(handle) => Ok(handle),
            None => Box::pin(self.open(options())).await,
        }
    }

    /// Stands in for a bucket that is missing.
    pub(crate) fn empty(&self, bucket: &Bucket) -> Store {
        kv_memory::Builder::new()
            .options(self.options(bucket))
            .open()
    }

    pub(crate) async fn set_history(&self, bucket: &Bucket, history: HistoryLimits) -> Result<()> {
        if self.is_in_memory {
            let message = "a bucket in memory keeps the bounds that it was created with";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let _turn = self.turn().await?;
        let options = self
            .options(bucket)
            .access(Access::Existing)
            .history(history);
        self.connect(options).await.map(drop)
    }

    pub(crate) async fn names(&self) -> Result<Vec<Bucket>> {
        if self.is_in_memory {
            let mut names = Vec::from_iter(self.open.read().keys().cloned());
            names.sort();
            return Ok(names);
        }
        let _turn = self.turn().await?;
        self.source
            .clone()
            .options(self.options.clone())
            .buckets()
            .await
    }

    /// Makes the next request open the bucket anew, unless another has done so already.
    pub(crate) fn forget(&self, handle: &Arc<Handle>) {
        self.open.write().retain(|_, it| !Arc::ptr_eq(it, handle));
    }

    /// A handle whose bucket has gone fails for good. Once the bucket has been created anew, as
    /// through another server, this gives that handle up.
    pub(crate) async fn review(&self, handle: &Arc<Handle>, failure: &Error) {
        if failure.kind() == ErrorKind::Corrupt
            && !self.is_in_memory
            && let Ok(_turn) = self.opening.try_acquire()
            && let options = self.options(handle.store.bucket()).access(Access::Existing)
            && let Ok(fresh) = Box::pin(self.connect(options)).await
            && fresh.store.id() != handle.store.id()
        {
            self.forget(handle);
        }
    }

    /// What every bucket is opened with. They name the server's own.
    pub(crate) fn common_options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn count(&self) -> usize {
        self.open.read().len()
    }

    /// Waits until the callers who were cut off have left their locks' queues.
    pub(crate) async fn close(&self) {
        let handles = std::mem::take(&mut *self.open.write()).into_values();
        let closing = futures::future::join_all(handles.map(|it| it.store.clone().close()));
        // In an outage they would go on trying, and their places expire anyway.
        let _ = timeout(self.options.get_timeout(), closing).await;
    }

    fn options(&self, bucket: &Bucket) -> Options {
        self.options.clone().bucket(bucket.clone())
    }

    fn find(&self, bucket: &Bucket) -> Option<Arc<Handle>> {
        let handle = self.open.read().get(bucket).cloned()?;
        *handle.last_used.lock() = Instant::now();
        Some(handle)
    }

    async fn turn(&self) -> Result<impl Sized> {
        let turn = timeout(self.options.backend_timeout(), self.opening.acquire()).await;
        turn.map_err(|_| unavailable("too many buckets are being opened: try again".into()))
    }

    async fn connect(&self, options: Options) -> Result<Arc<Handle>> {
        let store = self.source.clone().options(options).open().await?;
        Ok(Handle::new(store, self.restart))
    }

    async fn open(&self, options: Options) -> Result<Arc<Handle>> {
        let (_turn, bucket) = (self.turn().await?, options.get_bucket().clone());
        if let Some(handle) = self.find(&bucket) {
            return Ok(handle);
        }
        // Before and after, so that neither a refusal creates a bucket nor a missing one closes any.
        self.one_to_close(&self.open.read())?;
        let handle = self.connect(options).await?;
        let mut open = self.open.write();
        if !open.contains_key(&bucket)
            && let Some(idle) = self.one_to_close(&open)?
        {
            open.remove(&idle);
        }
        Ok(open.entry(bucket).or_insert(handle).clone())
    }

    /// What must be closed to make room for one more, if anything.
    fn one_to_close(&self, open: &HashMap<Bucket, Arc<Handle>>) -> Result<Option<Bucket>> {
        if open.len() < self.most {
            return Ok(None);
        }
        // The server's own stays, or `/readyz` would fail whenever the others are all in use.
        let may_close = |bucket| !self.is_in_memory && bucket != self.options.get_bucket();
        let idle =
            (open.iter()).filter(|(name, it)| may_close(*name) && Arc::strong_count(it) == 1);
        match idle.min_by_key(|(_, handle)| *handle.last_used.lock()) {
            Some((bucket, _)) => Ok(Some(bucket.clone())),
            None => Err(unavailable(format!(
                "the server has its limit of {} buckets in use: share one, with a scope for each \
                 user",
                self.most
            ))),
        }
    }
}

fn unavailable(message: String) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}
