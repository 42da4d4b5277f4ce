use crate::scheme::Scheme;
use crate::{BackendKind, Opening};
use kv_core::backend::Secret;
use kv_core::{Bucket, Error, ErrorKind, Options, Result, Store};
use std::path::PathBuf;
use std::sync::Arc;

/// Opens a store from a URL, with settings.
///
/// ```no_run
/// use kv_core::{Bucket, Options};
///
/// # #[tokio::main] async fn main() -> kv_core::Result<()> {
/// let store = kv_connect::Builder::new("nats://localhost:4222?replicas=3")
///     .options(Options::new().bucket(Bucket::new("billing")?))
///     .credentials_file("billing.creds")
///     .open()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    opening: Opening,
    schemes: Vec<Scheme>,
}

impl Builder {
    /// A store at `url`, in one of the [crate's](crate) forms. It is checked on opening.
    pub fn new(url: impl AsRef<str>) -> Self {
        let opening = Opening {
            url: Secret::new(url.as_ref().trim_start_matches('\u{feff}').trim()),
            options: Options::new(),
            credentials_file: None,
        };
        let schemes = Vec::new();
        Self { opening, schemes }
    }

    /// The bucket, timeout and other settings that every backend takes.
    pub fn options(mut self, options: Options) -> Self {
        self.opening.options = options;
        self
    }

    /// A file of credentials for a server, in a form that the backend's crate lists.
    ///
    /// Memory and SQLite need none and do not read it, so the URL alone can change the backend.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.opening.credentials_file = Some(path.into());
        self
    }

    /// Has `open` serve the URLs with this scheme, in any letter case, in place of any other backend.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> kv_core::Result<()> {
    /// let store = kv_connect::Builder::new("MINE://host")
    ///     .scheme("mine", async |opening| {
    ///         assert_eq!(opening.url.expose(), "MINE://host");
    ///         Ok(kv_memory::Builder::new().options(opening.options).open())
    ///     })
    ///     .open()
    ///     .await?;
    /// assert_eq!(store.cluster().increment("starts").await?, 1);
    /// # Ok(()) }
    /// ```
    pub fn scheme<Opened>(
        mut self,
        name: impl Into<String>,
        open: impl Fn(Opening) -> Opened + Send + Sync + 'static,
    ) -> Self
    where
        Opened: Future<Output = Result<Store>> + Send + 'static,
    {
        self.schemes.push(Scheme {
            name: name.into(),
            open: Arc::new(move |opening| Box::pin(open(opening))),
        });
        self
    }

    /// Opens the store. By default it creates the bucket if that is missing.
    pub async fn open(self) -> Result<Store> {
        if let Some(scheme) = self.outside_scheme() {
            return (scheme.open)(self.opening.clone()).await;
        }
        match BackendKind::of(self.opening.url.expose())? {
            #[cfg(feature = "memory")]
            BackendKind::Memory => Ok(self.opening.memory()?.open()),
            #[cfg(feature = "sqlite")]
            BackendKind::Sqlite => self.opening.sqlite().open().await,
            #[cfg(feature = "redis")]
            BackendKind::Redis => self.opening.redis().open().await,
            #[cfg(feature = "nats")]
            BackendKind::Nats => self.opening.nats().open().await,
            #[cfg(feature = "http")]
            BackendKind::Http => self.opening.http().open().await,
            #[allow(unreachable_patterns, reason = "every feature may be on")]
            kind => Err(switched_off(kind)),
        }
    }

    /// The buckets in the file or on the server, in order. It opens none and creates nothing.
    pub async fn buckets(self) -> Result<Vec<Bucket>> {
        if let Some(Scheme { name, .. }) = self.outside_scheme() {
            let message = format!("the backend of {name}: URLs cannot list its buckets");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        match BackendKind::of(self.opening.url.expose())? {
            #[cfg(feature = "memory")]
            BackendKind::Memory => self.opening.memory().map(|_| Vec::new()),
            #[cfg(feature = "sqlite")]
            BackendKind::Sqlite => self.opening.sqlite().buckets().await,
            #[cfg(feature = "redis")]
            BackendKind::Redis => self.opening.redis().buckets().await,
            #[cfg(feature = "nats")]
            BackendKind::Nats => self.opening.nats().buckets().await,
            #[cfg(feature = "http")]
            BackendKind::Http => self.opening.http().buckets().await,
            #[allow(unreachable_patterns, reason = "every feature may be on")]
            kind => Err(switched_off(kind)),
        }
    }

    /// The bucket that [`Self::open`] would open.
    pub fn bucket(&self) -> Result<Bucket> {
        Ok(self.opening.settled_options()?.get_bucket().clone())
    }

    /// The bucket that the URL names, whatever the options say.
    pub fn bucket_in_url(&self) -> Result<Option<Bucket>> {
        self.opening.parameters()?.bucket()
    }

    fn outside_scheme(&self) -> Option<&Scheme> {
        let (name, _) = self.opening.url.expose().split_once(':')?;
        (self.schemes.iter()).rfind(|it| it.name.eq_ignore_ascii_case(name))
    }
}

fn switched_off(kind: BackendKind) -> Error {
    let message = format!(
        "this program was built without the {kind} backend: turn on kv-connect's feature \"{kind}\""
    );
    Error::new(ErrorKind::Unsupported, message)
}
