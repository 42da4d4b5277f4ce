//! Programs that kv-testbed obtains for a command of ours.

use std::env;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cargo;

/// Gives `command` the program's path in `variable`, and the libraries that it needs.
pub(crate) fn provide(name: &str, variable: &str, command: &mut Command) -> Result<()> {
    let mut locate = cargo::command(&["run", "--locked", "-p", "kv-testbed", "--", name]);
    let output = locate.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{name} is missing");
    let program = &serde_json::from_slice::<Value>(&output.stdout)?[name];
    command.env(
        variable,
        program["path"].as_str().context("it has no path")?,
    );
    let libraries = program["libraries"].as_array().into_iter().flatten();
    let libraries = Vec::from_iter(libraries.filter_map(Value::as_str));
    if !libraries.is_empty() {
        command.env("LD_LIBRARY_PATH", env::join_paths(libraries)?);
    }
    Ok(())
}
