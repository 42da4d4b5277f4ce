//! Unpacks the distribution's packages into the workspace's `target/`, without root.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// Where packages come from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    /// The machine's own release, with the dependencies that are not installed.
    OwnRelease,
    /// Another suite on the machine's Debian mirror. Its libraries would not fit this machine, so
    /// only the named packages are taken.
    DebianSuite(&'static str),
}

/// Returns the folder `name`, which holds the files of `packages`, from the first source that
/// gives files which pass `check`. Only the first caller downloads anything.
pub(crate) fn unpack(
    name: &str,
    packages: &[&str],
    sources: &[Source],
    check: impl Fn(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let cache = cache_folder();
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;

    let root = cache.join(name);
    let mut failures = Vec::new();
    for &source in sources {
        if root.exists() {
            break;
        }
        let attempt = PrivateApt::new(&cache).and_then(|apt| {
            let files = apt.fetch(packages, source)?;
            check(&files)?;
            Ok(fs::rename(files, &root)?)
        });
        failures.extend(attempt.err().map(|error| format!("{error:#}")));
    }
    ensure!(root.exists(), "{}", failures.join("; "));
    Ok(root)
}

/// The folders such as `usr/lib/x86_64-linux-gnu` under an unpacked root.
pub(crate) fn library_folders(root: &Path) -> Vec<PathBuf> {
    ["usr/lib", "lib"]
        .into_iter()
        .flat_map(|parent| {
            fs::read_dir(root.join(parent))
                .into_iter()
                .flatten()
                .flatten()
        })
        .filter(|entry| entry.file_name().to_string_lossy().contains("-linux-"))
        .map(|entry| entry.path())
        .collect()
}

fn cache_folder() -> PathBuf {
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    workspace.join(target).join("servers")
}

/// apt with its own lists and cache, so that it needs no root and changes nothing on the machine.
struct PrivateApt {
    work: TempDir,
}

impl PrivateApt {
    fn new(parent: &Path) -> Result<Self> {
        let work = tempfile::tempdir_in(parent)?;
        for folder in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(work.path().join(folder))?;
        }
        Ok(Self { work })
    }

    fn fetch(&self, packages: &[&str], source: Source) -> Result<PathBuf> {
        let work = self.work.path();
        let mut config = include_str!("apt.conf").replace("@WORK@", &work.to_string_lossy());
        let download: &[&str] = match source {
            Source::OwnRelease => &["install", "--download-only", "--reinstall", "--yes"],
            Source::DebianSuite(suite) => {
                let list = work.join("sources.list");
                let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
                let mirror = debian_mirror()?;
                fs::write(
                    &list,
                    format!("deb [signed-by={keyring}] {mirror} {suite} main\n"),
                )?;
                config += &format!("Dir::Etc::sourcelist \"{}\";\n", list.display());
                config += "Dir::Etc::sourceparts \"-\";\nDir::State::status \"/dev/null\";\n";
                &["download"]
            }
        };
        fs::write(work.join("apt.conf"), config)?;

        // An unrelated source may be unreachable; that matters only if the download fails too.
        let update = self.run(&["update"]);
        if let Err(error) = self.run(&[download, packages].concat()) {
            return Err(update.err().unwrap_or(error));
        }

        let files = work.join("files");
        for entry in fs::read_dir(work.join("archives"))? {
            let archive = entry?.path();
            if archive.extension() == Some(OsStr::new("deb")) {
                output(
                    Command::new("dpkg-deb")
                        .arg("--extract")
                        .arg(archive)
                        .arg(&files),
                )?;
            }
        }
        Ok(files)
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        let work = self.work.path();
        output(
            Command::new("apt-get")
                .arg("--config-file")
                .arg(work.join("apt.conf"))
                .args(arguments)
                .current_dir(work.join("archives")),
        )
    }
}

/// The mirror from which apt takes this machine's own Debian release.
fn debian_mirror() -> Result<String> {
    let release = fs::read_to_string("/etc/os-release")?;
    let field = |name| release.lines().find_map(|line| line.strip_prefix(name));
    ensure!(field("ID=") == Some("debian"), "this is not Debian");
    let codename = field("VERSION_CODENAME=").context("this Debian has no code name")?;
    let index = format!("/dists/{codename}/InRelease'");
    output(Command::new("apt-get").args(["update", "--print-uris"]))?
        .lines()
        .find_map(|line| Some(line.strip_prefix('\'')?.split_once(&index)?.0.to_owned()))
        .context("apt has no source for this Debian release")
}

/// Runs a program to its end and returns what it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        complaint.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
