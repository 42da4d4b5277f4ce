//! `export` and `import`.

use crate::harness::{Kv, NATS, REDIS, columns, until};
use kv_testbed::Proxy;
use serde_json::{Value, json};

/// An export that the first release wrote. Every later one must read it.
const VERSION_1: &str = include_str!("export-v1.jsonl");
const HEADER: &str = r#"{"format":"kv-export","version":1}"#;
const END: &str = r#"{"end":true}"#;

/// The lines after the header.
fn sorted(export: &str) -> Vec<&str> {
    let mut lines: Vec<_> = export.lines().skip(1).collect();
    lines.sort_unstable();
    lines
}

fn entry(key: &str) -> String {
    json!({"scope": "cluster", "key": key, "value": "v"}).to_string()
}

#[test]
fn a_pipe_moves_every_scope_and_deadline_between_any_two_backends() {
    let sqlite = "sqlite:target.db".to_owned();
    for (from, source) in Kv::on_each_backend().iter().enumerate() {
        assert_eq!(
            source.feed("import --json", VERSION_1).exits(0).lines()[0]["imported"],
            8
        );
        for target in [&sqlite, &REDIS.url(), &NATS.url()] {
            let target = format!("--store {target} --bucket from-{from}");
            let moved = source.shell(&format!("kv export | kv import {target}"));
            assert_eq!(moved.exits(0).text(), "imported 8 entries\n");
            assert_eq!(
                sorted(&source.ok(format!("export {target}"))),
                sorted(VERSION_1)
            );
        }
    }
}

#[tokio::test]
async fn a_value_past_the_default_limit_comes_back_from_an_export() {
    // Each of its bytes takes six in the export.
    let (kv, large) = (Kv::new(), vec![0; 1_500_000]);
    let source = kv_sqlite::Builder::from_path(kv.path("source.db"))
        .options(kv_core::Options::new().max_value_bytes(large.len()));
    let source = source.open().await.unwrap();
    source.cluster().put("large", large.clone()).await.unwrap();
    kv.shell("kv export --store sqlite:source.db | kv import")
        .exits(0);
    assert!(kv.run("get large").stdout == large);
}

#[test]
fn imported_entries_are_what_the_other_commands_see() {
    let kv = Kv::new();
    kv.feed("import", VERSION_1).exits(0);
    assert_eq!(kv.run("get binary").stdout, b"\x00\xff");
    assert_eq!(kv.ok("incr runs --scope workflow:orders"), "42\n");
    assert_eq!(kv.ok("get load --scope instance --instance node-2"), "high");
    let cursor = kv.json(0, "get cursor --scope execution:4711");
    assert_eq!(cursor["expires_at"], "2120-01-02T03:04:05.678901Z");
}

