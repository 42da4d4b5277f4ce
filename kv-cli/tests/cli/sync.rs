use crate::harness::Kv;
use serde_json::json;
use std::fs;

#[test]
fn a_directory_is_mirrored_and_only_changes_are_written_on_every_backend() {
    for kv in Kv::on_each_backend() {
        kv.write("dir/a.yaml", "one\r\n");
        kv.write("dir/sub dir/.é", b"\xff");
        kv.write("dir/.git/HEAD", "skipped");
        kv.write("dir/sub dir/.git", "skipped");
        kv.ok("put flows/stale x");
        kv.ok("put flowsheet kept");

        let sync = "sync dir/ --prefix flows/ --prune";
        let expected = json!({
            "put": ["flows/a.yaml", "flows/sub dir/.é"], "deleted": ["flows/stale"], "unchanged": 0
        });
        assert_eq!(kv.json(0, &format!("{sync} --dry-run")), expected);
        assert_eq!(kv.json(0, sync), expected);
        assert_eq!(kv.ok("get flows/a.yaml"), "one\r\n");

        kv.write("dir/a.yaml", "two");
        assert_eq!(
            kv.ok(sync),
            "put\tflows/a.yaml\n1 put, 0 deleted, 1 unchanged\n"
        );
        assert_eq!(kv.ok("get flowsheet"), "kept");
    }
}

#[test]
fn links_are_followed() {
    let kv = Kv::new();
    kv.write("real/file", "content");
    kv.shell("mkdir dir; ln -s ../real dir/sub; ln -s dir link")
        .exits(0);
    assert_eq!(
        kv.json(0, "sync link --prefix p/")["put"],
        json!(["p/sub/file"])
    );
}

#[test]
fn a_directory_that_cannot_be_read_whole_changes_nothing() {
    let kv = Kv::new();
    kv.ok("put p/precious x");
    // Root reads any directory, unless it gives up that power.
    let unprivileged = "$([ $(id -u) = 0 ] && echo setpriv --bounding-set=-all)";
    for (damage, cause) in [
        ("rm -r dir", "No such file"),
        ("rm -r dir; touch dir", "Not a directory"),
        ("chmod 0 dir", "denied"),
        ("mkdir -m 0 dir/sub", "denied"),
        ("touch dir/secret; chmod 0 dir/secret", "dir/secret"),
        ("ln -s nowhere dir/dangling", "dir/dangling"),
        ("ln -s . dir/loop", "dir/loop"),
        ("mkfifo dir/pipe", "not a regular file"),
        ("touch dir/$'\\xff'", "not UTF-8"),
        ("truncate -s 100G dir/huge", "1000000"),
        (
            "n=$(printf %0200d 0); mkdir -p dir/$n/$n; touch dir/$n/$n/$n",
            "512",
        ),
    ] {
        let script = format!(
            "mkdir dir; echo new > dir/file; {damage}
            {unprivileged} kv sync dir --prefix p/ --prune --allow-empty; code=$?
            chmod -Rf u+rwx dir; rm -rf dir; exit $code"
        );
        kv.shell(&script).fails(2, &[cause, "nothing was written"]);
        assert_eq!(kv.ok("list"), "p/precious\n", "{damage}");
    }
}

#[test]
fn a_prune_needs_a_closed_prefix_and_either_files_or_consent() {
    let kv = Kv::new();
    kv.ok("put app/k x");
    fs::create_dir(kv.path("empty")).unwrap();
    kv.run("sync empty --prefix app/ --prune")
        .fails(2, &["--allow-empty"]);
    kv.run("sync empty --prefix app --prune --allow-empty")
        .fails(2, &["prefix"]);
    assert_eq!(kv.json(0, "sync empty --prefix app/")["deleted"], json!([]));
    let pruned = kv.json(0, "sync empty --prefix app/ --prune --allow-empty");
    assert_eq!(pruned["deleted"], json!(["app/k"]));
}
