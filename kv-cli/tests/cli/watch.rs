use crate::harness::{Kv, Running, columns};
use serde_json::json;

fn watching(kv: &Kv, options: &str) -> Running {
    let watch = kv.spawn(format!("watch {options}"));
    watch.stderr.await_text("watching");
    watch
}

fn cursor_now(kv: &Kv) -> String {
    let announced = kv.run("watch --count 0").exits(0).stderr;
    announced.split_whitespace().last().unwrap().to_owned()
}

#[test]
fn another_process_s_writes_arrive_at_once_and_a_cursor_resumes_on_every_backend() {
    for kv in Kv::on_each_backend() {
        let watch = watching(&kv, "a. --json --count 5");
        kv.ok("put a.k one");
        watch.stdout.await_text("one");
        kv.ok("put elsewhere x");
        kv.feed("put a.k", b"\xff").exits(0);
        kv.ok("delete a.k");
        kv.ok("put a.k brief --ttl 20ms");

        let events = watch.finish().exits(0).lines();
        let names = [
            "kind",
            "value",
            "value_base64",
            "old_value",
            "old_value_base64",
        ];
        let expected = json!([
            ["added", "one", null, null, null],
            ["updated", null, "/w==", "one", null],
            ["deleted", null, null, null, "/w=="],
            ["added", "brief", null, null, null],
            ["expired", null, null, "brief", null],
        ]);
        assert_eq!(columns(&events, &names), expected);

        let cursor = events[1]["cursor"].as_str().unwrap();
        let resumed = kv.run(format!("watch a. --json --count 3 --from {cursor}"));
        assert_eq!(
            columns(&resumed.exits(0).lines(), &["revision"]),
            columns(&events[2..], &["revision"])
        );
    }
}

#[test]
fn a_snapshot_comes_before_the_changes_of_the_chosen_kinds() {
    let kv = Kv::new();
    kv.ok("put k old --scope workflow:w");
    let watch = watching(
        &kv,
        "--snapshot --all-scopes --kind Deleted,expired --count 2",
    );
    watch.stdout.await_text("old");
    kv.ok("put k new");
    kv.ok("delete k");
    let expected = "current\tworkflow:w\tk\told\ndeleted\tcluster\tk\n";
    assert_eq!(watch.finish().exits(0).text(), expected);
}

#[test]
fn a_snapshot_with_a_cursor_is_followed_by_every_event_after_the_cursor() {
    let kv = Kv::new();
    kv.ok("put old 1");
    let cursor = cursor_now(&kv);
    kv.ok("put gone 2");
    kv.ok("delete gone");
    let expected = "current\tcluster\told\t1\nadded\tcluster\tgone\t2\ndeleted\tcluster\tgone\n";
    let watch = format!("watch --snapshot --from {cursor} --count 3");
    assert_eq!(kv.ok(watch), expected);
}

#[test]
fn a_cursor_from_another_store_exits_74_and_creates_no_bucket() {
    let (cursor, kv) = (cursor_now(&Kv::new()), Kv::new());
    kv.ok("put k v");
    let resume = |bucket| kv.run(["watch", "--from", &cursor, "--bucket", bucket]);
    resume("kv").fails(74, &["--snapshot"]);
    resume("typo").fails(74, &["no bucket \"typo\"", "--snapshot"]);
    assert_eq!(kv.ok("buckets"), "kv\n");
}

#[test]
fn a_watch_ends_when_its_reader_does_without_another_event() {
    let kv = Kv::new();
    kv.ok("put k v");
    let ran = kv.shell("kv watch --snapshot | head -1").exits(0);
    assert_eq!(ran.text(), "current\tcluster\tk\tv\n");
    assert_eq!(ran.stderr.lines().count(), 1, "{ran:?}");
}

#[test]
fn a_checkpoint_passes_what_was_printed_and_a_transaction_only_whole() {
    let kv = Kv::new();
    let stopped = watching(&kv, "--checkpoint c");
    stopped.signal(rustix::process::Signal::TERM);
    stopped.finish().exits(143);
    let put = |key| json!({"op": "put", "key": key, "value": "v"});
    kv.feed("txn", json!({"writes": [put("a"), put("b")]}).to_string())
        .exits(0);
    kv.ok("put c v");
    kv.shell("kv watch --checkpoint c > /dev/full").exits(2);
    for expected in [json!([["a", false], ["b", true]]), json!([["c", true]])] {
        let lines = kv
            .run("watch --checkpoint c --count 1 --json")
            .exits(0)
            .lines();
        assert_eq!(columns(&lines, &["key", "ends_commit"]), expected);
    }

    let replaced = watching(&kv, "--checkpoint c");
    kv.ok("watch --checkpoint c --count 0");
    kv.ok("put d v");
    replaced.finish().fails(1, &["took it over"]);
}
