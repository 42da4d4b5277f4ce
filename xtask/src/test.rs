use std::collections::BTreeSet;
use std::io::Seek;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{cargo, node};

/// Cargo runs one test program at a time, and most of ours spend their time waiting for servers.
const PARTS_AT_ONCE: usize = 3;
/// Some of its rules bound a delay, so it has the machine to itself.
const TIMED: &str = "conformance";

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Run only the tests whose names contain this; "n8n" runs those of the nodes
    filter: Option<String>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let test = |selection: &[&str]| {
        let mut command = cargo::command(&["test", "--locked", "--no-fail-fast"]);
        command.args(selection).args(&arguments.filter);
        command
    };
    cargo::run(&mut test(&["--workspace", "--no-run"]))?;
    let names = test_programs()?;
    let program = |name: &str| test(&["--workspace", "--test", name]);
    let conformed = run_quietly(program(TIMED));
    let programs = names.iter().filter(|name| *name != TIMED);
    let programs = programs.map(|name| program(name));
    let others = [
        &["--workspace", "--doc"][..],
        &["--workspace", "--lib", "--bins"],
    ];
    let wants_nodes = arguments.filter.as_deref().is_none_or(|it| it == "n8n");
    let nodes = wants_nodes.then(node::quick_tests).transpose()?;
    run_together(programs.chain(others.map(test)).chain(nodes).collect())?;
    conformed?;
    // In the workspace, other crates switch on all of kv-connect's backends.
    cargo::run(&mut test(&[
        "-p",
        "kv-connect",
        "--no-default-features",
        "--test=connect",
    ]))
}

/// The names of the integration tests.
fn test_programs() -> Result<BTreeSet<String>> {
    let output = cargo::command(&["metadata", "--no-deps", "--format-version=1"]).output()?;
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut names = BTreeSet::new();
    for package in list(&metadata["packages"]) {
        for target in list(&package["targets"]) {
            if let Some(name) = target["name"]
                .as_str()
                .filter(|_| target["kind"][0] == "test")
            {
                names.insert(name.to_owned());
            }
        }
    }
    ensure!(!names.is_empty(), "`cargo metadata` lists no test");
    Ok(names)
}

/// Runs every command, a few at a time, and fails at the end if any did.
fn run_together(commands: Vec<Command>) -> Result<()> {
    let (waiting, failures) = (Mutex::new(commands.into_iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().ok()?.next();
    std::thread::scope(|scope| {
        for _ in 0..PARTS_AT_ONCE {
            scope.spawn(|| {
                while let Some(command) = next() {
                    if let (Err(error), Ok(mut failures)) = (run_quietly(command), failures.lock())
                    {
                        failures.push(format!("{error:#}"));
                    }
                }
            });
        }
    });
    let failures = failures.into_inner()?;
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Prints the command's output in one piece, once it has ended.
fn run_quietly(mut command: Command) -> Result<()> {
    // Not a pipe, which a process that outlives its test could keep open.
    let mut output = tempfile::tempfile()?;
    let ended = cargo::run(
        command
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?),
    );
    output.rewind()?;
    std::io::copy(&mut output, &mut std::io::stdout().lock())?;
    ended
}
