//! Long, steady use, under which what a client and its server hold must level off.

mod churn;
mod gauge;

use std::path::PathBuf;
use std::sync::mpsc::channel;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use kv_testbed::wait_for;

pub(crate) use churn::{Plan, Usage, churn};
pub use gauge::Gauge;

use crate::child::{Answer, Child, Job};
use crate::crew::PATIENCE;
use crate::deployment::Deployment;
use crate::nemesis::Nemesis;
use crate::{Fault, Safety, Target};

const SAMPLES: u32 = 60;
const BUCKET: &str = "soak";

/// A soak's settings.
#[derive(Clone, Debug)]
pub struct Soak {
    /// The `faults` program, to run as the client.
    pub program: PathBuf,
    /// Fixes the client's random choices, and the faults.
    pub seed: u64,
    /// How long it lasts.
    pub duration: Duration,
    /// About the most requests a second.
    pub rate: u32,
}

/// What a soak measured.
#[derive(Clone, Debug)]
pub struct Soaked {
    /// How many short-lived scopes the client used, each with its own lock.
    pub scopes: u64,
    /// Each resource over time.
    pub gauges: Vec<Gauge>,
}

impl Soak {
    /// Starts the target's servers and one client, and samples both while the client works.
    /// Now and then its connections are cut, so that reconnecting cannot leak either.
    pub fn play(&self, target: Target) -> Result<Soaked> {
        let deployment = Deployment::start(target, Safety::On, &self.program)?;
        let mut nemesis = Nemesis {
            deployment: &deployment,
            bucket: BUCKET,
            rng: Rng::with_seed(self.seed),
        };
        let job = Job::Soak(Plan {
            url: deployment.url(0) + target.query(Safety::On),
            bucket: BUCKET.into(),
            seed: self.seed,
            rate: self.rate,
        });
        let (answer, answers) = channel();
        let mut client = Child::spawn(&self.program, &job, 0, None, answer)?;
        let mut usage = || {
            client.ask()?;
            match (answers.recv_timeout(PATIENCE)).context("the client died or hung")? {
                Answer::Usage(usage) => Ok(usage),
                other => bail!("the client answered {other:?}"),
            }
        };
        let mut gauges = [
            Gauge::new("client memory, KiB", 512),
            Gauge::new("client heap, KiB", 512),
            Gauge::new("client tasks", 4).without_warm_up(),
            Gauge::new("client descriptors", 3).without_warm_up(),
            Gauge::new("server storage, KiB", 128),
            Gauge::new("server consumers", 10),
        ];
        let mut scopes = vec![usage()?.scopes];
        let began = Instant::now();
        for sample in 1..=SAMPLES {
            if sample % 5 == 0 {
                let faults = [Fault::Reset, Fault::Refuse, Fault::Blackhole];
                let fault = faults[(sample / 5) as usize % faults.len()];
                nemesis.disturb_network(fault, self.duration / SAMPLES / 6);
            }
            sleep((self.duration * sample / SAMPLES).saturating_sub(began.elapsed()));
            let client = usage()?;
            let server = wait_for("the server's usage", || deployment.usage(BUCKET))?;
            let readings = [
                client.resident_kib,
                client.heap_kib,
                client.tasks,
                client.descriptors,
                server.bytes / 1024,
                server.consumers,
            ];
            for (gauge, reading) in gauges.iter_mut().zip(readings) {
                gauge.samples.push(reading);
            }
            scopes.push(client.scopes);
        }
        let (earlier, last) = (scopes[scopes.len() * 2 / 3], scopes[scopes.len() - 1]);
        ensure!(
            last > earlier,
            "the client got no work done towards the end"
        );
        Ok(Soaked {
            scopes: last,
            gauges: gauges.into(),
        })
    }
}
