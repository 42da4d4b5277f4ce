use std::ffi::OsString;

use anyhow::Result;

use crate::cargo;

#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Arguments {
    /// Passed to kv-faults; see `cargo xtask faults --help`
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    options: Vec<OsString>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let mut command = cargo::command(&["run", "--release", "--locked", "-p", "kv-faults", "--"]);
    cargo::run(command.args(&arguments.options))
}
