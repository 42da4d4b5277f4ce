//! The contract, on the SQLite backend. kv-server's tests run it across processes.

use kv_conformance::Fixture;
use std::process::ExitCode;

fn main() -> ExitCode {
    let folder = tempfile::tempdir().expect("cannot create a folder");
    let path = folder.path().join("store.db");
    let open = move |options| kv_sqlite::Builder::from_path(&path).options(options).open();
    kv_conformance::run([Fixture::new("sqlite", open)])
}
