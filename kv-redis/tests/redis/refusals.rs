//! A server that refuses a write says why, and nothing is half written.

use crate::setup::*;
use kv_core::{Bucket, ErrorKind, EventKind, Options, ScopedStore};
use kv_redis::Builder;
use kv_testbed::{Redis, Version};
use std::time::Duration;

#[tokio::test]
async fn a_full_server_refuses_what_grows_and_takes_deletes() {
    let server = Redis::start().unwrap();
    let scope = open_settled(&server).await.cluster();
    run(&server, "CONFIG SET maxmemory 1");
    let before = contents(&server);
    let put = scope.put("new", "1").ttl(HOUR).await;
    assert_fails(put, ErrorKind::Full, "maxmemory");
    assert_fails(scope.increment("kept").await, ErrorKind::Full, "maxmemory");
    assert_eq!(contents(&server), before);
    assert_eq!(keys(&scope).await, ["kept"]);

    let options = patient().bucket(Bucket::new("other").unwrap());
    let created = Builder::new(server.url()).options(options).open().await;
    assert_fails(created, ErrorKind::Full, "maxmemory");
    assert_eq!(number(&server, "DBSIZE"), 5);

    let (put, deleted) = tokio::join!(scope.put("new", "1"), scope.delete("kept"));
    assert_fails(put, ErrorKind::Full, "maxmemory");
    assert!(deleted.unwrap());
    assert!(keys(&scope).await.is_empty());
}

#[tokio::test]
async fn entries_expire_on_a_full_server() {
    let (server, store) = start().await;
    let scope = store.cluster();
    let mut watch = scope.watch("").await.unwrap();
    scope
        .put("a", "")
        .ttl(Duration::from_secs(1))
        .await
        .unwrap();
    run(&server, "CONFIG SET maxmemory 1");
    next(&mut watch).await.unwrap();
    assert_eq!(next(&mut watch).await.unwrap().kind(), EventKind::Expired);
}

#[tokio::test]
async fn history_gives_way_to_writes_and_deleting_makes_room() {
    let server = Redis::builder().config("maxmemory 6mb").start().unwrap();
    let scope = open(server.url()).await.cluster();
    let value = vec![1; 20_000];
    for _ in 0..400 {
        scope.put("overwritten", &value).await.unwrap();
    }

    let mut stored = 0;
    let full = loop {
        match scope.put(&stored.to_string(), &value).await {
            Ok(_) => stored += 1,
            full => break full,
        }
    };
    assert_fails(full, ErrorKind::Full, "out of memory");
    assert_eq!(scope.clear("").await.unwrap(), stored + 1);
    fill(&scope, 10, &value).await;
}

#[tokio::test]
async fn eviction_of_volatile_keys_takes_no_entry() {
    let server = Redis::builder().config("maxmemory-policy volatile-lru");
    let server = server.start().unwrap();
    let scope = open(server.url()).await.cluster();
    scope.put("lock", "held").ttl(HOUR).await.unwrap();
    run(&server, "SET theirs 1 EX 3600");
    run(&server, "CONFIG SET maxmemory 1");
    until("eviction runs", async || {
        number(&server, "EXISTS theirs") == 0
    })
    .await;
    assert_eq!(text(&scope, "lock").await.unwrap(), "held");
}

#[tokio::test]
async fn a_foreign_key_in_our_place_is_named_and_left_alone() {
    let server = Redis::start().unwrap();
    let mut cases = [DATA, INDEX, EXPIRY, LOG]
        .map(|key| (key, "SET @ theirs"))
        .to_vec();
    cases.extend([
        (DATA, "HSET @ a 1"),
        (INDEX, "ZADD @ 1 a"),
        (LOG, "XADD @ * a 1"),
    ]);
    for (key, command) in cases {
        run(&server, "FLUSHALL");
        run(&server, &command.replace('@', key));
        let before = run(&server, &format!("DUMP {key}"));
        assert_fails(kv_redis::open(server.url()).await, ErrorKind::Corrupt, key);
        assert_eq!(number(&server, "DBSIZE"), 1);
        assert_eq!(run(&server, &format!("DUMP {key}")), before);
    }
}

