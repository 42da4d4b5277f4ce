//! Checks `kv serve` with outside tools. `tools/http-checks` has the scripts.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::{cargo, node, program};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Run only this check
    check: Option<Check>,
    /// Check this build of kv, in place of a new release build
    #[arg(long, value_name = "FILE")]
    kv: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Check {
    /// Generate requests from the OpenAPI document, with schemathesis
    Schema,
    /// Hold streams and a lock wait through silence, directly and through nginx
    Proxy,
    /// Hold 5,000 streams and 1,000 lock waiters in under 256 MB
    Load,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let kv = match &arguments.kv {
        Some(path) => std::path::absolute(path)?,
        None => release_build()?,
    };
    let scripts = cargo::workspace().join("tools/http-checks");
    let environment = node::target().join("servers/http-checks");
    cargo::run(
        Command::new("python3")
            .args(["-m", "venv"])
            .arg(&environment),
    )?;
    let python = || Command::new(environment.join("bin/python"));
    let install = [
        "-m",
        "pip",
        "install",
        "--quiet",
        "--requirement",
        "requirements.txt",
    ];
    cargo::run(python().args(install).current_dir(&scripts))?;

    let checks = [
        (Check::Schema, "schema.py"),
        (Check::Proxy, "proxy.py"),
        (Check::Load, "load.py"),
    ];
    for (check, script) in checks {
        if arguments.check.is_none_or(|chosen| chosen == check) {
            let mut command = python();
            if check == Check::Proxy {
                program::provide("nginx", "KV_NGINX", &mut command)?;
            }
            cargo::run(
                command
                    .args(["-uB", script])
                    .current_dir(&scripts)
                    .env("KV_PROGRAM", &kv),
            )?;
        }
    }
    Ok(())
}

/// Builds the command as users install it, and gives its path.
pub(crate) fn release_build() -> Result<PathBuf> {
    cargo::run(&mut cargo::command(&[
        "build",
        "--release",
        "--locked",
        "-p",
        "kv-cli",
    ]))?;
    Ok(node::target().join("release/kv"))
}
