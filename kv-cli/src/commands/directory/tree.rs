//! Reads a directory whole. Passing over a file would prune its key, so any that cannot be read is
//! an error.

use super::rules::Rules;
use crate::commands::put::read_value;
use crate::exit::{Failure, Outcome};
use crate::output::{Progress, shown_path};
use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Links to links multiply: 30 levels of two each lead to one folder by a billion paths.
const MAX_PATHS_TO_A_FOLDER: u32 = 100;

#[derive(Default)]
pub(super) struct Tree {
    /// Each file's relative path and content.
    pub(super) files: Vec<(String, Vec<u8>)>,
    /// How many files and folders the rules left out. A folder counts once.
    pub(super) skipped: u64,
}

/// Which paths must lead to something that a sync would take by its own name too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Check {
    /// None: a link may lead anywhere.
    Nothing,
    /// Those of links.
    Links,
    /// All, since a link lies on the way from the root.
    Everything,
}

struct Walk<'a> {
    root: &'a Path,
    rules: &'a mut Rules,
    progress: &'a Progress,
    tree: Tree,
    /// By device and inode.
    folders: HashMap<(u64, u64), Visits>,
}

#[derive(Default)]
struct Visits {
    count: u32,
    is_open: bool,
}

impl Tree {
    pub(super) fn read(
        root: &Path,
        rules: &mut Rules,
        check: Check,
        progress: &Progress,
    ) -> Outcome<Self> {
        let mut walk = Walk {
            root,
            rules,
            progress,
            tree: Self::default(),
            folders: HashMap::new(),
        };
        let metadata = fs::metadata(root).map_err(|cause| unreadable(root, cause))?;
        walk.folder(Path::new(""), &metadata, check)?;
        Ok(walk.tree)
    }
}

impl Walk<'_> {
    fn folder(&mut self, relative: &Path, metadata: &Metadata, check: Check) -> Outcome<()> {
        let (path, id) = (self.root.join(relative), (metadata.dev(), metadata.ino()));
        let names = (self.folders.entry(id).or_default().enter())
            .and_then(|()| self.rules.check_folder(&path))
            .and_then(|()| fs::read_dir(&path))
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let names: Vec<_> = names.map_err(|cause| unreadable(&path, cause))?;
        for name in names {
            self.entry(&relative.join(name), check)?;
        }
        self.folders.entry(id).or_default().is_open = false;
        Ok(())
    }

    fn entry(&mut self, relative: &Path, check: Check) -> Outcome<()> {
        let path = self.root.join(relative);
        let blame = |cause| unreadable(&path, cause);
        let metadata = fs::metadata(&path);
        let is_folder = metadata.as_ref().is_ok_and(Metadata::is_dir);
        if self.rules.skip(relative, is_folder).map_err(blame)? {
            self.tree.skipped += 1;
            return Ok(());
        }
        let metadata = metadata.map_err(blame)?;
        let check = match check {
            Check::Links if path.is_symlink() => Check::Everything,
            inherited => inherited,
        };
        if check == Check::Everything {
            let target = fs::canonicalize(&path).map_err(blame)?;
            self.rules.check_target(&target, is_folder).map_err(blame)?;
        }
        if is_folder {
            return self.folder(relative, &metadata, check);
        }
        let content = match relative.to_str() {
            _ if !metadata.is_file() => Err(io::Error::other("it is not a regular file")),
            None => Err(io::Error::other("its name is not UTF-8")),
            Some(name) => (File::open(&path).and_then(read_value)).map(|it| (name.to_owned(), it)),
        };
        self.tree.files.push(content.map_err(blame)?);
        self.progress.add(1);
        Ok(())
    }
}

impl Visits {
    fn enter(&mut self) -> io::Result<()> {
        if self.is_open {
            return Err(io::Error::other("it links to a directory that holds it"));
        }
        (self.count, self.is_open) = (self.count + 1, true);
        if self.count > MAX_PATHS_TO_A_FOLDER {
            return Err(io::Error::other(format!(
                "links lead to this folder by more than the limit of {MAX_PATHS_TO_A_FOLDER} \
                 paths; --exclude some"
            )));
        }
        Ok(())
    }
}

pub(super) fn unreadable(path: &Path, cause: io::Error) -> Failure {
    Failure::bad_input(format_args!("cannot sync {}: {cause}", shown_path(path)))
        .and("nothing was written or pruned")
}
