use super::plan::{self, Plan};
use super::report::{Report, Trial};
use super::rules::{Rules, Selection};
use super::staging::Staged;
use crate::exit::{Failure, Outcome, Status};
use crate::output::{Output, shown_path};
use crate::settings::Settings;
use crate::signals::Interrupts;
use crate::snapshot;
use crate::spool::Spool;
use futures::FutureExt;
use kv_core::{Access, Scope, quote};
use std::fs;
use std::path::{Path, PathBuf};

/// Make the files of a directory equal to the keys under a prefix
#[derive(Debug, clap::Args)]
#[command(mut_arg("no_ignore", |it| it.requires("prune").help("Prune what git ignores too")))]
#[command(after_help = "\
A key's file is DIR and then what follows the prefix. The keys are read as they stood at one
instant. If one would leave DIR, by .. or through a link, or cannot be a file, nothing changes.
Hidden paths are skipped. Links, and files that git ignores, are not pruned.

Examples:
  kv pull ./flows --prefix flows/
  kv pull ./flows --prefix flows/ --prune --dry-run")]
pub(crate) struct Pull {
    /// The directory to write, which is created if it is missing
    dir: PathBuf,
    /// What the keys start with
    #[arg(long)]
    prefix: String,
    /// Delete the files that have no key
    #[arg(long)]
    prune: bool,
    /// Let a prefix without keys prune every file
    #[arg(long, requires = "prune")]
    allow_empty: bool,
    #[command(flatten)]
    trial: Trial,
    #[command(flatten)]
    selection: Selection,
}

impl Pull {
    pub(crate) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let untouched = |failure: Failure| failure.and("nothing was written or pruned");
        if self.prune && !self.prefix.ends_with(['.', '/']) {
            return Err(Failure::bad_input(format_args!(
                "pruning needs a prefix that ends in \".\" or \"/\", not {}",
                quote(&self.prefix)
            )));
        }
        let root = plan::root(&self.dir).map_err(|cause| untouched(failed(&self.dir, cause)))?;
        let rules = Rules::new(root.clone(), &self.selection)?;
        let scoped = settings.scoped(settings.require(Access::ReadOnly).await?);
        let scope = scoped.scope();
        let spool = snapshot::take(scoped.store(), scope.clone().into(), &self.prefix).await?;
        let plan = self.plan(&root, rules, &spool).map_err(untouched)?;
        if let Some(file) = scoped.store().info().await?.details.get("path") {
            plan.check_spares(Path::new(file)).map_err(untouched)?;
        }
        if !self.trial.dry_run {
            let mut interrupts = Interrupts::catch()?;
            let staged = stage(&plan, &spool, scope, &mut interrupts).map_err(untouched)?;
            let unfinished = "some files may have changed; run it again";
            apply(&root, &plan, staged).map_err(|failure| failure.and(unfinished))?;
        }
        let name = |path: &PathBuf| {
            path.strip_prefix(&root)
                .unwrap_or(path)
                .display()
                .to_string()
        };
        let report = Report {
            verb: "written",
            written: plan.changed().map(|(path, _)| name(path)).collect(),
            deleted: plan.stale_files.iter().map(name).collect(),
            unchanged: (plan.files.len() - plan.changed().count()) as u64,
            skipped: plan.skipped,
            atomic: None,
        };
        report.print(&self.trial, output)
    }

    fn plan(&self, root: &Path, mut rules: Rules, spool: &Spool) -> Outcome<Plan> {
        let mut plan = Plan::for_keys(root, &self.prefix, &rules, spool)?;
        if self.prune && plan.files.is_empty() && !self.allow_empty {
            return Err(Failure::bad_input(format_args!(
                "there are no keys to pull under {}: add --allow-empty to prune the files of {}",
                quote(&self.prefix),
                shown_path(&self.dir)
            )));
        }
        if self.prune && root.exists() {
            plan.find_stale(root, root, &mut rules)?;
        }
        plan.check_room()?;
        Ok(plan)
    }
}

/// Writes every new content beside its place, so that a full disk, a closed folder or a signal
/// changes nothing and leaves nothing behind.
fn stage(
    plan: &Plan,
    spool: &Spool,
    scope: &Scope,
    interrupts: &mut Interrupts,
) -> Outcome<Vec<Staged>> {
    let mut staged = Vec::new();
    for (path, key) in plan.changed() {
        if let Some(signal) = interrupts.next().now_or_never() {
            return Err(Failure::quiet(Status::of_signal(signal.as_raw())));
        }
        if let Some(entry) = spool.get(scope, key)? {
            staged.push(Staged::new(path, &entry.value).map_err(|cause| failed(path, cause))?);
        }
    }
    Ok(staged)
}

/// Pruning comes first, since a stale file may stand where a folder must go, or the reverse.
fn apply(root: &Path, plan: &Plan, staged: Vec<Staged>) -> Outcome<()> {
    fs::create_dir_all(root).map_err(|cause| failed(root, cause))?;
    for path in &plan.stale_files {
        fs::remove_file(path).map_err(|cause| failed(path, cause))?;
    }
    for path in plan.stale_folders.iter().rev() {
        fs::remove_dir(path).map_err(|cause| failed(path, cause))?;
    }
    for file in staged {
        let path = file.target().to_owned();
        file.commit().map_err(|cause| failed(&path, cause))?;
    }
    Ok(())
}

pub(super) fn failed(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::bad_input(format_args!(
        "cannot pull into {}: {cause}",
        shown_path(path)
    ))
}
