//! On a real terminal, which `script` provides.

use crate::harness::{Kv, Running, process_state, until};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// Runs a shell script on a new terminal. What is sent is typed, and stdout is the screen.
fn on_terminal(kv: &Kv, script: &str) -> Running {
    let kv = kv.with("SHELL", "/bin/sh").with("TERM", "xterm");
    Running::start(kv.program("script", ["-qefc", script, "/dev/null"]))
}

fn screen(mut session: Running, code: i32) -> String {
    session.await_exit();
    session.finish().exits(code).text()
}

#[test]
fn stored_text_cannot_steer_the_terminal() {
    let kv = Kv::new();
    let hostile = "\x1b]0;title\x07\u{9b}2J\x7f";
    let scope = format!("workflow:{hostile}");
    kv.ok(["put", hostile, hostile, "--scope", &scope]);
    kv.ok(["put", "k", hostile]);
    kv.ok(["lock", "check", hostile]);
    kv.write(&format!("dir/{hostile}"), "x");
    for command in [
        "get k",
        "get k --json",
        "list --all-scopes --values",
        "watch --all-scopes --snapshot --count 2",
        "sync dir --prefix p/ --dry-run 2>/dev/null",
        "lock list",
        "export",
    ] {
        let shown = screen(on_terminal(&kv, &format!("kv {command}")), 0);
        assert!(shown.contains("]0;title"), "{command}: {shown:?}");
        assert!(
            !shown.contains(['\x1b', '\x07', '\u{9b}', '\x7f']),
            "{command}: {shown:?}"
        );
    }
}

#[test]
fn a_long_import_shows_progress() {
    let kv = Kv::new();
    let header = r#"{"format":"kv-export","version":1}"#;
    let script = format!(r#"(echo '{header}'; read go; echo '{{"end":true}}') | kv import"#);
    let mut session = on_terminal(&kv, &script);
    session.stdout.await_text("0 entries imported");
    session.send("\n");
    assert!(screen(session, 0).contains("imported 0 entries"));
}

#[test]
fn the_command_reads_from_the_terminal_and_the_script_gets_it_back() {
    // With a pipe on stdout the command gets the terminal only once it asks.
    for redirection in ["", "| cat"] {
        let script = format!(
            r#"kv lock run job -- sh -c 'read line; echo "command got $line"' {redirection}
            read line; echo "script got $line""#
        );
        let kv = Kv::new();
        let mut session = on_terminal(&kv, &script);
        session.send("one\n");
        session.stdout.await_text("command got one");
        session.send("two\n");
        assert!(screen(session, 0).contains("script got two"));
    }
}

#[test]
fn another_member_of_a_pipeline_keeps_the_terminal() {
    let script = r#"kv lock run job -- sh -c 'echo started; until [ -e done ]; do sleep 0.02; done' |
        { read started; read line < /dev/tty; echo "pager got $line"; touch done; }"#;
    let kv = Kv::new();
    let mut session = on_terminal(&kv, script);
    session.send("q\n");
    assert!(screen(session, 0).contains("pager got q"));
}

#[test]
fn ctrl_c_ends_the_command_and_frees_the_lock() {
    for redirection in ["", "< /dev/null"] {
        let kv = Kv::new();
        let command = "sh -c 'echo started; exec sleep 600'";
        let mut session = on_terminal(
            &kv,
            &format!("exec kv lock run job -- {command} {redirection}"),
        );
        session.stdout.await_text("started");
        session.send(CTRL_C);
        screen(session, 130);
        assert_eq!(kv.json(0, "lock status job")["held"], false);
    }
}

#[test]
fn ctrl_c_ends_the_calling_script_too_but_a_status_of_130_does_not() {
    for shell in ["sh", "bash"] {
        let kv = Kv::new();
        kv.write(
            "script",
            "kv lock run job -- sh -c 'exit 130'
            kv lock run job -- sh -c 'echo started; exec sleep 600'
            echo carried on",
        );
        // Tests that were started in the background ignore the signal, and so would the script.
        let line = format!("exec env --default-signal=INT {shell} script");
        let mut session = on_terminal(&kv, &line);
        session.stdout.await_text("started");
        session.send(CTRL_C);
        assert!(!screen(session, 130).contains("carried on"), "{shell}");
        assert_eq!(kv.json(0, "lock status job")["held"], false);
    }
}

#[test]
fn ctrl_z_returns_to_the_shell_and_fg_goes_on() {
    for redirection in ["", "< /dev/null"] {
        let kv = Kv::new();
        kv.write(
            "job.sh",
            "echo $$ > pid; read line < gate; read line < /dev/tty; echo got-$line",
        );
        kv.shell("mkfifo gate").exits(0);
        let mut session = on_terminal(&kv, "exec bash --norc -i");
        session.send(format!("kv lock run job -- sh job.sh {redirection}\n"));
        let command = kv.await_file("pid");

        session.send(CTRL_Z);
        session.stdout.await_text("Stopped");
        until("the command to stop", || {
            process_state(&command) == Some('T')
        });
        session.send("fg; exit\n");
        kv.write("gate", "\n");
        session.send("typed\n");
        assert!(screen(session, 0).contains("got-typed"));
    }
}
