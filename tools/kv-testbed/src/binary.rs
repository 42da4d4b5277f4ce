use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fmt};

use anyhow::{Context, Result, anyhow, ensure};

use crate::apt::{self, Source};
use crate::program::{Program, on_path};

/// Earlier NATS servers lose conditional writes on replicated streams.
const OLDEST_NATS_FOR_CLUSTERS: Version = Version::new(2, 9, 21);
/// It has all that kv-nats can use, such as sound atomic batches.
const CURRENT_NATS: Version = Version::new(2, 15, 0);

/// A server's version, ordered as releases are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version([u32; 3]);

impl Version {
    /// The version `major.minor.patch`.
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self([major, minor, patch])
    }

    /// Whether this release of NATS has atomic batches that transactions can rest on.
    pub fn has_atomic_batches(self) -> bool {
        self >= Self::new(2, 14, 4) || (Self::new(2, 12, 14)..Self::new(2, 13, 0)).contains(&self)
    }

    /// Finds the version in what `--version` prints.
    fn find_in(text: &str) -> Option<Self> {
        text.split(|c: char| !c.is_ascii_digit() && c != '.')
            .find_map(|word| {
                let numbers: Option<Vec<u32>> = word.split('.').map(|n| n.parse().ok()).collect();
                numbers?.try_into().ok().map(Self)
            })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

/// A server program.
///
/// It is the one named by `KV_REDIS_SERVER` or `KV_NATS_SERVER`, else the one on `PATH`. Failing
/// those, on Debian and Ubuntu, it is unpacked from the distribution's packages into
/// `target/servers`, which needs no root. NATS comes from Debian's unstable suite, and one on
/// `PATH` is passed over if it is older than 2.15.
#[derive(Clone, Debug)]
pub struct Binary {
    path: PathBuf,
    libraries: Vec<PathBuf>,
    version: Version,
}

type Found = OnceLock<Result<Binary, String>>;

impl Binary {
    /// `redis-server`.
    pub fn redis() -> Result<Self> {
        static FOUND: Found = OnceLock::new();
        once(&FOUND, || {
            let named = Self::named_by("KV_REDIS_SERVER", "redis-server");
            named
                .or_else(|| Self::on_path("redis-server"))
                .unwrap_or_else(|| {
                    let (packages, any) = (["redis-server", "redis-tools"], Version::new(0, 0, 0));
                    Self::obtain("redis-server", &packages, &[Source::OwnRelease], any)
                        .context(install_hint("redis-server", "redis", "KV_REDIS_SERVER"))
                })
        })
    }

    /// `nats-server`: a [current](Self::current_nats) one, unless `KV_NATS_SERVER` names another.
    pub fn nats() -> Result<Self> {
        static FOUND: Found = OnceLock::new();
        once(&FOUND, || {
            Self::named_by("KV_NATS_SERVER", "nats-server").unwrap_or_else(Self::current_nats)
        })
    }

    /// [`Binary::nats`] if that is fit for replication, else a current `nats-server`.
    pub fn nats_for_clusters() -> Result<Self> {
        match Self::nats()? {
            binary if binary.version >= OLDEST_NATS_FOR_CLUSTERS => Ok(binary),
            _ => Self::current_nats(),
        }
    }

    /// `nats-server` 2.15 or later, which takes transactions of several keys.
    pub fn current_nats() -> Result<Self> {
        static FOUND: Found = OnceLock::new();
        once(&FOUND, || {
            let named = Self::named_by("KV_NATS_SERVER", "nats-server").transpose()?;
            let on_path = || Self::on_path("nats-server")?.ok();
            let is_current = |it: &Self| it.version >= CURRENT_NATS;
            if let Some(binary) = named
                .filter(is_current)
                .or_else(|| on_path().filter(is_current))
            {
                return Ok(binary);
            }
            let sources = ["unstable", "testing"].map(Source::DebianSuite);
            Self::obtain("nats-server", &["nats-server"], &sources, CURRENT_NATS).context(format!(
                "cannot obtain nats-server {CURRENT_NATS} or later: take one from \
                 https://nats.io/download, and put it on PATH or set KV_NATS_SERVER to its path"
            ))
        })
    }

    /// `etcd`: `KV_ETCD`, an installed one, or the distribution's.
    pub fn etcd() -> Result<Self> {
        let installed = Self::named_by("KV_ETCD", "etcd").or_else(|| Self::on_path("etcd"));
        installed.unwrap_or_else(|| {
            let any = Version::new(0, 0, 0);
            Self::obtain("etcd", &["etcd-server"], &[Source::OwnRelease], any)
                .context("cannot obtain etcd: install it, or set KV_ETCD to its path")
        })
    }

    /// The program's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The version that the program reports.
    pub fn version(&self) -> Version {
        self.version
    }

    pub(crate) fn command(&self) -> Command {
        command(&self.path, &self.libraries)
    }

    fn named_by(variable: &str, program: &str) -> Option<Result<Self>> {
        let path = env::var_os(variable).filter(|path| !path.is_empty())?;
        let binary = Self::inspect(path.as_ref(), Vec::new());
        Some(binary.with_context(|| format!("{variable} does not name a {program}")))
    }

    fn on_path(program: &str) -> Option<Result<Self>> {
        Some(Self::inspect(&on_path(program)?, Vec::new()))
    }

    fn obtain(
        program: &str,
        packages: &[&str],
        sources: &[Source],
        oldest: Version,
    ) -> Result<Self> {
        let inspect = |root: &Path| {
            let path = ["usr/bin", "usr/sbin"]
                .map(|folder| root.join(folder).join(program))
                .into_iter()
                .find(|path| path.is_file())
                .with_context(|| format!("{} holds no {program}", root.display()))?;
            let binary = Self::inspect(&path, apt::library_folders(root))?;
            let version = binary.version;
            ensure!(version >= oldest, "{} holds only {version}", root.display());
            Ok(binary)
        };
        inspect(&apt::unpack(program, packages, sources, |root| {
            inspect(root).map(drop)
        })?)
    }

    fn inspect(path: &Path, libraries: Vec<PathBuf>) -> Result<Self> {
        // Servers run in their own folder. Links stay, because Redis looks at the name it runs as.
        let path = std::path::absolute(path)?;
        let banner = apt::output(command(&path, &libraries).arg("--version"))?;
        let version = Version::find_in(&banner)
            .with_context(|| format!("{} reports no version", path.display()))?;
        Ok(Self {
            path,
            libraries,
            version,
        })
    }
}

impl From<Binary> for Program {
    fn from(
        Binary {
            path, libraries, ..
        }: Binary,
    ) -> Self {
        Self { path, libraries }
    }
}

/// The file to put in `LD_PRELOAD` to give a process a wrong wall clock through `FAKETIME`.
///
/// It is `KV_FAKETIME_LIBRARY`, else it is unpacked from the distribution's `libfaketime`.
pub fn faketime_library() -> Result<PathBuf> {
    if let Some(path) = env::var_os("KV_FAKETIME_LIBRARY") {
        return Ok(path.into());
    }
    let find = |root: &Path| {
        apt::library_folders(root)
            .into_iter()
            .map(|folder| folder.join("faketime/libfaketimeMT.so.1"))
            .find(|path| path.is_file())
            .context("the package holds no libfaketimeMT.so.1")
    };
    let check = |root: &Path| find(root).map(drop);
    let root = apt::unpack(
        "libfaketime",
        &["libfaketime"],
        &[Source::OwnRelease],
        check,
    )
    .context("cannot obtain libfaketime: install it and set KV_FAKETIME_LIBRARY to its file")?;
    find(&root)
}

fn command(path: &Path, libraries: &[PathBuf]) -> Command {
    let mut command = Command::new(path);
    if let (false, Ok(folders)) = (libraries.is_empty(), env::join_paths(libraries)) {
        command.env("LD_LIBRARY_PATH", folders);
    }
    command
}

fn once(found: &Found, find: impl FnOnce() -> Result<Binary>) -> Result<Binary> {
    let result = found.get_or_init(|| find().map_err(|error| format!("{error:#}")));
    result.clone().map_err(|message| anyhow!(message))
}

fn install_hint(program: &str, package: &str, variable: &str) -> String {
    let install = if cfg!(target_os = "macos") {
        format!("brew install {package}")
    } else if Path::new("/etc/debian_version").exists() {
        format!("sudo apt-get install {program}")
    } else if Path::new("/etc/arch-release").exists() {
        format!("sudo pacman -S {package}")
    } else if Path::new("/etc/alpine-release").exists() {
        format!("sudo apk add {package}")
    } else {
        format!("sudo dnf install {package}")
    };
    format!("cannot obtain {program}: run `{install}`, or set {variable} to its path")
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn the_version_is_found_in_each_servers_banner() {
        let find = Version::find_in;
        let redis = "Redis server v=7.0.15 sha=00000000:0 malloc=jemalloc-5.3.0 bits=64";
        assert_eq!(find(redis), Some(Version::new(7, 0, 15)));
        assert_eq!(
            find("nats-server: v2.11.0-RC.1\n"),
            Some(Version::new(2, 11, 0))
        );
        assert_eq!(find("usage: 1.2"), None);
        assert!(Version::new(2, 9, 21) < Version::new(2, 10, 0));
    }
}
