use crate::failure::Fallible;
use crate::mounts::Machines;
use crate::opening::{self, Source};
use crate::shared::Shared;
use crate::{Synchronous, url};
use kv_core::{Access, Bucket, Error, ErrorKind, Options, Result, Store};
use rusqlite::Connection;
use std::path::PathBuf;
use std::sync::Arc;

/// Opens a SQLite store with settings.
///
/// ```no_run
/// use kv_core::{Bucket, Options};
/// use kv_sqlite::{Builder, Synchronous};
///
/// # #[tokio::main] async fn main() -> kv_core::Result<()> {
/// let store = Builder::from_path("/var/lib/billing/state.db")
///     .options(Options::new().bucket(Bucket::new("invoices")?))
///     .synchronous(Synchronous::Full)
///     .open()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Builder {
    /// Holds a URL's fault until the store is opened.
    source: Result<Source>,
    options: Options,
    bucket_in_url: Option<Bucket>,
    synchronous: Synchronous,
    machines: Machines,
}

impl Builder {
    /// A store at `sqlite:PATH`, or `sqlite:PATH?bucket=billing&synchronous=normal`.
    ///
    /// The path is taken as it is written. In the form `sqlite://PATH` it may hold %-escapes.
    pub fn new(url: impl AsRef<str>) -> Self {
        match url::parse(url.as_ref()) {
            Ok((path, given)) => Self {
                machines: given.machines,
                bucket_in_url: given.bucket,
                ..Self::from_path(path).synchronous(given.synchronous)
            },
            Err(error) => Self::from_source(Err(error)),
        }
    }

    /// A store in this file, which is created if it is missing. Its folder must exist.
    pub fn from_path(path: impl Into<PathBuf>) -> Self {
        Self::from_source(Ok(Source::Path(path.into())))
    }

    /// A store on the caller's own connection, to a database that is blank or already a store.
    ///
    /// The store takes the connection over and sets its pragmas. With only the one, reads wait
    /// their turn behind writes.
    pub fn from_connection(connection: Connection) -> Self {
        Self::from_source(Ok(Source::Connection(connection)))
    }

    fn from_source(source: Result<Source>) -> Self {
        Self {
            source,
            options: Options::new(),
            bucket_in_url: None,
            synchronous: Synchronous::default(),
            machines: Machines::default(),
        }
    }

    /// The bucket, timeout and other settings that every backend takes.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// What this handle's writes survive, in place of what the URL says.
    pub fn synchronous(mut self, synchronous: Synchronous) -> Self {
        self.synchronous = synchronous;
        self
    }

    /// Vouches that no two machines ever have the file open at once, so that it may be on a network
    /// file system. In a URL, this is `machines=one`.
    pub fn on_one_machine(mut self) -> Self {
        self.machines = Machines::One;
        self
    }

    /// Opens the store. By default it creates the bucket if that is missing.
    pub async fn open(self) -> Result<Store> {
        let options = self.options.clone().or_bucket(self.bucket_in_url.clone());
        let (history, machines) = (options.get_history(), self.machines);
        let open = move |source, shared: &_| opening::open(source, shared, history, machines);
        let backend = self.on_file(&options, open).await?;
        Ok(Store::new(Arc::new(backend), options))
    }

    /// The file's buckets, in order. It creates nothing, and a missing file has none.
    pub async fn buckets(self) -> Result<Vec<Bucket>> {
        let (options, machines) = (self.options.clone().access(Access::ReadOnly), self.machines);
        let list = move |source, shared: &_| opening::buckets(source, shared, machines);
        match self.on_file(&options, list).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            listed => listed,
        }
    }

    async fn on_file<T: Send + 'static>(
        self,
        options: &Options,
        work: impl FnOnce(Source, &Arc<Shared>) -> Fallible<T> + Send + 'static,
    ) -> Result<T> {
        let (source, path) = match self.source? {
            Source::Path(path) => {
                let path = std::path::absolute(&path).map_err(|cause| {
                    Error::invalid(format!("{path:?} cannot be a store's path: {cause}"))
                })?;
                let shown = path.display().to_string();
                (Source::Path(path), shown)
            }
            Source::Connection(connection) => {
                let shown = connection.path().unwrap_or_default().to_owned();
                (Source::Connection(connection), shown)
            }
        };
        let shared = Arc::new(Shared::new(path, options, self.synchronous));
        let blocking = move || work(source, &shared).map_err(|it| it.naming(&shared.path));
        let interrupted = |cause| Error::new(ErrorKind::Other, format!("cannot open: {cause}"));
        tokio::task::spawn_blocking(blocking)
            .await
            .map_err(interrupted)?
    }
}
