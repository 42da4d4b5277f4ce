//! Finding out what a store holds, and keeping it in order.

use crate::harness::{Kv, NATS, REDIS, columns, until};
use kv_testbed::{Nats, Proxy, Redis};
use serde_json::json;

#[test]
fn buckets_are_listed_until_they_are_destroyed_on_every_backend() {
    // Other tests make buckets on the shared servers.
    let (redis, nats) = (Redis::start().unwrap(), Nats::start().unwrap());
    for url in ["sqlite:a.db".to_owned(), redis.url(), nats.url()] {
        let kv = Kv::new().with("KV_STORE", url);
        assert_eq!(kv.ok("buckets"), "");
        kv.ok("put k v --bucket two --scope workflow:w");
        kv.ok("put k v --bucket one");
        let listed = kv.run("buckets --json").exits(0).lines();
        assert_eq!(listed, [json!({"bucket": "one"}), json!({"bucket": "two"})]);

        kv.run("destroy --bucket two")
            .fails(2, &["\"two\"", "--yes"]);
        kv.run("destroy --bucket tow --yes")
            .fails(2, &["no bucket"]);
        let destroyed = kv.json(0, "destroy --bucket two --yes");
        assert_eq!(destroyed, json!({"bucket": "two", "destroyed": true}));
        assert_eq!(kv.ok("buckets") + &kv.ok("get k --bucket one"), "one\nv");
    }
}

#[test]
fn scopes_are_those_with_entries_but_for_locks_on_every_backend() {
    for kv in Kv::on_each_backend() {
        for scope in ["cluster", "workflow:w", "execution:gone", "namespace:mine"] {
            kv.ok(format!("put k v --scope {scope}"));
        }
        kv.ok("put l v --scope workflow:w");
        kv.ok("delete k --scope execution:gone");
        kv.ok("lock check job");
        let scopes = columns(&kv.run("scopes --json").exits(0).lines(), &["scope"]);
        assert_eq!(
            scopes,
            json!([["workflow:w"], ["cluster"], ["namespace:mine"]])
        );
    }
}

#[test]
fn a_ping_fails_while_the_server_refuses() {
    let (to_redis, to_nats) = (REDIS.address(), NATS.address());
    let proxies = [to_redis, to_nats].map(|server| Proxy::start(server).unwrap());
    let urls = [REDIS.url_via(&proxies[0]), NATS.url_via(&proxies[1])];
    for (proxy, url) in proxies.iter().zip(urls) {
        let kv = Kv::on(url);
        let ping = || columns(&[kv.json(0, "ping")], &["ok", "exists"]);
        assert_eq!(ping(), json!([[true, false]]));
        kv.ok("put k v");
        assert_eq!(ping(), json!([[true, true]]));
        proxy.refuse();
        kv.run("ping --timeout 1s").fails(69, &["KV_STORE"]);
    }
}

#[test]
fn a_url_names_the_bucket_and_a_flag_beats_a_variable() {
    let in_url = |bucket| format!("sqlite:a.db?bucket={bucket}");
    let kv = Kv::new().with("KV_STORE", in_url("url"));
    let session = kv.with("KV_BUCKET", "variable");
    let bucket = |kv: &Kv, options: &str| kv.json(0, &format!("info {options}"))["bucket"].clone();
    assert_eq!(bucket(&kv, ""), "url");
    assert_eq!(bucket(&kv, "--bucket kv"), "kv");
    assert_eq!(bucket(&session, &format!("--store {}", in_url("kv"))), "kv");
    assert_eq!(bucket(&session, "--store sqlite:a.db"), "variable");
    assert_eq!(bucket(&kv.with("KV_BUCKET", "url"), ""), "url");
    session.run("put k v").fails(2, &["KV_STORE", "KV_BUCKET"]);
    kv.run(format!("put k v --store {} --bucket b", in_url("a")))
        .fails(2, &["--store", "--bucket"]);
    kv.run(format!("put k v --store {}", in_url("a.b")))
        .fails(2, &["not a bucket name"]);
    kv.run("export").fails(2, &["no bucket \"url\""]);

    kv.write("flow.yaml", "- kv_storage: {name: a, operation: incrementValue, scope: CLUSTER, key: k}\n- nats_kv_store: {name: b, operation: put, bucket: own, key: k, content: v}");
    kv.ok("run flow.yaml");
    assert_eq!(kv.ok("buckets"), "own\nurl\n");
}

