//! The program behind `cargo xtask faults`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{Parser, ValueEnum};
use kv_faults::{Gauge, History, Run, Safety, Soak, Tally, Target};
use kv_testbed::Page;

/// More than the rounds of any run, so that no two copies play the same.
const SEEDS_APART: u64 = 1_000_000;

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
    /// How many of each deployment to run side by side, since one mostly waits
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "soak")]
    copies: u16,
    /// Also put the report in docs/results.md
    #[arg(long)]
    docs: bool,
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
    let (part, report) = if arguments.soak {
        let soak = Soak {
            program,
            seed,
            duration: seconds(600),
            rate: arguments.rate.unwrap_or(200),
        };
        ("Soak", run_soaks(&soak, targets)?)
    } else {
        let run = Run {
            program,
            seed,
            duration: seconds(60),
            rate: arguments.rate.unwrap_or(1200),
            failures: std::path::absolute("target/faults")?,
            safety: Safety::On,
            faults: Vec::new(),
        };
        ("Faults", run_rounds(&run, targets, arguments.copies)?)
    };
    let Report { text, passed } = report;
    print!("\n{text}");
    if arguments.docs {
        let options = Vec::from_iter(std::env::args().skip(1)).join(" ");
        let text = format!(
            "{} Options: `{options}`.\n\n```text\n{text}```",
            Page::setting()?
        );
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        Page::results(&workspace).replace(part, &text)?;
    }
    let failed = targets.len() - passed;
    ensure!(failed == 0, "{failed} of {} backends failed", targets.len());
    Ok(())
}

struct Report {
    text: String,
    /// How many of the targets passed.
    passed: usize,
}

/// Does a job for each item at once, and gives the results in their order.
fn side_by_side<I: Send, T: Send>(
    items: impl Iterator<Item = I>,
    job: impl Fn(I) -> T + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.map(|item| scope.spawn(|| job(item))));
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|it| it.map_err(|_| anyhow!("a thread panicked")))
            .collect()
    })
}

fn run_rounds(run: &Run, targets: &[Target], copies: u16) -> Result<Report> {
    eprintln!("{:14}  {}  seed", "", Tally::HEADING);
    let copies = copies.max(1);
    let all = (targets.iter()).flat_map(|&target| (0..copies).map(move |copy| (target, copy)));
    let played = side_by_side(all, |(target, copy)| {
        let seed = run.seed.wrapping_add(u64::from(copy) * SEEDS_APART);
        let mut failed_rounds = 0;
        let tally = Run {
            seed,
            ..run.clone()
        }
        .play_on(
            target,
            |seed, round| eprintln!("{target:14}  {round}  {seed}"),
            |error| {
                eprintln!("{target} FAILED: {error:#}");
                failed_rounds += 1;
            },
        );
        (tally, failed_rounds)
    })?;
    let (mut text, mut notes) = (
        format!("{:14}  {}\n", "checked", Tally::HEADING),
        String::new(),
    );
    let (mut total, mut passed) = (Tally::default(), 0);
    for (target, played) in targets.iter().zip(played.chunks(copies.into())) {
        let mut tally = Tally::default();
        played.iter().for_each(|it| tally.add(&it.0));
        writeln!(text, "{target:14}  {tally}")?;
        total.add(&tally);
        if tally.lost_writes > 0 {
            writeln!(
                notes,
                "{target}: lost {} acknowledged writes",
                tally.lost_writes
            )?;
        }
        if !tally.waived.is_empty() {
            writeln!(
                notes,
                "{target}: broke what it does not promise: {:?}",
                tally.waived
            )?;
        }
        match played.iter().map(|it| it.1).sum::<usize>() {
            0 => passed += 1,
            rounds => writeln!(notes, "{target}: FAILED in {rounds} rounds")?,
        }
    }
    writeln!(
        text,
        "{:14}  {total}\n\nFaults: {:?}",
        "total", total.faults
    )?;
    text += &notes;
    Ok(Report { text, passed })
}

fn run_soaks(soak: &Soak, targets: &[Target]) -> Result<Report> {
    let (mut text, mut passed) = (format!("{}\n", Gauge::HEADING), 0);
    for (target, soaked) in side_by_side(targets.iter(), |&it| (it, soak.play(it)))? {
        match soaked {
            Ok(soaked) => {
                writeln!(text, "\n{target}: {} scopes", soaked.scopes)?;
                (soaked.gauges.iter()).try_for_each(|gauge| writeln!(text, "{gauge}"))?;
                passed += usize::from(soaked.gauges.iter().all(Gauge::levels_off));
            }
            Err(error) => writeln!(text, "\n{target} FAILED: {error:#}")?,
        }
    }
    Ok(Report { text, passed })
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
