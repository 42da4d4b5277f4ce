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

        let sync = "sync dir/ --prefix flows/ --prune --hidden";
        let expected = json!({
            "put": ["flows/a.yaml", "flows/sub dir/.é"], "deleted": ["flows/stale"], "unchanged": 0,
            "skipped": 2
        });
        for sync in [&format!("{sync} --dry-run"), sync] {
            let mut report = kv.json(0, sync);
            report.as_object_mut().unwrap().remove("atomic").unwrap();
            assert_eq!(report, expected);
        }
        assert_eq!(kv.ok("get flows/a.yaml"), "one\r\n");

        kv.write("dir/a.yaml", "two");
        assert_eq!(
            kv.ok(sync),
            "put\tflows/a.yaml\n1 put, 0 deleted, 1 unchanged, 2 skipped as hidden, ignored or excluded (atomic)\n"
        );
        assert_eq!(kv.ok("get flowsheet"), "kept");
    }
}

#[test]
fn links_within_the_directory_are_followed() {
    let kv = Kv::new();
    kv.write("dir/real/file", "content");
    kv.shell("ln -s real dir/sub; ln -s $PWD/dir/sub/file dir/whole; ln -s dir link")
        .exits(0);
    assert_eq!(
        kv.json(0, "sync link --prefix p/")["put"],
        json!(["p/real/file", "p/sub/file", "p/whole"])
    );
}

