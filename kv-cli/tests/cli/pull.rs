use crate::harness::{Kv, until};
use rustix::process::Signal;
use serde_json::json;

/// Every path under the home but the store's, with each file's content and each link's target.
fn files(kv: &Kv) -> String {
    let script = "find . -name .local -prune -o -printf '%p %l\n' -type f -exec cat {} ';' | sort";
    kv.shell(script).exits(0).text()
}

#[test]
fn what_was_synced_comes_back_byte_for_byte_and_only_changes_are_written_on_every_backend() {
    for kv in Kv::on_each_backend() {
        kv.write("from/a.yaml", "\u{feff}one\r\n\r\n");
        kv.write("from/sub dir/é\x1b[2J", b"\xff\0");
        kv.write("from/-empty", "");
        kv.ok("sync from --prefix flows/");
        kv.ok("put flowsheet other");

        let written = ["-empty", "a.yaml", "sub dir/é\x1b[2J"];
        let expected = json!({"written": written, "deleted": [], "unchanged": 0, "skipped": 0});
        let pull = "pull new/to --prefix flows/";
        assert_eq!(
            kv.json(1, &format!("{pull} --dry-run --exit-code")),
            expected
        );
        assert!(!kv.path("new").exists());
        assert_eq!(kv.json(0, pull), expected);
        kv.shell("diff -r from new/to").exits(0);
        kv.ok(format!("{pull} --dry-run --exit-code"));

        kv.ok("put flows/a.yaml two");
        assert_eq!(
            kv.ok(pull),
            "written\ta.yaml\n1 written, 0 deleted, 2 unchanged\n"
        );
    }
}

#[test]
fn a_key_that_would_leave_the_directory_or_cannot_be_a_file_changes_nothing() {
    let kv = Kv::new();
    kv.write("outside/file", "precious\n");
    kv.write("dir/file", "old\n");
    kv.write("dir/folder/.kept", "x\n");
    kv.shell("cd dir; ln -s ../outside out; ln -s ../outside/file link; ln -s ../outside/new dangling; ln -s file twin; ln -s loop loop; mkfifo pipe").exits(0);
    kv.ok("put p/file new");
    kv.ok("put p/a new");
    let before = files(&kv);
    let long = format!("new/{}", "n".repeat(256));
    for (name, cause) in [
        ("../outside/file", "by .."),
        ("new/../../escaped", "by .."),
        ("/absolute", "--prefix"),
        ("out/new/deeper", "through a link"),
        ("link", "through a link"),
        ("dangling", "leads nowhere"),
        ("loop", "symbolic links"),
        ("twin", "one file with \"p/file\""),
        ("", "empty"),
        ("b//c", "empty"),
        ("b/", "empty"),
        ("./b", "only a dot"),
        ("b\0c", "NUL"),
        (&long, "255"),
        ("a/b", "the file of \"p/a\""),
        ("folder", "in the way"),
        ("pipe", "in the way"),
        ("pipe/b", "in the way"),
    ] {
        let write = |step| {
            kv.feed("txn", json!({"writes": [step]}).to_string())
                .exits(0)
        };
        let key = format!("p/{name}");
        write(json!({"op": "put", "key": key, "value": "x"}));
        kv.run("pull dir --prefix p/ --prune")
            .fails(2, &[cause, "nothing was written"]);
        assert_eq!(files(&kv), before, "{name}");
        write(json!({"op": "delete", "key": key}));
    }
    for dir in ["dir/file", "dir/file/below", "missing/../dir"] {
        kv.run(["pull", dir, "--prefix", "p/"]).fails(2, &[dir]);
    }
    let unprivileged = "$([ $(id -u) = 0 ] && echo setpriv --bounding-set=-all)";
    kv.ok("put p/folder/new x");
    let closed = format!(
        "chmod 555 dir/folder; {unprivileged} kv pull dir --prefix p/; code=$?; chmod 755 dir/folder; exit $code"
    );
    kv.shell(&closed)
        .fails(2, &["denied", "nothing was written"]);
    assert_eq!(files(&kv), before);
}

#[test]
fn a_file_keeps_its_mode_and_its_links_and_a_new_one_heeds_the_umask() {
    let kv = Kv::new();
    kv.write("dir/secret", "old");
    kv.write("dir/real/run", "old");
    kv.shell(
        "chmod 640 dir/secret; chmod 755 dir/real/run; ln dir/secret hard; ln -s real dir/alias",
    )
    .exits(0);
    for key in ["secret", "real/run", "alias/run", "fresh"] {
        kv.ok(format!("put p/{key} new"));
    }
    let script = "umask 077; kv pull dir --prefix p/ >/dev/null; cd dir; stat -c %a secret real/run fresh; readlink alias; cat alias/run ../hard";
    assert_eq!(
        kv.shell(script).exits(0).text(),
        "640\n755\n600\nreal\nnewold"
    );
}

