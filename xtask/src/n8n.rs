//! Tries the packed nodes in a real n8n. `n8n/e2e` has the checks.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::node::{self, Node};

const VERSION: &str = "2.41.1";

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Run only the checks whose names contain this
    filter: Option<String>,
    /// Where to install n8n, which takes 3 GB, or where it is [default: target/servers/n8n-VERSION]
    #[arg(long, value_name = "DIR")]
    install: Option<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let node = Node::obtain(node::CURRENT)?;
    cargo::run(&mut cargo::command(&["build", "--locked", "-p", "kv-cli"]))?;
    let mut locate = cargo::command(&["run", "--locked", "-p", "kv-testbed", "--"]);
    locate.args(["redis", "postgres", "chromium"]);
    let programs = locate.stderr(Stdio::inherit()).output()?;
    ensure!(
        programs.status.success(),
        "a program that n8n needs is missing"
    );

    let default = node::target().join(format!("servers/n8n-{VERSION}"));
    let folder = std::path::absolute(arguments.install.as_ref().unwrap_or(&default))?;
    // npm writes this file last.
    if !folder.join("node_modules/.package-lock.json").exists() {
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {folder:?}"))?;
        // The install scripts would fetch SQLite's addon from elsewhere, and PostgreSQL needs none.
        let mut install = node.npm(&["install", "--ignore-scripts", "--no-audit", "--no-fund"])?;
        install.args(["--loglevel=error", &format!("n8n@{VERSION}"), "--prefix"]);
        cargo::run(install.arg(&folder))?;
    }

    node.build()?;
    cargo::run(
        node.npm(&["run", "e2e", "--"])?
            .args(&arguments.filter)
            .env("KV_N8N", folder)
            .env("KV_PROGRAMS", String::from_utf8(programs.stdout)?)
            .env("KV_N8N_OUTPUT", node::target().join("n8n")),
    )
}
