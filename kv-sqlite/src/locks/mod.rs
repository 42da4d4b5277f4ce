//! Keeps a connection's locks when its process closes another descriptor of the store's files.
//!
//! SQLite takes POSIX locks, and any such close, as by `fs::copy`, drops all that the process has on
//! the file. Another process could then write at the same time, fold the log under a reader, reset
//! the `-shm` file, or remove the log as if it were the last to close.
//!
//! So each connection takes the log's locks through descriptors of its own, as Linux's open file
//! description locks. They are on SQLite's bytes and conflict with POSIX locks, so they hold against
//! any other SQLite too. Only the one connection's table of file methods is replaced.
#![allow(unsafe_code)]

mod descriptor;

use crate::file;
use descriptor::{Descriptor, Mode};
use rusqlite::Connection;
use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};
use std::ffi::{CStr, c_int, c_void};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::ptr;

// These bytes are part of SQLite's file format.
/// Whoever has the database open shares these, and the last to close takes them to remove the log.
const DATABASE_IN_USE: Range<i64> = 0x4000_0002..0x4000_0200;
/// In the `-shm` file, the first of the locks for writing, folding, recovering and reading.
const FIRST_LOG_LOCK: i64 = 120;
/// A newcomer resets the `-shm` file unless somebody shares this.
const SHM_IN_USE: Range<i64> = 128..129;

/// What a file's `pMethods` points to. SQLite sees only the first field.
#[repr(C)]
struct Methods {
    table: sqlite3_io_methods,
    original: &'static sqlite3_io_methods,
    database: PathBuf,
    keeper: Keeper,
}

/// Who keeps the log's locks. It is settled at the first, so that each is released where it was taken.
enum Keeper {
    Unsettled,
    Own(Locks),
    Sqlite,
}

struct Locks {
    database: Descriptor,
    shm: Descriptor,
}

impl Keeper {
    fn choose(database: &Path) -> io::Result<Self> {
        use ErrorKind::*;
        let own = || {
            let locks = Locks {
                database: Descriptor::open(database)?,
                shm: Descriptor::open(&file::beside(database, "-shm"))?,
            };
            locks.mark_in_use(Mode::Shared).map(|()| Self::Own(locks))
        };
        own().or_else(|cause| match cause.kind() {
            // The connection cannot write, or the kernel has no such locks.
            NotFound | PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported => {
                Ok(Self::Sqlite)
            }
            _ => Err(cause),
        })
    }
}

impl Locks {
    fn mark_in_use(&self, mode: Mode) -> io::Result<()> {
        self.database.set(mode, DATABASE_IN_USE)?;
        self.shm.set(mode, SHM_IN_USE)
    }
}

/// Has the connection keep its locks from now on. One that has no file, is in a transaction or has
/// a VFS that locks in another way is left as it is.
pub(crate) fn keep(connection: &Connection) {
    let Some(database) = file::path_of(connection).filter(|_| connection.is_autocommit()) else {
        return;
    };
    let mut vfs: *mut sqlite3_vfs = ptr::null_mut();
    let mut file: *mut sqlite3_file = ptr::null_mut();
    // SAFETY: the connection is open and, not being `Sync`, idle. Each request writes one pointer of
    // the type that it is given. The methods of the VFS "unix" are static, and `close` frees ours.
    unsafe {
        let ask = |request, answer: *mut c_void| {
            ffi::sqlite3_file_control(connection.handle(), c"main".as_ptr(), request, answer)
        };
        ask(ffi::SQLITE_FCNTL_VFS_POINTER, (&raw mut vfs).cast());
        ask(ffi::SQLITE_FCNTL_FILE_POINTER, (&raw mut file).cast());
        if vfs.is_null() || file.is_null() || CStr::from_ptr((*vfs).zName) != c"unix" {
            return;
        }
        let Some(original) = (*file).pMethods.as_ref().filter(|it| it.xShmMap.is_some()) else {
            return;
        };
        let methods = Box::new(Methods {
            table: sqlite3_io_methods {
                xClose: Some(close),
                xLock: Some(lock_database),
                xShmMap: Some(map_shm),
                xShmLock: Some(lock_log),
                xShmUnmap: Some(unmap_shm),
                ..*original
            },
            original,
            database: database.to_owned(),
            keeper: Keeper::Unsettled,
        });
        (*file).pMethods = Box::into_raw(methods).cast();
    }
}

/// # Safety
///
/// [`keep`] must have given `file` its methods, and the result must not outlive the call from
/// SQLite. That makes one call on a file at a time, and the original methods call none of ours.
unsafe fn methods<'a>(file: *mut sqlite3_file) -> &'a mut Methods {
    // SAFETY: by the above, this is the only reference to a live `Methods`.
    unsafe { &mut *(*file).pMethods.cast::<Methods>().cast_mut() }
}

