//! Programs that checks in another language, or a build, start themselves.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::apt::{self, Source};

/// Where a program is, and the libraries that were unpacked with it.
#[derive(Clone, Debug)]
pub struct Program {
    /// The program's file.
    pub path: PathBuf,
    /// The folders for its `LD_LIBRARY_PATH`.
    pub libraries: Vec<PathBuf>,
}

impl Program {
    /// `postgres`, with `initdb` beside it: `KV_POSTGRES`, an installed one, or the distribution's.
    pub fn postgres() -> Result<Self> {
        Self::obtain("KV_POSTGRES", "postgres", &["postgresql"], |root| {
            let versions = fs::read_dir(root.join("usr/lib/postgresql"))
                .ok()?
                .flatten();
            let servers = versions.map(|version| version.path().join("bin/postgres"));
            servers.filter(|path| path.is_file()).max()
        })
    }

    /// Chromium: `KV_CHROMIUM`, an installed one, or the distribution's.
    pub fn chromium() -> Result<Self> {
        Self::obtain("KV_CHROMIUM", "chromium", &["chromium"], |root| {
            Some(root.join("usr/lib/chromium/chromium")).filter(|path| path.is_file())
        })
    }

    /// nginx: `KV_NGINX`, an installed one, or the distribution's.
    pub fn nginx() -> Result<Self> {
        Self::obtain("KV_NGINX", "nginx", &["nginx"], |root| {
            Some(root.join("usr/sbin/nginx")).filter(|path| path.is_file())
        })
    }

    /// `protoc`, which etcd's client is built with: `PROTOC`, an installed one, or the
    /// distribution's.
    pub fn protoc() -> Result<Self> {
        // The second has the standard `.proto` files, which it looks for beside itself.
        Self::obtain(
            "PROTOC",
            "protoc",
            &["protobuf-compiler", "libprotobuf-dev"],
            |root| Some(root.join("usr/bin/protoc")).filter(|path| path.is_file()),
        )
    }

    /// `under` finds the program among a distribution's files.
    fn obtain(
        variable: &str,
        name: &str,
        packages: &[&str],
        under: impl Fn(&Path) -> Option<PathBuf>,
    ) -> Result<Self> {
        let named = env::var_os(variable).filter(|path| !path.is_empty());
        let installed =
            (named.map(PathBuf::from).or_else(|| on_path(name))).or_else(|| under(Path::new("/")));
        if let Some(path) = installed {
            let (path, libraries) = (std::path::absolute(path)?, Vec::new());
            return Ok(Self { path, libraries });
        }
        let package = packages.first().unwrap_or(&name);
        let find = |root: &Path| under(root).with_context(|| format!("{package} holds no {name}"));
        let check = |root: &Path| find(root).map(drop);
        let root = apt::unpack(package, packages, &[Source::OwnRelease], check)
            .with_context(|| format!("cannot obtain {name}: install it, or set {variable}"))?;
        let mut libraries = apt::library_folders(&root);
        // Debian's libpulse, which Chromium loads, keeps a library of its own in there.
        libraries.extend(libraries.clone().iter().map(|it| it.join("pulseaudio")));
        let path = find(&root)?;
        Ok(Self { path, libraries })
    }
}

/// The first program of this name on `PATH`.
pub(crate) fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}
