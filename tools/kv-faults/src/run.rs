use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail};
use kv_core::Store;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::deployment::Deployment;
use crate::history::Journal;
use crate::round::Round;
use crate::{Fault, History, Safety, Tally, Target, Verdict, check};

/// How many violations of each rule are shown. The saved history holds them all.
const SHOWN: usize = 3;
/// After so many failures in a row, more would only fill the disk with histories.
const HOPELESS: u32 = 5;

/// Rounds of faults.
#[derive(Clone, Debug)]
pub struct Run {
    /// The `faults` program, to run as the clients.
    pub program: PathBuf,
    /// The seed of the first round; each later one has the next number. A seed fixes the order
    /// and length of the faults and each worker's random choices, but not the timing.
    pub seed: u64,
    /// No round begins after this long. There is always one.
    pub duration: Duration,
    /// The most requests a second, over all clients.
    pub rate: u32,
    /// Where a round that fails leaves its history.
    pub failures: PathBuf,
    /// Whether the deployments are opened as a user would.
    pub safety: Safety,
    /// The faults of each round, or none for those of the target.
    pub faults: Vec<Fault>,
}

impl Run {
    /// Starts the target's servers and plays rounds, telling `progress` of each.
    ///
    /// The first round that breaks a promise is an error, which names its seed and saved history.
    pub fn play(&self, target: Target, mut progress: impl FnMut(u64, &Tally)) -> Result<Tally> {
        let (mut seed, mut tally) = (self.seed, Tally::default());
        self.play_from(&mut seed, Instant::now(), target, |seed, round| {
            progress(seed, round);
            tally.add(round);
        })?;
        Ok(tally)
    }

    /// Like [`Self::play`], but it gives each error to `failed`, and goes on with new servers for the
    /// rest of the time. The tally has every round that was checked, whatever the verdict.
    pub fn play_on(
        &self,
        target: Target,
        mut progress: impl FnMut(u64, &Tally),
        mut failed: impl FnMut(Error),
    ) -> Tally {
        let (began, mut seed, mut tally) = (Instant::now(), self.seed, Tally::default());
        let mut failures_in_a_row = 0;
        loop {
            let first = seed;
            let Err(error) = self.play_from(&mut seed, began, target, |seed, round| {
                progress(seed, round);
                tally.add(round);
            }) else {
                return tally;
            };
            failed(error);
            failures_in_a_row = if seed == first {
                failures_in_a_row + 1
            } else {
                1
            };
            if began.elapsed() >= self.duration || failures_in_a_row == HOPELESS {
                return tally;
            }
            seed = seed.wrapping_add(1);
        }
    }

    /// Leaves `next` at the seed of the last round.
    fn play_from(
        &self,
        next: &mut u64,
        began: Instant,
        target: Target,
        mut progress: impl FnMut(u64, &Tally),
    ) -> Result<()> {
        let runtime = Runtime::new()?;
        let deployment = Deployment::start(target, self.safety, &self.program)?;
        fs::create_dir_all(&self.failures)?;
        loop {
            let seed = *next;
            let folder = TempDir::with_prefix_in(format!("{target}-seed{seed}-"), &self.failures)?;
            let round = Round {
                target,
                safety: self.safety,
                faults: match self.faults[..] {
                    [] => target.faults(),
                    _ => self.faults.clone(),
                },
                deployment: &deployment,
                runtime: runtime.handle(),
                seed,
                rate: self.rate,
                folder: folder.path(),
            };
            let failure = match round.play(&self.program) {
                Ok(history) => {
                    let verdict = check(&history);
                    progress(seed, &Tally::of(&history, &verdict));
                    describe_failure(&verdict)
                }
                Err(error) => Some(format!("{error:#}")),
            };
            if let Some(failure) = failure {
                let folder = folder.keep();
                let again = format!("--backend {target} --seed {seed} --rate {}", self.rate);
                let report = format!(
                    "{failure}\nThe history is in {}\nTo repeat the round: \
                     cargo xtask faults {again} --seconds 0",
                    folder.display()
                );
                save(&folder, &report, &deployment)?;
                bail!(report);
            }
            if began.elapsed() >= self.duration {
                return Ok(());
            }
            *next = seed.wrapping_add(1);
        }
    }
}

fn describe_failure(verdict: &Verdict) -> Option<String> {
    let count = verdict.violations.len();
    let by_rule = verdict.violations.chunk_by(|a, b| a.rule == b.rule);
    let shown = by_rule.flat_map(|violations| violations.iter().take(SHOWN));
    let lines: Vec<_> = shown.map(ToString::to_string).collect();
    (count > 0).then(|| format!("{count} violations\n{}", lines.join("\n")))
}

fn save(folder: &Path, report: &str, deployment: &Deployment) -> Result<()> {
    fs::write(folder.join("failure.txt"), format!("{report}\n"))?;
    if let Some(file) = deployment.file() {
        for entry in fs::read_dir(&file.folder)? {
            let entry = entry?;
            fs::copy(entry.path(), folder.join(entry.file_name()))?;
        }
    }
    for (number, server) in deployment.servers().into_iter().enumerate() {
        let log = server.process().log()?;
        fs::write(folder.join(format!("server{number}.log")), log)?;
    }
    Ok(())
}

/// Plays one round on a store of the caller's, with clients as tasks in `runtime`. Its only faults
/// are aborted clients and dropped requests. The store must be empty, with a timeout of a second.
pub fn exercise(store: &Store, runtime: &Runtime, seed: u64, rate: u32) -> Result<History> {
    let folder = tempfile::tempdir()?;
    let round = Round {
        target: Target::Memory,
        safety: Safety::On,
        faults: Target::Memory.faults(),
        deployment: &Deployment::Memory,
        runtime: runtime.handle(),
        seed,
        rate,
        folder: folder.path(),
    };
    round.play_in_tasks(store, Journal::create(folder.path(), "auditor")?.into())
}
