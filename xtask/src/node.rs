//! Node.js, and the checks of the package in `n8n/`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::cargo;

/// The oldest Node that builds the package and runs its quick tests.
const OLDEST_FOR_PACKAGE: u32 = 20;
/// The Node that is installed if there is none, and that n8n itself needs.
pub(crate) const CURRENT: u32 = 24;

/// A Node.js with npm beside it, or on `PATH`.
pub(crate) struct Node {
    folder: PathBuf,
}

impl Node {
    /// The one that `KV_NODE` names, else the one on `PATH` if it is recent enough, else
    /// conda-forge's, installed into `target/servers`.
    pub(crate) fn obtain(oldest: u32) -> Result<Self> {
        if let Some(path) = env::var_os("KV_NODE").filter(|path| !path.is_empty()) {
            return Self::at(path.as_ref(), oldest)
                .with_context(|| format!("KV_NODE does not name Node.js {oldest} or later"));
        }
        let prefix = target().join("servers/node");
        let own = prefix.join("bin/node");
        let mut candidates = search_path()
            .map(|folder| folder.join("node"))
            .chain([own.clone()]);
        if let Some(node) = candidates.find_map(|path| Self::at(&path, oldest)) {
            return Ok(node);
        }
        let installers = ["micromamba", "mamba", "conda"].into_iter();
        let mut installers = installers.flat_map(|name| search_path().map(move |it| it.join(name)));
        let Some(installer) = installers.find(|path| path.is_file()) else {
            bail!(
                "cannot obtain Node.js {oldest} or later: install it from nodejs.org, set KV_NODE \
                 to its path, or install micromamba so that it can come from conda-forge"
            );
        };
        cargo::run(
            Command::new(installer)
                .args(["create", "--yes", "--quiet", "--override-channels"])
                .args(["--channel", "conda-forge", &format!("nodejs={CURRENT}")])
                .arg("--prefix")
                .arg(prefix),
        )?;
        Self::at(&own, oldest).context("the Node.js from conda-forge does not run")
    }

    fn at(path: &Path, oldest: u32) -> Option<Self> {
        let banner = Command::new(path).arg("--version").output().ok()?.stdout;
        let banner = String::from_utf8(banner).ok()?;
        let major: u32 = banner.strip_prefix('v')?.split('.').next()?.parse().ok()?;
        let folder = std::path::absolute(path).ok()?.parent()?.into();
        (major >= oldest).then_some(Self { folder })
    }

    /// npm with these arguments, in the package's folder.
    pub(crate) fn npm(&self, arguments: &[&str]) -> Result<Command> {
        let path = env::join_paths([self.folder.clone()].into_iter().chain(search_path()))?;
        let mut command = Command::new("npm");
        command.args(arguments).current_dir(package());
        command.env("PATH", path);
        command.env("KV_COMMAND", target().join("debug/kv"));
        Ok(command)
    }

    /// Installs the package's tools, unless they are up to date, and compiles it.
    pub(crate) fn build(&self) -> Result<()> {
        let modified = |file| {
            package()
                .join(file)
                .metadata()
                .and_then(|it| it.modified())
                .ok()
        };
        if modified("node_modules/.package-lock.json") < modified("package-lock.json") {
            cargo::run(&mut self.npm(&["ci", "--no-audit", "--no-fund", "--loglevel=error"])?)?;
        }
        cargo::run(&mut self.npm(&["run", "build"])?)
    }
}

/// Runs `tsc` and eslint.
pub(crate) fn lint() -> Result<()> {
    let node = Node::obtain(OLDEST_FOR_PACKAGE)?;
    node.build()?;
    cargo::run(&mut node.npm(&["run", "lint"])?)
}

/// The command that runs the quick tests, on the `kv` that `cargo test` has built.
pub(crate) fn quick_tests() -> Result<Command> {
    let node = Node::obtain(OLDEST_FOR_PACKAGE)?;
    node.build()?;
    node.npm(&["test"])
}

/// Cargo's output folder.
pub(crate) fn target() -> PathBuf {
    cargo::workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

fn package() -> PathBuf {
    cargo::workspace().join("n8n")
}

fn search_path() -> impl Iterator<Item = PathBuf> {
    Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default())).into_iter()
}
