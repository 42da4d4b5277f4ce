//! Finding out what a store holds, and keeping it in order.

use crate::harness::{Kv, NATS, REDIS, columns};
use kv_testbed::Proxy;
use serde_json::json;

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
fn a_damaged_checkpoint_is_named_and_hides_no_other() {
    let kv = Kv::new();
    kv.ok("put bad junk --scope namespace:kv.checkpoints");
    kv.ok("watch --checkpoint good --count 0");
    assert_eq!(
        kv.run("checkpoint list").fails(69, &["bad"]).text(),
        "good: up to date\n"
    );
}
