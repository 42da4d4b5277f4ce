//! Works out all that a pull will do, and finds what would stop it, before it changes anything.
//!
//! Every path here is absolute and has no link in it.

use super::pull::failed;
use super::rules::Rules;
use crate::archive::Entry;
use crate::exit::{Failure, Outcome};
use crate::spool::Spool;
use kv_core::quote;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

/// What common file systems allow.
const MAX_NAME_BYTES: usize = 255;

#[derive(Default)]
pub(super) struct Plan {
    pub(super) files: BTreeMap<PathBuf, Source>,
    pub(super) stale_files: BTreeSet<PathBuf>,
    /// Those that hold nothing but stale files and folders.
    pub(super) stale_folders: BTreeSet<PathBuf>,
    /// How many keys the rules left out.
    pub(super) skipped: u64,
}

pub(super) struct Source {
    key: String,
    is_on_disk: bool,
}

impl Plan {
    pub(super) fn for_keys(
        root: &Path,
        prefix: &str,
        rules: &Rules,
        spool: &Spool,
    ) -> Outcome<Self> {
        let mut plan = Self::default();
        for entry in spool.contents()?.entries()? {
            let entry = entry?;
            let name = entry.key.strip_prefix(prefix).unwrap_or(&entry.key);
            match place(root, name, rules).map_err(|cause| refused(&entry.key, cause))? {
                Some(path) => plan.add(path, entry, spool)?,
                None => plan.skipped += 1,
            }
        }
        Ok(plan)
    }

    /// The files to write, with their keys.
    pub(super) fn changed(&self) -> impl Iterator<Item = (&PathBuf, &str)> {
        let changed = self.files.iter().filter(|(_, source)| !source.is_on_disk);
        changed.map(|(path, source)| (path, source.key.as_str()))
    }

    fn add(&mut self, path: PathBuf, entry: Entry, spool: &Spool) -> Outcome<()> {
        // A sync gives a file one key for each link that leads to it.
        if let Some(Source { key, .. }) = self.files.get(&path) {
            let other = spool.get(&entry.scope, key)?;
            if other.is_some_and(|other| other.value == entry.value) {
                return Ok(());
            }
            let cause = format!(
                "a link makes it one file with {}, whose value differs",
                quote(key)
            );
            return Err(refused(&entry.key, cause));
        }
        let has_its_size = |it: fs::Metadata| it.is_file() && it.len() == entry.value.len() as u64;
        let is_on_disk = fs::metadata(&path).is_ok_and(has_its_size)
            && fs::read(&path).map_err(|cause| failed(&path, cause))? == entry.value.as_bytes();
        let key = entry.key;
        self.files.insert(path, Source { key, is_on_disk });
        Ok(())
    }

    /// Notes what to prune in `folder`, and tells whether that leaves it empty. Links are neither
    /// followed nor pruned, since no pull makes one.
    pub(super) fn find_stale(
        &mut self,
        root: &Path,
        folder: &Path,
        rules: &mut Rules,
    ) -> Outcome<bool> {
        let entries = rules
            .check_folder(folder)
            .and_then(|()| fs::read_dir(folder));
        let entries = entries.and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(|cause| failed(folder, cause))?;
        let mut is_emptied = !entries.is_empty();
        for entry in entries {
            let path = entry.path();
            let blame = |cause| failed(&path, cause);
            let kind = entry.file_type().map_err(blame)?;
            let name = path.strip_prefix(root).unwrap_or(&path);
            is_emptied &= if rules.skip(name, kind.is_dir()).map_err(blame)? {
                false
            } else if kind.is_dir() {
                self.find_stale(root, &path, rules)? && self.stale_folders.insert(path)
            } else {
                kind.is_file() && !self.files.contains_key(&path) && self.stale_files.insert(path)
            };
        }
        let mut from_here = self.files.range(folder.to_owned()..).map(|(path, _)| path);
        let next = from_here.find(|path| *path != folder);
        Ok(is_emptied && !next.is_some_and(|path| path.starts_with(folder)))
    }

