//! What a request makes the server read and send, counted in bytes.

use crate::setup::*;
use futures::StreamExt;
use kv_core::{Filter, Scope, ScopeSet};
use kv_testbed::Redis;

const MEGABYTE: usize = 1_000_000;

fn sent(server: &Redis) -> usize {
    statistic(server, "total_net_output_bytes") as usize
}

#[tokio::test]
async fn a_page_stays_small_when_large_values_follow_small_ones() {
    let (server, store) = start_stock().await;
    let scope = store.cluster();
    for key in 0..8 {
        scope.put(&format!("a{key}"), "").await.unwrap();
    }
    fill(&scope, 20, &vec![7; MEGABYTE]).await;
    let before = sent(&server);
    scope.list("").next().await.unwrap().unwrap();
    assert!(sent(&server) - before < 5 * MEGABYTE);
    assert_eq!(scope.list("").to_vec().await.unwrap().len(), 28);
}

#[tokio::test]
async fn no_script_takes_on_many_large_old_values() {
    let (server, store) = start_stock().await;
    let scope = store.cluster();
    fill(&scope, 24, &vec![7; MEGABYTE]).await;
    // Each script that commits looks at the server's replication id once.
    let before = calls(&server, "info");
    assert_eq!(scope.clear("").await.unwrap(), 24);
    assert!(calls(&server, "info") - before >= 24 / 3);
}

#[tokio::test]
async fn a_watch_and_a_listing_fetch_no_value_that_they_filter_out() {
    let (server, store) = start_stock().await;
    let mut watch = store.watch(Filter::all().prefix("config.")).await.unwrap();
    let before = sent(&server);
    let scope = store.scope(Scope::workflow("import").unwrap());
    fill(&scope, 100, &vec![7; 100_000]).await;
    scope.put("config.large", vec![1; 5000]).await.unwrap();

    assert_eq!(next(&mut watch).await.unwrap().value().unwrap().len(), 5000);
    let listed = store.list(ScopeSet::all(), "config.").to_vec().await;
    assert_eq!(listed.unwrap().len(), 1);
    assert!(sent(&server) - before < MEGABYTE / 2);
}
