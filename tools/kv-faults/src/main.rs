//! The program behind `cargo xtask faults`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{Parser, ValueEnum};
use kv_faults::{Gauge, History, Run, Safety, Soak, Tally, Target};

/// Runs concurrent clients through crashes, cuts and failovers, and checks what they saw.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask faults")]
struct Arguments {
    /// Which to test; several run side by side [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    backend: Vec<Target>,
    /// The first round's seed [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How long to begin new rounds for [default: 60, or 600 for a soak]
    #[arg(long, value_name = "N")]
    seconds: Option<u32>,
    /// The most requests a second on each backend [default: 1200, or 200 for a soak]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Check instead that memory, tasks, connections and storage level off
    #[arg(long)]
    soak: bool,
    /// Check instead the history that a failed round saved
    #[arg(long, value_name = "FOLDER", exclusive = true)]
    check: Option<PathBuf>,
    #[arg(long, hide = true, exclusive = true)]
    job: Option<String>,
}

fn main() -> ExitCode {
    match perform(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn perform(arguments: &Arguments) -> Result<()> {
    if let Some(job) = &arguments.job {
        return kv_faults::work_as_child(job);
    }
    if let Some(folder) = &arguments.check {
        return check_saved(folder);
    }
    let targets = match &arguments.backend[..] {
        [] => Target::value_variants(),
        named => named,
    };
    let program = std::env::current_exe()?;
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let seconds = |default| Duration::from_secs(arguments.seconds.unwrap_or(default).into());
    eprintln!("seed {seed}");
    if arguments.soak {
        let soak = Soak {
            program,
            seed,
            duration: seconds(600),
            rate: arguments.rate.unwrap_or(200),
        };
        return run_soaks(&soak, targets);
    }
    let run = Run {
        program,
        seed,
        duration: seconds(60),
        rate: arguments.rate.unwrap_or(1200),
        failures: std::path::absolute("target/faults")?,
        safety: Safety::On,
        faults: Vec::new(),
    };
    run_rounds(&run, targets)
}

/// Does a job for each target at once, and gives the results of those that succeed.
fn side_by_side<T: Send>(
    targets: &[Target],
    job: impl Fn(Target) -> Result<T> + Sync,
) -> Vec<(Target, T)> {
    let job = |target| {
        let result = job(target).inspect_err(|error| eprintln!("{target} FAILED: {error:#}"));
        Some((target, result.ok()?))
    };
    thread::scope(|scope| {
        let spawn = |&target| scope.spawn(move || job(target));
        let threads: Vec<_> = targets.iter().map(spawn).collect();
        (threads.into_iter())
            .filter_map(|thread| thread.join().ok()?)
            .collect()
    })
}

fn run_rounds(run: &Run, targets: &[Target]) -> Result<()> {
    eprintln!("{:14}  {}  seed", "", Tally::HEADING);
    let played = side_by_side(targets, |target| {
        let mut failures = Vec::new();
        let tally = run.play_on(
            target,
            |seed, round| eprintln!("{target:14}  {round}  {seed}"),
            |error| {
                eprintln!("{target} FAILED: {error:#}");
                failures.push(error);
            },
        );
        Ok((tally, failures))
    });
    let mut total = Tally::default();
    println!("\n{:14}  {}", "checked", Tally::HEADING);
    for (target, (tally, _)) in &played {
        println!("{target:14}  {tally}");
        total.add(tally);
    }
    println!("{:14}  {total}\n\nFaults: {:?}", "total", total.faults);
    for (target, (tally, failures)) in &played {
        if tally.lost_writes > 0 {
            println!("{target}: lost {} acknowledged writes", tally.lost_writes);
        }
        if !tally.waived.is_empty() {
            println!(
                "{target}: broke what it does not promise: {:?}",
                tally.waived
            );
        }
        for failure in failures {
            println!("{target} FAILED: {failure:#}");
        }
    }
    let passed = played
        .iter()
        .filter(|(_, (_, failures))| failures.is_empty());
    all_passed(passed.count(), targets)
}

fn run_soaks(soak: &Soak, targets: &[Target]) -> Result<()> {
    let mut soaked = side_by_side(targets, |target| soak.play(target));
    for (target, soaked) in &soaked {
        println!("\n{target}: {} scopes\n{}", soaked.scopes, Gauge::HEADING);
        soaked.gauges.iter().for_each(|gauge| println!("{gauge}"));
    }
    soaked.retain(|(_, soaked)| soaked.gauges.iter().all(Gauge::levels_off));
    all_passed(soaked.len(), targets)
}

fn all_passed(passed: usize, targets: &[Target]) -> Result<()> {
    match targets.len() - passed {
        0 => Ok(()),
        failed => Err(anyhow!("{failed} of {} backends failed", targets.len())),
    }
}

fn check_saved(folder: &Path) -> Result<()> {
    let history = History::load(folder)?;
    let verdict = kv_faults::check(&history);
    verdict.violations.iter().for_each(|it| println!("{it}"));
    verdict
        .waived
        .iter()
        .for_each(|it| println!("waived: {it}"));
    println!("{}\n{}", Tally::HEADING, Tally::of(&history, &verdict));
    ensure!(
        verdict.violations.is_empty(),
        "the history breaks a promise"
    );
    Ok(())
}
