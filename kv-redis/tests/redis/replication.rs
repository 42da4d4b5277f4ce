//! An answer waits for every replica that could be promoted, and for no other.

use crate::setup::*;
use kv_core::{ErrorKind, Options, Store};
use kv_lock::Lock;
use kv_redis::Builder;
use kv_testbed::{Proxy, Redis, RedisSentinel};
use std::time::Duration;

async fn awaited(store: &Store) -> String {
    store.info().await.unwrap().details["wait_replicas"].clone()
}

/// A replica that gets everything a little late.
async fn distant_replica(primary: &Redis) -> (Redis, Proxy) {
    let link = Proxy::start(primary.address()).unwrap();
    let follow = format!("replicaof 127.0.0.1 {}", link.address().port());
    let replica = Redis::builder().config(follow).start().unwrap();
    until("it has acknowledged something", async || {
        run(primary, "PUBLISH any thing");
        let info = run(primary, "INFO replication");
        (info.field("slave0")).is_some_and(|it| it.contains("online") && !it.contains("offset=0"))
    })
    .await;
    link.delay(Duration::from_millis(150));
    (replica, link)
}

#[tokio::test]
async fn every_kind_of_write_is_on_the_replica_when_it_returns() {
    let primary = Redis::start().unwrap();
    let (replica, _link) = distant_replica(&primary).await;
    let has = |field| number(&replica, &format!("HEXISTS {DATA} {field}")) == 1;
    for durability in ["full", "server"] {
        let store = open(format!("{}?durability={durability}", primary.url())).await;
        assert!(has("!state"));
        let ttl = Duration::from_millis(1);
        store.cluster().put("brief", "").ttl(ttl).await.unwrap();
        assert!(has("cbrief"));
        store.maintain(Default::default()).await.unwrap();
        assert!(!has("cbrief"));
        store.destroy().await.unwrap();
        assert_eq!(number(&replica, "DBSIZE"), 0);
    }
}

#[tokio::test]
async fn a_read_shows_nothing_that_the_replica_lacks_and_reaches_no_disk() {
    let primary = Redis::start().unwrap();
    let (replica, _link) = distant_replica(&primary).await;
    let reader = open(primary.url()).await.cluster();
    let writer = open(format!("{}?durability=none", primary.url())).await;
    writer.cluster().put("a", "1").await.unwrap();
    assert_eq!(text(&reader, "a").await.unwrap(), "1");
    assert_eq!(number(&replica, &format!("HEXISTS {DATA} ca")), 1);

    drop(writer);
    run(&primary, "CONFIG SET maxmemory 1");
    let sizes = || [&primary, &replica].map(|it| statistic(it, "aof_current_size"));
    let (before, stored) = (sizes(), contents(&primary));
    assert_eq!(text(&reader, "a").await.unwrap(), "1");
    assert_eq!((sizes(), contents(&primary)), (before, stored));
}

#[tokio::test]
async fn a_lone_primary_is_waited_for_as_its_replicas_come_and_go() {
    let (primary, store) = start().await;
    assert_eq!(awaited(&store).await, "0");
    let replicas = [(); 2].map(|()| Redis::builder().start_replica_of(&primary).unwrap());
    until("both count", async || awaited(&store).await == "2").await;

    replicas[0].kill().unwrap();
    assert_eq!(store.cluster().increment("a").await.unwrap(), 1);
    let url = format!("{}?wait_replicas=1", primary.url());
    let strict = open_with(url, Options::new().timeout(SHORT)).await;
    replicas[1].pause().unwrap();
    let (counter, scope) = (store.cluster(), strict.cluster());
    let (counted, put) = tokio::join!(counter.increment("a"), scope.put("b", ""));
    assert_eq!(counted.unwrap(), 2);
    assert_fails(put, ErrorKind::OutcomeUnknown, "only 0 of the 1 replicas");
}

