//! Sends the write-ahead log to the disk while the writer goes on.
//!
//! A checkpoint starts by flushing the log, and this handle's writes wait for it. Flushed ahead, the
//! log holds up no one. Nothing relies on this: the checkpoint still makes its own flush.

use crate::file;
use rusqlite::Connection;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

/// About how many pages the writer adds to the log between two flushes.
const FLUSH_PAGES: usize = 2048;

pub(crate) struct Flusher {
    /// A database in memory has no log.
    log_path: Option<PathBuf>,
    unflushed_pages: usize,
    flushing: Option<JoinHandle<()>>,
}

impl Flusher {
    pub(crate) fn new(connection: &Connection) -> Self {
        Self {
            log_path: file::path_of(connection).map(|path| file::beside(path, "-wal")),
            unflushed_pages: 0,
            flushing: None,
        }
    }

    /// Notes that the log has grown, and starts a flush if one is due and none is running.
    pub(crate) fn grew(&mut self, pages: usize) {
        self.unflushed_pages += pages;
        if self.unflushed_pages >= FLUSH_PAGES
            && self.flushing.as_ref().is_none_or(JoinHandle::is_finished)
            && let Some(path) = self.log_path.clone()
        {
            self.unflushed_pages = 0;
            let thread = std::thread::Builder::new().name("kv-sqlite-flush".to_owned());
            self.flushing = thread.spawn(move || flush(&path)).ok();
        }
    }
}

/// SQLite holds no lock on the log itself, so closing a descriptor of it drops none.
fn flush(path: &Path) {
    let log = File::options().write(true).open(path);
    if let Err(error) = log.and_then(|log| log.sync_data()) {
        tracing::debug!(target: "kv_sqlite", %error, "an early flush failed");
    }
}

impl Drop for Flusher {
    /// Windows cannot remove the log while it is open here.
    fn drop(&mut self) {
        if let Some(flushing) = self.flushing.take() {
            let _ = flushing.join();
        }
    }
}
