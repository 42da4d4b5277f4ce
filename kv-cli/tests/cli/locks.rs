//! The lock commands that work with leases, and those that inspect.

use crate::harness::{Kv, columns, until};
use serde_json::json;

fn take(kv: &Kv, arguments: &str) -> String {
    kv.ok(format!("lock check {arguments}")).trim().to_owned()
}

#[test]
fn a_lease_renews_and_releases_from_other_processes_on_every_backend() {
    for kv in Kv::on_each_backend() {
        let idle = kv.json(0, "lock check job --instance node-1");
        assert_eq!(idle["state"], "idle");
        let running = kv.json(75, "lock check job");
        assert_eq!(running["state"], "running");
        assert!(running["owner"].as_str().unwrap().starts_with("node-1:"));
        assert!(running["last_update"].as_str().unwrap().ends_with('Z'));

        let lease = idle["lease"].as_str().unwrap();
        assert_eq!(
            kv.json(0, &format!("lock renew {lease} --ttl 1h")),
            json!({"state": "renewed"})
        );
        let status = kv.json(0, "lock status job");
        assert!(status["expires_at"].as_str() > running["expires_at"].as_str());
        let expected = json!([["job", true, running["owner"], idle["token"], 0]]);
        assert_eq!(
            columns(&[status], &["name", "held", "owner", "token", "waiters"]),
            expected
        );

        assert_eq!(
            kv.json(0, &format!("lock release {lease}")),
            json!({"state": "released"})
        );
        assert_eq!(
            kv.json(0, "lock status job"),
            json!({"name": "job", "namespace": "executions", "held": false, "waiters": 0, "waiting": []})
        );
    }
}

#[test]
fn an_old_lease_is_refused_and_leaves_its_successor_alone() {
    let kv = Kv::new();
    let lease = take(&kv, "job");
    kv.run(format!("lock renew {lease} --ttl 1ms"));
    until("the lock to expire", || {
        kv.json(0, "lock status job")["held"] == false
    });
    let answers = || {
        ["renew", "release"]
            .map(|verb| kv.json(1, &format!("lock {verb} {lease}"))["state"].clone())
    };
    assert_eq!(answers(), ["expired", "expired"]);
    take(&kv, "job");
    assert_eq!(answers(), ["taken", "not_owned"]);
    kv.run("lock check job").fails(75, &["held by"]);
}

#[test]
fn test_mode_neither_takes_nor_heeds_the_lock() {
    let kv = Kv::new();
    let bypassed = json!({"state": "idle", "lease": null, "token": null});
    assert_eq!(kv.json(0, "lock check job --test-mode"), bypassed);
    take(&kv, "job");
    assert_eq!(kv.json(0, "lock check job --test-mode"), bypassed);
}

#[test]
fn listing_and_breaking_keep_to_their_namespace() {
    let kv = Kv::new();
    for arguments in ["b", "a", "c --namespace other"] {
        take(&kv, arguments);
    }
    let names = |command: &str| columns(&kv.run(command).exits(0).lines(), &["name"]);
    assert_eq!(names("lock list --json"), json!([["a"], ["b"]]));
    assert_eq!(names("lock --namespace other list --json"), json!([["c"]]));
    assert_eq!(kv.json(0, "lock break c"), json!({"broken": false}));
    assert_eq!(kv.json(0, "lock break a"), json!({"broken": true}));
    assert_eq!(names("lock list --json"), json!([["b"]]));
}

#[test]
fn a_wrong_name_lease_or_store_is_bad_input() {
    let kv = Kv::new();
    let lease = take(&kv, "job");
    kv.run(["lock", "check", " "]).fails(2, &["blank"]);
    kv.run("lock release nonsense").fails(2, &["not a lease"]);
    kv.run(format!("lock release {lease} --bucket other"))
        .fails(2, &["another store"]);
    kv.run(format!("lock release {lease} --namespace other"))
        .fails(2, &["--namespace"]);
    kv.run("lock check job --store \u{feff}memory:")
        .fails(2, &["memory:"]);
    for command in [
        "check job",
        "status job",
        "list",
        "break job",
        &format!("renew {lease}"),
    ] {
        kv.run(format!("lock {command} --store Memory:"))
            .fails(2, &["memory:"]);
        assert!(
            kv.ok(format!("lock {command} --help"))
                .contains("one user on one machine")
        );
    }
    assert_eq!(
        kv.ok(["lock", "release", &format!("{lease}\r\n")]),
        "released\n"
    );
}

#[test]
fn a_check_that_cannot_print_its_lease_gives_the_lock_back() {
    let kv = Kv::new();
    let closed_pipe = "mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; kv lock check job >&4";
    for script in ["kv lock check job --json > /dev/full", closed_pipe] {
        kv.shell(script).fails(2, &["stdout", "given back"]);
        assert_eq!(kv.json(0, "lock status job")["held"], false);
    }
}

#[test]
fn a_lock_shows_every_holder_and_its_waiters_in_order_on_every_backend() {
    for kv in Kv::on_each_backend() {
        take(&kv, "first --owner cron");
        let run = "lock run job --namespace builds --limit 2";
        let status = || kv.json(0, "lock status job --namespace builds");
        let owners = ["d", "c", "b", "a"].into_iter().zip(1..);
        let runs = Vec::from_iter(owners.map(|(owner, count)| {
            let running = kv.spawn(format!("{run} --owner {owner} -- cat"));
            until("its turn or its place", || {
                let status = status();
                let counts = ["holders", "waiters"].map(|it| status[it].as_u64().unwrap_or(0));
                counts[0] + counts[1] == count
            });
            running
        }));
        let listed = kv.run("lock list --all-namespaces --json").exits(0).lines();
        assert_eq!(
            columns(&listed, &["namespace", "name", "owner", "waiting"]),
            json!([
                ["builds", "job", "d", ["b", "a"]],
                ["executions", "first", "cron", []]
            ])
        );
        let holding = listed[0]["holding"].as_array().unwrap();
        assert_eq!(columns(holding, &["owner"]), json!([["d"], ["c"]]));
        assert_eq!(listed[0]["since"], holding[0]["since"]);
        assert!(holding[0]["since"].as_str().unwrap() < holding[1]["since"].as_str().unwrap());
        for patience in ["-n", "-w 20ms"] {
            kv.run(format!("lock run first {patience} -- true"))
                .fails(75, &["busy", "held by cron since"]);
        }
        for running in runs {
            running.finish().exits(0);
        }
    }
}

#[test]
fn a_job_that_holds_at_least_runs_once_though_it_ends_before_the_next_host_fires() {
    for kv in Kv::on_each_backend() {
        let cron = "lock run nightly -n -E 0 --hold-at-least 1h --owner first -- echo ran";
        // A command that never started holds nothing.
        kv.run("lock run nightly --hold-at-least 1h -- ./missing")
            .exits(127);
        assert_eq!([kv.ok(cron), kv.ok(cron)], ["ran\n", ""]);
        // A note of a long lease would lengthen the wait after a disruption.
        assert_eq!(kv.ok("list long. --scope namespace:kv.lock.executions"), "");
        assert_eq!(kv.json(0, "lock status nightly")["released"], true);
        kv.run("lock check nightly")
            .fails(75, &["first, who is done"]);
        kv.ok("lock break nightly");
        assert_eq!(kv.ok(cron), "ran\n");
    }
}
