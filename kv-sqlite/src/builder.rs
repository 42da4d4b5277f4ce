use crate::backend::SqliteBackend;
use crate::bucket_row::BucketRow;
use crate::failure::Fallible;
use crate::log::SqliteLog;
use crate::session::{Session, Shared};
use crate::worker::{Role, Worker, WorkerThread};
use crate::{Synchronous, file, schema, url};
use kv_core::{Error, ErrorKind, Options, Result, Store};
use rusqlite::Connection;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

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
    synchronous: Synchronous,
}

#[derive(Debug)]
enum Source {
    Path(PathBuf),
    Connection(Connection),
}

impl Builder {
    /// A store at `sqlite:PATH`, or `sqlite:PATH?synchronous=full`.
    ///
    /// The path is taken as it is written. In the form `sqlite://PATH` it may hold %-escapes.
    pub fn new(url: impl AsRef<str>) -> Self {
        match url::parse(url.as_ref()) {
            Ok((path, level)) => Self::from_path(path).synchronous(level.unwrap_or_default()),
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
            synchronous: Synchronous::default(),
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

    /// Opens the store, and creates its bucket if that is missing.
    pub async fn open(self) -> Result<Store> {
        let opening = tokio::task::spawn_blocking(move || self.open_blocking());
        let interrupted = |cause| Error::new(ErrorKind::Other, format!("cannot open: {cause}"));
        opening.await.map_err(interrupted)?
    }

    fn open_blocking(self) -> Result<Store> {
        let (source, options) = (self.source?, self.options);
        let (source, path) = match source {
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
        let shared = Shared::new(
            path,
            options.get_bucket().clone(),
            options.backend_timeout(),
        );
        let opening = Opening {
            deadline: shared.deadline(),
            shared: Arc::new(shared),
            options: &options,
            synchronous: self.synchronous,
        };
        let backend = opening.start(source);
        let backend = backend.map_err(|failure| failure.naming(&opening.shared.path))?;
        Ok(Store::new(Arc::new(backend), options))
    }
}

struct Opening<'a> {
    shared: Arc<Shared>,
    options: &'a Options,
    synchronous: Synchronous,
    deadline: Instant,
}

impl Opening<'_> {
    fn start(&self, source: Source) -> Fallible<SqliteBackend> {
        let (connection, path) = match source {
            Source::Path(path) => (file::connect(&path)?, Some(path)),
            Source::Connection(connection) => (connection, None),
        };
        let session = self.session(connection)?;
        (self.shared).patiently(self.deadline, || schema::install(&session.connection))?;
        self.open_bucket(&session)?;

        let (writer, writer_thread) = Worker::start(session, Role::Writer)?;
        let (reader, mut threads) = match path {
            Some(path) => self
                .start_reader(&path)
                .map(|(it, thread)| (it, vec![thread]))?,
            None => (writer.clone(), Vec::new()),
        };
        threads.push(writer_thread);
        let shared = self.shared.clone();
        let log = SqliteLog {
            reader,
            writer,
            shared,
        };
        Ok(SqliteBackend::new(log, self.synchronous, threads))
    }

    fn start_reader(&self, path: &Path) -> Fallible<(Worker, WorkerThread)> {
        Worker::start(self.session(file::connect(path)?)?, Role::Reader)
    }

    fn session(&self, connection: Connection) -> Fallible<Session> {
        connection.busy_timeout(Duration::ZERO)?;
        connection.set_prepared_statement_cache_capacity(32);
        // On macOS, only `fullfsync` makes a flush reach the disk.
        let pragmas = format!(
            "PRAGMA synchronous = {}; PRAGMA fullfsync = {}; {}",
            self.synchronous,
            self.synchronous == Synchronous::Full,
            include_str!("pragmas.sql"),
        );
        (self.shared).patiently(self.deadline, || Ok(connection.execute_batch(&pragmas)?))?;
        let shared = self.shared.clone();
        Ok(Session { connection, shared })
    }

    /// Takes the write lock only if there is something to write.
    fn open_bucket(&self, session: &Session) -> Fallible<()> {
        let wanted = self.options.get_history();
        match session.read(self.deadline, BucketRow::find)? {
            Some(bucket) if wanted.is_none_or(|limits| limits == bucket.limits) => {
                self.shared.saw(&bucket);
                Ok(())
            }
            _ => session.transact(self.deadline, |transaction| {
                if let Some(limits) = wanted {
                    transaction.set_limits(limits);
                }
                Ok(())
            }),
        }
    }
}
