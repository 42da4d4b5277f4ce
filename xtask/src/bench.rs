use anyhow::Result;

use crate::cargo;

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
    let mut command = cargo::command(&["run", "--release", "--locked", "-p", "kv-bench", "--"]);
    command.args(&arguments.filter);
    command.args(arguments.json.then_some("--json"));
    command.args(arguments.full.then_some("--full"));
    cargo::run(command.args(arguments.docs.then_some("--docs")))
}