#[test]
fn a_link_out_of_the_directory_or_to_what_is_skipped_takes_consent() {
    for (file, target, key, cause) in [
        ("keys/id", "../keys/id", "p/x", "outside"),
        ("dir2/id", "../dir2", "p/x/id", "outside"),
        ("dir/.env", ".env", "p/x", "hidden"),
        ("dir/.git/config", ".git/config", "p/x", "hidden"),
        ("dir/..old/id", "..old/id", "p/x", "hidden"),
        ("dir/build/id", "build/id", "p/x", "ignored"),
        ("dir/sub/secret", "sub", "p/x/secret", "ignored"),
        ("dir/a.md", "a.md", "p/x", "excluded"),
    ] {
        let kv = Kv::new();
        kv.write("dir/.gitignore", "build/\n/sub/secret\n");
        kv.write(file, "secret");
        std::os::unix::fs::symlink(target, kv.path("dir/x")).unwrap();
        let sync = "sync dir --prefix p/ --exclude *.md";
        kv.run(sync).fails(
            2,
            &["dir/x", cause, "--follow-links", "nothing was written"],
        );
        assert_eq!(
            kv.json(0, &format!("{sync} --exclude /x"))["put"],
            json!([])
        );
        let report = kv.json(0, &format!("{sync} --follow-links"));
        assert_eq!(report["put"], json!([key]));
    }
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
        ("printf '# \\xe9\\nsecret' > dir/.gitignore", "--no-ignore"),
        (
            "for n in {1..30}; do mkdir -p dir/.$n; for link in a b; do ln -s ../.$((n-1)) dir/.$n/$link; done; done
            mkdir dir/.0; ln -s .30 dir/top",
            "limit of 100 paths",
        ),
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
            {unprivileged} kv sync dir --prefix p/ --prune --allow-empty --follow-links; code=$?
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

#[test]
fn hidden_ignored_and_excluded_files_are_counted_and_neither_uploaded_nor_pruned() {
    let kv = Kv::new();
    kv.write("repo/.git/info/exclude", "local\n");
    kv.write(
        "repo/.gitignore",
        "\u{feff}.env\r\n*.key\r\n/dir/build/\r\n",
    );
    kv.write("repo/dir/sub/.gitignore", "!public.key\n");
    let files = ".env .hidden a.md app build/out local secret.key sub/public.key";
    for file in files.split(' ') {
        kv.write(&format!("repo/dir/{file}"), "x");
    }
    kv.shell("ln -s nowhere repo/dir/.#app").exits(0);
    for (options, keys, skipped) in [
        ("", "a.md app sub/public.key", 7),
        ("--exclude *.md --exclude /sub", "app", 8),
        (
            "--hidden --exclude .#*",
            ".hidden a.md app sub/.gitignore sub/public.key",
            5,
        ),
        (
            "--no-ignore",
            "a.md app build/out local secret.key sub/public.key",
            4,
        ),
    ] {
        let sync = format!("sync repo/dir --prefix= --dry-run {options}");
        let report = kv.json(0, &sync);
        assert_eq!(
            report["put"],
            json!(Vec::from_iter(keys.split(' '))),
            "{options}"
        );
        assert_eq!(report["skipped"], skipped, "{options}");
    }

    for key in [
        ".gone",
        "gone.key",
        "build/gone",
        "gone/b.md",
        "gone/c",
        "../up",
        "/root",
    ] {
        kv.ok(format!("put p/{key} x"));
    }
    let report = kv.json(0, "sync repo/dir --prefix p/ --prune --exclude *.md");
    assert_eq!(report["deleted"], json!(["p/../up", "p//root", "p/gone/c"]));
    kv.run("sync repo/dir --prefix p/ --exclude [z-a]")
        .fails(2, &["--exclude"]);
}

#[test]
fn outside_a_repository_only_the_directory_s_own_gitignore_counts() {
    let kv = Kv::new();
    kv.write(".gitignore", "*");
    kv.write("dir/.gitignore", "secret");
    kv.write("dir/secret", "x");
    kv.write("dir/app", "x");
    assert_eq!(kv.json(0, "sync dir --prefix p/")["put"], json!(["p/app"]));
}

#[test]
fn a_mounted_config_map_gives_each_key_once() {
    let kv = Kv::new();
    kv.write("map/..2031_03_04/a", "x");
    kv.write("map/..2031_03_04/.b", "x");
    kv.shell("cd map; ln -s ..2031_03_04 ..data; ln -s ..data/a ..data/.b .")
        .exits(0);
    let put =
        |options| kv.json(0, &format!("sync map --prefix p/ --dry-run {options}"))["put"].clone();
    assert_eq!(put(""), json!(["p/a"]));
    assert_eq!(put("--hidden"), json!(["p/.b", "p/a"]));
    kv.shell("ln -s ..data/.b map/c").exits(0);
    kv.run("sync map --prefix p/")
        .fails(2, &["map/c", "hidden"]);
}

#[test]
fn the_report_says_whether_it_was_atomic_and_atomic_refuses_too_many_changes() {
    let kv = Kv::new();
    (0..101).for_each(|n| kv.write(&format!("dir/{n}"), "x"));
    kv.run("sync dir --prefix p/ --atomic")
        .fails(2, &["101 changes"]);
    assert_eq!(kv.ok("list"), "");
    assert_eq!(kv.json(0, "sync dir --prefix p/")["atomic"], false);
    (0..100).for_each(|n| kv.write(&format!("dir/{n}"), "y"));
    assert_eq!(kv.json(0, "sync dir --prefix p/ --atomic")["atomic"], true);
}

#[test]
fn a_dry_run_can_exit_1_on_what_a_sync_would_change() {
    let kv = Kv::new();
    kv.write("dir/a", "x");
    let check = |options| {
        kv.run(format!(
            "sync dir --prefix p/ --dry-run --exit-code {options}"
        ))
        .code
    };
    assert_eq!(check(""), 1);
    kv.ok("sync dir --prefix p/");
    kv.ok("put p/stale x");
    assert_eq!([check(""), check("--prune")], [0, 1]);
    // More than a pipe holds, for a reader that has left.
    (0..400).for_each(|n| kv.write(&format!("dir/{n:0250}"), ""));
    kv.shell("kv sync dir --prefix p/ --dry-run --exit-code | true")
        .exits(1);
}
