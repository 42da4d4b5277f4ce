//! The contract, on the SQLite backend: with its handles in one process, and each in its own.

mod message;
mod proxy;
mod server;
mod wire;

use kv_conformance::Fixture;
use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(path) = std::env::var_os(server::PATH_VARIABLE) {
        server::serve(path.into());
        return ExitCode::SUCCESS;
    }
    let folder = tempfile::tempdir().expect("cannot create a folder");
    let (near, far) = (folder.path().join("near.db"), folder.path().join("far.db"));
    let open = move |options| kv_sqlite::Builder::from_path(&near).options(options).open();
    kv_conformance::run([
        Fixture::new("sqlite", open),
        Fixture::new("sqlite-processes", move |it| proxy::open(far.clone(), it)),
    ])
}
