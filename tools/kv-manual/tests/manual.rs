//! Runs each Rust example of the manual as a process of its own, in an empty folder. One that names
//! `REDIS_URL` or `NATS_URL` gets a server there.

use kv_testbed::{Nats, Redis};
use libtest_mimic::{Arguments, Failed, Trial};
use std::env;
use std::fs::{self, File};
use std::process::{Command, ExitCode, Termination};
use std::time::Duration;

include!(concat!(env!("OUT_DIR"), "/examples.rs"));

/// Names the example that this process is to be.
const CHOSEN: &str = "KV_MANUAL_EXAMPLE";
const PATIENCE: Duration = Duration::from_secs(300);

struct Example {
    name: &'static str,
    source: &'static str,
    main: fn() -> ExitCode,
}

fn main() -> ExitCode {
    let chosen = env::var(CHOSEN).unwrap_or_default();
    if let Some(example) = EXAMPLES.iter().find(|it| it.name == chosen) {
        std::thread::spawn(|| {
            std::thread::sleep(PATIENCE);
            eprintln!("the example does not end");
            std::process::exit(1);
        });
        return (example.main)();
    }
    let trials = (EXAMPLES.iter()).map(|example| Trial::test(example.name, || check(example)));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

fn check(example: &Example) -> Result<(), Failed> {
    let names = |text| example.source.contains(text);
    if names("kv_testbed") {
        return Err("a reader has no kv_testbed: use REDIS_URL or NATS_URL".into());
    }
    let redis = names("REDIS_URL").then(Redis::start).transpose()?;
    let nats = names("NATS_URL").then(Nats::start).transpose()?;
    let folder = tempfile::tempdir()?;
    let log = folder.path().join("output");
    let output = File::create(&log)?;
    let status = Command::new(env::current_exe()?)
        .current_dir(&folder)
        .env_remove("KV_CONFORMANCE_BACKEND")
        .env(CHOSEN, example.name)
        .envs(redis.as_ref().map(|it| ("REDIS_URL", it.url())))
        .envs(nats.as_ref().map(|it| ("NATS_URL", it.url())))
        .stdout(output.try_clone()?)
        .stderr(output)
        .status()?;
    match status.success() {
        true => Ok(()),
        false => Err(format!("{status}\n{}", fs::read_to_string(log)?).into()),
    }
}
