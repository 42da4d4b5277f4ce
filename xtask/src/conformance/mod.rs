mod backend;
mod report;

use std::io::{BufRead, BufReader};
use std::num::NonZeroU32;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use crate::cargo;
use backend::Backend;
use report::Report;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Run only these backends, against servers that the tests start [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', ignore_case = true)]
    backend: Vec<Backend>,
    /// Run against your own server or file, in scratch buckets that are removed afterwards.
    /// KV_CREDENTIALS may name a credentials file
    #[arg(long)]
    url: Option<String>,
    /// The seed of the model's random sequences [default: 1]
    #[arg(long, value_name = "N", env = "KV_CONFORMANCE_SEED")]
    seed: Option<u64>,
    /// How many random sequences to run [default: 12]
    #[arg(long, value_name = "N", env = "KV_CONFORMANCE_CASES")]
    cases: Option<NonZeroU32>,
    /// A rule, such as E4, or any part of a test's name, such as model or cursor
    filter: Option<String>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let mut reports = Vec::new();
    for backend in arguments.backends()? {
        eprintln!("{backend}: building and running");
        let started = Instant::now();
        let report = collect(backend, &mut arguments.command(backend)?)?;
        eprintln!("{backend}: {} in {:.1?}", report.tally(), started.elapsed());
        reports.push(report);
    }

    for report in &reports {
        print!("{}", report.details());
    }
    print!("{}", report::table(&reports));
    let failed: Vec<_> = reports.iter().filter(|it| !it.succeeded()).collect();
    if !failed.is_empty() {
        println!("\nTo replay:");
        for report in &failed {
            for replay in arguments.replays(report) {
                println!("  {replay}");
            }
        }
        let names: Vec<_> = failed.iter().map(|it| it.backend.to_string()).collect();
        bail!("conformance failed on {}", names.join(", "));
    }
    ensure!(
        reports.iter().any(Report::ran_a_test),
        "no test matches {:?}: give a rule such as E4, or part of a test's name",
        arguments.filter.as_deref().unwrap_or_default()
    );
    Ok(())
}

impl Arguments {
    fn backends(&self) -> Result<Vec<Backend>> {
        if let Some(url) = &self.url {
            let backend = Backend::of_url(url)?;
            let other = |it: &&Backend| it.package() != backend.package();
            if let Some(other) = self.backend.iter().find(other) {
                bail!("the URL is for {backend}, but --backend names {other}");
            }
            return Ok(vec![backend]);
        }
        let all = Backend::value_variants().iter().copied();
        let chosen = |it: &Backend| self.backend.is_empty() || self.backend.contains(it);
        Ok(all.filter(chosen).collect())
    }

    fn command(&self, backend: Backend) -> Result<Command> {
        let mut command;
        match &self.url {
            // No second handle can be opened on `memory:`, so it needs its own fixture.
            Some(url) if backend != Backend::Memory => {
                command = cargo::command(&["run", "--locked", "--package", "kv-connect"]);
                command.args(["--example", "conformance", "--manifest-path"]);
                command.arg(cargo::workspace().join("Cargo.toml"));
                // Paths in the URL are the user's, and no process list shows its password.
                command.current_dir(std::env::current_dir()?);
                command.env("KV_STORE", url.trim());
                command.env_remove("KV_CONFORMANCE_BACKEND");
            }
            _ => {
                command = cargo::command(&["test", "--locked", "--test", "conformance"]);
                command.args(["--package", backend.package()]);
                command.env("KV_CONFORMANCE_BACKEND", backend.to_string());
            }
        }
        command.envs(self.seed.map(|it| ("KV_CONFORMANCE_SEED", it.to_string())));
        command.envs(
            self.cases
                .map(|it| ("KV_CONFORMANCE_CASES", it.to_string())),
        );
        command.args(["--", "--color=never", "--"]);
        command.args(self.filter.as_deref().map(test_filter));
        Ok(command)
    }

    /// A command for each failed test or, if the run broke off, for all of it.
    fn replays(&self, report: &Report) -> Vec<String> {
        let mut command = match self.url {
            Some(_) => "cargo xtask conformance --url URL".to_owned(),
            None => format!("cargo xtask conformance --backend {}", report.backend),
        };
        command.extend(self.seed.map(|seed| format!(" --seed {seed}")));
        command.extend(self.cases.map(|cases| format!(" --cases {cases}")));
        let mut replays: Vec<_> = report
            .failed()
            .map(|it| format!("{command} {it}"))
            .collect();
        if replays.is_empty() {
            replays.push(command);
        }
        replays
    }
}

/// What test names must contain. `K1` is one rule, and not also K10 to K12.
fn test_filter(typed: &str) -> String {
    let filter = typed.trim().to_lowercase().replace([' ', '-'], "_");
    let number = filter.strip_prefix(char::is_alphabetic);
    match number.map(str::parse::<u8>) {
        Some(Ok(_)) => format!("::{filter}_"),
        _ => filter,
    }
}

fn collect(backend: Backend, command: &mut Command) -> Result<Report> {
    let spawned = command.stdout(Stdio::piped()).spawn();
    let mut child = spawned.context("cannot run cargo")?;
    let mut report = Report::new(backend);
    let output = BufReader::new(child.stdout.take().context("cargo has no output")?);
    for line in output.split(b'\n') {
        report.read(&String::from_utf8_lossy(&line?));
    }
    report.exited_cleanly = child.wait()?.success();
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_selects_only_itself_and_other_text_selects_by_name() {
        assert_eq!(test_filter("K1"), "::k1_");
        assert_eq!(test_filter(" e4 "), "::e4_");
        assert_eq!(test_filter("Slow watcher"), "slow_watcher");
        assert_eq!(test_filter("e4_expired"), "e4_expired");
    }
}
