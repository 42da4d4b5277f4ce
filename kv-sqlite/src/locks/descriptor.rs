//! Descriptors that own their locks, and whose closing takes no lock from anybody else.

use parking_lot::Mutex;
use std::ffi::{c_int, c_short};
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// To `fcntl`, no length means all of the file.
const WHOLE_FILE: Range<i64> = 0..0;

/// Descriptors that are no longer used. Closing one would drop the POSIX locks of the process's
/// other connections, so each stays, to be used again, until nobody has a lock on its file.
static SPARES: Mutex<Vec<Spare>> = Mutex::new(Vec::new());

struct Spare {
    file: File,
    identity: Option<Identity>,
}

/// Device, inode and process. A forked child that used its parent's descriptor would share its locks.
type Identity = (u64, u64, u32);

#[derive(Clone, Copy)]
pub(super) enum Mode {
    Unlocked,
    Shared,
    Exclusive,
}

/// It has its file until it is dropped.
pub(super) struct Descriptor(Option<Spare>);

impl Descriptor {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let wanted = Some(identity(&path.metadata()?));
        let mut spares = SPARES.lock();
        if let Some(index) = spares.iter().position(|it| it.identity == wanted) {
            return Ok(Self(Some(spares.swap_remove(index))));
        }
        drop(spares);
        // Another process may have let go of a file since our last connection closed.
        close_spares();
        let file = File::options().read(true).write(true).open(path)?;
        let identity = file.metadata().ok().as_ref().map(identity);
        Ok(Self(Some(Spare { file, identity })))
    }

    /// Gives `WouldBlock` if another's lock is in the way.
    pub(super) fn set(&self, mode: Mode, bytes: Range<i64>) -> io::Result<()> {
        let Spare { file, .. } = self.0.as_ref().ok_or(io::ErrorKind::NotFound)?;
        match control(file, libc::F_OFD_SETLK, mode, bytes) {
            Err(cause) if cause.raw_os_error() == Some(libc::EACCES) => {
                Err(io::ErrorKind::WouldBlock.into())
            }
            set => set.map(drop),
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let _ = self.set(Mode::Unlocked, WHOLE_FILE);
        SPARES.lock().extend(self.0.take());
    }
}

/// Closes the spare descriptors of files that nobody has a lock on. That our own connections are
/// closed is not enough: the program may have others, and the kernel shows only one of the locks.
pub(super) fn close_spares() {
    SPARES.lock().retain(|Spare { file, .. }| {
        let found = control(file, libc::F_OFD_GETLK, Mode::Exclusive, WHOLE_FILE);
        // A kernel without these locks still tells when the last connection has removed the file.
        found.map_or_else(
            |_| file.metadata().is_ok_and(|it| it.nlink() > 0),
            |kind| kind != libc::F_UNLCK,
        )
    });
}

/// Runs `lock`, which takes POSIX locks, so that [`close_spares`] either sees them or comes first.
pub(super) fn while_none_closes<T>(lock: impl FnOnce() -> T) -> T {
    let _spares = SPARES.lock();
    lock()
}

fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino(), std::process::id())
}

/// Gives the kind of lock that the kernel answers with.
fn control(file: &File, command: c_int, mode: Mode, bytes: Range<i64>) -> io::Result<c_int> {
    let kind = match mode {
        Mode::Unlocked => libc::F_UNLCK,
        Mode::Shared => libc::F_RDLCK,
        Mode::Exclusive => libc::F_WRLCK,
    };
    // SAFETY: the struct is plain data, in which zeros mean offsets from the start of the file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) =
        (kind as c_short, bytes.start, bytes.end - bytes.start);
    // SAFETY: the descriptor is open, and both commands take a pointer to one such struct.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tempfile::NamedTempFile;

    #[test]
    fn a_spare_that_outlived_its_store_is_closed_when_another_file_is_opened() {
        let [old, new] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let wanted = Some(identity(&old.path().metadata().unwrap()));
        let is_spare = || SPARES.lock().iter().any(|it| it.identity == wanted);
        let lock = |mode| control(old.as_file(), libc::F_OFD_SETLK, mode, WHOLE_FILE).unwrap();
        lock(Mode::Shared);
        drop(Descriptor::open(old.path()).unwrap());
        close_spares();
        assert!(is_spare());

        lock(Mode::Unlocked);
        let _other = Descriptor::open(new.path()).unwrap();
        assert!(!is_spare());
    }
}
