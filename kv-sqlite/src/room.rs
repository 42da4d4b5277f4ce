//! Keeps a store usable on a full disk.
//!
//! Even a read needs room for the `-shm` file, a delete for the log, and emptying the log for the
//! new pages in it. So the database grows only while a reserve beside it covers all three. The
//! database itself cannot be grown ahead, since another process may be folding the log into it.

use crate::failure::{Failure, Fallible};
use crate::file;
use crate::schema::number;
use crate::session::Session;
use rusqlite::Connection;
use std::cell::{Cell, RefCell};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

/// Enough for the `-shm` file and for the log of a commit that deletes.
const LEAST_RESERVE: u64 = 256 << 10;
const GROWTH_BYTES: usize = 32 << 10;
/// How much history goes in one commit, whose log must fit in the reserve.
const HISTORY_STEP_BYTES: u64 = 64 << 10;

/// A file that only takes up room. Once changed, it is put back to its least when this is dropped.
pub(crate) struct Reserve {
    path: PathBuf,
    log: PathBuf,
    is_changed: bool,
}

impl Reserve {
    pub(crate) fn beside(database: &Path) -> Self {
        let database = database.canonicalize().unwrap_or_else(|_| database.into());
        Self {
            path: file::beside(&database, "-reserve"),
            log: file::beside(&database, "-wal"),
            is_changed: false,
        }
    }

    pub(crate) fn spend(&mut self) {
        self.is_changed |= std::fs::remove_file(&self.path).is_ok();
    }

    /// Only a lack of room is an error: a store can do without a reserve that it may not write.
    fn grow_to(&mut self, bytes: u64) -> Fallible<()> {
        let size = self.path.metadata().map_or(0, |it| it.len());
        if size >= bytes {
            return Ok(());
        }
        let Ok(mut reserve) = (file::private().append(true).create(true)).open(&self.path) else {
            return Ok(());
        };
        self.is_changed = true;
        // Zeros would take no room on a file system that compresses.
        let mut filling = vec![0; GROWTH_BYTES];
        (size..bytes).step_by(GROWTH_BYTES).try_for_each(|_| {
            fastrand::fill(&mut filling);
            reserve.write_all(&filling).map_err(|_| Failure::Full)
        })
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        let is_large = self
            .path
            .metadata()
            .is_ok_and(|it| it.len() > LEAST_RESERVE);
        if is_large && !self.log.exists() {
            let reserve = file::private().write(true).open(&self.path);
            let _ = reserve.and_then(|reserve| reserve.set_len(LEAST_RESERVE));
        } else if self.is_changed {
            let _ = self.grow_to(LEAST_RESERVE);
        }
    }
}

/// The room that one connection has claimed.
pub(crate) struct Room {
    /// A database in memory has none.
    reserve: RefCell<Option<Reserve>>,
    /// How many pages the database had at this connection's last commit.
    pages: Cell<i64>,
}

impl Room {
    pub(crate) fn beside(connection: &Connection) -> Self {
        Self {
            reserve: RefCell::new(file::path_of(connection).map(Reserve::beside)),
            pages: Cell::new(0),
        }
    }

    pub(crate) fn take_over(&self, reserve: Reserve) {
        self.reserve.replace(Some(reserve));
    }

    /// Reserves room for the pages that are only in the log, or in the open transaction.
    pub(crate) fn claim(&self, connection: &Connection) -> Fallible<()> {
        let pages = number(connection, "PRAGMA page_count")?;
        if pages > self.pages.get()
            && let Some(reserve) = &mut *self.reserve.borrow_mut()
            && let Some(file) = file::path_of(connection).and_then(|it| it.metadata().ok())
        {
            let bytes = (pages * number(connection, "PRAGMA page_size")?).unsigned_abs();
            if bytes > file.len() {
                reserve.grow_to(LEAST_RESERVE + bytes - file.len())?;
            }
        }
        self.pages.set(pages);
        Ok(())
    }
}

impl Session {
    /// Frees room for a write that has failed to fit so many times before, and says whether it is
    /// worth trying again. The reserve and the log go first, and only then the history.
    pub(crate) fn make_room(&self, deadline: Instant, failures: u32) -> Fallible<bool> {
        if Instant::now() >= deadline {
            return Err(Failure::Full);
        }
        self.empty_log(deadline)?;
        let Some(round) = failures.checked_sub(1) else {
            return Ok(true);
        };
        // Twice as much each time, so that a large write is tried only a few times.
        let mut freed = 0;
        for _ in 0..1_u64 << round.min(16) {
            let events = self.transact(deadline, |it| it.give_up_history(HISTORY_STEP_BYTES))?;
            self.shrink_a_little(deadline)?;
            self.empty_log(deadline)?;
            freed += events;
            if events == 0 || Instant::now() >= deadline {
                break;
            }
        }
        Ok(freed > 0)
    }

    fn empty_log(&self, deadline: Instant) -> Fallible<()> {
        (self.room.reserve.borrow_mut().iter_mut()).for_each(Reserve::spend);
        self.shared.patiently(deadline, || {
            match number(&self.connection, "PRAGMA wal_checkpoint(TRUNCATE)") {
                Ok(0) | Err(Failure::Full) => Ok(()),
                Ok(_) => Err(Failure::Busy),
                Err(failure) => Err(failure),
            }
        })
    }
}
