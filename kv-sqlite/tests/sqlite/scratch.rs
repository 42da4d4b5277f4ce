use kv_core::{ErrorKind, Options, Result, Store};
use kv_sqlite::Builder;
use kv_sqlite::rusqlite::Connection;
use std::fmt::Debug;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Long enough for any wait on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn patient() -> Options {
    Options::new().timeout(PATIENCE)
}

/// The path of a store, in a folder of its own.
pub(crate) struct Scratch {
    pub(crate) folder: TempDir,
    pub(crate) path: PathBuf,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        Self { folder, path }
    }

    pub(crate) async fn open(&self) -> Store {
        self.open_with(patient()).await.unwrap()
    }

    pub(crate) async fn open_with(&self, options: Options) -> Result<Store> {
        Builder::from_path(&self.path).options(options).open().await
    }

    /// A bare connection, as another program would have.
    pub(crate) fn connect(&self) -> Connection {
        let connection = Connection::open(&self.path).unwrap();
        connection.busy_timeout(PATIENCE).unwrap();
        connection
    }

    pub(crate) fn execute(&self, sql: &str) {
        self.connect().execute_batch(sql).unwrap();
    }

    pub(crate) fn number(&self, sql: &str) -> i64 {
        let number = self.connect().query_row(sql, [], |row| row.get(0));
        number.unwrap()
    }

    /// The size of the store's file with this suffix, or zero if there is none.
    pub(crate) fn size(&self, suffix: &str) -> u64 {
        let path = self.folder.path().join(format!("store.db{suffix}"));
        path.metadata().map_or(0, |metadata| metadata.len())
    }
}

#[track_caller]
pub(crate) fn assert_fails(result: Result<impl Debug>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

pub(crate) async fn until(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "timed out until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
