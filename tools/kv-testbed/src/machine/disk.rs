//! Takes back the writes that `shim.c` has noted.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

/// The size of a `struct undo`.
const RECORD: usize = 1024;

/// Puts each file under `disk` back as it was when last synced, by its log in `logs`.
pub(super) fn drop_unsynced(disk: &Path, logs: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(disk) {
        let entry = entry?;
        let log = logs.join(entry.metadata()?.ino().to_string());
        if entry.file_type().is_file() && log.exists() {
            let file = File::options().write(true).open(entry.path())?;
            let log = fs::read(log)?;
            let (records, _) = log.as_chunks();
            records.iter().rev().try_for_each(|it| undo(&file, it))?;
        }
    }
    fs::remove_dir_all(logs)?;
    fs::create_dir(logs)
}

fn undo(file: &File, record: &[u8; RECORD]) -> io::Result<()> {
    let (words, _) = record.as_chunks();
    let [size_before, offset, length] = [0, 1, 2].map(|word| u64::from_ne_bytes(words[word]));
    let bytes = &words[3..].as_flattened()[..length as usize];
    // A file that has been truncated since stays so.
    let size = file.metadata()?.len().min(size_before);
    file.write_all_at(bytes, offset)?;
    file.set_len(size)
}