    /// Makes sure that a SQLite store's file, and those beside it, are left alone.
    pub(super) fn check_spares(&self, store: &Path) -> Outcome<()> {
        let store = resolve(store).map_err(|cause| failed(store, cause))?;
        let is_part = |path: &&PathBuf| {
            let name = path.as_os_str().as_encoded_bytes();
            let suffix = name.strip_prefix(store.as_os_str().as_encoded_bytes());
            matches!(suffix, Some(b"" | b"-wal" | b"-shm" | b"-reserve"))
        };
        let cause = "it is part of the store; use another directory, or --exclude it";
        let part = self.files.keys().chain(&self.stale_files).find(is_part);
        part.map_or(Ok(()), |path| Err(failed(path, cause)))
    }

    /// Makes sure that nothing which stays is in the way of a file, or of its folders.
    pub(super) fn check_room(&self) -> Outcome<()> {
        let stays = |path: &Path| {
            path.exists() && !self.stale_files.contains(path) && !self.stale_folders.contains(path)
        };
        for (path, Source { key, .. }) in &self.files {
            let mut folders = path.ancestors().skip(1);
            if let Some(other) = folders.clone().find_map(|folder| self.files.get(folder)) {
                let cause = format!("its folder is the file of {}", quote(&other.key));
                return Err(refused(key, cause));
            }
            let obstacle = (!path.is_file() && stays(path)).then_some(path.as_path());
            if let Some(obstacle) = obstacle.or(folders.find(|it| !it.is_dir() && stays(it))) {
                let cause = format!("{} is in the way; remove it", obstacle.display());
                return Err(refused(key, cause));
            }
        }
        Ok(())
    }
}

/// Where `dir` is, or will be.
pub(super) fn root(dir: &Path) -> io::Result<PathBuf> {
    let root = resolve(&std::path::absolute(dir)?)?;
    match root.ancestors().find(|it| it.exists()) {
        Some(existing) if existing.is_dir() => Ok(root),
        _ => Err(ErrorKind::NotADirectory.into()),
    }
}

/// The file for what follows a key's prefix, unless the rules leave it out.
fn place(root: &Path, name: &str, rules: &Rules) -> io::Result<Option<PathBuf>> {
    if rules.excludes(Path::new(name), false) {
        return Ok(None);
    }
    check_name(name).map_err(io::Error::other)?;
    let path = resolve(&root.join(name))?;
    let Ok(inside) = path.strip_prefix(root) else {
        return Err(io::Error::other(
            "it would leave the directory through a link",
        ));
    };
    // A link may lead into a folder that is left out, such as `.git`.
    Ok((!rules.excludes(inside, false)).then_some(path))
}

fn check_name(name: &str) -> Result<(), &'static str> {
    if name.starts_with('/') {
        return Err(
            "it would leave the directory, since / follows the prefix; add that to --prefix",
        );
    }
    name.split('/').try_for_each(|part| match part {
        ".." => Err("it would leave the directory by .."),
        "" | "." => Err("a part of its path is empty, or only a dot"),
        _ if part.contains('\0') => Err("a file's name cannot hold NUL"),
        _ if part.len() > MAX_NAME_BYTES => Err("a file's name can have at most 255 bytes"),
        _ => Ok(()),
    })
}

/// Follows the links in as much of an absolute path as exists.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let is_missing =
        |it: &io::Error| matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    match (
        fs::symlink_metadata(path),
        path.parent(),
        path.components().next_back(),
    ) {
        (Ok(_), ..) => fs::canonicalize(path).map_err(|cause| match is_missing(&cause) {
            true => io::Error::other(format!("the link {} leads nowhere", path.display())),
            false => cause,
        }),
        (Err(cause), Some(parent), Some(Component::Normal(name))) if is_missing(&cause) => {
            Ok(resolve(parent)?.join(name))
        }
        (Err(cause), ..) => Err(cause),
    }
}

fn refused(key: &str, cause: impl Display) -> Failure {
    Failure::bad_input(format_args!("cannot pull {}: {cause}", quote(key)))
}
