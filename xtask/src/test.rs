use anyhow::Result;

use crate::cargo;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let test = |selection: &[&str]| {
        let mut command = cargo::command(&["test", "--locked", "--no-fail-fast"]);
        cargo::run(command.args(selection).args(&arguments.filter))
    };
    test(&["--workspace"])?;
    // In the workspace, other crates switch on all of kv-connect's backends.
    test(&[
        "-p",
        "kv-connect",
        "--no-default-features",
        "--test=connect",
    ])
}