#[test]
fn a_wait_ends_with_that_exact_key_even_in_a_bucket_that_comes_later_on_every_backend() {
    for kv in Kv::on_each_backend() {
        let early = kv.spawn("wait ready --json");
        assert_eq!(
            kv.json(1, "wait ready --wait 50ms"),
            kv.json(1, "get ready")
        );
        assert_eq!(kv.json(0, "info")["exists"], false);
        kv.ok("put ready.not x");
        let late = kv.spawn("wait ready");
        kv.run("wait ready -w 50ms").fails(1, &["not found"]);
        kv.feed("put ready", b"\xffgo").exits(0);
        assert_eq!(early.finish().exits(0).lines(), [kv.json(0, "get ready")]);
        assert_eq!(late.finish().exits(0).stdout, b"\xffgo");
        assert_eq!(kv.run("wait ready --wait 0").exits(0).stdout, b"\xffgo");
    }
}

#[test]
fn a_wait_for_a_missing_bucket_ends_when_the_store_refuses() {
    let proxy = Proxy::start(REDIS.address()).unwrap();
    let kv = Kv::on(REDIS.url_via(&proxy));
    kv.write("user.json", r#"{"username": "default", "password": "any"}"#);
    let waiting = kv.spawn("wait k --credentials user.json");
    until("a second look", || proxy.total_connections() > 2);
    kv.write("next.json", r#"{"username": "revoked", "password": "any"}"#);
    std::fs::rename(kv.path("next.json"), kv.path("user.json")).unwrap();
    waiting.finish().fails(69, &["authentication"]);
}

#[test]
fn a_history_is_what_a_watch_printed_until_it_is_dropped_on_every_backend() {
    for kv in Kv::on_each_backend() {
        let watch = kv.spawn("watch k --json --count 4");
        watch.stderr.await_text("watching");
        for command in ["put k secret", "delete k", "put k new", "put kk other"] {
            kv.ok(command);
        }
        let watched = watch.finish().exits(0).lines();
        let fields = [
            "kind",
            "key",
            "value",
            "old_value",
            "revision",
            "ends_commit",
        ];
        let history = kv.run("history k --json").exits(0).lines();
        assert_eq!(columns(&history, &fields), columns(&watched[..3], &fields));

        kv.ok("maintain --drop-history");
        assert_eq!(kv.ok("history k") + &kv.ok("get k"), "new");
        let cursor = watched[0]["cursor"].as_str().unwrap();
        kv.run(format!("watch --from {cursor}")).exits(74);
        kv.shell("grep -rq secret .").exits(1);
    }
}

#[test]
fn new_bounds_are_shown_by_info_and_the_one_not_given_stays_on_every_backend() {
    for kv in Kv::on_each_backend() {
        kv.ok("put k v");
        let bounds = || {
            columns(
                &[kv.json(0, "info")["limits"].clone()],
                &["history_events", "history_bytes"],
            )
        };
        kv.ok("maintain --max-bytes 2MiB");
        assert_eq!(bounds(), json!([[100_000, 2 << 20]]));
        kv.ok("maintain --max-events 7");
        assert_eq!(bounds(), json!([[7, 2 << 20]]));
    }
    for bad in [
        "--max-events 0",
        "--max-bytes 0",
        "--max-bytes 1.5GB",
        "--max-bytes 5M",
        "--max-bytes 99999999999GiB",
    ] {
        Kv::new()
            .run(format!("maintain {bad}"))
            .fails(2, &[&bad[..11]]);
    }
}

#[test]
fn a_checkpoint_shows_its_lag_and_is_moved_past_one_event_or_all_on_every_backend() {
    for kv in Kv::on_each_backend() {
        kv.ok("watch job. --checkpoint mailer --count 0");
        for key in ["other", "job.1", "job.2", "job.3"] {
            kv.ok(format!("put {key} v"));
        }
        let lag = || {
            columns(
                &[kv.json(0, "checkpoint list")],
                &["name", "lost", "lag_events"],
            )
        };
        assert_eq!(lag(), json!([["mailer", false, 3]]));
        assert_eq!(kv.json(0, "checkpoint skip mailer")["key"], "job.1");
        assert_eq!(
            kv.json(0, "watch job. --checkpoint mailer --count 1")["key"],
            "job.2"
        );

        kv.ok("maintain --drop-history");
        assert_eq!(lag(), json!([["mailer", true, null]]));
        for command in ["checkpoint skip", "watch job. --checkpoint"] {
            kv.run(format!("{command} mailer"))
                .fails(74, &["kv checkpoint reset"]);
        }
        kv.ok("checkpoint reset mailer");
        assert_eq!(kv.ok("checkpoint list"), "mailer: up to date\n");
        kv.run("checkpoint skip mailer").fails(1, &["up to date"]);
        kv.run("checkpoint reset mailr").fails(2, &["mailr"]);
    }
}

#[test]
fn a_damaged_checkpoint_is_named_and_hides_no_other() {
    let kv = Kv::new();
    kv.ok("put bad junk --scope namespace:kv.checkpoints");
    kv.ok("watch --checkpoint good --count 0");
    assert_eq!(
        kv.run("checkpoint list").fails(69, &["bad"]).text(),
        "good: up to date\n"
    );
}
