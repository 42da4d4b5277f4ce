//! `kv serve` as a process with its defaults. Linking the server in would switch on kv-core's metrics
//! for every row.

use anyhow::{Context, Result};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

const TOKEN: &str = "the-benchmarks-token";

pub(super) struct Served {
    process: Child,
    _home: TempDir,
}

impl Served {
    /// Also gives the URL.
    pub(super) fn start() -> Result<(Self, String)> {
        let program = std::env::var_os("KV_PROGRAM");
        let program =
            program.context("set KV_PROGRAM to a built kv, as `cargo xtask bench` does")?;
        let home = TempDir::new()?;
        let process = (Command::new(program).args(["serve", "--listen", "127.0.0.1:0"]))
            .env_clear()
            .env("HOME", home.path())
            .env("KV_SERVE_TOKEN", TOKEN)
            .stderr(Stdio::piped())
            .spawn()?;
        let mut server = Self {
            process,
            _home: home,
        };
        let (log, mut line) = (server.process.stderr.as_mut(), String::new());
        BufReader::new(log.context("kv serve has no log")?).read_line(&mut line)?;
        let address = line.trim().strip_prefix("listening on http://");
        let address = address.with_context(|| format!("kv serve did not start: {line}"))?;
        Ok((server, format!("http://:{TOKEN}@{address}")))
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
