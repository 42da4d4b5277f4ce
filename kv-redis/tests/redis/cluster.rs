use crate::setup::*;
use futures::future::try_join_all;
use kv_core::{Access, ErrorKind, Filter, Options, Scope, ScopeSet, ScopedStore, Store};
use kv_redis::{Builder, redis};
use kv_testbed::{Redis, RedisCluster};
use std::sync::Arc;
use tokio::task::spawn_blocking;

fn scopes(store: &Store) -> Vec<ScopedStore> {
    let scope = |n: usize| store.scope(Scope::execution(n.to_string()).unwrap());
    (0..30).map(scope).collect()
}

#[tokio::test]
async fn three_shards_find_three_nodes_from_one_seed() {
    let cluster = RedisCluster::start().unwrap();
    let seed = redis::Client::open(cluster.nodes()[0].url()).unwrap();
    let builder = Builder::from_cluster_nodes([seed]).shards(3);
    let store = builder.options(patient()).open().await.unwrap();
    let scopes = scopes(&store);
    let puts = scopes.iter().map(|it| it.put("a", ""));
    try_join_all(puts).await.unwrap();

    for node in cluster.nodes() {
        let index = run(node, "KEYS *:index");
        let [index] = index.items() else {
            panic!("a node has {index:?}");
        };
        assert!(number(node, &format!("ZCARD {}", index.text().unwrap())) > 3);
    }
    let listed = store.list(ScopeSet::all(), "").to_vec().await.unwrap();
    assert_eq!(listed.len(), 30);

    let owner = cluster.owner_of(cluster.slot_of(DATA).unwrap()).unwrap();
    let plain = kv_redis::open(cluster.nodes()[(owner + 1) % 3].url()).await;
    assert_fails(plain, ErrorKind::Unsupported, "redis+cluster://");
    store.destroy().await.unwrap();
    assert!(cluster.occupied_slots().unwrap().is_empty());
}

#[tokio::test]
async fn a_single_server_is_not_taken_for_a_cluster() {
    let server = Redis::start().unwrap();
    let opened = kv_redis::open(format!("redis+cluster://{}", server.address())).await;
    assert_fails(opened, ErrorKind::Unsupported, "use redis://");
}

#[tokio::test]
async fn slot_migrations_under_load_lose_and_repeat_nothing() {
    let cluster = Arc::new(RedisCluster::start().unwrap());
    let store = open(cluster.url()).await;
    let scope = store.cluster();
    let mut watch = store.watch(Filter::all()).await.unwrap();
    let migrating = spawn_blocking({
        let cluster = cluster.clone();
        let slot = cluster.slot_of(DATA).unwrap();
        let linger = || std::thread::sleep(std::time::Duration::from_millis(100));
        move || (0..3).try_for_each(|_| cluster.migrate_slot(slot, linger))
    });

    let mut count = 0;
    while !migrating.is_finished() {
        count += 1;
        assert_eq!(scope.increment("a").ttl(HOUR).await.unwrap(), count);
        assert_eq!(text(&scope, "a").await, Some(count.to_string()));
        assert_eq!(keys(&scope).await, ["a"]);
    }
    migrating.await.unwrap().unwrap();
    for count in 1..=count {
        let event = next(&mut watch).await.unwrap();
        assert_eq!(event.value().unwrap(), &count.to_string());
    }
    let errors = |node| {
        run(node, "INFO errorstats")
            .field("errorstat_ASK")
            .is_some()
    };
    assert!(
        cluster.nodes().iter().any(errors),
        "no request was redirected"
    );
}

