//! `kv lock run` while its store is down, loses writes or has its clock stepped.

use crate::harness::{Kv, until};
use crate::lock_run::{await_waiters, hold, start};
use kv_testbed::Redis;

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
    std::thread::sleep(std::time::Duration::from_millis(1500));
    redis.command(&["REPLICAOF", "NO", "ONE"]).unwrap();
    until("the waiter to be back", || {
        let status = kv.run("lock status job --json");
        status.code == 0 && status.lines()[0]["waiters"] == 1
    });
    holder.finish().exits(0);
    waiter.finish().exits(0);
}
