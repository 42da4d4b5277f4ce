//! `get`, `put`, `incr`, `touch`, `delete`, `list`, `clear`, `info` and `maintain`.

use crate::harness::{Kv, columns, until};
use kv_core::Timestamp;
use serde_json::{Value, json};

#[test]
fn a_value_comes_back_byte_for_byte_on_every_backend() {
    for kv in Kv::on_each_backend() {
        let bytes = b"\xef\xbb\xbf\x00\xff\x1b line\r\n";
        assert_eq!(kv.feed("put raw", bytes).exits(0).stdout, b"");
        assert_eq!(kv.run("get raw").exits(0).stdout, bytes);
        let raw = kv.json(0, "get raw");
        assert_eq!(raw["value_base64"], "77u/AP8bIGxpbmUNCg==");
        assert_eq!(raw.get("value"), None);

        let revision = kv.json(0, "put a:*>{é} -5")["revision"].clone();
        let expected = json!({
            "key": "a:*>{é}", "found": true, "value": "-5", "revision": revision, "expires_at": null
        });
        assert_eq!(kv.json(0, "get a:*>{é}"), expected);
    }
}

#[test]
fn an_empty_value_is_found_and_an_absent_key_is_a_plain_no() {
    let kv = Kv::new();
    kv.ok(["put", "empty", ""]);
    assert_eq!(kv.ok("get empty"), "");
    assert_eq!(kv.run("get none").fails(1, &["not found"]).stdout, b"");
    let expected = json!({
        "key": "none", "found": false, "value": null, "revision": null, "expires_at": null
    });
    assert_eq!(kv.json(1, "get none"), expected);
    assert_eq!(
        kv.json(1, "touch none --ttl 1h"),
        json!({"key": "none", "found": false})
    );
    assert_eq!(
        kv.json(0, "delete none"),
        json!({"key": "none", "deleted": false})
    );
}

#[test]
fn a_failed_condition_exits_1_with_the_current_entry() {
    let kv = Kv::new();
    let first = kv.json(0, "put k one --if-absent")["revision"].clone();
    let expected = json!({"key": "k", "applied": false, "revision": first, "value": "one"});
    assert_eq!(kv.json(1, "put k two --if-absent"), expected);

    let second = kv.json(0, &format!("put k two --if-revision {first}"));
    assert_eq!(second["applied"], true);
    assert_eq!(
        kv.json(1, &format!("put k three --if-revision {first}"))["value"],
        "two"
    );
    assert_eq!(
        kv.json(1, &format!("delete k --if-revision {first}"))["deleted"],
        false
    );

    let delete = format!("delete k --if-revision {}", second["revision"]);
    assert_eq!(kv.json(0, &delete), json!({"key": "k", "deleted": true}));
    kv.run(delete).fails(1, &["does not exist"]);
}

#[test]
fn each_ttl_option_sets_keeps_or_clears_the_deadline() {
    let kv = Kv::new();
    let deadline_after = |command: &str| {
        kv.ok(command);
        let deadline = kv.json(0, "get k")["expires_at"].clone();
        serde_json::from_value::<Option<Timestamp>>(deadline).unwrap()
    };
    let hour = deadline_after("put k 1 --ttl-if-new 1h");
    assert!(hour.is_some());
    for keeps in [
        "put k 2 --keep-ttl",
        "put k 3 --ttl-if-new 9h",
        "incr k",
        "incr k --ttl-if-new 9h",
    ] {
        assert_eq!(deadline_after(keeps), hour, "{keeps}");
    }
    let mut latest = hour;
    for extends in ["incr k --ttl 2h", "touch k --ttl 3h", "put k 4 --ttl 14400"] {
        let deadline = deadline_after(extends);
        assert!(deadline > latest, "{extends}");
        latest = deadline;
    }
    assert_eq!(deadline_after("put k 5"), None);
    kv.ok("touch k --ttl 1h");
    assert_eq!(deadline_after("touch k --no-ttl"), None);

    kv.ok("touch k --ttl 20ms");
    until("the key to expire", || kv.run("get k").code == 1);
}

