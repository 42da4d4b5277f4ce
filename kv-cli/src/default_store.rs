//! The store that is used when none is named: a SQLite file in the user's data folder.

use crate::exit::{Failure, Outcome, Status};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

const LOCAL_NAME: &str = "store.db";

pub(crate) fn create_folder() -> Outcome<()> {
    let folder = folder()?;
    let created = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder);
    created.map_err(|cause| unusable(format!("cannot create {}: {cause}", folder.display())))
}

/// In a home folder that machines share, each has a file of its own.
pub(crate) fn url() -> Outcome<String> {
    let folder = folder()?;
    if !kv_sqlite::is_on_network(&folder) {
        return Ok(url_of(&folder.join(LOCAL_NAME)));
    }
    let host = gethostname::gethostname();
    let own = format!("store-{}.db", host.to_string_lossy().replace('/', "_"));
    if !folder.join(&own).exists() {
        adopt(&folder, &own).map_err(|it| unusable(format!("cannot rename {LOCAL_NAME}: {it}")))?;
    }
    Ok(url_of(&folder.join(own)) + "?machines=one")
}

/// The first machine to come takes over a store that has no machine's name.
fn adopt(folder: &Path, own: &str) -> io::Result<()> {
    if !folder.join(LOCAL_NAME).exists() {
        return Ok(());
    }
    // Making a link is one step, on a network file system too, so only one machine can win.
    let claim = folder.join(format!("{LOCAL_NAME}-moved-to"));
    let _ = std::os::unix::fs::symlink(own, &claim);
    if fs::read_link(claim)? != Path::new(own) {
        return Ok(());
    }
    // The database goes last, so that nobody opens it without its log.
    for suffix in ["-wal", "-shm", "-reserve", ""] {
        let path = |name| folder.join(format!("{name}{suffix}"));
        match fs::rename(path(LOCAL_NAME), path(own)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn folder() -> Outcome<PathBuf> {
    let data = dirs::data_local_dir().ok_or_else(|| unusable("HOME is not set".into()))?;
    Ok(data.join("kv"))
}

fn url_of(path: &Path) -> String {
    let path = path.to_string_lossy();
    format!("sqlite://{}", path.replace('%', "%25").replace('?', "%3F"))
}

fn unusable(cause: String) -> Failure {
    let cause = format_args!("the default store: {cause}");
    Failure::new(Status::UNAVAILABLE, cause).and("name another with --store or KV_STORE")
}
