use anyhow::Result;

use crate::{cargo, http, program};

/// Only a run that has one of these builds etcd's client and the command.
const AGAINST_ETCD: [&str; 2] = ["http-get-c64", "http-put-c64"];

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Run only the rows whose ids contain this
    filter: Option<String>,
    /// Print a line of JSON for each row, in place of the tables
    #[arg(long)]
    json: bool,
    /// Put the tables and the chart in docs/performance.md
    #[arg(long, conflicts_with = "filter")]
    docs: bool,
    /// Grow SQLite, Redis and NATS as far as memory, which takes much longer
    #[arg(long, conflicts_with = "docs")]
    full: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let mut command = cargo::command(&["run", "--release", "--locked", "-p", "kv-bench"]);
    let filter = arguments.filter.as_deref().unwrap_or_default();
    if AGAINST_ETCD.iter().any(|id| id.contains(filter)) {
        program::provide("protoc", "PROTOC", &mut command)?;
        command.env("KV_PROGRAM", http::release_build()?);
        command.arg("--features=etcd");
    }
    command.arg("--").args(&arguments.filter);
    command.args(arguments.json.then_some("--json"));
    command.args(arguments.full.then_some("--full"));
    cargo::run(command.args(arguments.docs.then_some("--docs")))
}
