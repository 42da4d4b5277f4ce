//! A handle stays with its own deployment, and never goes back to a primary that it has left.

use crate::cluster::add_replica;
use crate::setup::*;
use kv_core::{ErrorKind, Options};
use kv_testbed::{Redis, RedisCluster};
use std::time::Duration;

fn sentinel_of(primary: &Redis, epoch: u64) -> Redis {
    let port = primary.address().port();
    let sentinel = Redis::builder()
        .config(format!("sentinel monitor main 127.0.0.1 {port} 2"))
        .config(format!("sentinel config-epoch main {epoch}"))
        .config(format!("sentinel current-epoch {epoch}"));
    sentinel.proxied().start_lone_sentinel().unwrap()
}

#[tokio::test]
async fn a_sentinel_that_missed_a_failover_is_not_believed_though_it_answers_first_or_alone() {
    let [old, new] = [(); 2].map(|()| Redis::start().unwrap());
    let sentinels = [(&old, 0), (&new, 1), (&new, 1)].map(|(it, epoch)| sentinel_of(it, epoch));
    let [stale, current @ ..] = sentinels.each_ref().map(|it| it.proxy().unwrap());
    (current.iter()).for_each(|it| it.delay(Duration::from_millis(75)));
    let hosts = [stale, current[0], current[1]].map(|it| it.address().to_string());
    let url = format!("redis+sentinel://{}/main", hosts.join(","));
    let scope = open(url).await.cluster();

    current.iter().for_each(|it| it.refuse());
    for _poll in 0..3 {
        let heard = stale.bytes_to_client();
        until("it is asked again", async || {
            scope.increment("a").await.unwrap();
            stale.bytes_to_client() > heard
        })
        .await;
    }
    assert_eq!((number(&old, "DBSIZE"), number(&new, "DBSIZE")), (0, 5));
}

/// Makes the node a new Cluster by itself, at the same address.
async fn found_another_cluster(node: &Redis) {
    run(node, "CLUSTER RESET HARD");
    let slots: Vec<_> = (0..16_384).map(|it| it.to_string()).collect();
    run(node, &format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
    run(node, "CLIENT KILL TYPE normal");
    until("it serves", async || {
        run(node, "CLUSTER INFO").field("cluster_state") == Some("ok")
    })
    .await;
}

#[tokio::test]
async fn an_address_that_has_left_the_cluster_is_not_dialled_when_the_primary_stalls() {
    let cluster = RedisCluster::start().unwrap();
    let owner = cluster.owner_of(cluster.slot_of(DATA).unwrap()).unwrap();
    let primary = &cluster.nodes()[owner];
    let leaver = add_replica(&cluster, primary).await;
    let port = leaver.address().port();
    until("it is listed", async || {
        run(primary, "SET {kv:0} traffic");
        format!("{:?}", run(primary, "CLUSTER SLOTS")).contains(&format!("({port})"))
    })
    .await;
    let seeds = format!("{},{}", leaver.address(), primary.address());
    let scope = open(format!("redis+cluster://{seeds}")).await.cluster();

    let id = run(&leaver, "CLUSTER MYID");
    for node in cluster.nodes() {
        run(node, &format!("CLUSTER FORGET {}", id.text().unwrap()));
    }
    let polls = calls(primary, "type");
    found_another_cluster(&leaver).await;
    until("it has looked again", async || {
        calls(primary, "type") >= polls + 2
    })
    .await;
    run(&leaver, "CONFIG RESETSTAT");

    run(primary, "CLIENT PAUSE 1300");
    assert_eq!(scope.increment("a").await.unwrap(), 1);
    assert_eq!((calls(&leaver, "hello"), number(&leaver, "DBSIZE")), (0, 0));
}

#[tokio::test]
async fn another_cluster_at_the_primarys_own_address_is_not_written() {
    let node = Redis::builder().config("cluster-enabled yes");
    let node = node.start().unwrap();
    found_another_cluster(&node).await;
    let url = format!("redis+cluster://{}", node.address());
    let store = open_with(&url, Options::new().timeout(SHORT)).await;

    run(&node, "FLUSHALL");
    found_another_cluster(&node).await;
    let cause = "not in the Cluster";
    assert_fails(
        store.cluster().get("a").await,
        ErrorKind::Unavailable,
        cause,
    );
    let put = store.cluster().put("a", "").await;
    assert_fails(put, ErrorKind::Unavailable, cause);
    assert_eq!(number(&node, "DBSIZE"), 0);
}
