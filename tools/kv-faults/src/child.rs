//! This program, run again as a client, and the lines that pass between the two.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use kv_testbed::Machine;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::unbounded_channel;

use crate::soak::{self, Usage};
use crate::{Moment, client, http_servers};

const FINISH: &str = "finish";

/// What a child process is to do. It answers each line on its input, until one says to finish.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Job {
    Client(client::Plan),
    Soak(soak::Plan),
    Serve(http_servers::Plan),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    /// The client has written to every scope. Its wall clock is this far ahead of [`Moment`]s.
    Alive(Duration),
    Usage(Usage),
    Finished,
}

impl Answer {
    pub(crate) fn alive() -> Self {
        Self::Alive(wall_clock_lead())
    }
}

pub(crate) fn wall_clock_lead() -> Duration {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    wall.saturating_sub(Moment::now().since(Moment(0)))
}

/// A child process, which is killed when this is dropped.
#[derive(Debug)]
pub(crate) struct Child(process::Child);

impl Child {
    /// Starts `program` on a job, with its wall clock wrong by so many hours, or on a simulated
    /// machine.
    pub(crate) fn spawn(
        program: &Path,
        job: &Job,
        hours_wrong: i64,
        machine: Option<&Machine>,
        answers: Sender<Answer>,
    ) -> Result<Self> {
        let mut command = Command::new(program);
        command.arg("--job").arg(serde_json::to_string(job)?);
        if let Some(machine) = machine {
            machine.host(&mut command);
        }
        if matches!(job, Job::Soak(_)) {
            // glibc's caches for each thread fill so slowly that it looks like a slow leak.
            command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
        }
        if hours_wrong != 0 {
            command
                .env("LD_PRELOAD", kv_testbed::faketime_library()?)
                .env("FAKETIME", format!("{hours_wrong:+}h"))
                .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        // In a group of its own, a stopped child gets SIGHUP from the kernel if this process dies.
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = command.process_group(0).spawn();
        let mut child = Self(child.with_context(|| format!("cannot run {}", program.display()))?);
        let output = child.0.stdout.take().context("the child has no output")?;
        thread::spawn(move || {
            (BufReader::new(output).lines())
                .map_while(|line| serde_json::from_str(&line.ok()?).ok())
                .try_for_each(|answer| answers.send(answer))
        });
        Ok(child)
    }

    pub(crate) fn ask(&mut self) -> Result<()> {
        self.tell("")
    }

    pub(crate) fn finish(&mut self) -> Result<()> {
        self.tell(FINISH)
    }

    fn tell(&mut self, line: &str) -> Result<()> {
        let input = self.0.stdin.as_mut().context("the child has no input")?;
        writeln!(input, "{line}").context("the child has died")
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), signal)?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.0.kill();
        // libfaketime makes these for each process, and cannot remove them after SIGKILL.
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = std::fs::remove_file(format!("/dev/shm/{name}_{}", self.0.id()));
        }
        let _ = self.0.wait();
    }
}

/// Does the job that a run passed to one of its child processes.
pub fn work_as_child(job: &str) -> Result<()> {
    // Tokio would otherwise swallow a panic in one of a backend's tasks.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(101);
    }));
    let (ask, questions) = unbounded_channel();
    thread::spawn(move || {
        let mut lines = std::io::stdin().lines().map_while(Result::ok);
        let _ = (lines.by_ref().take_while(|line| line != FINISH)).try_for_each(|_| ask.send(()));
        drop(ask);
        // The input ends only with the run. Its servers are gone then, and their ports are free
        // for others, so a client must not go on dialling them.
        lines.for_each(drop);
        process::exit(1);
    });
    let answer = |answer: Answer| {
        let line = serde_json::to_string(&answer).unwrap_or_default();
        if writeln!(std::io::stdout(), "{line}").is_err() {
            process::exit(1);
        }
    };
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime
        .worker_threads(2)
        .enable_all()
        .build()?
        .block_on(async {
            match serde_json::from_str(job)? {
                Job::Client(plan) => {
                    let store = client::open(&plan.url, &plan.options()?).await?;
                    client::run(&plan, store, questions, || answer(Answer::alive())).await
                }
                Job::Serve(plan) => http_servers::serve(&plan, || answer(Answer::alive())).await,
                Job::Soak(plan) => {
                    soak::churn(&plan, questions, |it| answer(Answer::Usage(it))).await
                }
            }
        })?;
    answer(Answer::Finished);
    Ok(())
}
