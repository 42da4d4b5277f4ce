use futures::future::{BoxFuture, ready};
use kv_core::backend::Backend;
use kv_core::{Bucket, Options, Result, Store};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

type Open = dyn Fn(Options) -> BoxFuture<'static, Result<Store>> + Send + Sync;

/// A backend under test: its name, and how to open it.
#[derive(Clone)]
#[must_use]
pub struct Fixture {
    name: String,
    open: Arc<Open>,
    secrets: Vec<String>,
    is_durable: bool,
    refuses_several_keys: bool,
}

impl Fixture {
    /// A backend whose data lives in a server or a file.
    ///
    /// Each call of `open` must give an independent handle on the bucket that the options name, as
    /// another process would get, and create the bucket if it is missing.
    pub fn new<Opening>(
        name: impl Into<String>,
        open: impl Fn(Options) -> Opening + Send + Sync + 'static,
    ) -> Self
    where
        Opening: Future<Output = Result<Store>> + Send + 'static,
    {
        Self {
            name: name.into(),
            open: Arc::new(move |options| Box::pin(open(options))),
            secrets: Vec::new(),
            is_durable: true,
            refuses_several_keys: false,
        }
    }

    /// A backend whose data lives in its handle, so that `create` always gives an empty store.
    ///
    /// Further handles on a bucket share the backend of the first, for as long as any is alive.
    pub fn in_process(
        name: impl Into<String>,
        create: impl Fn(Options) -> Store + Send + Sync + 'static,
    ) -> Self {
        let buckets = Mutex::new(HashMap::<Bucket, Weak<dyn Backend>>::new());
        let mut fixture = Self::new(name, move |options| {
            let mut buckets = buckets.lock().unwrap_or_else(PoisonError::into_inner);
            let store = match buckets.get(options.get_bucket()).and_then(Weak::upgrade) {
                Some(backend) => Store::new(backend, options),
                None => create(options),
            };
            buckets.insert(store.bucket().clone(), Arc::downgrade(store.backend()));
            ready(Ok(store))
        });
        fixture.is_durable = false;
        fixture
    }

    /// Names a password, token or seed that opening uses. Rule F3 fails if it shows anywhere.
    pub fn secret(mut self, secret: impl Into<String>) -> Self {
        self.secrets.push(secret.into());
        self
    }

    /// Says that the deployment cannot make a transaction of several keys. The tests of such
    /// transactions then demand the refusal that rule X6 describes.
    pub fn refuses_several_keys(mut self) -> Self {
        self.refuses_several_keys = true;
        self
    }

    /// The name that the fixture's tests start with.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) async fn open(&self, options: Options) -> Result<Store> {
        (self.open)(options).await
    }

    pub(crate) fn secrets(&self) -> &[String] {
        &self.secrets
    }

    pub(crate) fn takes_several_keys(&self) -> bool {
        !self.refuses_several_keys
    }

    /// Whether a bucket outlives its handles.
    pub(crate) fn is_durable(&self) -> bool {
        self.is_durable
    }
}

impl fmt::Debug for Fixture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Fixture");
        fields.field("name", &self.name).finish_non_exhaustive()
    }
}
