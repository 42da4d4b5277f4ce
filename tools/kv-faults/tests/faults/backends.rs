use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use kv_faults::{Fault, Run, Safety, Soak, Tally, Target};

const PROGRAM: &str = env!("CARGO_BIN_EXE_faults");

fn one_round(program: &str, failures: &Path) -> Run {
    Run {
        program: program.into(),
        seed: 4,
        duration: Duration::ZERO,
        rate: 240,
        failures: failures.into(),
        safety: Safety::On,
        faults: Vec::new(),
    }
}

/// Plays a round on every target. They mostly wait, so they run side by side.
fn play_everywhere(seed: u64) -> Vec<Tally> {
    let failures = Path::new(env!("CARGO_TARGET_TMPDIR")).join("faults");
    let run = &Run {
        seed,
        ..one_round(PROGRAM, &failures)
    };
    let play = |target: Target| {
        let played = run.play(target, |_, _| ());
        let tally = played.unwrap_or_else(|error| panic!("{target}: {error:#}"));
        let work = [tally.operations, tally.events, tally.grants];
        assert!(work.iter().all(|&done| done > 0), "{target}: {tally:?}");
        assert!(tally.transactions > 0, "{target}: {tally:?}");
        let gives_writes_up = matches!(target, Target::SqliteNormal | Target::RedisStock);
        assert!(gives_writes_up || tally.waived.is_empty());
        tally
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (Target::value_variants().iter())
            .map(|&target| scope.spawn(move || play(target)))
            .collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

/// One test, since two such rounds at once would starve each other.
#[test]
fn every_backend_keeps_its_promises_through_each_of_its_faults() {
    let whole_history = play_everywhere(4);
    let kinds: BTreeSet<_> = (whole_history.iter().flat_map(|it| it.faults.keys())).collect();
    assert_eq!(kinds.len(), 21, "{kinds:?}");

    // The last watch starts where the round did, so it lags if the history was trimmed.
    let short_history = play_everywhere(5);
    let trimmed = short_history.iter().filter(|tally| tally.lagged > 0);
    assert!(trimmed.count() > short_history.len() / 2);
}

#[test]
fn each_fault_that_costs_data_or_a_lock_is_caught_once_the_safeguards_are_off() {
    use Fault::*;
    let cases = [
        (Target::Sqlite, PowerCut, "Durable"),
        (Target::Redis, PowerCut, "Durable"),
        (Target::Redis, ClockForward, "Exclusion"),
        (Target::RedisStock, KillServer, "Exclusion"),
        (Target::RedisSentinel, FailoverToLaggard, "Durable"),
        (Target::RedisCluster, FailoverToLaggard, "Durable"),
    ];
    for (target, fault, rule) in cases {
        // A round can be lucky, as when nobody holds the lock just then. Later ones strike more.
        let is_caught = (0..20).any(|attempt| {
            let failures = tempfile::tempdir().unwrap();
            let run = Run {
                seed: 3 * attempt,
                safety: Safety::Off,
                faults: vec![fault; (2 + attempt as usize).min(6)],
                ..one_round(PROGRAM, failures.path())
            };
            let played = run.play(target, |_, _| ());
            played.is_err_and(|error| error.to_string().contains(rule))
        });
        assert!(is_caught, "{fault:?} on {target} did not break {rule}");
    }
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
    for name in [
        "client memory",
        "client heap",
        "client descriptors",
        "server storage",
    ] {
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

#[test]
fn a_long_run_goes_on_after_a_failed_round_unless_every_round_fails() {
    let failures = tempfile::tempdir().unwrap();
    let run = Run {
        duration: Duration::from_secs(3600),
        ..one_round("true", failures.path())
    };
    let mut errors = Vec::new();
    run.play_on(Target::Sqlite, |_, _| (), |it| errors.push(it.to_string()));
    assert_eq!(errors.len(), 5);
    assert!(errors[4].contains("--seed 8"), "{errors:?}");
}
