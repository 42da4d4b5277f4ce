//! Gives the file's free pages back to the file system.

use crate::failure::{Failure, Fallible};
use crate::schema::number;
use crate::session::Session;
use rusqlite::Connection;
use std::time::Instant;

/// How many pages one small step gives back. SQLite searches the list of free pages for each.
const STEP_PAGES: i64 = 64;
/// With more free pages than this, those searches would add up to a quadratic time.
const LONG_LIST_PAGES: i64 = 1024;
/// The most pages that one commit may have to move, while other writers wait.
const MOST_MOVED_PAGES: i64 = 128 << 10;

fn free_pages(connection: &Connection) -> Fallible<i64> {
    number(connection, "PRAGMA freelist_count")
}

impl Session {
    /// Gives free pages back if more than `spare` are free, and says how many.
    pub(crate) fn shrink(&self, deadline: Instant, spare: i64) -> Fallible<u64> {
        let count = |connection: &_, _: &_| {
            let all = number(connection, "PRAGMA page_count")?;
            Ok((free_pages(connection)?, all))
        };
        let (free, all) = self.read(deadline, count)?;
        if free <= spare {
            Ok(0)
        } else if free > LONG_LIST_PAGES && free.min(all - free) <= MOST_MOVED_PAGES {
            self.shrink_at_once(deadline)
        } else {
            self.shrink_a_little(deadline)
        }
    }

    pub(crate) fn shrink_a_little(&self, deadline: Instant) -> Fallible<u64> {
        self.write(deadline, |connection| {
            let before = free_pages(connection)?;
            connection.pragma(None, "incremental_vacuum", STEP_PAGES, |_| Ok(()))?;
            Ok(before.abs_diff(free_pages(connection)?))
        })
    }

    /// Writes the file anew and empties the write-ahead log, since deleted bytes stay in both.
    pub(crate) fn scrub(&self, deadline: Instant) -> Fallible<()> {
        self.companions.check(&self.connection)?;
        (self.shared).patiently(deadline, || Ok(self.connection.execute_batch("VACUUM")?))?;
        self.shared.patiently(self.shared.deadline(), || {
            match number(&self.connection, "PRAGMA wal_checkpoint(TRUNCATE)")? {
                0 => Ok(()),
                _ => Err(Failure::Busy),
            }
        })
    }

    /// A commit in the mode `FULL` drops the whole list without a search.
    fn shrink_at_once(&self, deadline: Instant) -> Fallible<u64> {
        let set_mode = |mode, deadline| {
            self.write(deadline, |connection| {
                connection.pragma_update(None, "auto_vacuum", mode)?;
                free_pages(connection)
            })
        };
        let before = set_mode("FULL", deadline)?;
        // Left as it is, every later commit would move pages.
        let after = set_mode("INCREMENTAL", self.shared.deadline())?;
        Ok(before.abs_diff(after))
    }
}
