//! Every new connection checks that its server can keep the store's promises.

use crate::setup::*;
use kv_core::{Error, ErrorKind, Filter, Options};
use kv_lock::Lock;
use kv_redis::Builder;
use kv_testbed::{Port, Redis};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

async fn refusal(url: impl AsRef<str>, kind: ErrorKind, cause: &str) -> Error {
    let refused = Builder::new(url).options(patient()).open().await;
    let error = assert_fails(refused, kind, cause);
    assert_eq!(error.to_string().lines().count(), 2, "{error}");
    error
}

/// Takes both ways out, as the refusal gives them.
async fn assert_is_refused_with_a_cure(server: &Redis, query: &str, cause: &str, word: &str) {
    let url = format!("{}{query}", server.url());
    let advice = refusal(&url, ErrorKind::Unsupported, cause).await;
    assert_eq!(number(server, "DBSIZE"), 0);

    let (advice, opt_out) = (advice.to_string(), format!("?durability={word}"));
    assert!(advice.contains(&opt_out), "{advice}");
    let store = open(format!("{}{opt_out}", server.url())).await;
    let warnings = store.info().await.unwrap().warnings;
    assert!(warnings[0].contains(cause), "{warnings:?}");

    for command in advice.split('`').skip(1).step_by(2) {
        run(server, command);
    }
    assert_works(&open(url).await).await;
}

#[tokio::test]
async fn a_server_that_does_not_sync_each_write_is_refused() {
    let stock = Redis::builder().stock().start().unwrap();
    assert_is_refused_with_a_cure(&stock, "", "appendonly no", "server").await;
    for line in ["appendfsync everysec", "no-appendfsync-on-rewrite yes"] {
        let server = Redis::builder().config(line).start().unwrap();
        assert_is_refused_with_a_cure(&server, "", line, "server").await;
    }
}

#[tokio::test]
async fn a_server_that_can_evict_any_key_is_refused() {
    let cache = Redis::builder().config("maxmemory-policy allkeys-lru");
    let unlimited = cache.clone().start().unwrap();
    let info = open(unlimited.url()).await.info().await.unwrap();
    assert_eq!((info.warnings, info.format_version), (vec![], Some(2)));

    for query in ["", "?durability=server"] {
        let server = cache.clone().config("maxmemory 100mb").stock();
        let (server, cause) = (server.start().unwrap(), "maxmemory-policy allkeys-lru");
        assert_is_refused_with_a_cure(&server, query, cause, "none").await;
    }
}

#[tokio::test]
async fn a_server_that_restarts_without_its_settings_does_not_start_a_count_again() {
    let server = Redis::builder().stock().start().unwrap();
    run(&server, "CONFIG SET appendonly yes");
    run(&server, "CONFIG SET appendfsync always");
    let scope = open(server.url()).await.cluster();
    scope.increment("a").await.unwrap();

    server.restart().unwrap();
    let cause = "appendonly no";
    assert_fails(scope.get("a").await, ErrorKind::Unsupported, cause);
    assert_fails(scope.increment("a").await, ErrorKind::Unsupported, cause);
    assert_eq!(number(&server, "DBSIZE"), 0);
}

#[tokio::test]
async fn servers_behind_sentinels_and_in_a_cluster_are_checked_too() {
    let deployment = Redis::builder().stock().start_sentinel().unwrap();
    let url = format!("{}?wait_replicas=1", deployment.url());
    refusal(url, ErrorKind::Unsupported, "appendonly no").await;

    let cluster = Redis::builder().start_cluster().unwrap();
    let owner = cluster.owner_of(cluster.slot_of(DATA).unwrap()).unwrap();
    run(&cluster.nodes()[owner], "CONFIG SET appendfsync no");
    refusal(cluster.url(), ErrorKind::Unsupported, "appendfsync no").await;
    assert!(cluster.occupied_slots().unwrap().is_empty());
}

#[tokio::test]
async fn a_server_that_keeps_its_settings_to_itself_is_refused() {
    let managed = Redis::builder().config("rename-command CONFIG \"\"");
    let managed = managed.start().unwrap();
    refusal(managed.url(), ErrorKind::Unsupported, "?durability=server").await;
    assert_works(&open(format!("{}?durability=server", managed.url())).await).await;

    for (denied, cure, enough) in [
        ("config", "+config|get", "server"),
        ("info", "+info", "none"),
        ("wait", "+wait", "none"),
    ] {
        let server = Redis::builder().acl_user("worker", "secret", &format!("~* +@all -{denied}"));
        let server = server.start().unwrap();
        let advice = refusal(server.url(), ErrorKind::PermissionDenied, cure).await;
        assert!(advice.to_string().contains(enough), "{advice}");
        assert_works(&open(format!("{}?durability={enough}", server.url())).await).await;
    }
}

#[tokio::test]
async fn version_6_0_is_refused_whatever_the_durability() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}?durability=none", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut client, _) = listener.accept().await.unwrap();
        let hello = "%3\r\n+server\r\n+redis\r\n+version\r\n+6.0.16\r\n+role\r\n+master\r\n";
        while let Ok(byte) = client.read_u8().await {
            if byte == b'*' {
                client.write_all(hello.as_bytes()).await.unwrap();
            }
        }
    });
    refusal(url, ErrorKind::Unsupported, "version 6.0").await;
}

#[tokio::test]
async fn a_replica_is_not_opened() {
    let (primary, _store) = start().await;
    let replica = Redis::builder().start_replica_of(&primary).unwrap();
    for query in ["", "?durability=none"] {
        let url = format!("{}{query}", replica.url());
        refusal(url, ErrorKind::ReadOnly, "is a replica").await;
    }
}

#[tokio::test]
async fn a_primary_that_becomes_a_replica_serves_no_read_and_a_waiter_waits_on() {
    let (server, store) = start().await;
    store.cluster().put("a", "old").await.unwrap();
    let hurried = async || open_with(server.url(), Options::new().timeout(SHORT)).await;
    let (getter, lister, watcher) = (hurried().await, hurried().await, hurried().await);
    let held = Lock::new(&store, "job").unwrap().acquire().await.unwrap();
    let lock = Lock::new(&hurried().await, "job").unwrap();
    let writes = calls(&server, "xadd");
    let waiter = tokio::spawn(async move { lock.acquire().await });
    until("it queues", async || calls(&server, "xadd") > writes).await;

    let nowhere = Port::reserve().unwrap();
    let follow = format!("REPLICAOF 127.0.0.1 {}", nowhere.number());
    run(&server, &follow);
    let (getter, lister) = (getter.cluster(), lister.cluster());
    let (got, listed, watched) = tokio::join!(
        getter.get("a"),
        lister.list("").to_vec(),
        watcher.watch(Filter::all())
    );
    assert_fails(got, ErrorKind::Unavailable, "replica");
    assert_fails(listed, ErrorKind::Unavailable, "replica");
    assert_fails(watched, ErrorKind::Unavailable, "replica");
    let put = getter.put("a", "new").await;
    assert_fails(put, ErrorKind::Unavailable, "replica");

    run(&server, "REPLICAOF NO ONE");
    assert_eq!(text(&store.cluster(), "a").await.unwrap(), "old");
    let locks = store.scope("namespace:kv.lock.executions".parse().unwrap());
    let is_clear = async || text(&locks, "safe.3.job").await.is_some();
    until("the holder has vouched for its lock", is_clear).await;
    assert!(!waiter.is_finished());
    held.release().await.unwrap();
    let granted = tokio::time::timeout(PATIENCE, waiter).await;
    assert!(granted.unwrap().unwrap().is_ok());
}