#[tokio::test]
async fn a_key_that_is_overwritten_later_stops_a_write_before_it_begins() {
    let server = Redis::start().unwrap();
    for key in [DATA, INDEX, EXPIRY, LOG] {
        run(&server, "FLUSHALL");
        let store = open(server.url()).await;
        store.cluster().put("kept", "1").await.unwrap();
        run(&server, &format!("SET {key} theirs"));
        let before = contents(&server);
        let put = store.cluster().put("new", "1").ttl(HOUR).await;
        assert_fails(put, ErrorKind::Corrupt, "another program");
        assert_fails(store.destroy().await, ErrorKind::Corrupt, key);
        assert_eq!(contents(&server), before);
    }
}

#[tokio::test]
async fn a_missing_permission_stops_a_write_before_it_begins() {
    let server = Redis::builder().acl_user("worker", "secret", "~* +@all");
    let server = server.start().unwrap();
    for command in ["hset", "hdel", "zadd", "zrem", "xadd", "xtrim", "evalsha"] {
        run(&server, "ACL SETUSER worker +@all");
        let scope = open_settled(&server).await.cluster();
        run(&server, &format!("ACL SETUSER worker -{command}"));
        assert_writes_are_denied(&server, &scope, command).await;
    }
}

#[tokio::test]
async fn a_permission_withdrawn_from_a_running_writer_leaves_no_event() {
    let server = Redis::builder().acl_user("worker", "secret", "~* +@all");
    let server = server.start().unwrap();
    let scope = open(server.url()).await.cluster();
    for command in ["hset", "hdel", "zadd", "zrem", "xadd"] {
        run(&server, "ACL SETUSER worker +@all");
        scope.put("kept", "1").await.unwrap();
        run(&server, &format!("ACL SETUSER worker -{command}"));
        assert_writes_are_denied(&server, &scope, command).await;
    }
}

async fn assert_writes_are_denied(server: &Redis, scope: &ScopedStore, command: &str) {
    let before = contents(server);
    // Between them, the two need every command.
    let both = scope.transaction().put("new", "1").ttl(HOUR).delete("kept");
    assert_fails(both.await, ErrorKind::PermissionDenied, "permit");
    assert!(contents(server) == before, "without {command}");
}

#[tokio::test]
async fn a_primary_that_lacks_its_replicas_is_unavailable_or_warned_of() {
    let server = Redis::start().unwrap();
    let store = open_with(server.url(), Options::new().timeout(SHORT)).await;
    run(&server, "CONFIG SET min-replicas-to-write 1");
    let warnings = store.info().await.unwrap().warnings;
    let is_ignored = warnings.iter().any(|it| it.contains("min-replicas"));
    assert_eq!(is_ignored, server.version() < Version::new(7, 0, 0));
    if is_ignored {
        return;
    }
    let before = contents(&server);
    let put = store.cluster().put("a", "").await;
    assert_fails(put, ErrorKind::Unavailable, "NOREPLICAS");
    assert_eq!(contents(&server), before);
}

#[tokio::test]
async fn a_server_with_no_room_for_a_client_says_so() {
    let (server, _holds_the_place) = start().await;
    run(&server, "CONFIG SET maxclients 1");
    let refused = kv_redis::open(server.url()).await;
    assert_fails(refused, ErrorKind::Unavailable, "max number of clients");
}

#[tokio::test]
async fn a_server_that_cannot_save_is_read_only() {
    let server = Redis::builder().config("save 3600 1").start().unwrap();
    let scope = open_settled(&server).await.cluster();
    std::fs::create_dir(server.data_folder().join("dump.rdb")).unwrap();
    run(&server, "BGSAVE");
    until("the save fails", async || {
        run(&server, "INFO").field("rdb_last_bgsave_status") == Some("err")
    })
    .await;
    let before = contents(&server);
    assert_fails(scope.put("a", "").await, ErrorKind::ReadOnly, "disk");
    assert_eq!(contents(&server), before);
    assert_eq!(text(&scope, "kept").await.unwrap(), "1");
}
