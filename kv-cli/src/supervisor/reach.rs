//! Tells in advance a command that this process may be unable to end.

use crate::exit::{Failure, Outcome, Status};
use crate::output::shown_path;
use rustix::fs::{Access, access};
use rustix::process::{geteuid, getuid};
use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

const SET_USER_ID: u32 = 0o4000;
/// Where `execvp` looks without a `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Refuses a program such as `sudo`, whose processes could go on beside the lock's next holder.
pub(crate) fn require_within_reach(program: &OsStr) -> Outcome<()> {
    let is_foreign = |path: &PathBuf| {
        let ours = [getuid().as_raw(), geteuid().as_raw()];
        (path.metadata()).is_ok_and(|it| it.mode() & SET_USER_ID != 0 && !ours.contains(&it.uid()))
    };
    // A program that is missing is reported when it fails to start.
    let Some(path) = resolve(program).filter(|it| !geteuid().is_root() && is_foreign(it)) else {
        return Ok(());
    };
    let message = format!(
        "{} runs as another user, so kv could not end it if the lock were lost",
        shown_path(&path)
    );
    Err(Failure::new(Status::CANNOT_EXECUTE, message).and(
        "run kv itself as that user, as in `sudo kv lock run --store URL ...`, or add \
         --allow-setuid",
    ))
}

/// The file that `execvp` would run.
fn resolve(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    env::split_paths(&folders)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
}
