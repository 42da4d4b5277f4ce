//! The `-wal` and `-shm` files. Processes that had different ones would share no locks or writes.

use crate::failure::{Failure, Fallible};
use crate::file;
use crate::shared::Shared;
use kv_core::{Error, ErrorKind};
use rusqlite::Connection;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// SQLite names them after the file itself, not after a symbolic link to it.
fn paths(database: &Path) -> [PathBuf; 2] {
    ["-wal", "-shm"].map(|suffix| file::beside(database, suffix))
}

/// The companions that a connection has open.
pub(crate) struct Companions(Vec<(PathBuf, u64)>);

impl Companions {
    /// The connection must have read the database.
    pub(crate) fn of(connection: &Connection) -> Self {
        let paths = file::path_of(connection).map(paths).into_iter().flatten();
        let identify = |path: PathBuf| identity(&path).map(|identity| (path, identity));
        Self(paths.filter_map(identify).collect())
    }

    /// Refuses to go on if one is gone, since a crash would then lose what is written to it.
    pub(crate) fn check(&self, connection: &Connection) -> Fallible<()> {
        if (self.0.iter()).all(|(path, known)| identity(path) == Some(*known)) {
            return Ok(());
        }
        #[cfg(unix)]
        file::check_in_place(connection)?;
        // This connection can still reach the log, and so save the writes in it.
        connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
        let message = "its -wal or -shm file was removed while it was open; close the store in \
                       every process, and open it again";
        Err(Error::new(ErrorKind::Corrupt, message).into())
    }
}

#[cfg(unix)]
fn identity(path: &Path) -> Option<u64> {
    // Once anyone has asked for the log's times, Linux keeps them exact, and each commit must then
    // sync the inode too. A sandbox may bar this call.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
        if let Ok(status) = statx(CWD, path, AtFlags::empty(), StatxFlags::INO) {
            return Some(status.stx_ino);
        }
    }
    let metadata = path.metadata().ok()?;
    Some(std::os::unix::fs::MetadataExt::ino(&metadata))
}

/// Other systems remove no file that is open.
#[cfg(not(unix))]
fn identity(_: &Path) -> Option<u64> {
    None
}

/// Makes sure that, if a companion is missing, nobody has the store open.
pub(crate) fn check_none_removed(path: &Path, shared: &Shared, deadline: Instant) -> Fallible<()> {
    let paths = paths(&path.canonicalize().unwrap_or_else(|_| path.to_owned()));
    // A process that is just opening or closing the store looks the same, for a moment.
    let checked = shared.patiently(deadline, || {
        if paths.iter().all(|path| path.exists()) {
            return Ok(());
        }
        let probe = file::connect(path)?;
        probe.busy_timeout(Duration::ZERO)?;
        // In this mode, SQLite takes the file for itself before it touches a companion.
        let alone = probe.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA user_version");
        match alone.map_err(Failure::from) {
            Err(Failure::Busy) => Err(Failure::Busy),
            // Opening it in earnest meets any other fault again.
            _ => Ok(()),
        }
    });
    checked.map_err(|failure| match failure {
        Failure::Busy => {
            let message = "another process has it locked, or has it open without a -wal and a -shm \
                           file, as when one was removed; close the store there first";
            Error::new(ErrorKind::Unavailable, message).into()
        }
        other => other,
    })
}
