//! Project automation: `cargo xtask COMMAND`.
//!
//! Each command has a file of its own. They only launch things, so this crate compiles quickly.

mod cargo;
mod lint;
mod test;

use anyhow::Result;
use clap::Parser;

/// Runs the project's checks.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test, doc tests too, against servers that the tests start
    Test(test::Arguments),
    /// Check formatting, clippy's lints and the API documentation
    Lint,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test(arguments) => test::run(&arguments),
        Task::Lint => lint::run(),
    }
}
