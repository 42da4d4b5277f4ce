//! A SQLite store on a machine whose power fails, whose disk fills, or whose files are mounted.

use crate::harness::{Kv, until};
use kv_testbed::Machine;
use rustix::process::Signal;
use std::fs;

/// A store in the folder `disk`, with these parameters.
pub(crate) fn on_a_machine(parameters: &str) -> (Kv, Machine) {
    let kv = Kv::new().with("KV_STORE", format!("sqlite:disk/store.db{parameters}"));
    fs::create_dir(kv.path("disk")).unwrap();
    let machine = Machine::new(&kv.path("disk")).unwrap();
    (kv.hosted_by(&machine), machine)
}

/// Counts to two and takes a lock. An open handle keeps the log from being folded in, and so synced.
fn write_and_cut_power(kv: &Kv, machine: &Machine) {
    let mut watch = kv.spawn("watch");
    until("the watch to begin", || {
        kv.ok("put first value");
        watch.stdout.text().contains("first")
    });
    kv.ok("incr count");
    kv.ok("incr count");
    kv.ok("lock check job");
    watch.signal(Signal::KILL);
    watch.await_exit();
    machine.cut_power().unwrap();
}

#[test]
fn by_default_a_power_cut_loses_nothing_and_nobody_waits() {
    let (kv, machine) = on_a_machine("");
    write_and_cut_power(&kv, &machine);
    assert_eq!(kv.ok("incr count"), "3\n");
    kv.run("lock check job").exits(75);
    kv.ok("lock check another");
}

#[test]
fn without_syncing_a_power_cut_loses_writes_and_yet_gives_no_lock_twice() {
    let (kv, machine) = on_a_machine("?synchronous=normal");
    write_and_cut_power(&kv, &machine);
    let careful = kv.with("KV_STORE", "sqlite:disk/store.db");
    assert_eq!(careful.ok("incr count"), "1\n");
    for kv in [careful, kv] {
        let refusal = kv.json(75, "lock check job").to_string();
        assert!(refusal.contains("restarted"), "{refusal}");
    }
}

fn used_bytes(kv: &Kv) -> u64 {
    let files = fs::read_dir(kv.path("disk")).unwrap();
    files.map(|it| it.unwrap().metadata().unwrap().len()).sum()
}

#[test]
fn on_a_full_disk_history_gives_way_reads_work_and_deleting_makes_room() {
    let (kv, machine) = on_a_machine("");
    machine.limit_disk(2_000_000).unwrap();
    let put = |key: usize| kv.feed(format!("put key-{key}"), vec![b'v'; 50_000]);
    let stored = (0..40).take_while(|key| put(*key).code == 0).count();
    // With their history, fewer than twenty would fit.
    assert!((28..40).contains(&stored), "{stored} values fit");

    // Something else takes what is left.
    machine.limit_disk(used_bytes(&kv)).unwrap();
    put(stored).fails(69, &["the disk is full"]);
    assert_eq!(kv.ok("get key-0").trim().len(), 50_000);
    assert!(kv.ok("export").lines().count() > stored);
    for key in 0..8 {
        kv.ok(format!("delete key-{key}"));
    }
    put(stored).exits(0);
    assert_eq!(kv.ok("list --count"), format!("{}\n", stored - 7));
}

#[test]
fn a_store_with_no_room_at_all_can_still_be_read() {
    let (kv, machine) = on_a_machine("");
    kv.ok("put key value");
    fs::remove_file(kv.path("disk/store.db-reserve")).unwrap();
    machine.limit_disk(used_bytes(&kv)).unwrap();
    assert_eq!(kv.ok("get key").trim(), "value");
    kv.run("put key other").fails(69, &["the disk is full"]);
}

#[test]
fn a_file_that_is_mounted_alone_or_over_a_network_is_refused_with_the_way_out() {
    let (kv, machine) = on_a_machine("");
    kv.ok("put key value");
    (machine.list_mount(&kv.path("disk/store.db"), "ext4")).unwrap();
    kv.run("get key").fails(69, &["mount its folder"]);
    machine.list_mount(&kv.path("disk"), "nfs4").unwrap();
    kv.run("get key").fails(69, &["local disk", "machines=one"]);
    kv.ok("get key --store sqlite:disk/store.db?machines=one");
}

#[test]
fn in_a_home_folder_on_a_network_the_default_store_is_the_machines_own() {
    let kv = Kv::new();
    kv.ok("incr count");
    let machine = Machine::new(&kv.path("")).unwrap();
    machine.list_mount(&kv.path(""), "nfs4").unwrap();
    let kv = kv.hosted_by(&machine);
    assert_eq!(kv.ok("incr count"), "2\n");
    let info = kv.json(0, "info").to_string();
    assert!(info.contains("/kv/store-"), "{info}");
}
