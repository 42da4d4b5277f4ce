#[path = "../../tools/kv-bench/src/arguments.rs"]
#[allow(dead_code, reason = "only the choice of rows matters here")]
mod arguments;

use anyhow::Result;

use crate::{cargo, http, program};
pub(crate) use arguments::Arguments;

/// Only a run that has one of these builds etcd's client and the command.
const AGAINST_ETCD: [&str; 6] = [
    "etcd-put-c64",
    "etcd-txn-c64",
    "etcd-lock-cycle",
    "etcd-lock-handoff",
    "http-get-c64",
    "http-put-c64",
];

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let mut command = cargo::command(&["run", "--release", "--locked", "-p", "kv-bench"]);
    if AGAINST_ETCD.iter().any(|id| arguments.chooses(id)) {
        program::provide("protoc", "PROTOC", &mut command)?;
        command.env("KV_PROGRAM", http::release_build()?);
        command.arg("--features=etcd");
    }
    // All that follows `xtask bench`.
    cargo::run(command.arg("--").args(std::env::args_os().skip(2)))
}