#[test]
fn a_counter_spans_i64_and_refuses_text_and_overflow() {
    let kv = Kv::new();
    assert_eq!(kv.ok("incr n"), "1\n");
    assert_eq!(kv.ok("incr n --by -3"), "-2\n");
    let top = kv.json(0, &format!("incr top --by {}", i64::MAX));
    assert_eq!(top["count"], i64::MAX);
    assert_eq!(top["revision"], kv.json(0, "get top")["revision"]);
    kv.run("incr top").exits(2);

    kv.ok("put word abc");
    kv.run("incr word").fails(2, &["integer"]);
    assert_eq!(kv.ok("get word"), "abc");
}

#[test]
fn listing_covers_a_prefix_a_scope_or_every_scope() {
    let kv = Kv::new().with("KV_INSTANCE", "node-1");
    for put in [
        "b.2 two",
        "b.1 one",
        "c three",
        "b.3 four --scope instance",
        "b.4 five --scope namespace:mine",
    ] {
        kv.ok(format!("put {put}"));
    }
    assert_eq!(kv.ok("list"), "b.1\nb.2\nc\n");
    assert_eq!(kv.ok("list b. --values"), "b.1\tone\nb.2\ttwo\n");
    assert_eq!(kv.ok("--scope instance:node-1 list"), "b.3\n");
    assert_eq!(kv.ok("list b.3 --all-scopes"), "instance:node-1\tb.3\n");
    assert_eq!(kv.ok("list b.4 --all-scopes"), "");

    let revision = kv.json(0, "get c")["revision"].clone();
    let expected =
        json!({"scope": "cluster", "key": "c", "revision": revision, "expires_at": null});
    assert_eq!(kv.json(0, "list c"), expected);
    let lines = kv.run("list b. --values --json").lines();
    assert_eq!(
        columns(&lines, &["key", "value"]),
        json!([["b.1", "one"], ["b.2", "two"]])
    );
}

#[test]
fn clearing_the_whole_cluster_scope_needs_a_yes() {
    let kv = Kv::new();
    for put in ["a.1 x", "a.2 x", "b x", "c x --scope workflow:w"] {
        kv.ok(format!("put {put}"));
    }
    kv.run("clear").fails(2, &["--yes"]);
    kv.run(["clear", ""]).fails(2, &["--yes"]);
    assert_eq!(kv.json(0, "clear a."), json!({"deleted": 2}));
    assert_eq!(
        kv.json(0, "clear --scope workflow:w"),
        json!({"deleted": 1})
    );
    assert_eq!(kv.ok("clear --yes"), "deleted 1 key\n");
    assert_eq!(kv.ok("list --all-scopes"), "");
}

#[test]
fn info_and_maintain_report_on_every_backend() {
    for (kv, backend) in Kv::on_each_backend()
        .iter()
        .zip(["sqlite", "redis", "nats"])
    {
        kv.ok("put k v");
        let info = kv.json(0, "info");
        assert_eq!(info["backend"], backend);
        assert_eq!(info["limits"]["value_bytes"], 1_000_000);
        let text = kv.ok("info");
        assert!(
            text.contains(info["server_version"].as_str().unwrap()),
            "{text}"
        );
        for warning in info["warnings"].as_array().unwrap() {
            assert!(text.contains(warning.as_str().unwrap()), "{text}");
        }
        assert_eq!(kv.json(0, "maintain")["upgraded"], Value::Bool(false));
    }
}

#[test]
fn a_listing_comes_in_pages_from_either_end_and_can_be_counted_on_every_backend() {
    for kv in Kv::on_each_backend() {
        for key in ["a", "job.1", "job.2", "job.3", "z"] {
            kv.ok(["put", key, "v"]);
        }
        for (options, expected) in [
            ("--limit 2", "job.1\njob.2\n"),
            ("--after job.2 --values", "job.3\tv\n"),
            ("--after job.3 --reverse --limit 1", "job.2\n"),
            ("--after job.1 --count", "2\n"),
            ("--count --json", "{\"count\":3}\n"),
            ("--limit 0", ""),
        ] {
            assert_eq!(kv.ok(format!("list job. {options}")), expected, "{options}");
        }
    }
}
