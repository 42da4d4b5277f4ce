//! `kv lock run` while its store is down, loses writes or has its clock stepped.

use crate::harness::{Kv, until};
use crate::lock_run::{await_waiters, hold, start};
use crate::sqlite::on_a_machine;
use kv_testbed::Redis;
use std::time::Duration;

#[test]
fn a_release_rides_out_an_outage_so_that_the_waiter_does_not_sit_out_the_ttl() {
    let redis = Redis::builder().durable().start().unwrap();
    let kv = Kv::on(redis.url()).with("KV_TIMEOUT", "1s");
    let script = "echo held; until [ -e down ]; do sleep 0.01; done; echo ended";
    let holder = start(&kv, "--ttl 1h", script);
    holder.stdout.await_text("held");
    let waiter = start(&kv, "", "true");
    await_waiters(&kv, 1);

    redis.kill().unwrap();
    kv.write("down", "");
    holder.stdout.await_text("ended");
    // Each of these takes as long as the release's first try does.
    for _ in 0..2 {
        kv.run("lock status job").exits(69);
    }
    redis.restart().unwrap();
    assert_eq!(holder.finish().exits(0).stderr, "");
    waiter.finish().exits(0);
}

#[test]
fn a_waiter_outlasts_a_server_that_is_a_replica_for_a_while() {
    let redis = Redis::builder().durable().start().unwrap();
    let kv = Kv::on(redis.url());
    let holder = hold(&kv, "--ttl 1h");
    let waiter = start(&kv, "--ttl 1s", "true");
    await_waiters(&kv, 1);

    // It follows itself, and so never gets a primary's data.
    let port = redis.address().port().to_string();
    redis.command(&["REPLICAOF", "127.0.0.1", &port]).unwrap();
    std::thread::sleep(Duration::from_millis(1500));
    redis.command(&["REPLICAOF", "NO", "ONE"]).unwrap();
    until("the waiter to be back", || {
        let status = kv.run("lock status job --json");
        status.code == 0 && status.lines()[0]["waiters"] == 1
    });
    await_all_clear(&kv);
    holder.finish().exits(0);
    waiter.finish().exits(0);
}

/// Waits for the holder to say that it kept the lock through a disruption.
fn await_all_clear(kv: &Kv) {
    let get = "get safe.3.job --scope namespace:kv.lock.executions";
    until("the all-clear", || kv.run(get).code == 0);
}

/// A holds the lock and B waits for it through a fault. B must start only once A has ended.
fn assert_exclusive_through(kv: &Kv, fault: impl FnOnce()) {
    let holder = start(kv, "", "echo $KV_LOCK_TOKEN > token; cat; echo > ended");
    let token = kv.await_file("token");
    let waiter = start(
        kv,
        "",
        &format!("[ -e ended -a $KV_LOCK_TOKEN -gt {token} ]"),
    );
    await_waiters(kv, 1);
    fault();
    await_all_clear(kv);
    let status = kv.json(0, "lock status job").to_string();
    assert!(status.contains(&token), "{status}");
    holder.finish().exits(0);
    waiter.finish().exits(0);
}

#[test]
fn a_stock_redis_is_refused_and_the_url_that_the_message_gives_keeps_a_lock_through_a_restart() {
    let redis = Redis::builder().stock().start().unwrap();
    let refusal = Kv::on(redis.url()).run("incr count");
    refusal.fails(69, &["appendonly", "?durability=server"]);

    // A server that has just started may have lost a lock, which only a user can rule out.
    let kv = Kv::on(format!("{}?durability=server", redis.url()));
    kv.run("lock check job").exits(75);
    kv.run("lock break job");
    assert_exclusive_through(&kv, || {
        kv.ok("delete safe.3.job --scope namespace:kv.lock.executions");
        redis.restart().unwrap();
    });
}

#[test]
fn a_lock_stays_exclusive_when_the_stores_clock_jumps_past_its_deadline() {
    let step = Duration::from_secs(180);
    let redis = Redis::builder().simulated().start().unwrap();
    assert_exclusive_through(&Kv::on(redis.url()), || {
        redis.machine().unwrap().step_clock_forward(step).unwrap();
    });
    let (kv, machine) = on_a_machine("");
    assert_exclusive_through(&kv, || machine.step_clock_forward(step).unwrap());
}
