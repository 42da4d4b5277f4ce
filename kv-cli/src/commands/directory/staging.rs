//! Replaces a file in one step, so that its readers never see a part of it.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use tempfile::TempPath;

/// A file's next content, in a hidden file that is removed unless it is committed.
pub(super) struct Staged {
    content: TempPath,
    target: PathBuf,
}

impl Staged {
    /// A file that exists keeps its mode and, as far as we may give files away, its owner.
    pub(super) fn new(target: &Path, content: &[u8]) -> io::Result<Self> {
        let folder = target.ancestors().skip(1).find(|it| it.is_dir());
        let old = fs::metadata(target).ok().filter(|it| it.is_file());
        // The umask narrows this.
        let mode = if old.is_some() { 0o600 } else { 0o666 };
        let mut file = (tempfile::Builder::new().prefix(".kv-pull-"))
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder.ok_or(io::ErrorKind::NotFound)?)?;
        file.write_all(content)?;
        if let Some(old) = old {
            let file = file.as_file();
            let _ = fchown(file, Some(old.uid()), None);
            // What the old group may do must not go to another one.
            let kept = fchown(file, None, Some(old.gid())).map_or(0o707, |()| 0o777);
            file.set_permissions(Permissions::from_mode(old.mode() & kept))?;
            // Or a power cut could leave neither the old content nor the new.
            file.sync_data()?;
        }
        Ok(Self {
            content: file.into_temp_path(),
            target: target.to_owned(),
        })
    }

    pub(super) fn target(&self) -> &Path {
        &self.target
    }

    pub(super) fn commit(self) -> io::Result<()> {
        self.target.parent().map_or(Ok(()), fs::create_dir_all)?;
        Ok(self.content.persist(&self.target)?)
    }
}
