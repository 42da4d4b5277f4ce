//! Project automation: `cargo xtask COMMAND`.
//!
//! Each command has a file of its own. They only launch things, so this crate compiles quickly.

mod bench;
mod cargo;
mod conformance;
mod faults;
mod http;
mod lint;
mod n8n;
mod node;
mod program;
mod test;

use anyhow::Result;
use clap::Parser;
use std::process::ExitCode;

/// Runs the project's checks.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test, doc tests too, against servers that the tests start
    Test(test::Arguments),
    /// Check formatting, clippy's lints, packaging, the API documentation and the n8n nodes
    Lint,
    /// Check backends against the contract, and print a table of rules by backend
    Conformance(conformance::Arguments),
    /// Check the contract under crashes, cuts and failover, or soak the backends
    Faults(faults::Arguments),
    /// Try the packed n8n nodes in a real n8n with two workers, and in its editor
    N8n(n8n::Arguments),
    /// Check kv serve with schemathesis, through nginx, and under 6,000 connections
    Http(http::Arguments),
    /// Measure every backend beside its bare driver and its peers
    Bench(bench::Arguments),
}

fn main() -> ExitCode {
    let Err(error) = run(Task::parse()) else {
        return ExitCode::SUCCESS;
    };
    // Returning the error would bury a failed check's report under xtask's own backtrace.
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Test(arguments) => test::run(&arguments),
        Task::Lint => lint::run(),
        Task::Conformance(arguments) => conformance::run(&arguments),
        Task::Faults(arguments) => faults::run(&arguments),
        Task::N8n(arguments) => n8n::run(&arguments),
        Task::Http(arguments) => http::run(&arguments),
        Task::Bench(arguments) => bench::run(&arguments),
    }
}
