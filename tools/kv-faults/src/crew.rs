//! The clients of one round.

use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kv_core::Store;
use rustix::process::Signal;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::child::{Answer, Child, Job, wall_clock_lead};
use crate::client::{self, Plan};
use crate::deployment::{CLIENTS, Deployment};

/// Longer than any client goes on trying, so that only a hung one reaches it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(600);

/// How many hours wrong each client's wall clock is, where a server's clock decides.
const HOURS_WRONG: [i64; CLIENTS] = [0, 1, 0, -1];

/// Where clients run.
#[derive(Clone, Copy)]
pub(crate) enum Host<'a> {
    /// In tasks that share this store.
    Tasks(&'a Store),
    /// Each in a process of this program, with its own connections.
    Processes {
        program: &'a Path,
        wrong_clocks: bool,
    },
}

pub(crate) struct Crew<'a> {
    host: Host<'a>,
    deployment: &'a Deployment,
    runtime: &'a Handle,
    plan: Plan,
    /// What follows the address in each URL.
    query: &'static str,
    members: Vec<Member>,
    hired: u64,
}

struct Member {
    name: String,
    hours_wrong: i64,
    body: Body,
    answers: Receiver<Answer>,
}

enum Body {
    Process(Child),
    Task {
        probes: Option<UnboundedSender<()>>,
        _aborted_on_drop: JoinSet<()>,
    },
}

impl<'a> Crew<'a> {
    /// Starts the clients, each with its own name, seed and URL in `plan`.
    pub(crate) fn start(
        host: Host<'a>,
        deployment: &'a Deployment,
        runtime: &'a Handle,
        plan: Plan,
        query: &'static str,
    ) -> Result<Self> {
        let mut crew = Self {
            host,
            deployment,
            runtime,
            plan,
            query,
            members: Vec::new(),
            hired: 0,
        };
        crew.members = (0..CLIENTS)
            .map(|seat| crew.hire(seat))
            .collect::<Result<_>>()?;
        Ok(crew)
    }

    fn hire(&mut self, seat: usize) -> Result<Member> {
        self.hired += 1;
        let name = format!("client{}", self.hired);
        let plan = Plan {
            name: name.clone(),
            url: self.deployment.url(seat) + self.query,
            seed: self.plan.seed.rotate_left(16) ^ self.hired,
            ..self.plan.clone()
        };
        let (answer, answers) = channel();
        let mut hours_wrong = 0;
        let body = match self.host {
            Host::Processes {
                program,
                wrong_clocks,
            } => {
                if wrong_clocks {
                    hours_wrong = HOURS_WRONG[seat];
                }
                let machine = self.deployment.machine().ok().filter(|_| !wrong_clocks);
                let job = Job::Client(plan);
                Body::Process(Child::spawn(program, &job, hours_wrong, machine, answer)?)
            }
            Host::Tasks(store) => {
                let (probes, probed) = unbounded_channel();
                let store = store.clone();
                let work = async move {
                    let alive = || drop(answer.send(Answer::alive()));
                    match client::run(&plan, store, probed, alive).await {
                        Ok(()) => drop(answer.send(Answer::Finished)),
                        Err(error) => eprintln!("{}: {error:#}", plan.name),
                    }
                };
                let mut task = JoinSet::new();
                task.spawn_on(work, self.runtime);
                Body::Task {
                    probes: Some(probes),
                    _aborted_on_drop: task,
                }
            }
        };
        Ok(Member {
            name,
            hours_wrong,
            body,
            answers,
        })
    }

    /// Kills the clients in these seats and, after `meanwhile`, starts others in their place.
    pub(crate) fn replace(
        &mut self,
        seats: Range<usize>,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.members.drain(seats.clone());
        meanwhile()?;
        for seat in seats {
            let member = self.hire(seat)?;
            self.members.insert(seat, member);
        }
        Ok(())
    }

    pub(crate) fn pause(&self, seat: usize, lasting: Duration) -> Result<()> {
        let Body::Process(child) = &self.members[seat].body else {
            bail!("only a process can be paused");
        };
        child.signal(Signal::STOP)?;
        sleep(lasting);
        child.signal(Signal::CONT)
    }

    /// Waits until every client has written to every scope, on the handle that it already had.
    pub(crate) fn probe(&mut self) -> Result<()> {
        for member in &mut self.members {
            match &mut member.body {
                Body::Process(child) => child.ask()?,
                Body::Task { probes, .. } => probes.iter().try_for_each(|it| it.send(()))?,
            }
        }
        for member in &self.members {
            let Answer::Alive(lead) = member.answer()? else {
                bail!("{} finished early", member.name);
            };
            let ahead = lead.as_secs_f64() - wall_clock_lead().as_secs_f64();
            ensure!(
                (ahead / 3600.0).round() as i64 == member.hours_wrong,
                "the wall clock of {} is off by {ahead:.0} s, not by {} h",
                member.name,
                member.hours_wrong
            );
        }
        Ok(())
    }

    /// Lets every client take the locks once more and see its watch catch up.
    pub(crate) fn finish(mut self) -> Result<()> {
        for member in &mut self.members {
            match &mut member.body {
                Body::Process(child) => child.finish()?,
                Body::Task { probes, .. } => *probes = None,
            }
        }
        self.members.iter().try_for_each(|it| it.answer().map(drop))
    }
}

impl Member {
    fn answer(&self) -> Result<Answer> {
        let answer = self.answers.recv_timeout(PATIENCE);
        answer.with_context(|| format!("{} died or hung", self.name))
    }
}
