use super::put::read_value;
use crate::exit::{Failure, Outcome, Status};
use crate::output::{Output, Progress};
use crate::settings::Settings;
use kv_core::Reconciled;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

/// Make the keys under a prefix equal to the files of a directory
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A file's key is the prefix and then its path within DIR. Links are followed and .git is skipped.
Every file is read before the first write: if one cannot be, nothing changes.

Examples:
  kv sync ./flows --prefix flows/
  kv sync ./flows --prefix flows/ --prune --dry-run")]
pub(crate) struct Sync {
    /// The directory to read
    dir: PathBuf,
    /// What each key starts with
    #[arg(long)]
    prefix: String,
    /// Delete the keys under the prefix that have no file; the prefix must end in . or /
    #[arg(long)]
    prune: bool,
    /// Let a directory without files prune every key
    #[arg(long)]
    allow_empty: bool,
    /// Report what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Sync {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let progress = Progress::start("files to sync");
        let files = read_tree(&self.dir, &progress)?;
        if files.is_empty() && self.prune && !self.allow_empty {
            return Err(Failure::bad_input(format_args!(
                "{} has no files: add --allow-empty to prune every key under {:?}",
                self.dir.display(),
                self.prefix
            )));
        }
        let done = (settings.open_scope().await?.reconcile(&self.prefix, files))
            .prune(self.prune)
            .allow_empty(self.allow_empty)
            .dry_run(self.dry_run)
            .await
            .map_err(kv_core::Error::from)?;
        drop(progress);
        self.print(&done, output)?;
        Ok(Status::DONE)
    }

    fn print(&self, done: &Reconciled, output: &mut Output) -> Outcome<()> {
        if output.is_json() {
            return output.json(done);
        }
        for (verb, keys) in [("put", &done.put), ("deleted", &done.deleted)] {
            for key in keys {
                output.row([verb, key].map(str::as_bytes))?;
            }
        }
        let (put, deleted, unchanged) = (done.put.len(), done.deleted.len(), done.unchanged);
        let dry_run = if self.dry_run { " (dry run)" } else { "" };
        output.line(format_args!(
            "{put} put, {deleted} deleted, {unchanged} unchanged{dry_run}"
        ))
    }
}

/// Every file under `root`, by relative path. Skipping one would prune its key, so any that
/// cannot be read is an error.
fn read_tree(root: &Path, progress: &Progress) -> Outcome<Vec<(String, Vec<u8>)>> {
    // The walk would take a lone file for a tree.
    fs::read_dir(root).map_err(|cause| unreadable(root, cause))?;
    let walk = WalkDir::new(root).min_depth(1).follow_links(true);
    let mut files = Vec::new();
    for entry in (walk.into_iter()).filter_entry(|entry| entry.file_name() != ".git") {
        let entry = entry.map_err(|error| {
            let path = error.path().unwrap_or(root).to_owned();
            let looped = || io::Error::other("it links to a directory that holds it");
            unreadable(&path, error.into_io_error().unwrap_or_else(looped))
        })?;
        if !entry.file_type().is_dir() {
            files.push(read_file(root, &entry).map_err(|cause| unreadable(entry.path(), cause))?);
            progress.add(1);
        }
    }
    Ok(files)
}

fn read_file(root: &Path, entry: &DirEntry) -> io::Result<(String, Vec<u8>)> {
    if !entry.file_type().is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let relative = entry.path().strip_prefix(root).ok().and_then(Path::to_str);
    let relative = relative.ok_or_else(|| io::Error::other("its name is not UTF-8"))?;
    Ok((relative.to_owned(), read_value(File::open(entry.path())?)?))
}

fn unreadable(path: &Path, cause: io::Error) -> Failure {
    Failure::bad_input(format_args!("cannot sync {}: {cause}", path.display()))
        .and("nothing was written or pruned")
}
