//! Which paths a sync or a pull leaves alone: they are neither copied nor pruned.

use crate::exit::{Failure, Outcome};
use crate::output::shown_path;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use ignore::{IncrementalIgnore, WalkBuilder};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

/// The link through which Kubernetes swaps all the files of a mounted volume at once.
const VOLUME_LINK: &str = "..data";

#[derive(Debug, clap::Args)]
pub(super) struct Selection {
    /// Include files and folders whose names start with a dot
    #[arg(long)]
    hidden: bool,
    /// Include what git ignores
    #[arg(long)]
    no_ignore: bool,
    /// Skip what this pattern matches, as if it were a line of DIR/.gitignore; it can be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
}

pub(super) struct Rules {
    root: PathBuf,
    hidden: bool,
    excluded: Gitignore,
    git: Option<IncrementalIgnore>,
}

impl Rules {
    pub(super) fn new(root: PathBuf, selection: &Selection) -> Outcome<Self> {
        let refused = |error| Failure::bad_input(format_args!("--exclude: {error}"));
        let mut excluded = GitignoreBuilder::new("");
        for glob in &selection.exclude {
            // As a line of a file, it would be a comment.
            let escape = if glob.starts_with('#') { "\\" } else { "" };
            (excluded.add_line(None, &format!("{escape}{glob}"))).map_err(refused)?;
        }
        Ok(Self {
            hidden: selection.hidden,
            excluded: excluded.build().map_err(refused)?,
            git: (!selection.no_ignore).then(|| git_rules(&root)).flatten(),
            root,
        })
    }

    /// Whether a rule covers `path`, which is relative to the root and need not exist.
    pub(super) fn skip(&mut self, path: &Path, is_folder: bool) -> io::Result<bool> {
        if self.excludes(path, is_folder) {
            return Ok(true);
        }
        let Some(git) = self.git.as_mut().filter(|_| is_within(path)) else {
            return Ok(false);
        };
        match git.matched_with_errors(path, is_folder) {
            (_, Some(error)) => Err(unusable(error)),
            (matched, None) => Ok(matched.is_ignore()),
        }
    }

    /// Refuses a link's resolved target, unless a sync would take that by its own name too.
    pub(super) fn check_target(&mut self, target: &Path, is_folder: bool) -> io::Result<()> {
        let fault = match target.strip_prefix(&self.root) {
            Err(_) => "outside the directory",
            Ok(inside) => {
                // A volume's files are judged by the names under which it shows them.
                let steps: Vec<_> = (inside.ancestors())
                    .filter(|step| !self.is_inner_folder(step))
                    .filter_map(Path::file_name)
                    .collect();
                let shown: PathBuf = steps.into_iter().rev().collect();
                if shown.as_os_str().is_empty() || !self.skip(&shown, is_folder)? {
                    return Ok(());
                }
                "hidden, ignored or excluded"
            }
        };
        Err(io::Error::other(format!(
            "a link leads to {}, which is {fault}; --exclude it, or add --follow-links",
            shown_path(target)
        )))
    }

    /// Like [`Self::skip`], without git's rules: what a pull writes is often ignored on purpose.
    pub(super) fn excludes(&self, path: &Path, is_folder: bool) -> bool {
        let by_pattern = || {
            self.excluded
                .matched_path_or_any_parents(path, is_folder)
                .is_ignore()
        };
        is_within(path) && (by_pattern() || path.ancestors().any(|path| self.skip_by_name(path)))
    }

    /// The matcher passes over a `.gitignore` that it cannot read, and so would let secrets through.
    pub(super) fn check_folder(&self, folder: &Path) -> io::Result<()> {
        let file = folder.join(".gitignore");
        if self.git.is_some() && file.is_file() {
            fs::read_to_string(file).map_err(|cause| unusable(format!(".gitignore: {cause}")))?;
        }
        Ok(())
    }

    fn skip_by_name(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name == b".git" || name.starts_with(b".") && !self.hidden || self.is_inner_folder(path)
    }

    /// Whether it is part of the workings of a Kubernetes volume.
    fn is_inner_folder(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name.starts_with(b"..") && (self.root.join(path).with_file_name(VOLUME_LINK)).is_symlink()
    }
}

fn is_within(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_)))
}

/// Outside a repository, only the `.gitignore` files under `root` count.
fn git_rules(root: &Path) -> Option<IncrementalIgnore> {
    let repository = root.ancestors().find(|it| it.join(".git").exists());
    let mut builder = WalkBuilder::new(root);
    (builder.hidden(false).ignore(false))
        .current_dir(repository.unwrap_or(root))
        .require_git(repository.is_some())
        .parents(repository.is_some())
        .git_global(repository.is_some());
    builder.build_matchers().pop()
}

fn unusable(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{cause}; mend it, or add --no-ignore"))
}
