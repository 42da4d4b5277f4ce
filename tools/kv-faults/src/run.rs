use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kv_core::Store;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::deployment::Deployment;
use crate::history::Journal;
use crate::round::Round;
use crate::{Fault, History, Safety, Tally, Target, Verdict, check};

/// How many violations of each rule are shown. The saved history holds them all.
const SHOWN: usize = 3;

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
        let runtime = Runtime::new()?;
        let deployment = Deployment::start(target, self.safety, &self.program)?;
        let began = Instant::now();
        let mut tally = Tally::default();
        fs::create_dir_all(&self.failures)?;
        let mut seed = self.seed;
        loop {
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
                    let round = Tally::of(&history, &verdict);
                    progress(seed, &round);
                    tally.add(&round);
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
                return Ok(tally);
            }
            seed = seed.wrapping_add(1);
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
