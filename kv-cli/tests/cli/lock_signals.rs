//! The signals that `kv lock run` is sent, and those that it inherits.

use crate::harness::{Kv, Running};
use crate::lock_run::{await_waiters, hold, start};
use rustix::process::Signal;

#[test]
fn a_signal_that_a_program_would_handle_reaches_it_and_not_its_children() {
    let kv = Kv::new();
    let names = "USR1 USR2 ALRM VTALRM PROF IO ABRT XCPU XFSZ PWR URG WINCH RTMIN+2 RTMAX";
    let script = format!(
        r#"for name in {names}; do trap "echo got $name." $name; done
        sleep 600 & echo held; until [ -e done ]; do sleep 0.01; done; kill $!; wait $!"#
    );
    let holder = kv.spawn(["lock", "run", "job", "--", "bash", "-c", &script]);
    holder.stdout.await_text("held");
    for name in names.split(' ') {
        kv.shell(&format!("kill -s {name} {}", holder.id()))
            .exits(0);
        holder.stdout.await_text(&format!("got {name}."));
    }
    kv.write("done", "");
    holder.finish().exits(128 + Signal::TERM.as_raw());
}

#[test]
fn a_signal_that_ends_the_command_or_a_waiter_leaves_nothing_behind() {
    let kv = Kv::new();
    let holder = hold(&kv, "");
    let waiter = start(&kv, "", "touch started");
    await_waiters(&kv, 1);
    for mut running in [waiter, holder] {
        running.signal(Signal::USR2);
        assert_eq!(running.await_exit(), 128 + Signal::USR2.as_raw());
    }
    let status = kv.json(0, "lock status job");
    assert!(status["held"] == false && status["waiters"] == 0);
    assert!(!kv.path("started").exists());
}

#[test]
fn inherited_masks_and_dispositions_change_nothing() {
    let kv = Kv::new();
    let look = r#"sed -En "s/^Sig(Ign|Blk):.{11}//p" /proc/self/status"#;
    for inherited in [
        "--block-signal",
        "--ignore-signal=CHLD,TERM,INT,USR1,PIPE,TSTP",
    ] {
        let run = format!("env --default-signal {inherited} kv lock run job -n --");
        let seen = kv.shell(&format!("{run} {look}")).exits(0);
        assert_eq!(seen.text(), "000000\n000000\n", "{inherited}");

        let script = format!("exec {run} sh -c 'echo held; exec sleep 600'");
        let holder = Running::start(kv.program("sh", ["-c", &script]));
        holder.stdout.await_text("held");
        holder.signal(Signal::TERM);
        holder.finish().exits(143);
    }
}