#[test]
fn hidden_and_excluded_keys_are_skipped_and_no_key_reaches_a_repository_s_own_files() {
    let kv = Kv::new();
    kv.write("dir/.git/config", "own");
    kv.write("dir/.gitignore", "*.key");
    kv.shell("ln -s .git dir/git").exits(0);
    for key in [
        ".env",
        ".git/hooks/pre-commit",
        "git/config",
        "a.md",
        "tls.key",
    ] {
        kv.ok(format!("put p/{key} x"));
    }
    for (options, written, skipped) in [
        ("", json!(["a.md", "tls.key"]), 3),
        ("--hidden --exclude *.md", json!([".env", "tls.key"]), 3),
    ] {
        let report = kv.json(0, &format!("pull dir --prefix p/ --dry-run {options}"));
        assert_eq!(
            (&report["written"], &report["skipped"]),
            (&written, &json!(skipped))
        );
    }
}

#[test]
fn a_prune_takes_only_what_a_pull_could_have_made_and_makes_room_for_a_change_of_kind() {
    let kv = Kv::new();
    kv.write("dir/.gitignore", "local\n");
    for file in [
        "dir/.hidden",
        "dir/local",
        "dir/old/deep/gone",
        "dir/was-file",
        "dir/was-folder/a",
        "outside/a",
    ] {
        kv.write(file, "x");
    }
    kv.shell("mkdir dir/empty; ln -s ../outside dir/out")
        .exits(0);
    kv.ok("put p/was-file/a x");
    kv.ok("put p/was-folder x");
    kv.run("pull dir --prefix p/").fails(2, &["in the way"]);
    kv.run("pull dir --prefix typo/ --prune")
        .fails(2, &["--allow-empty"]);
    kv.run("pull dir --prefix p/ --bucket typo")
        .fails(2, &["no bucket"]);

    let deleted = kv.json(0, "pull dir --prefix p/ --prune")["deleted"].clone();
    assert_eq!(
        deleted,
        json!(["old/deep/gone", "was-file", "was-folder/a"])
    );
    let left = || {
        kv.shell("cd dir; echo $(find -L * .[a-z]* | LC_ALL=C sort)")
            .text()
    };
    assert_eq!(
        left(),
        ".gitignore .hidden empty local out out/a was-file was-file/a was-folder\n"
    );
    kv.ok("pull dir --prefix none/ --prune --allow-empty --no-ignore");
    assert_eq!(left(), ".gitignore .hidden empty out out/a\n");
}

#[test]
fn an_interrupted_pull_writes_every_file_or_leaves_none() {
    let kv = Kv::new();
    (0..500).for_each(|n| kv.write(&format!("from/{n}"), "x"));
    kv.ok("sync from --prefix p/");
    // The signal may come too late to stop it.
    let is_stopped = |attempt| {
        let folder = format!("to{attempt}");
        std::fs::create_dir(kv.path(&folder)).unwrap();
        let written = || std::fs::read_dir(kv.path(&folder)).unwrap().count();
        let pull = kv.spawn(format!("pull {folder} --prefix p/"));
        until("the first file", || written() > 0);
        pull.signal(Signal::TERM);
        let ending = (pull.finish().code, written());
        assert!([(143, 0), (0, 500)].contains(&ending), "{ending:?}");
        ending.1 == 0
    };
    assert!((0..50).any(is_stopped));
}

#[test]
fn a_prune_never_takes_the_store_itself_or_follows_half_a_prefix() {
    let kv = Kv::new();
    kv.write("dir/stale", "x");
    let store = "--store sqlite:dir/work.db";
    kv.ok(format!("put config/a 1 {store}"));
    let pull = format!("pull dir --prune {store} --prefix config");
    kv.run(format!("{pull}/")).fails(2, &["part of the store"]);
    kv.run(format!("{pull} --exclude work.db*"))
        .fails(2, &["ends in"]);
    assert!(kv.path("dir/stale").exists());

    kv.ok(format!("{pull}/ --exclude work.db*"));
    assert!(kv.path("dir/work.db").exists() && !kv.path("dir/stale").exists());
}
