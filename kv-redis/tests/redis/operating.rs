//! What an operator asks: which buckets exist, and whether the server is there.

use crate::setup::*;
use kv_core::{Bucket, ConnectionState, ErrorKind, Maintenance, Options};
use kv_redis::Builder;
use kv_testbed::{Redis, RedisCluster};
use tokio::time::timeout;

async fn assert_lists_buckets(url: String) {
    let buckets = async || {
        Builder::new(&url)
            .options(patient())
            .buckets()
            .await
            .unwrap()
    };
    assert_eq!(buckets().await, []);
    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        let store = open(format!("{url}?bucket={name}&shards=8")).await;
        assert_eq!(store.bucket().as_str(), name);
    }
    assert_eq!(buckets().await, names.map(|it| Bucket::new(it).unwrap()));
}

#[tokio::test]
async fn buckets_are_listed_once_each_on_one_server_and_in_a_cluster() {
    let server = Redis::start().unwrap();
    run(&server, "SET kv:{no.bucket:0}:data 1");
    assert_lists_buckets(server.url()).await;
    let cluster = RedisCluster::start().unwrap();
    assert_lists_buckets(cluster.url()).await;
}

#[tokio::test]
async fn an_idle_handle_reports_an_outage_and_a_ping_does_not_wait_it_out() {
    let server = Redis::start().unwrap();
    // A ping that waited for the server would outlast the test's patience.
    let store = open_with(server.url(), Options::new().timeout(HOUR)).await;
    let mut connection = store.connection();
    let mut change = async || timeout(PATIENCE, connection.changed()).await.unwrap();

    server.kill().unwrap();
    assert_eq!(change().await, ConnectionState::Disconnected);
    let pinged = timeout(PATIENCE, store.ping()).await.unwrap();
    assert_fails(
        pinged,
        ErrorKind::Unavailable,
        &server.address().to_string(),
    );

    server.restart().unwrap();
    assert_eq!(change().await, ConnectionState::Connected);
    store.ping().await.unwrap();
}

#[tokio::test]
async fn a_dropped_history_leaves_both_streams_empty() {
    let (server, store) = start().await;
    fill(&store.cluster(), 3, &[1; 5000]).await;
    let reclaimed = store.maintain(Maintenance::DropHistory).await.unwrap();
    assert_eq!(reclaimed.events, 3);
    for stream in [LOG, VALUES] {
        assert_eq!(number(&server, &format!("XLEN {stream}")), 0);
    }
}
