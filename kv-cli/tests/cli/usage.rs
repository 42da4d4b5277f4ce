//! Global options, wrong input, stores that fail, and pipes.

use crate::harness::{Kv, NATS, REDIS};
use kv_testbed::{Nats, Proxy, Redis};
use serde_json::json;
use std::fs;
use std::os::unix::fs::PermissionsExt;

#[test]
fn the_default_store_is_a_private_file_in_the_data_directory() {
    let kv = Kv::new();
    let data = kv.path("da%41ta? @é");
    let kv = kv.with("XDG_DATA_HOME", data.to_str().unwrap());
    kv.ok("put k v");
    let mode = |name| fs::metadata(data.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("kv"), mode("kv/store.db")), (0o700, 0o600));
}

#[test]
fn a_flag_before_or_after_the_command_beats_its_variable() {
    let kv = Kv::new()
        .with("KV_STORE", "sqlite:one.db")
        .with("KV_SCOPE", "workflow:w");
    kv.ok("put k variable");
    kv.ok("--store sqlite:two.db --scope cluster put k before");
    kv.ok("put k after --bucket other");
    assert_eq!(
        kv.ok("get k --scope workflow:w --store sqlite:one.db"),
        "variable"
    );
    assert_eq!(
        kv.ok("get k --store sqlite:two.db --scope cluster"),
        "before"
    );
    assert_eq!(kv.with("KV_BUCKET", "other").ok("get k"), "after");

    let wrong = kv.with("KV_SCOPE", "workflow:").with("KV_CREDENTIALS", "");
    wrong
        .run(format!(
            "--scope cluster get k --store {} --credentials none.json",
            REDIS.url()
        ))
        .fails(2, &["none.json"]);
    wrong
        .run("get k --scope cluster")
        .fails(2, &["KV_CREDENTIALS"]);
}

#[test]
fn wrong_input_names_its_field_and_touches_nothing() {
    let kv = Kv::new();
    let long_key = format!("get {}", "k".repeat(513));
    for (command, causes) in [
        ("put k v --ttl soon", ["--ttl", "not a duration"]),
        ("put k v --ttl -5s", ["--ttl", "not a duration"]),
        ("lock run job -w -1 -- true", ["--wait", "-1"]),
        ("watch --count -1", ["--count", "-1"]),
        ("put k v --ttl 0", ["--ttl", "above zero"]),
        ("put k v --ttl 1s --keep-ttl", ["--ttl", "--keep-ttl"]),
        (
            "put k v --if-absent --if-revision 1",
            ["--if-absent", "--if-revision"],
        ),
        ("put k v --if-revision x", ["--if-revision", "whole number"]),
        ("put k v --scope flow:1", ["--scope", "workflow:ID"]),
        ("put k v --scope workflow", ["--scope", "needs an id"]),
        ("put k v --bucket a.b", ["--bucket", "not a bucket name"]),
        ("put k v --timeout 0", ["--timeout", "above zero"]),
        ("put k v --store ftp://host", ["--store", "\"ftp\""]),
        (
            "put k v --store sqlite:a.db?shard=2",
            ["--store", "\"shard\""],
        ),
        ("put k v --tll 1s", ["--tll", "--ttl"]),
        ("touch k", ["--ttl", "--no-ttl"]),
        ("incr k --by 1.5", ["--by", "1.5"]),
        ("watch --kind changed", ["--kind", "updated"]),
        ("watch --from 17", ["--from", "not a cursor"]),
        ("gett k", ["gett", "'get'"]),
        (&long_key, ["KEY", "512"]),
    ] {
        assert_eq!(kv.run(command).fails(2, &causes).stdout, b"", "{command}");
    }
    kv.run(["put", "", "v"]).fails(2, &["empty"]);
    kv.with("KV_STORE", "")
        .run("put k v")
        .fails(2, &["KV_STORE"]);
    kv.with("KV_SCOPE", "all")
        .run("put k v")
        .fails(2, &["KV_SCOPE"]);
    kv.shell("kv put k < /dev/zero")
        .fails(2, &["stdin", "1000000"]);
    assert_eq!(fs::read_dir(kv.path("")).unwrap().count(), 0);
}

#[test]
fn errors_and_help_show_no_secret_and_no_escape_sequence() {
    let redis = Redis::builder().password("right").start().unwrap();
    let kv = Kv::on(format!("redis://:hunter2@{}", redis.address()));
    let refused = kv.run("get k").fails(69, &["KV_STORE"]);
    let help = kv.ok("--help") + &kv.ok("get --help");
    assert!(
        help.contains("Examples:") && help.contains("KV_STORE"),
        "{help}"
    );
    assert!(!(help + &refused.stderr).contains("hunter2"));

    let kv = Kv::new();
    for misplaced in ["", "get k", "get k --bucket", "lock renew", "lock run x"] {
        let command = format!("{misplaced} redis://:hunter2@{}", redis.address());
        let refused = kv.run(command.trim()).fails(2, &["'redis://…'"]);
        assert!(!refused.stderr.contains("hunter2"), "{refused:?}");
    }
    let json = r#"{"password":"hunter2"}"#;
    let redis = REDIS.url();
    kv.write("flow.yaml", "- kv_storage: {name: t, key: k}");
    for misplaced in [
        "",
        "get k",
        "run",
        "run flow.yaml --event",
        "sync --prefix p",
        &format!("get k --store {redis} --credentials"),
    ] {
        let refused = kv.run(format!("{misplaced} {json}")).fails(2, &[]);
        assert!(!refused.stderr.contains("hunter2"), "{refused:?}");
    }
    let refused = kv
        .run(format!("get k --store {redis}?hunter2"))
        .fails(2, &["--store"]);
    assert!(!refused.stderr.contains("hunter2"), "{refused:?}");
    for command in [
        "get \x1b[2J",
        "\x1b[2J",
        "get k --scope \x1b[2J",
        "sync \x1b[2J --prefix p",
        "run \x1b[2J",
    ] {
        let ran = kv.run(command);
        assert!(ran.code > 0 && !ran.stderr.contains('\x1b'), "{ran:?}");
    }
}

