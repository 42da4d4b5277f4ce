//! The database file as the operating system sees it.

use crate::failure::{Failure, Fallible, not_a_database};
use kv_core::{Access, Error, ErrorKind};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};
use std::fs::{self, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

/// Makes sure that the file can be one store. If need be, creates it for its user alone.
pub(crate) fn prepare(path: &Path, access: Access) -> Fallible<()> {
    if access == Access::Create {
        create_if_missing(path).map_err(|cause| describe(&cause))?;
    }
    let metadata = fs::metadata(path).map_err(|cause| describe(&cause))?;
    if !metadata.is_file() {
        return Err(Error::invalid("it is not a file; name one, as in sqlite:state.db").into());
    }
    // SQLite takes a file of one byte for an empty one, and would overwrite it.
    if metadata.len() == 1 {
        return Err(not_a_database());
    }
    check_one_name(path)
}

#[cfg_attr(not(unix), expect(unused_variables))]
pub(crate) fn check_one_name(path: &Path) -> Fallible<()> {
    #[cfg(unix)]
    if fs::metadata(path).is_ok_and(|it| std::os::unix::fs::MetadataExt::nlink(&it) > 1) {
        let message = "it has a second hard link, and each name would be a store of its own; \
                       remove the other names, or use symbolic links";
        return Err(Error::new(ErrorKind::Unsupported, message).into());
    }
    Ok(())
}

/// `path` must be absolute, or SQLite could take it for a URI.
pub(crate) fn connect(path: &Path) -> Fallible<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Ok(keeping_locks(Connection::open_with_flags(path, flags)?))
}

/// Where the system allows, the connection's locks then outlast the closing of any other descriptor.
pub(crate) fn keeping_locks(connection: Connection) -> Connection {
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    crate::locks::keep(&connection);
    connection
}

/// The connection's file, with symbolic links resolved. A database in memory has none.
pub(crate) fn path_of(connection: &Connection) -> Option<&Path> {
    connection.path().filter(|it| !it.is_empty()).map(Path::new)
}

pub(crate) fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Creates files for their user alone.
pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

fn create_if_missing(path: &Path) -> io::Result<()> {
    // Closing a descriptor drops every lock that the process holds on the file, so no other thread
    // may reach SQLite while the one that creates the file is open.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = CREATING.lock();
    match private().write(true).create_new(true).open(path) {
        Err(_) if path.exists() => Ok(()),
        created => created.map(drop),
    }
}

fn describe(cause: &io::Error) -> Failure {
    let kind = match cause.kind() {
        io::ErrorKind::NotFound => {
            let message = "its folder does not exist; create it, or use another path";
            return Error::new(ErrorKind::Unavailable, message).into();
        }
        io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
        io::ErrorKind::ReadOnlyFilesystem => ErrorKind::ReadOnly,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => return Failure::Full,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("cannot open the file: {cause}")).into()
}

/// Refuses a file that is no longer at its path: no process that opens the path would see its
/// writes, or be kept out by its locks.
#[cfg(unix)]
pub(crate) fn check_in_place(connection: &Connection) -> Fallible<()> {
    let mut moved = 0;
    // A database in memory has no file to ask about, and answers with an error.
    let _ = connection.file_control(Some("main"), rusqlite::FileControl::HasMoved(&mut moved));
    if moved == 0 {
        return Ok(());
    }
    let message = "the file was removed or replaced while it was open; open the store again";
    Err(Error::new(ErrorKind::Corrupt, message).into())
}
