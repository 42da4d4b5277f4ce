//! `kv lock run`.

use crate::harness::{Kv, NATS, REDIS, Running, process_state, until};
use kv_testbed::Proxy;
use rustix::process::{Pid, Signal, kill_process};
use std::fs;

/// Has a grandchild that only KILL ends, and notes a TERM without heeding it.
const STUBBORN: &str = "
    sh -c 'trap \"\" TERM; echo $$ > grandchild; exec sleep 600' &
    trap 'echo > terminated' TERM; echo $$ > child
    while :; do wait; done";

/// The command's parent is the guardian, whose parent is `kv lock run`.
pub(crate) const FIND_WRAPPER: &str = "wrapper=$(cut -d' ' -f4 /proc/$PPID/stat)";

/// Fails if a process of [`STUBBORN`] is still alive.
const SUCCESSOR: &str =
    "! grep -qs 'State:.[^ZX]' /proc/$(cat child)/status /proc/$(cat grandchild)/status";

pub(crate) fn start(kv: &Kv, options: &str, script: &str) -> Running {
    let mut command = kv.program("kv", format!("lock run job {options} -- sh -c"));
    command.arg(script);
    Running::start(command)
}

fn start_stubborn(kv: &Kv, options: &str) -> Running {
    let holder = start(kv, options, STUBBORN);
    kv.await_file("child");
    kv.await_file("grandchild");
    holder
}

/// Holds the lock until its stdin closes.
pub(crate) fn hold(kv: &Kv, options: &str) -> Running {
    let holder = start(kv, options, "echo held; cat");
    holder.stdout.await_text("held");
    holder
}

pub(crate) fn await_waiters(kv: &Kv, count: u64) {
    until("the queue to change", || {
        kv.json(0, "lock status job")["waiters"] == count
    });
}

#[test]
fn the_command_has_the_streams_its_arguments_and_the_token() {
    let kv = Kv::new();
    let script = r#"cat; echo "$KV_LOCK_NAME $1 $2"; echo "$KV_LOCK_TOKEN" >&2; exit 3"#;
    let run = || {
        kv.feed(
            [
                "lock", "run", "job", "--", "sh", "-c", script, "sh", "a $b *", "--json",
            ],
            "in ",
        )
    };
    let (first, second) = (run().exits(3), run().exits(3));
    assert_eq!(first.text(), "in job a $b * --json\n");
    let [first, second] = [first, second].map(|ran| ran.stderr.trim().parse::<u64>().unwrap());
    assert!(first < second);
}

#[test]
fn the_command_inherits_no_extra_file_and_no_ignored_signal() {
    let kv = Kv::new();
    // The C library keeps the signals from 32 on to itself.
    let look = r#"sh -c 'ls /proc/$$/fd; sed -En "s/^Sig(Ign|Blk):.{10}//p" /proc/self/status'"#;
    // A shell that starts the tests in the background has them ignore INT and QUIT.
    let under = |wrapper| kv.shell(&format!("env --default-signal {wrapper} {look}"));
    let locked = under("kv lock run job --").exits(0);
    assert_eq!(locked.text(), under("").exits(0).text());
}

#[test]
fn a_command_that_cannot_start_or_is_killed_has_a_shell_s_status_and_frees_the_lock() {
    let kv = Kv::new();
    kv.write("plain", "text");
    kv.run("lock run job -n -- no-such-program")
        .fails(127, &["no-such-program"]);
    kv.run("lock run job -n -- ./plain")
        .fails(126, &["./plain"]);
    start(&kv, "-n", "kill -9 $$").finish().exits(137);
    kv.ok("lock run job -n -- true");
}

#[test]
fn a_busy_lock_exits_75_or_the_chosen_code() {
    let kv = Kv::new();
    let _holder = hold(&kv, "");
    for (options, code) in [
        ("-n", 75),
        ("-w 100ms", 75),
        ("-w 0", 75),
        ("-n -E 0", 0),
        ("-w 0.1 -E 9", 9),
    ] {
        start(&kv, options, "touch started").finish().exits(code);
        assert_eq!(kv.json(0, "lock status job")["waiters"], 0);
    }
    assert!(!kv.path("started").exists());
    start(&kv, "-n --namespace other", "true").finish().exits(0);
}

