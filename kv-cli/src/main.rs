//! The `kv` command: state, events, locks and flows from the shell.
//!
//! ```sh
//! kv put greeting hello --ttl 1h
//! kv get greeting
//! kv lock run nightly -- ./backup.sh
//! ```

mod applicable;
mod archive;
mod cli;
mod commands;
mod default_store;
mod exit;
mod output;
mod parse;
mod settings;
mod signals;
mod snapshot;
mod spool;
mod supervisor;
mod tokens;

use crate::cli::Cli;
use crate::exit::{Failure, Outcome};
use crate::output::Output;
use crate::supervisor::guardian;
use std::process::ExitCode;

fn main() -> ExitCode {
    let outcome = match guardian::arguments() {
        Some(arguments) => guardian::play(arguments),
        None => Cli::from_arguments().and_then(execute),
    };
    outcome.unwrap_or_else(Failure::report).into()
}

fn execute(cli: Cli) -> Outcome {
    let mut output = Output::new(cli.settings.json);
    let outcome = block_on(
        cli.command.workers(),
        cli.command.run(&cli.settings, &mut output),
    );
    output.finish(outcome)
}

/// Runs `work` on this thread, where it may block on a pipe or a file. Connections and lock
/// renewals carry on meanwhile, on the runtime's workers.
fn block_on(workers: usize, work: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .enable_all()
        .build()
        .map_err(|cause| Failure::system("start", cause))?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
