//! Lost writes and jumps of the clock: what a handle does, and what it tells the locks.

use crate::setup::*;
use kv_core::backend::Cause;
use kv_core::{ErrorKind, Filter, Scope, Store};
use kv_lock::{Check, Lock};
use kv_testbed::{Redis, RedisSentinel};
use std::time::Duration;

async fn causes(store: &Store) -> Vec<Cause> {
    store.cluster().get_many(["any"]).await.unwrap();
    let disruptions = store.backend().disruptions(&Scope::cluster());
    disruptions.iter().map(|it| it.cause).collect()
}

async fn is_granted(store: &Store) -> bool {
    let check = Lock::new(store, "job").unwrap().check().await.unwrap();
    matches!(check, Check::Idle(_))
}

fn simulated() -> Redis {
    Redis::builder().simulated().start().unwrap()
}

#[tokio::test]
async fn a_durable_server_keeps_all_through_a_power_cut_and_nobody_waits() {
    let server = simulated();
    let store = open(server.url()).await;
    store.cluster().increment("a").await.unwrap();
    server.cut_power().unwrap();
    server.restart().unwrap();
    assert_eq!(store.cluster().increment("a").await.unwrap(), 2);
    assert_eq!(causes(&store).await, []);
    assert!(is_granted(&open(server.url()).await).await);
}

#[tokio::test]
async fn a_stock_server_that_restarts_withholds_locks_from_old_handles_and_newcomers() {
    for (snapshots, cause) in [(true, Cause::Restart), (false, Cause::Wipe)] {
        let (server, store) = start_stock().await;
        if snapshots {
            run(&server, "SAVE");
        }
        server.restart().unwrap();
        let url = |durability| format!("{}?durability={durability}", server.url());
        for store in [open(url("server")).await, store] {
            assert!(causes(&store).await.contains(&cause));
            assert!(!is_granted(&store).await);
        }
        assert!(is_granted(&open(url("none")).await).await);
    }
}

#[tokio::test]
async fn a_primary_that_restarts_empty_before_its_sentinels_notice_gives_no_lock_twice() {
    let sentinel = Redis::builder().stock().start_sentinel().unwrap();
    assert!(kv_redis::open(sentinel.url()).await.is_err());
    let url = format!("{}?durability=server", sentinel.url());
    let store = open(&url).await;
    store.cluster().put("a", "").await.unwrap();
    sentinel.primary().unwrap().restart().unwrap();
    assert!(!is_granted(&open(&url).await).await);
}

#[tokio::test]
async fn a_failover_is_told_to_every_handle_with_one_date() {
    let sentinel = RedisSentinel::start().unwrap();
    let store = open(sentinel.url()).await;
    assert_eq!(causes(&store).await, []);
    sentinel.primary().unwrap().kill().unwrap();
    assert_eq!(causes(&store).await, [Cause::Failover]);
    let stored = run(
        sentinel.primary().unwrap(),
        &format!("HGET {DATA} !lineage"),
    );
    assert_eq!(causes(&open(sentinel.url()).await).await, [Cause::Failover]);
    let later = run(
        sentinel.primary().unwrap(),
        &format!("HGET {DATA} !lineage"),
    );
    assert_eq!(later, stored);
}

#[tokio::test]
async fn under_full_durability_a_vanished_bucket_fails_its_handles_until_they_are_opened_again() {
    let server = Redis::start().unwrap();
    let (reader, writer) = (open(server.url()).await, open(server.url()).await);
    let mut watch = reader.watch(Filter::all()).await.unwrap();
    writer.cluster().increment("a").await.unwrap();
    next(&mut watch).await.unwrap();
    run(&server, "FLUSHALL");

    let counted = writer.cluster().increment("a").await;
    assert_fails(counted, ErrorKind::Corrupt, "vanished");
    assert_fails(next(&mut watch).await, ErrorKind::Corrupt, "vanished");
    assert_eq!(number(&server, "DBSIZE"), 0);
    assert_works(&open(server.url()).await).await;
    let scope = reader.cluster();
    assert_fails(scope.get("a").await, ErrorKind::Corrupt, "open it again");
    assert_fails(
        scope.list("").to_vec().await,
        ErrorKind::Corrupt,
        "vanished",
    );
}