unsafe extern "C" fn lock_log(
    file: *mut sqlite3_file,
    first: c_int,
    count: c_int,
    flags: c_int,
) -> c_int {
    // SAFETY: SQLite found this function in the file's methods.
    let methods = unsafe { methods(file) };
    if matches!(methods.keeper, Keeper::Unsettled) {
        match Keeper::choose(&methods.database) {
            Ok(keeper) => methods.keeper = keeper,
            Err(cause) => return code_of(&cause),
        }
    }
    let Keeper::Own(locks) = &methods.keeper else {
        // SAFETY: these are SQLite's own arguments.
        let call = |lock: unsafe extern "C" fn(_, _, _, _) -> _| unsafe {
            lock(file, first, count, flags)
        };
        return methods.original.xShmLock.map_or(ffi::SQLITE_MISUSE, call);
    };
    let mode = match flags {
        _ if flags & ffi::SQLITE_SHM_UNLOCK != 0 => Mode::Unlocked,
        _ if flags & ffi::SQLITE_SHM_SHARED != 0 => Mode::Shared,
        _ => Mode::Exclusive,
    };
    let start = FIRST_LOG_LOCK + i64::from(first);
    let set = locks.shm.set(mode, start..start + i64::from(count));
    set.map_or_else(|cause| code_of(&cause), |()| ffi::SQLITE_OK)
}

unsafe extern "C" fn lock_database(file: *mut sqlite3_file, level: c_int) -> c_int {
    // SAFETY: SQLite found this function in the file's methods.
    let methods = unsafe { methods(file) };
    let Some(lock) = methods.original.xLock else {
        return ffi::SQLITE_MISUSE;
    };
    // A connection that closes asks whether it is the last, and must not count itself.
    let in_the_way = match &methods.keeper {
        Keeper::Own(locks) if level == ffi::SQLITE_LOCK_EXCLUSIVE => Some(locks),
        _ => None,
    };
    if let Some(locks) = in_the_way {
        let _ = locks.mark_in_use(Mode::Unlocked);
    }
    // SAFETY: these are SQLite's own arguments.
    let code = descriptor::while_none_closes(|| unsafe { lock(file, level) });
    if let Some(locks) = in_the_way.filter(|_| code != ffi::SQLITE_OK) {
        let _ = locks.mark_in_use(Mode::Shared);
    }
    code
}

unsafe extern "C" fn map_shm(
    file: *mut sqlite3_file,
    region: c_int,
    size: c_int,
    extend: c_int,
    mapped: *mut *mut c_void,
) -> c_int {
    // SAFETY: SQLite found this function in the file's methods.
    let Some(map) = unsafe { methods(file) }.original.xShmMap else {
        return ffi::SQLITE_MISUSE;
    };
    // SAFETY: these are SQLite's own arguments.
    descriptor::while_none_closes(|| unsafe { map(file, region, size, extend, mapped) })
}

unsafe extern "C" fn unmap_shm(file: *mut sqlite3_file, delete: c_int) -> c_int {
    // SAFETY: SQLite found this function in the file's methods.
    let methods = unsafe { methods(file) };
    methods.keeper = Keeper::Unsettled;
    let Some(unmap) = methods.original.xShmUnmap else {
        return ffi::SQLITE_MISUSE;
    };
    // SAFETY: these are SQLite's own arguments.
    unsafe { unmap(file, delete) }
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    // SAFETY: `keep` made the box, and the file no longer points to it when it is freed.
    let code = unsafe {
        let original = methods(file).original;
        let ours = std::mem::replace(&mut (*file).pMethods, original);
        drop(Box::from_raw(ours.cast::<Methods>().cast_mut()));
        original.xClose.map_or(ffi::SQLITE_OK, |close| close(file))
    };
    descriptor::close_spares();
    code
}

fn code_of(cause: &io::Error) -> c_int {
    match cause.kind() {
        ErrorKind::WouldBlock => ffi::SQLITE_BUSY,
        _ => ffi::SQLITE_IOERR_SHMLOCK,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_and_a_reader_keep_every_lock_when_the_files_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let shm_path = file::beside(&path, "-shm");
        std::fs::write(&path, "").unwrap();
        let [writer, reader] = [(); 2].map(|()| file::connect(&path).unwrap());
        let write = "PRAGMA journal_mode = WAL; CREATE TABLE t (c); BEGIN IMMEDIATE";
        writer.execute_batch(write).unwrap();
        reader.execute_batch("BEGIN; SELECT * FROM t").unwrap();

        let [database, shm] = [&path, &shm_path].map(|path| {
            std::fs::read(path).unwrap();
            Descriptor::open(path).unwrap()
        });
        let is_held = |file: &Descriptor, bytes| file.set(Mode::Exclusive, bytes).is_err();
        let (write_lock, read_marks) = (120..121, 123..128);
        assert!(is_held(&shm, write_lock.clone()));
        writer.execute_batch("COMMIT").unwrap();
        assert!(!is_held(&shm, write_lock));
        assert!(is_held(&shm, read_marks));
        assert!(is_held(&shm, SHM_IN_USE));
        assert!(is_held(&database, DATABASE_IN_USE));
    }
}
