//! Turns SQLite's errors into the contract's.

use kv_core::{Error, ErrorKind};
use rusqlite::ErrorCode;
use rusqlite::ffi::{SQLITE_IOERR_SHMSIZE, SQLITE_READONLY_DIRECTORY};
use rusqlite::types::FromSqlError;

pub(crate) type Fallible<T> = Result<T, Failure>;

/// An error that does not yet name its file.
#[derive(Debug)]
pub(crate) enum Failure {
    /// Another connection holds a lock. Nothing was changed.
    Busy,
    /// The disk has no room. Nothing was changed.
    Full,
    /// The operating system refused a read or a write.
    Io(String),
    Store(Error),
}

impl Failure {
    pub(crate) fn damaged(what: impl std::fmt::Display) -> Self {
        let message = format!("it is damaged ({what}); restore it from a backup");
        Error::new(ErrorKind::Corrupt, message).into()
    }

    /// This failure, met while committing. The commit record may have reached the disk.
    pub(crate) fn in_commit(self) -> Self {
        let Self::Io(cause) = self else { return self };
        let message = format!("{cause}; the write may or may not have been applied");
        Error::new(ErrorKind::OutcomeUnknown, message).into()
    }

    pub(crate) fn naming(self, file: &str) -> Error {
        let error = match self {
            Self::Busy => Error::new(
                ErrorKind::Unavailable,
                "another connection kept it locked until the timeout; look for a stopped \
                 process or an open transaction",
            ),
            Self::Full => Error::new(
                ErrorKind::Full,
                "the disk is full; nothing was written. Free some space, or delete keys",
            ),
            Self::Io(cause) => Error::new(ErrorKind::Unavailable, cause),
            Self::Store(error) => error,
        };
        error.context(format_args!("SQLite store {file:?}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl From<FromSqlError> for Failure {
    fn from(cause: FromSqlError) -> Self {
        Self::damaged(cause)
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(cause: rusqlite::Error) -> Self {
        // Our statements are fixed, so one that does not fit its tables or rows means damage.
        let Some(code) = cause.sqlite_error_code() else {
            return Self::damaged(cause);
        };
        let extended_code = cause.sqlite_extended_error_code();
        let (kind, message) = match code {
            ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed => return Self::Busy,
            _ if code == ErrorCode::DiskFull || extended_code == Some(SQLITE_IOERR_SHMSIZE) => {
                return Self::Full;
            }
            ErrorCode::SystemIoFailure | ErrorCode::OutOfMemory => {
                return Self::Io(cause.to_string());
            }
            ErrorCode::DatabaseCorrupt | ErrorCode::ConstraintViolation | ErrorCode::Unknown => {
                return Self::damaged(cause);
            }
            ErrorCode::NotADatabase => return not_a_database(),
            ErrorCode::ReadOnly if extended_code == Some(SQLITE_READONLY_DIRECTORY) => (
                ErrorKind::ReadOnly,
                "its folder is read-only, and even a reader must create SQLite's -wal and -shm \
                 files there; copy it to a folder that you can write",
            ),
            ErrorCode::ReadOnly => (
                ErrorKind::ReadOnly,
                "the file, or its -wal or -shm file, is read-only",
            ),
            ErrorCode::CannotOpen | ErrorCode::PermissionDenied => (
                ErrorKind::PermissionDenied,
                "it cannot be opened; check the permissions of the file and of its folder",
            ),
            ErrorCode::TooBig => (ErrorKind::InvalidInput, "the value is too large for SQLite"),
            _ => return Error::new(ErrorKind::Other, cause.to_string()).into(),
        };
        Error::new(kind, message).into()
    }
}

pub(crate) fn not_a_database() -> Failure {
    let message = "it is not a SQLite database, and was left as it is; use another path";
    Error::new(ErrorKind::Corrupt, message).into()
}