#[test]
fn locks_stay_behind_and_do_not_make_a_target_count_as_used() {
    let kv = Kv::new();
    kv.ok("lock check job");
    let export = kv.ok("export");
    assert_eq!(sorted(&export), [r#"{"end":true,"entries":0}"#]);
    kv.feed("import", VERSION_1).exits(0);
    kv.run("lock check job").exits(75);
}

#[test]
fn a_fenced_value_loses_its_stamp() {
    let kv = Kv::new();
    kv.ok(["put", "report", "kv-fence/1 4711\ntext"]);
    assert_eq!(kv.run("export").lines()[1]["value"], "kv-fence/1 0\ntext");
}

#[test]
fn a_used_target_needs_overwrite_and_keeps_its_other_keys() {
    let kv = Kv::new();
    kv.ok("put runs 7 --scope workflow:orders");
    kv.ok("put own 1 --scope workflow:orders");
    kv.feed("import", VERSION_1)
        .fails(2, &["not empty", "--overwrite"]);
    assert_eq!(kv.ok("list"), "");
    kv.feed("import --overwrite", VERSION_1).exits(0);
    assert_eq!(
        kv.ok("list --values --scope workflow:orders"),
        "own\t1\nruns\t41\n"
    );
}

#[test]
fn a_damaged_line_is_named_and_everything_before_it_is_imported() {
    let good: Vec<_> = (0..200).map(|n| entry(&format!("k{n:03}"))).collect();
    let good = good.join("\n");
    let with = |fields: &str| format!(r#"{{"scope":"cluster","key":"bad",{fields}}}"#);
    for (damage, cause) in [
        (r#"{"scope":"cluster","ke"#.to_owned(), "column 22"),
        (
            with(r#""value":"v","expires":null"#),
            "unknown field `expires`",
        ),
        (with(r#""value":"v","expires_at":"soon""#), "RFC 3339"),
        (
            with(r#""value":"v","expires_at":"9000-01-01T00:00:00Z""#),
            "2170",
        ),
        (with(r#""value":5"#), "expected a string"),
        (with(r#""value_base64":"*""#), "value_base64"),
        (with(r#""expires_at":null"#), "no \"value\""),
        (
            with(&format!(r#""value":"{}""#, "x".repeat(1_000_001))),
            "1000000",
        ),
        (entry(""), "empty"),
        (
            entry("k").replacen('{', r#"{"end":true,"#, 1),
            "\"end\" too",
        ),
        (entry("k").replace("cluster", "planet"), "planet"),
        (
            entry("k").replace("cluster", "namespace:kv.checkpoints"),
            "reserved",
        ),
        (
            r#"{"end":true,"entries":201}"#.to_owned(),
            "the export has 200",
        ),
    ] {
        let kv = Kv::new();
        let ran = kv.feed("import", format!("{HEADER}\n{good}\n{damage}\n{END}\n"));
        ran.fails(2, &["line 202:", cause, "imported 200 entries"]);
        assert_eq!(kv.ok("list").lines().count(), 200, "{cause}");
    }
}

#[test]
fn a_write_without_an_answer_exits_70_and_says_how_far_the_import_got() {
    let proxy = Proxy::start(REDIS.address()).unwrap();
    let kv = Kv::on(REDIS.url());
    let mut import = kv.spawn(format!(
        "import --timeout 3s --store {}",
        REDIS.url_via(&proxy)
    ));
    // A second line for a key has the first one written.
    import.send(format!("{HEADER}\n{0}\n{0}\n", entry("k")));
    until("the first write", || kv.run("get k").code == 0);
    proxy.blackhole();
    import.send(END);
    import.finish().fails(70, &["line ", "imported "]);
}

#[test]
fn an_export_that_is_cut_short_or_runs_on_is_not_taken_for_whole() {
    let start = format!("{HEADER}\n{}\n", entry("k"));
    Kv::new()
        .feed("import", &start)
        .fails(2, &["line 3:", "cut short", "imported 1 entry"]);
    let twice = format!("{start}{END}\n{start}{END}\n");
    Kv::new()
        .feed("import", twice)
        .fails(2, &["line 4:", "after the end"]);
}

#[test]
fn input_that_is_no_export_of_this_version_opens_no_store() {
    let kv = Kv::new();
    let nothing = "nothing was imported";
    kv.feed("import", "").fails(2, &["empty", nothing]);
    kv.feed("import", entry("k"))
        .fails(2, &["line 1:", "kv-export", nothing]);
    kv.feed("import", HEADER.replace('1', "2"))
        .fails(2, &["version 2", "upgrade", nothing]);
    kv.feed("import", b"\xff\xfe{\0")
        .fails(2, &["UTF-8", nothing]);
    kv.shell("kv import < /dev/zero")
        .fails(2, &["too long", nothing]);
    assert!(!kv.path(".local").exists());
}

#[test]
fn an_export_saved_on_windows_imports_the_same() {
    let kv = Kv::new();
    let saved = format!("\u{feff}{}", VERSION_1.replace('\n', " \r\n\r\n"));
    kv.feed("import", saved.trim_end()).exits(0);
    assert_eq!(sorted(&kv.ok("export")), sorted(VERSION_1));
}

#[test]
fn a_deadline_may_have_any_offset_but_needs_one() {
    let utc = "2120-01-02T03:04:05.678901Z";
    for same in [
        "2120-01-02 03:04:05.678901Z",
        "2120-01-02T08:34:05.678901+05:30",
        "2120-01-01T22:04:05.678901-0500",
    ] {
        let kv = Kv::new();
        kv.feed("import", VERSION_1.replace(utc, same)).exits(0);
        assert_eq!(sorted(&kv.ok("export")), sorted(VERSION_1));
    }
    let local = VERSION_1.replace(utc, "2120-01-02T03:04:05");
    Kv::new()
        .feed("import", local)
        .fails(2, &["line 2:", "expires_at"]);
}

#[test]
fn expired_entries_are_skipped_and_the_last_line_for_a_key_wins() {
    let kv = Kv::on(NATS.url());
    let line = |key, value, expires_at: Value| json!({"scope": "cluster", "key": key, "value": value, "expires_at": expires_at});
    let old = line("old", "x", json!("1960-01-01T00:00:00Z"));
    let [first, last] = ["first", "last"].map(|value| line("k", value, Value::Null));
    let ran = kv.feed(
        "import --json",
        format!("{HEADER}\n{old}\n{first}\n{last}\n{END}"),
    );
    assert_eq!(
        columns(&ran.exits(0).lines(), &["imported", "expired"]),
        json!([[2, 1]])
    );
    assert_eq!(kv.ok("list --values"), "k\tlast\n");
}

#[test]
fn an_export_has_the_scope_that_its_flag_names_and_does_not_guess_from_the_variable() {
    let kv = Kv::new();
    kv.feed("import", VERSION_1).exits(0);
    let keys = |kv: &Kv, options: &str| {
        let lines = kv.run(format!("export {options}")).exits(0).lines();
        columns(&lines[1..lines.len() - 1], &["value"])
    };
    let in_workflow = kv.with("KV_SCOPE", "workflow:orders");
    assert_eq!(keys(&kv, "--scope workflow:orders"), json!([["41"]]));
    assert_eq!(
        keys(&in_workflow, "--scope instance --instance node-1"),
        json!([["low"]])
    );
    assert_eq!(keys(&in_workflow, "--all-scopes"), keys(&kv, ""));
    in_workflow
        .run("export")
        .fails(2, &["ambiguous", "--all-scopes"]);
    kv.run("export --all-scopes --scope cluster")
        .fails(2, &["not both"]);
    kv.run("export --scope namespace:kv.checkpoints")
        .fails(2, &["cannot be exported"]);
}

#[test]
fn lock_tokens_keep_rising_through_a_move_to_another_backend() {
    let token = |kv: &Kv| kv.json(0, "lock check job")["token"].as_u64().unwrap();
    let [sqlite, redis, nats] = Kv::on_each_backend();
    let mut last = token(&sqlite);
    for [source, target] in [[&sqlite, &redis], [&redis, &nats], [&nats, &Kv::new()]] {
        let export = source.run("export").exits(0);
        assert!(export.lines()[0]["revision"].as_u64().unwrap() >= last);
        target.feed("import", export.stdout).exits(0);
        let next = token(target);
        assert!(next > last, "{next} after {last}");
        last = next;
    }
}

#[test]
fn an_import_after_which_tokens_would_fall_needs_consent() {
    let kv = Kv::new();
    let from_the_future = json!({"format": "kv-export", "version": 1, "revision": 1_u64 << 52});
    let export = format!("{from_the_future}\n{}\n{END}", entry("k"));
    kv.feed("import", &export)
        .fails(2, &["nothing was imported", "--allow-lower-tokens"]);
    assert_eq!(kv.ok("list"), "");
    kv.feed("import --allow-lower-tokens", &export).exits(0);
    assert_eq!(kv.ok("list"), "k\n");
}