#[tokio::test]
async fn under_full_durability_a_bucket_that_went_back_fails_its_handles() {
    let (server, store) = start().await;
    store.cluster().increment("a").await.unwrap();
    let dump = run(&server, &format!("DUMP {DATA}"));
    let kv_testbed::Reply::Bytes(dump) = dump else {
        panic!("the dump is {dump:?}")
    };
    store.cluster().increment("a").await.unwrap();
    let reader = open(server.url()).await.cluster();
    let restore = [b"RESTORE", DATA.as_bytes(), b"0", &dump, b"REPLACE"];
    server.command(&restore).unwrap();
    let counted = store.cluster().increment("a").await;
    assert_fails(counted, ErrorKind::Corrupt, "gone back");
    assert_fails(reader.get("a").await, ErrorKind::Corrupt, "gone back");
}

#[tokio::test]
async fn a_jump_of_the_clock_that_one_handle_notices_is_told_to_newcomers() {
    let server = simulated();
    let store = open(server.url()).await;
    assert!(is_granted(&store).await);
    server.machine().unwrap().step_clock_forward(HOUR).unwrap();
    for store in [store, open(server.url()).await] {
        let causes = causes(&store).await;
        assert!(matches!(causes[..], [Cause::ClockStep(step)] if step >= HOUR));
        assert!(!is_granted(&store).await);
    }
}

#[tokio::test]
async fn an_entry_that_was_seen_gone_stays_gone_when_the_clock_is_set_back() {
    let server = simulated();
    let writer = open(server.url()).await.cluster();
    for key in ["got", "got with others", "listed"] {
        writer.put(key, "").ttl(HOUR).await.unwrap();
    }
    drop(writer);
    let scope = open(server.url()).await.cluster();
    server
        .machine()
        .unwrap()
        .step_clock_forward(2 * HOUR)
        .unwrap();
    assert_eq!(text(&scope, "got").await, None);
    assert_eq!(scope.get_many(["got with others"]).await.unwrap(), [None]);
    assert!(keys(&scope).await.is_empty());
    server.machine().unwrap().step_clock_back(2 * HOUR).unwrap();
    assert!(keys(&scope).await.is_empty());
}

#[tokio::test]
async fn no_revision_comes_twice_after_a_clock_that_was_ahead_and_a_restart_from_a_snapshot() {
    let server = Redis::builder().stock().simulated().start().unwrap();
    let url = format!("{}?durability=server", server.url());
    let put = async || open(&url).await.cluster().put("a", "").await.unwrap();
    server.machine().unwrap().step_clock_forward(HOUR).unwrap();
    put().await;
    server
        .machine()
        .unwrap()
        .step_clock_back(HOUR + Duration::from_secs(1))
        .unwrap();
    run(&server, "SAVE");
    let lost = put().await;
    server.restart().unwrap();
    assert!(put().await > lost);
}

#[tokio::test]
async fn a_new_bucket_on_a_durable_server_that_was_promoted_earlier_withholds_no_lock() {
    let sentinel = RedisSentinel::start().unwrap();
    sentinel.fail_over().unwrap();
    assert!(is_granted(&open(sentinel.url()).await).await);
}

#[tokio::test]
async fn a_key_from_when_the_clock_was_ahead_hides_no_other_from_a_reader_who_may_not_write() {
    let server = Redis::builder()
        .simulated()
        .acl_user("worker", "secret", "~* +@all");
    let server = server.start().unwrap();
    let scope = open(server.url()).await.cluster();
    scope.put("early", "").await.unwrap();
    server.machine().unwrap().step_clock_back(2 * HOUR).unwrap();
    scope.put("timed", "").ttl(HOUR).await.unwrap();
    run(&server, "ACL SETUSER worker -hset");
    let found = scope.get_many(["early", "timed"]).await.unwrap();
    assert!(found.iter().all(Option::is_some), "{found:?}");
}