#[test]
fn a_limit_admits_that_many_at_once() {
    let kv = Kv::new();
    let [first, _second] = [(); 2].map(|()| hold(&kv, "--limit 2"));
    start(&kv, "--limit 2 -n", "true").finish().exits(75);
    start(&kv, "--limit 3 -n", "true").finish().exits(2);
    let third = start(&kv, "--limit 2", "true");
    first.finish().exits(0);
    third.finish().exits(0);
}

#[test]
fn wrong_options_are_refused_before_the_command_starts() {
    let kv = Kv::new();
    for (options, cause) in [
        ("--ttl 30s --grace 11s", "--grace"),
        ("--limit 0", "--limit"),
        ("-n -w 1s", "--wait"),
        ("-E 256", "256"),
        ("--store memory:", "memory:"),
    ] {
        start(&kv, options, "touch started")
            .finish()
            .fails(2, &[cause]);
    }
    kv.run("lock run job touch started")
        .fails(2, &["-- <COMMAND>"]);
    assert!(!kv.path("started").exists());
}

#[test]
fn renewal_keeps_a_command_running_past_the_ttl() {
    start(&Kv::new(), "--ttl 3s", "sleep 4").finish().exits(0);
}

#[test]
fn grandchildren_are_gone_before_the_successor_starts() {
    let kv = Kv::new();
    let holder = start_stubborn(&kv, "--grace 300ms");
    let successor = start(&kv, "", SUCCESSOR);
    await_waiters(&kv, 1);
    let child = Pid::from_raw(kv.await_file("child").parse().unwrap()).unwrap();
    kill_process(child, Signal::KILL).unwrap();
    successor.finish().exits(0);
    holder.finish().exits(137);
}

#[test]
fn the_group_ends_before_the_lease_lapses_if_the_wrapper_is_killed_or_stopped() {
    // A wrapper that is stopped in the middle of a commit would hold up SQLite's other writers.
    for (signal, kv) in [
        (Signal::KILL, Kv::new()),
        (Signal::STOP, Kv::on(REDIS.url())),
    ] {
        let holder = start_stubborn(&kv, "--ttl 3s --grace 1s");
        holder.signal(signal);
        start(&kv, "", SUCCESSOR).finish().exits(0);
        assert!(kv.path("terminated").exists());
        if signal == Signal::STOP {
            holder.signal(Signal::CONT);
            holder.finish().fails(76, &["lost"]);
        }
    }
}

