//! Which of a command's processes `kv lock run` ends, and when.

use crate::harness::{Kv, Running, process_state, until};
use crate::lock_run::{FIND_WRAPPER, await_waiters, start};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use std::os::unix::process::CommandExt;

/// Fails if the worker is still alive.
const SUCCESSOR: &str = "! grep -qs 'State:.[^ZX]' /proc/$(cat worker)/status";

/// A user with a `worker.sh` that only KILL ends, and that notes a TERM.
fn with_worker() -> Kv {
    let kv = Kv::new();
    let script = "exec < /dev/null > /dev/null 2>&1; trap 'echo > terminated' TERM
        echo $$ > worker; for second in $(seq 90); do sleep 1 & wait $!; done";
    kv.write("worker.sh", script);
    kv
}

fn is_worker_alive(kv: &Kv) -> bool {
    process_state(&kv.await_file("worker")).is_some()
}

fn kill_worker(kv: &Kv) {
    let worker = Pid::from_raw(kv.await_file("worker").parse().unwrap());
    kill_process(worker.unwrap(), Signal::KILL).unwrap();
}

#[test]
fn a_worker_in_a_group_of_its_own_is_gone_before_the_successor_starts() {
    for launcher in ["timeout 80", "kv lock run inner --", "setsid -w"] {
        let kv = with_worker();
        let script = format!("{launcher} sh worker.sh; echo after");
        let holder = start(&kv, "--grace 300ms", &script);
        kv.await_file("worker");
        let successor = start(&kv, "", SUCCESSOR);
        await_waiters(&kv, 1);
        holder.signal(Signal::TERM);
        successor.finish().exits(0);
        holder.finish().exits(143);
    }
}

#[test]
fn an_orphan_in_a_session_of_its_own_is_ended_though_the_wrapper_is_killed_at_once() {
    let kv = with_worker();
    let script = format!(
        "{FIND_WRAPPER}; (setsid sh worker.sh &); until [ -s worker ]; do sleep 0.01; done
        kill -9 $wrapper; sleep 80"
    );
    let _holder = start(&kv, "--ttl 3s", &script);
    kv.await_file("worker");
    start(&kv, "", SUCCESSOR).finish().exits(0);
}

#[test]
fn a_normal_exit_leaves_only_a_daemon_running() {
    for (launcher, survives) in [("timeout 80", false), ("setsid", true)] {
        let kv = with_worker();
        let script = format!("{launcher} sh worker.sh & until [ -s worker ]; do sleep 0.01; done");
        start(&kv, "--grace 300ms", &script).finish().exits(0);
        assert_eq!(is_worker_alive(&kv), survives, "{launcher}");
        if survives {
            assert!(!kv.path("terminated").exists());
            kill_worker(&kv);
        }
    }
}

#[test]
fn a_loss_leaves_nothing_and_the_grace_ends_when_there_is_a_successor() {
    let kv = with_worker();
    // Within the test's patience, only a grace that is cut short lets the holder end.
    let holder = start(&kv, "--ttl 1h --grace 20m", "setsid sh worker.sh & wait");
    kv.await_file("worker");
    kv.ok("lock break job");
    kv.await_file("terminated");
    assert!(is_worker_alive(&kv));
    kv.ok("lock check job");
    holder.finish().fails(76, &["lost"]);
    assert!(!is_worker_alive(&kv));
}

#[test]
fn a_child_from_before_kv_started_is_left_alone() {
    let kv = with_worker();
    let script = "sh worker.sh & until [ -s worker ]; do sleep 0.01; done
        exec kv lock run job -- sh -c 'kill -9 $PPID; sleep 80'";
    let ran = Running::start(kv.program("sh", ["-c", script])).finish();
    ran.fails(137, &["guardian"]);
    assert!(is_worker_alive(&kv));
    kill_worker(&kv);
}

#[test]
fn the_command_s_group_ends_though_the_wrapper_and_the_guardian_are_both_killed() {
    let kv = with_worker();
    // The wrapper is stopped first, so that it cannot act on the guardian's death.
    let script = format!(
        "{FIND_WRAPPER}; sh worker.sh & until [ -s worker ]; do sleep 0.01; done
        kill -STOP $wrapper; kill -9 $PPID $wrapper; wait"
    );
    let _holder = start(&kv, "", &script);
    until("the worker to end", || !is_worker_alive(&kv));
    assert!(!kv.path("terminated").exists());
}

#[test]
fn a_program_that_runs_as_another_user_is_refused_unless_it_is_allowed() {
    const NOBODY: u32 = 65534;
    let kv = Kv::new();
    // The build's folder may be closed to other users. Only a file that can run hides `su`.
    kv.shell(
        "cp \"$(command -v kv)\" . && ln -s \"$(command -v su)\" link && : > su && chmod 777 .",
    )
    .exits(0);
    let run = |words: &str| {
        let script = format!("PATH=.:$PATH exec ./kv lock run job {words} --version");
        let mut command = kv.program("/bin/sh", ["-c", &script]);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Running::start(command).finish()
    };
    for program in ["-- su", "-- ./link"] {
        run(program).fails(126, &["another user", "--allow-setuid"]);
    }
    run("--allow-setuid -- su").exits(0);
    run("-- env").exits(0);
}