#[test]
fn a_credentials_file_opens_redis_and_nats() {
    let redis = Redis::builder().password("sesame").start().unwrap();
    let nats = Nats::builder().nkey().start().unwrap();
    let operated = Nats::builder().operator().start().unwrap();
    let creds = fs::read_to_string(operated.credentials_file().unwrap()).unwrap();
    let password = json!({"password": "sesame"});
    let seed = json!({"nkey": {"seed": nats.nkey_seed()}});
    for (url, credentials) in [
        (
            format!("redis://{}", redis.address()),
            format!("{password:#}"),
        ),
        (nats.url(), format!("{seed:#}")),
        (operated.url(), creds),
    ] {
        let kv = Kv::on(url);
        let saved_on_windows = format!("\u{feff}{credentials}\n").replace('\n', "\r\n");
        kv.write("secret", saved_on_windows);
        assert_eq!(kv.ok("incr n --credentials secret"), "1\n");
        kv.run("incr n").fails(69, &[]);
        kv.run("incr n --credentials none.json")
            .fails(2, &["none.json"]);
    }
}

#[test]
fn a_store_that_is_down_exits_69() {
    let (redis, nats) = (
        Proxy::start(REDIS.address()).unwrap(),
        Proxy::start(NATS.address()).unwrap(),
    );
    redis.refuse();
    nats.refuse();
    for url in [REDIS.url_via(&redis), NATS.url_via(&nats)] {
        let kv = Kv::on(url).with("KV_TIMEOUT", "300ms");
        kv.run("put k v").fails(69, &["KV_STORE"]);
        kv.run("lock run job -- touch started").fails(69, &[]);
        assert!(!kv.path("started").exists());
    }
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    let kv = Kv::new();
    kv.feed("put large", vec![b'x'; 900_000]).exits(0);
    for command in [
        "get large",
        "list --values",
        "export",
        "completions bash",
        "--help",
    ] {
        let ran = kv.shell(&format!("kv {command} | head -c 1")).exits(0);
        assert_eq!(
            (ran.stdout.len(), ran.stderr.as_str()),
            (1, ""),
            "{command}"
        );
    }
    kv.shell("kv export > /dev/full").fails(2, &["stdout"]);
    kv.shell("kv incr n > /dev/full").fails(2, &["stdout"]);
}

#[test]
fn bash_completes_a_subcommand() {
    let script = "source <(kv completions bash); COMP_WORDS=(kv lock ren); COMP_CWORD=2
        _kv kv ren lock; echo ${COMPREPLY[@]}";
    assert_eq!(Kv::new().shell(script).exits(0).text(), "renew\n");
}

#[test]
fn an_error_is_short_however_long_the_input() {
    let (kv, long) = (Kv::new(), "x".repeat(100_000));
    let commands = [
        "",
        "get k",
        "put k v --ttl",
        "get k --scope",
        "get k --store",
        "run",
        "watch --from",
        "sync --prefix p",
    ];
    let runs = commands.map(|command| kv.run(format!("{command} {long}")));
    let export = format!("{{\"format\":\"kv-export\",\"version\":1}}\n{{\"{long}\":1}}");
    let fed = [
        kv.feed("import", export),
        kv.feed("txn", json!({"reads": long}).to_string()),
    ];
    for ran in runs.into_iter().chain(fed) {
        assert!((1..2500).contains(&ran.stderr.len()), "{:.80}", ran.stderr);
        ran.exits(2);
    }
}

#[test]
fn no_read_creates_a_bucket_and_an_export_of_a_missing_one_fails() {
    for kv in Kv::on_each_backend() {
        kv.write("dir/a", "x");
        kv.run("get k").fails(1, &["not found"]);
        assert_eq!(kv.ok("list") + &kv.ok("list --count"), "0\n");
        assert_eq!(kv.json(0, "info")["exists"], false);
        kv.feed("txn", r#"{"reads": ["k"]}"#).exits(0);
        kv.run("touch k --no-ttl").exits(1);
        kv.run("lock break job").exits(0);
        for command in [
            "sync dir --prefix p --dry-run",
            "delete k",
            "clear p",
            "lock list",
            "lock status job",
            "lock list --all-namespaces",
            "lock check job --test-mode",
            "ping",
            "buckets",
            "scopes",
            "history k",
            "checkpoint list",
        ] {
            kv.ok(command);
        }
        let export = "{\"format\":\"kv-export\",\"version\":1}\n{\"end\":true}";
        kv.feed("import --dry-run", export).exits(0);
        kv.run("wait k --wait 0").exits(1);
        kv.run("pull dir --prefix p").fails(2, &["no bucket"]);
        kv.run("maintain").fails(2, &["no bucket"]);
        let export = kv.run("export").fails(2, &["no bucket"]);
        assert_eq!(export.stdout, b"");
        assert!(!kv.path(".local").exists());

        kv.ok("put k v");
        assert_eq!(kv.json(0, "info")["exists"], true);
        for _ in 0..2 {
            kv.run("export --bucket prodd").fails(2, &["\"prodd\""]);
        }
    }
}