#[test]
fn the_group_ends_before_the_lock_is_released_if_the_guardian_is_killed() {
    let kv = Kv::new();
    let holder = start_stubborn(&kv, "");
    let guardian = fs::read_to_string(format!("/proc/{0}/task/{0}/children", holder.id())).unwrap();
    kill_process(
        Pid::from_raw(guardian.trim().parse().unwrap()).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    start(&kv, "", SUCCESSOR).finish().exits(0);
    holder.finish().fails(137, &["guardian"]);
}

#[test]
fn a_holder_that_is_cut_off_is_gone_before_the_successor_starts() {
    let (redis, nats) = (
        Proxy::start(REDIS.address()).unwrap(),
        Proxy::start(NATS.address()).unwrap(),
    );
    for (url, via, proxy) in [
        (REDIS.url(), REDIS.url_via(&redis), &redis),
        (NATS.url(), NATS.url_via(&nats), &nats),
    ] {
        let kv = Kv::on(url);
        let holder = start_stubborn(&kv.with("KV_STORE", via), "--ttl 3s --grace 1s");
        proxy.blackhole();
        start(&kv, "", SUCCESSOR).finish().exits(0);
        assert!(kv.path("terminated").exists());
        holder.finish().fails(76, &["lost"]);
    }
}

#[test]
fn a_broken_lock_exits_76_even_if_the_command_ends_well() {
    // The first finds out while it runs, the second most likely when it releases.
    for (ttl, script) in [
        ("3s", "trap 'exit 0' TERM; echo held; sleep 600 & wait"),
        ("1h", "echo held; cat"),
    ] {
        let kv = Kv::new();
        let holder = start(&kv, &format!("--ttl {ttl}"), script);
        holder.stdout.await_text("held");
        kv.ok("lock break job");
        holder.finish().fails(76, &["lost"]);
    }
}

const FORWARDED: [(Signal, &str); 4] = [
    (Signal::TERM, "TERM"),
    (Signal::INT, "INT"),
    (Signal::HUP, "HUP"),
    (Signal::QUIT, "QUIT"),
];

/// As [`start`], even if the tests themselves run under `nohup`.
pub(crate) fn start_exposed(kv: &Kv, script: &str) -> Running {
    let words = [
        "--default-signal",
        "kv",
        "lock",
        "run",
        "job",
        "--",
        "sh",
        "-c",
        script,
    ];
    Running::start(kv.program("env", words))
}

#[test]
fn signals_are_forwarded_and_the_lock_is_held_until_the_command_ends() {
    let kv = Kv::new();
    for (signal, name) in FORWARDED {
        let script =
            format!("trap 'echo got {name}; cat; exit 7' {name}; echo held; sleep 600 & wait");
        let holder = start_exposed(&kv, &script);
        holder.stdout.await_text("held");
        holder.signal(signal);
        holder.stdout.await_text(&format!("got {name}"));
        kv.run("lock check job").exits(75);
        holder.finish().exits(7);
    }
}

#[test]
fn nohup_keeps_working() {
    let kv = Kv::new();
    let words = [
        "kv",
        "lock",
        "run",
        "job",
        "--",
        "sh",
        "-c",
        "echo held; cat; kill -HUP $$",
    ];
    let holder = Running::start(kv.program("nohup", words));
    holder.stdout.await_text("held");
    holder.signal(Signal::HUP);
    holder.finish().exits(0);
}

#[test]
fn a_signal_while_waiting_leaves_the_queue_and_starts_nothing() {
    for kv in Kv::on_each_backend() {
        let holder = hold(&kv, "");
        for (signal, _) in FORWARDED {
            let waiter = start_exposed(&kv, "touch started");
            await_waiters(&kv, 1);
            waiter.signal(signal);
            waiter.finish().exits(128 + signal.as_raw());
            assert_eq!(kv.json(0, "lock status job")["waiters"], 0);
        }
        holder.finish().exits(0);
        assert!(!kv.path("started").exists());
    }
}

/// Twenty processes each add their number to a file by reading it, sleeping and replacing it.
/// Two are killed while they wait, and two between their read and their write.
fn no_update_is_lost(kv: &Kv) {
    kv.write("file", "");
    let first = hold(kv, "");
    let waiting_victims = [3, 11];
    let holding_victims = [6, 15];
    let update = |number| {
        // A victim's write comes from a grandchild that ignores TERM, and would come too late.
        let (kill, pause) = match holding_victims.contains(&number) {
            true => ("trap '' TERM; kill -9 $wrapper;", "5"),
            false => ("", "0.05"),
        };
        let write = format!("echo $seen {number} > next{number}; mv next{number} file");
        start(
            kv,
            "--ttl 4s",
            &format!("{FIND_WRAPPER}; seen=$(cat file); {kill} (sleep {pause}; {write}) & wait"),
        )
    };
    let workers: Vec<_> = (0..20).map(update).collect();
    await_waiters(kv, 20);
    for victim in waiting_victims {
        workers[victim].signal(Signal::KILL);
    }
    first.finish().exits(0);

    let codes: Vec<_> = workers
        .into_iter()
        .map(|worker| worker.finish().code)
        .collect();
    let killed =
        |number: &usize| waiting_victims.contains(number) || holding_victims.contains(number);
    let expected: Vec<_> = (0..20)
        .map(|number| if killed(&number) { -1 } else { 0 })
        .collect();
    assert_eq!(codes, expected);
    let file = kv.await_file("file");
    let mut written: Vec<usize> = file
        .split(' ')
        .map(|number| number.parse().unwrap())
        .collect();
    written.sort_unstable();
    assert_eq!(
        written,
        (0..20).filter(|number| !killed(number)).collect::<Vec<_>>()
    );
}

#[test]
fn twenty_processes_lose_no_update_on_any_backend_while_some_are_killed() {
    let backends = Kv::on_each_backend();
    std::thread::scope(|scope| {
        for kv in &backends {
            scope.spawn(|| no_update_is_lost(kv));
        }
    });
}

#[test]
fn a_command_that_someone_stops_keeps_the_lock() {
    let kv = Kv::new();
    let holder = start(&kv, "", "echo $$ > child; kill -STOP $$; exit 4");
    let child = kv.await_file("child");
    until("the command to stop", || process_state(&child) == Some('T'));
    kv.run("lock check job").exits(75);
    kill_process(Pid::from_raw(child.parse().unwrap()).unwrap(), Signal::CONT).unwrap();
    holder.finish().exits(4);
}