/// With a replica that could be promoted out of reach, nothing is acknowledged.
async fn assert_stalls(url: &str, replica: &Redis) {
    let options = Options::new().timeout(SHORT);
    let store = open_with(url, options.clone()).await;
    let (scope, lock) = (store.cluster(), Lock::new(&store, "stalled").unwrap());
    let careless = open(format!("{url}?durability=none")).await.cluster();
    // A new replica is taken to be loading its copy until its first acknowledgement.
    until("the replica counts", async || awaited(&store).await == "1").await;
    replica.cut_replication().unwrap();
    careless.put("careless", "").await.unwrap();
    let (put, got, granted, opened) = tokio::join!(
        scope.put("stalled", ""),
        scope.get("careless"),
        lock.try_acquire(),
        Builder::new(url).options(options).open()
    );
    assert_fails(put, ErrorKind::OutcomeUnknown, "replicas");
    assert_fails(got, ErrorKind::Unavailable, "replicas");
    assert!(granted.unwrap_err().is_transient());
    assert_fails(opened, ErrorKind::Unavailable, "replicas");
    replica.restore_replication().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_say_how_many_replicas_count() {
    let deployment = RedisSentinel::start().unwrap();
    let store = open(deployment.url()).await;
    assert_stalls(&deployment.url(), deployment.replica().unwrap()).await;
    let count = async || store.cluster().increment("a").await.unwrap();
    assert_eq!(count().await, 1);

    let old = deployment.fail_over().unwrap();
    assert_eq!(count().await, 2);
    old.restart().unwrap();
    assert_eq!(count().await, 3);
    // The order to follow also closes the server's connections.
    until("it follows", async || {
        let info = old.command(&["INFO", "replication"]);
        info.is_ok_and(|it| it.field("master_link_status") == Some("up"))
    })
    .await;
    // The sentinel that gave the order has yet to see the result, but would promote it.
    let (sentinels, name) = (deployment.sentinels(), RedisSentinel::NAME);
    let unaware = sentinels.iter().find(|sentinel| {
        let replicas = run(sentinel, &format!("SENTINEL REPLICAS {name}"));
        let facts = replicas.items()[0].items();
        facts.iter().any(|it| it.text() == Some("?"))
    });
    let address = unaware.unwrap_or(&sentinels[0]).address();
    assert_stalls(&format!("redis+sentinel://{address}/{name}"), old).await;
    old.pause().unwrap();
    assert_eq!(count().await, 4);
}

async fn until_replica_looks_down(sentinel: &Redis) {
    until("it sees the replica down", async || {
        let replicas = run(
            sentinel,
            &format!("SENTINEL REPLICAS {}", RedisSentinel::NAME),
        );
        let mut fields = replicas.items()[0].items().iter();
        fields.any(|it| it.text().is_some_and(|it| it.contains("s_down")))
    })
    .await;
}

#[tokio::test]
async fn a_sentinel_that_is_cut_off_cannot_say_that_a_replica_is_down() {
    let deployment = RedisSentinel::start().unwrap();
    let [near, far @ ..] = deployment.sentinels() else {
        panic!("no sentinel");
    };
    let name = RedisSentinel::NAME;
    let url = format!("redis+sentinel://{}/{name}", near.address());
    let store = open_with(&url, Options::new().timeout(SHORT)).await;
    // From this side, a partition that will end in a failover looks the same.
    far.iter().for_each(|it| it.kill().unwrap());
    deployment.replica().unwrap().kill().unwrap();
    until_replica_looks_down(near).await;
    let newcomer = Builder::new(&url).options(Options::new().timeout(SHORT));
    let scope = store.cluster();
    let (put, opened) = tokio::join!(scope.put("a", ""), newcomer.open());
    assert_fails(put, ErrorKind::OutcomeUnknown, "replicas");
    assert_fails(opened, ErrorKind::Unavailable, "replicas");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_is_down_together_with_its_primary_still_counts() {
    let deployment = RedisSentinel::start().unwrap();
    // The sentinels get no good answer to their pings, while clients reach both servers.
    for node in deployment.nodes() {
        let user = run(node, "ACL WHOAMI");
        run(node, &format!("ACL SETUSER {} -ping", user.text().unwrap()));
    }
    for sentinel in deployment.sentinels() {
        until_replica_looks_down(sentinel).await;
    }
    assert_eq!(awaited(&open(deployment.url()).await).await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_says_how_many_replicas_count() {
    let rules = format!("{} +asking +cluster|nodes +cluster|slots", documented_acl());
    let settings = Redis::builder().acl_user("worker", "secret", &rules);
    let cluster = settings.start_replicated_cluster().unwrap();
    let (url, slot) = (cluster.url(), cluster.slot_of(DATA).unwrap());
    let store = open(&url).await;
    assert_stalls(&url, cluster.replica_of(slot).unwrap()).await;
    let count = async || store.cluster().increment("a").await.unwrap();
    assert_eq!(count().await, 1);
    let lock = Lock::new(&store, "job").unwrap();
    let held = lock.acquire().await.unwrap();

    let old = cluster.fail_over(slot).unwrap();
    assert_eq!(count().await, 2);
    assert!(lock.try_acquire().await.unwrap().is_none());
    held.release().await.unwrap();

    let strict = format!("{url}?wait_replicas=1");
    let strict = open_with(strict, Options::new().timeout(SHORT)).await;
    let put = strict.cluster().put("strict", "").await;
    assert_fails(put, ErrorKind::Unavailable, "wait_replicas");
    assert_eq!(text(&strict.cluster(), "strict").await, None);

    old.restart().unwrap();
    until("it counts again", async || awaited(&store).await == "1").await;
    old.kill().unwrap();
    assert_eq!(count().await, 3);
}
