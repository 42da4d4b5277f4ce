use anyhow::Result;

use crate::{cargo, http, program};

/// Only a run that has one of these builds etcd's client and the command.
const AGAINST_ETCD: [&str; 6] = [
    "etcd-put-c64",
    "etcd-txn-c64",
    "etcd-lock-cycle",
    "etcd-lock-handoff",
    "http-get-c64",
    "http-put-c64",
];

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Run only the rows whose ids contain one of these
    filters: Vec<String>,
    /// Leave out the rows whose ids contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Print a line of JSON for each row, in place of the tables
    #[arg(long)]
    json: bool,
    /// Put each table that is measured whole into the manual. It implies --full
    #[arg(long)]
    docs: bool,
    /// Run the growth cases at their full size, which takes much longer
    #[arg(long)]
    full: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let mut command = cargo::command(&["run", "--release", "--locked", "-p", "kv-bench"]);
    let Arguments { filters, skip, .. } = arguments;
    let matches = |id: &str, filters: &[String]| filters.iter().any(|it| id.contains(it));
    let is_chosen = |id| (filters.is_empty() || matches(id, filters)) && !matches(id, skip);
    if AGAINST_ETCD.into_iter().any(is_chosen) {
        program::provide("protoc", "PROTOC", &mut command)?;
        command.env("KV_PROGRAM", http::release_build()?);
        command.arg("--features=etcd");
    }
    command.arg("--").args(filters);
    command.args(skip.iter().map(|it| format!("--skip={it}")));
    command.args(arguments.json.then_some("--json"));
    command.args(arguments.full.then_some("--full"));
    cargo::run(command.args(arguments.docs.then_some("--docs")))
}
