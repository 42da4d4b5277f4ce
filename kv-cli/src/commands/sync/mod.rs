mod rules;
mod tree;

use crate::exit::{Failure, Outcome, Status};
use crate::output::{Output, Progress, Record};
use crate::settings::Settings;
use kv_core::{Reconciled, ScopedStore};
use rules::{Rules, Selection};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use tree::Tree;

/// Make the keys under a prefix equal to the files of a directory
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A file's key is the prefix and then its path within DIR. Links are followed. Hidden and git-ignored
files are skipped, and their keys are not pruned. Every file is read before the first write: if one
cannot be, nothing changes.

Examples:
  kv sync ./flows --prefix flows/
  kv sync ./flows --prefix flows/ --prune --dry-run
  kv sync ./flows --prefix flows/ --exclude '*.md' --atomic")]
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
    #[arg(long, requires = "prune")]
    allow_empty: bool,
    /// Change nothing unless all the changes fit one transaction
    #[arg(long)]
    atomic: bool,
    /// Report what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Sync {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let progress = Progress::start("files to sync");
        let root = fs::canonicalize(&self.dir);
        let root = root.map_err(|cause| tree::unreadable(&self.dir, cause))?;
        let mut rules = Rules::new(root, &self.selection)?;
        let Tree { files, skipped } = Tree::read(&self.dir, &mut rules, &progress)?;
        if files.is_empty() && self.prune && !self.allow_empty {
            return Err(Failure::bad_input(format_args!(
                "{} has no files to sync: add --allow-empty to prune the keys under {}",
                self.dir.display(),
                kv_core::quote(&self.prefix)
            )));
        }
        let store = match self.dry_run {
            true => settings.open_to_read().await?,
            false => settings.open().await?,
        };
        let scoped = settings.scoped(store);
        let done = self.reconcile(&scoped, files, rules).await?;
        drop(progress);
        self.print(&done, skipped, output)?;
        Ok(Status::DONE)
    }

    async fn reconcile(
        &self,
        scoped: &ScopedStore,
        files: Vec<(String, Vec<u8>)>,
        rules: Rules,
    ) -> kv_core::Result<Reconciled> {
        let (rules, prefix) = (Mutex::new(rules), self.prefix.clone());
        // In doubt, a key stays.
        let is_skipped = move |key: &str| {
            let path = Path::new(key.strip_prefix(&prefix).unwrap_or(key));
            (rules.lock()).map_or(true, |mut rules| rules.skip(path, false).unwrap_or(true))
        };
        let reconcile = (scoped.reconcile(&self.prefix, files))
            .prune(self.prune)
            .spare(is_skipped)
            .allow_empty(self.allow_empty)
            .atomic(self.atomic)
            .dry_run(self.dry_run);
        Ok(reconcile.await?)
    }

    fn print(&self, done: &Reconciled, skipped: u64, output: &mut Output) -> Outcome<()> {
        if output.is_json() {
            let record = Record::of("put", &done.put)
                .with("deleted", &done.deleted)
                .with("unchanged", done.unchanged)
                .with("skipped", skipped)
                .with("atomic", done.atomic);
            return output.json(&record);
        }
        for (verb, keys) in [("put", &done.put), ("deleted", &done.deleted)] {
            for key in keys {
                output.row([verb, key].map(str::as_bytes))?;
            }
        }
        let (put, deleted, unchanged) = (done.put.len(), done.deleted.len(), done.unchanged);
        let mut summary = format!("{put} put, {deleted} deleted, {unchanged} unchanged");
        if skipped > 0 {
            summary += &format!(", {skipped} skipped as hidden, ignored or excluded");
        }
        let atomic = if done.atomic { "atomic" } else { "not atomic" };
        let dry_run = if self.dry_run { ", dry run" } else { "" };
        output.line(format_args!("{summary} ({atomic}{dry_run})"))
    }
}