#[tokio::test]
async fn a_node_that_is_down_stops_only_its_own_shard_until_it_is_back() {
    let settings = Redis::builder().config("cluster-require-full-coverage no");
    let cluster = settings.start_cluster().unwrap();
    let url = format!("{}?shards=3", cluster.url());
    let patient = open(&url).await;
    let owner = cluster.owner_of(cluster.slot_of(DATA).unwrap()).unwrap();
    let victim = &cluster.nodes()[(owner + 1) % 3];
    victim.kill().unwrap();

    let store = open_with(&url, Options::new().timeout(SHORT)).await;
    let hurried = scopes(&store);
    let counts = futures::future::join_all(hurried.iter().map(|it| it.increment("a"))).await;
    let failed: Vec<_> = counts.iter().filter_map(|it| it.clone().err()).collect();
    assert!((1..20).contains(&failed.len()), "{failed:?}");
    assert!(failed.iter().all(|it| it.kind() == ErrorKind::Unavailable));

    victim.restart().unwrap();
    for (scope, before) in scopes(&patient).iter().zip(counts) {
        let count = scope.increment("a").await.unwrap();
        assert_eq!(count, before.unwrap_or(0) + 1);
    }
}

/// Adds a node to the Cluster as a replica of `primary`, and waits until it has caught up.
pub(crate) async fn add_replica(cluster: &RedisCluster, primary: &Redis) -> Redis {
    let replica = Redis::builder().config("cluster-enabled yes");
    let replica = replica.start().unwrap();
    for node in cluster.nodes() {
        let port = replica.address().port();
        run(node, &format!("CLUSTER MEET 127.0.0.1 {port}"));
    }
    until("it knows who has each slot", async || {
        run(&replica, "CLUSTER INFO").field("cluster_state") == Some("ok")
    })
    .await;
    let id = run(primary, "CLUSTER MYID");
    let follow = ["CLUSTER", "REPLICATE", id.text().unwrap()];
    until("it joins", async || replica.command(&follow).is_ok()).await;
    until("it catches up", async || {
        run(&replica, "INFO").field("master_link_status") == Some("up")
    })
    .await;
    replica
}

#[tokio::test]
async fn writes_and_watches_follow_a_shard_to_a_promoted_replica() {
    let cluster = RedisCluster::start().unwrap();
    let owner = cluster.owner_of(cluster.slot_of(DATA).unwrap()).unwrap();
    let primary = &cluster.nodes()[owner];
    let replica = add_replica(&cluster, primary).await;
    let seed = format!("redis+cluster://{}", primary.address());
    let scope = open(&seed).await.cluster();
    let mut watch = scope.watch("").await.unwrap();

    // The replica was added a moment ago, and only this shard's node has one.
    let confirmed = open(format!("{}?wait_replicas=1", cluster.url())).await;
    assert_eq!(confirmed.cluster().increment("a").await.unwrap(), 1);
    primary.kill().unwrap();
    run(&replica, "CLUSTER FAILOVER TAKEOVER");

    assert_eq!(scope.increment("a").await.unwrap(), 2);
    assert_eq!(next(&mut watch).await.unwrap().value().unwrap(), "1");
    assert_eq!(next(&mut watch).await.unwrap().value().unwrap(), "2");
}

#[tokio::test]
async fn a_bucket_that_lost_its_first_shard_is_not_split_by_another_shard_count() {
    let cluster = RedisCluster::start().unwrap();
    let url = format!("{}?durability=server", cluster.url());
    let old = open(format!("{url}&shards=3")).await;
    let scopes = scopes(&old);
    let puts = scopes.iter().map(|it| it.put("a", ""));
    try_join_all(puts).await.unwrap();
    let reader = open_with(&url, patient().access(Access::ReadOnly)).await;
    assert_eq!(reader.info().await.unwrap().details["shards"], "3");
    let mistaken = kv_redis::open(&format!("{url}&shards=2")).await;
    assert_fails(mistaken, ErrorKind::InvalidInput, "give shards=3");

    let owner = cluster.owner_of(cluster.slot_of(DATA).unwrap()).unwrap();
    run(&cluster.nodes()[owner], "FLUSHALL");
    let guessing = kv_redis::open(&url).await;
    assert_fails(guessing, ErrorKind::InvalidInput, "add shards=N");

    open(format!("{url}&shards=1")).await;
    assert_fails(old.ping().await, ErrorKind::Unsupported, "again");
    for scope in scopes {
        assert_fails(scope.put("a", "").await, ErrorKind::Unsupported, "again");
    }
}
