//! Keeps a store usable on a full disk.
//!
//! Even a read needs room for the `-shm` file, and a delete for the log. So the database grows only
//! while a reserve lies beside it, and takes its room at each commit: the log can then always be
//! folded in and used again.

use crate::failure::{Failure, Fallible};
use crate::file;
use crate::schema::number;
use crate::session::Session;
use rusqlite::{Connection, FileControl};
use std::cell::{Cell, RefCell};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

/// Enough for the `-shm` file and for the log of a commit that deletes.
const RESERVE_BYTES: usize = 256 << 10;
/// The database grows by this much at a time.
const GROWTH_BYTES: i32 = 32 << 10;
/// How much history goes in one commit, whose log must fit in the reserve.
const HISTORY_STEP_BYTES: u64 = 64 << 10;

/// A file that only takes up room. Once spent, it is put back when this is dropped.
pub(crate) struct Reserve {
    path: PathBuf,
    is_spent: bool,
}

impl Reserve {
    pub(crate) fn beside(database: &Path) -> Self {
        let database = database.canonicalize().unwrap_or_else(|_| database.into());
        let path = file::beside(&database, "-reserve");
        let is_spent = false;
        Self { path, is_spent }
    }

    /// Says whether that made room.
    pub(crate) fn spend(&mut self) -> bool {
        let was_there = std::fs::remove_file(&self.path).is_ok();
        self.is_spent |= was_there;
        was_there
    }

    /// Only a lack of room is an error: a store can do without a reserve that it may not create.
    fn restore(&self) -> Fallible<()> {
        let Ok(mut reserve) = (file::private().write(true).create_new(true)).open(&self.path)
        else {
            return Ok(());
        };
        // Zeros would take no room on a file system that compresses.
        let mut filling = vec![0; RESERVE_BYTES];
        fastrand::fill(&mut filling);
        reserve.write_all(&filling).map_err(|_| {
            let _ = std::fs::remove_file(&self.path);
            Failure::Full
        })
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        if self.is_spent {
            let _ = self.restore();
        }
    }
}

/// The room that one connection has claimed.
pub(crate) struct Room {
    /// A database in memory has none.
    reserve: RefCell<Option<Reserve>>,
    /// How many pages the file had room for at the last commit.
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

    /// Makes the file large enough for the transaction that is about to commit.
    pub(crate) fn claim(&self, connection: &Connection) -> Fallible<()> {
        let pages = number(connection, "PRAGMA page_count")?;
        if pages > self.pages.get()
            && let (Some(reserve), Some(path)) =
                (&*self.reserve.borrow(), file::path_of(connection))
        {
            let mut bytes = pages * number(connection, "PRAGMA page_size")?;
            if path.metadata().is_ok_and(|it| it.len() < bytes as u64) {
                reserve.restore()?;
                let control = |control| connection.file_control(Some("main"), control);
                let (mut growth, mut exact) = (GROWTH_BYTES, 0);
                control(FileControl::ChunkSize(&mut growth))?;
                let grown = control(FileControl::SizeHint(&mut bytes));
                control(FileControl::ChunkSize(&mut exact))?;
                grown.map_err(|_| Failure::Full)?;
            }
        }
        self.pages.set(pages);
        Ok(())
    }
}

impl Session {
    /// Frees room for a write that did not fit, and says whether it is worth trying again.
    ///
    /// What costs nothing comes first: the log, then the reserve, and only then the history.
    pub(crate) fn make_room(&self, deadline: Instant, tried: &mut Tried) -> Fallible<bool> {
        if Instant::now() >= deadline {
            return Err(Failure::Full);
        }
        self.empty_log(deadline)?;
        if tried.rounds == 0 {
            tried.rounds = 1;
            return Ok(true);
        }
        if tried.rounds == 1 {
            tried.rounds = 2;
            if (self.room.reserve.borrow_mut().as_mut()).is_some_and(Reserve::spend) {
                return Ok(true);
            }
        }
        // Twice as much each time, so that a large write is tried only a few times.
        let mut freed = 0;
        for _ in 0..1_u64 << (tried.rounds - 2).min(16) {
            (self.room.reserve.borrow_mut().as_mut()).map(Reserve::spend);
            let events = self.transact(deadline, |it| it.give_up_history(HISTORY_STEP_BYTES))?;
            self.shrink_a_little(deadline)?;
            self.empty_log(deadline)?;
            freed += events;
            if events == 0 || Instant::now() >= deadline {
                break;
            }
        }
        tried.rounds += 1;
        Ok(freed > 0)
    }

    fn empty_log(&self, deadline: Instant) -> Fallible<()> {
        self.shared.patiently(deadline, || {
            match number(&self.connection, "PRAGMA wal_checkpoint(TRUNCATE)") {
                Ok(0) | Err(Failure::Full) => Ok(()),
                Ok(_) => Err(Failure::Busy),
                Err(failure) => Err(failure),
            }
        })
    }
}

/// How far [`Session::make_room`] has gone for one write.
#[derive(Default)]
pub(crate) struct Tried {
    rounds: u32,
}
