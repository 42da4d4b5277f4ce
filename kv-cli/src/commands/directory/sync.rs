use super::report::{Report, Trial};
use super::rules::{Rules, Selection};
use super::tree::{self, Check, Tree};
use crate::exit::{Failure, Outcome};
use crate::output::{Output, Progress};
use crate::settings::Settings;
use kv_core::{Reconciled, ScopedStore};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// Make the keys under a prefix equal to the files of a directory
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A file's key is the prefix and then its path within DIR. Hidden and git-ignored files are skipped,
and their keys are not pruned. A link to such a file, or out of DIR, is refused. Every file is read
before the first write: if one cannot be, nothing changes.

Examples:
  kv sync ./flows --prefix flows/
  kv sync ./flows --prefix flows/ --prune --dry-run --exit-code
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
    /// Follow links out of DIR, and to files that are skipped
    #[arg(long)]
    follow_links: bool,
    #[command(flatten)]
    trial: Trial,
    #[command(flatten)]
    selection: Selection,
}

impl Sync {
    pub(crate) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let progress = Progress::start("files to sync");
        let root = fs::canonicalize(&self.dir);
        let root = root.map_err(|cause| tree::unreadable(&self.dir, cause))?;
        let mut rules = Rules::new(root, &self.selection)?;
        let check = match self.follow_links {
            true => Check::Nothing,
            false => Check::Links,
        };
        let Tree { files, skipped } = Tree::read(&self.dir, &mut rules, check, &progress)?;
        if files.is_empty() && self.prune && !self.allow_empty {
            return Err(Failure::bad_input(format_args!(
                "{} has no files to sync: add --allow-empty to prune the keys under {}",
                self.dir.display(),
                kv_core::quote(&self.prefix)
            )));
        }
        let store = match self.trial.dry_run {
            true => settings.open_to_read().await?,
            false => settings.open().await?,
        };
        let scoped = settings.scoped(store);
        let done = self.reconcile(&scoped, files, rules).await?;
        drop(progress);
        let report = Report {
            verb: "put",
            written: done.put,
            deleted: done.deleted,
            unchanged: done.unchanged as u64,
            skipped,
            atomic: Some(done.atomic),
        };
        report.print(&self.trial, output)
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
            .dry_run(self.trial.dry_run);
        Ok(reconcile.await?)
    }
}
