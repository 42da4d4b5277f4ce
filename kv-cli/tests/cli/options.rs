//! Every command either honours a global option or refuses it.

use crate::harness::{Kv, REDIS, Ran};
use kv_testbed::Proxy;
use std::time::{Duration, Instant};
use std::{fs, thread};

const EXPORT: &str = r#"{"format":"kv-export","version":1}
{"scope":"cluster","key":"k","value":"new"}
{"end":true}"#;

/// A use of each command whose result depends on all that it takes.
fn sample(command: &str, lease: &str) -> (String, &'static str) {
    let (arguments, stdin) = match command {
        "get" | "delete" | "incr" | "clear" | "wait" | "history" => ("k", ""),
        "put" => ("k new", ""),
        "touch" => ("k --ttl 1h", ""),
        "txn" => ("", r#"{"reads": ["k"]}"#),
        "list" => ("--values", ""),
        "watch" => ("--snapshot --count 1", ""),
        "sync" => ("dir --prefix p/", ""),
        "pull" => ("dir --prefix=", ""),
        "destroy" => ("--yes", ""),
        "checkpoint skip" | "checkpoint reset" => ("c", ""),
        "run" => ("flow.yaml", ""),
        "import" => ("--overwrite", EXPORT),
        "completions" => ("bash", ""),
        "serve" => ("--listen 127.0.0.1:0", ""),
        "lock run" => ("job -- kv lock status job --store sqlite:first.db", ""),
        "lock check" => ("job", ""),
        "lock status" | "lock break" => ("held", ""),
        "lock renew" | "lock release" => (lease, ""),
        "export" | "info" | "maintain" | "lock list" | "checkpoint list" => ("", ""),
        "ping" | "buckets" | "scopes" => ("", ""),
        _ => panic!("add a sample for `kv {command}`"),
    };
    (arguments.to_owned(), stdin)
}

/// The first word of each line under a heading of a command's help.
fn listed(kv: &Kv, command: &str, heading: &str) -> Vec<String> {
    let help = kv.ok(format!("{command} -h"));
    let lines = help.lines().skip_while(|line| *line != heading).skip(1);
    let lines = lines.take_while(|line| !line.is_empty());
    let names = lines.filter(|line| !line.starts_with("        "));
    let names = names.filter_map(|line| line.split_whitespace().next());
    names
        .filter(|name| *name != "help")
        .map(str::to_owned)
        .collect()
}

fn commands(kv: &Kv, parent: &str) -> Vec<String> {
    let inner = listed(kv, parent, "Commands:");
    if inner.is_empty() {
        return vec![parent.trim().to_owned()];
    }
    (inner
        .iter()
        .flat_map(|name| commands(kv, &format!("{parent} {name}"))))
    .collect()
}

/// Two files in which every place that an option can select has a value of its own.
struct Stores {
    original: Kv,
    lease: String,
}

impl Stores {
    fn new() -> Self {
        let original = Kv::new().with("KV_STORE", "sqlite:first.db");
        let places = [
            "",
            "--store sqlite:second.db",
            "--bucket other",
            "--scope workflow:w",
            "--scope instance",
            "--scope instance --instance far",
        ];
        original.ok("watch --checkpoint c --count 0");
        for (place, value) in places.iter().zip(1..) {
            original.ok(format!("put k {value} {place}"));
        }
        let lease = original.ok("lock check held --ttl 1h").trim().to_owned();
        Self { original, lease }
    }

    /// Runs a command on a copy, and gives all that can be seen of it.
    fn observe(&self, command: &str, options: &str) -> (Ran, impl Fn() -> String + use<>) {
        let kv = Kv::new().with("KV_STORE", "sqlite:first.db");
        for file in fs::read_dir(self.original.path("")).unwrap() {
            let name = file.unwrap().file_name().into_string().unwrap();
            fs::copy(self.original.path(&name), kv.path(&name)).unwrap();
        }
        kv.write("dir/a", "x");
        kv.write("flow.yaml", "- kv_storage: {name: t, operation: incrementValue, scope: INSTANCE, key: k, retry: {max_attempts: 1}}");
        let (arguments, stdin) = sample(command, &self.lease);
        let words = format!("{command} {options} {arguments}");
        let ran = match command {
            "serve" => crate::serve::start_and_stop(&kv, words),
            _ => kv.feed(words, stdin),
        };
        let state = move || {
            let seen = ["export", "lock list"].map(|it| kv.run(it).text());
            stable(&seen.concat()) + &fs::read_to_string(kv.path("dir/k")).unwrap_or_default()
        };
        (ran, state)
    }
}

/// Without the words that differ from run to run: times, revisions, leases and process ids.
fn stable(text: &str) -> String {
    let words = text.split_inclusive([' ', ',', ':', '\n']);
    let is_stable = |word: &&str| word.bytes().filter(u8::is_ascii_digit).count() < 2;
    words.filter(is_stable).collect()
}

fn check(stores: &Stores, command: &str, option: &str, is_offered: bool) {
    let silent = Proxy::start(REDIS.address()).unwrap();
    silent.blackhole();
    let has_scope =
        || listed(&stores.original, command, "Global options:").contains(&"--scope".into());
    let (base, value) = match option {
        "--store" => (String::new(), "sqlite:second.db"),
        "--bucket" => (String::new(), "other"),
        "--scope" => (String::new(), "workflow:w"),
        "--instance" if has_scope() => ("--scope instance".into(), "far"),
        "--instance" => (String::new(), "far"),
        "--credentials" if is_offered => (format!("--store {}", REDIS.url()), "none.json"),
        "--timeout" if is_offered => (format!("--store {}", REDIS.url_via(&silent)), "20ms"),
        "--credentials" | "--timeout" => (String::new(), "1"),
        "--json" => (String::new(), ""),
        _ => panic!("add a value for {option}"),
    };
    let started = Instant::now();
    let (with, state_with) = stores.observe(command, &format!("{base} {option} {value}"));
    let pair = format!("kv {command} {option}: {with:?}");
    let is_refused = with.code == 2 && with.stderr.contains(&format!("does not take {option}"));
    assert_eq!(is_refused, !is_offered, "{pair}");
    let is_honoured = || match option {
        "--credentials" => with.code == 2 && with.stderr.contains(value),
        // The harness sets KV_TIMEOUT to a minute.
        "--timeout" => with.code == 69 && started.elapsed() < Duration::from_secs(60),
        "--json" => !with.lines().is_empty(),
        // Upkeep shows nothing on a healthy bucket, but it fails on a missing one.
        "--store" if command == "maintain" => {
            stores.observe(command, "--store sqlite:none").0.code == 2
        }
        "--bucket" if command == "maintain" => stores.observe(command, "--bucket none").0.code == 2,
        "--store" | "--bucket" if matches!(command, "lock renew" | "lock release") => {
            with.stderr.contains("another store or bucket")
        }
        "--store" | "--bucket" if matches!(command, "checkpoint skip" | "checkpoint reset") => {
            with.stderr.contains("does not exist")
        }
        "--store" if command == "ping" => {
            (stores.observe(command, "--store sqlite:none").0.text()).contains("no bucket")
        }
        "--bucket" if command == "ping" => {
            (stores.observe(command, "--bucket none").0.text()).contains("no bucket")
        }
        "--store" | "--bucket" if command == "serve" => crate::serve::creates_what_is_named(option),
        "--store" if command == "info" => with.text().contains("second.db"),
        _ => {
            let (without, state_without) = stores.observe(command, &base);
            assert_eq!(without.code, 0, "{without:?}");
            assert_ne!(with.code, 2, "{pair}");
            stable(&with.text()) != stable(&without.text()) || state_with() != state_without()
        }
    };
    assert!(is_refused || is_honoured(), "{pair}");
}

#[test]
fn each_global_option_changes_what_a_command_does_or_is_refused_and_left_out_of_its_help() {
    let stores = &Stores::new();
    let options = &listed(&stores.original, "", "Global options:");
    let commands = commands(&stores.original, "");
    assert!(
        options.len() >= 7 && commands.len() >= 23,
        "{options:?} {commands:?}"
    );
    thread::scope(|scope| {
        for commands in commands.chunks(6) {
            scope.spawn(move || {
                for command in commands {
                    let offered = listed(&stores.original, command, "Global options:");
                    for option in options {
                        check(stores, command, option, offered.contains(option));
                    }
                }
            });
        }
    });
}

#[test]
fn an_option_that_another_one_would_make_idle_is_refused() {
    let kv = Kv::new();
    for (command, cause) in [
        ("get k --instance far", "--scope instance"),
        ("get k --credentials secret.json", "--store"),
        ("list --all-scopes --scope workflow:w", "--all-scopes"),
        ("watch --all-scopes --scope cluster", "--all-scopes"),
        ("list --count --values", "--values"),
        ("sync . --prefix p/ --allow-empty", "--prune"),
        ("watch --checkpoint c --snapshot", "--snapshot"),
        ("sync . --prefix p/ --exit-code", "--dry-run"),
        ("pull . --prefix p/ --no-ignore", "--prune"),
        ("lock list --all-namespaces --namespace n", "not both"),
        ("lock check job --owner me --instance far", "--owner"),
    ] {
        kv.run(command).fails(2, &[cause]);
    }
    let session = kv.with("KV_SCOPE", "workflow:w").with("KV_INSTANCE", "far");
    session
        .with("KV_CREDENTIALS", "secret.json")
        .ok("lock check job");
}
