use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use kv_faults::{Run, Soak, Tally, Target};

const PROGRAM: &str = env!("CARGO_BIN_EXE_faults");

fn one_round(program: &str, failures: &Path) -> Run {
    Run {
        program: program.into(),
        seed: 4,
        duration: Duration::ZERO,
        rate: 240,
        failures: failures.into(),
    }
}

/// One test, so that the targets, which mostly wait, run side by side.
#[test]
fn every_backend_keeps_its_promises_through_each_of_its_faults() {
    let run = &one_round(
        PROGRAM,
        &Path::new(env!("CARGO_TARGET_TMPDIR")).join("faults"),
    );
    let play = |target: Target| match run.play(target, |_, _| ()) {
        Ok(tally) => tally,
        Err(error) => panic!("{target}: {error:#}"),
    };
    let tallies: Vec<Tally> = thread::scope(|scope| {
        let threads: Vec<_> = (Target::value_variants().iter())
            .map(|&target| scope.spawn(move || play(target)))
            .collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    });
    for tally in &tallies {
        let work = [tally.operations, tally.events, tally.grants];
        assert!(work.iter().all(|&done| done > 0), "{tally:?}");
    }
    let kinds: BTreeSet<_> = tallies.iter().flat_map(|it| it.faults.keys()).collect();
    assert_eq!(kinds.len(), 16, "{kinds:?}");
}

#[test]
fn a_failed_round_saves_its_seed_and_a_history_that_can_be_checked_again() {
    let failures = tempfile::tempdir().unwrap();
    let run = one_round("true", failures.path());
    let error = run.play(Target::Sqlite, |_, _| ()).unwrap_err().to_string();
    let folder = failures.path().read_dir().unwrap().next().unwrap();
    let folder = folder.unwrap().path();
    let saved = std::fs::read_to_string(folder.join("failure.txt")).unwrap();
    assert_eq!(saved.trim_end(), error);
    assert!(saved.contains("--backend sqlite --seed 4"), "{saved}");

    let journal = r#"{"Call":[0,10,{"scope":"cluster","key":"k"},{"Delete":null}]}
        {"Return":[0,20,"Deleted"]}
        {"Call":[0,30,{"scope":"clu"#;
    std::fs::write(folder.join("client1.jsonl"), journal).unwrap();
    let checked = Command::new(PROGRAM).arg("--check").arg(folder).output();
    let checked = checked.unwrap();
    assert!(!checked.status.success());
    assert!(checked.stdout.starts_with(b"Linearizable:"), "{checked:?}");
}

#[test]
fn a_soak_samples_a_working_client_and_its_storage() {
    let soak = Soak {
        program: PROGRAM.into(),
        seed: 1,
        duration: Duration::from_secs(2),
        rate: 200,
    };
    let soaked = soak.play(Target::Sqlite).unwrap();
    assert!(soaked.scopes > 0);
    for name in ["client memory", "client descriptors", "server storage"] {
        let gauge = soaked.gauges.iter().find(|it| it.name.starts_with(name));
        let samples = &gauge.unwrap().samples;
        assert!(samples.len() == 60 && !samples.contains(&0), "{gauge:?}");
    }
}

#[test]
fn a_client_ends_at_once_if_its_run_has_died() {
    let port = kv_testbed::Port::reserve().unwrap();
    let url = format!("redis://{}", port.address());
    let job = serde_json::json!({"Soak": {"url": url, "bucket": "kv", "seed": 1, "rate": 1}});
    let mut client = Command::new(PROGRAM);
    let client = client.arg("--job").arg(job.to_string());
    let ended = client.stdin(Stdio::null()).output().unwrap();
    assert_eq!(ended.status.code(), Some(1));
    assert!(ended.stderr.is_empty(), "it kept trying: {ended:?}");
}
