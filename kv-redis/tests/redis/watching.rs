use crate::setup::*;
use futures::future::try_join_all;
use kv_core::{EventKind, Filter, Scope};
use kv_testbed::Redis;
use std::time::Duration;

/// The store's connections, without the one that asks.
fn connections(server: &Redis) -> u64 {
    statistic(server, "connected_clients") - 1
}

#[tokio::test]
async fn many_watches_share_one_reader_for_each_shard_which_goes_with_them() {
    let server = Redis::start().unwrap();
    let store = open(format!("{}?shards=2", server.url())).await;
    let scope = |n: usize| store.scope(Scope::execution(n.to_string()).unwrap());
    let scopes: Vec<_> = (0..200).map(scope).collect();
    let watches = try_join_all(scopes.iter().map(|it| it.watch(""))).await;
    let mut watches = watches.unwrap();
    let puts = scopes.iter().map(|it| it.put("a", ""));
    try_join_all(puts).await.unwrap();
    for (watch, scope) in watches.iter_mut().zip(&scopes) {
        assert_eq!(next(watch).await.unwrap().scope(), scope.scope());
    }
    until("two readers run", async || connections(&server) == 3).await;

    drop(watches);
    until("the readers close", async || connections(&server) == 1).await;
    drop((scopes, store));
    until("the last one closes", async || connections(&server) == 0).await;
}

#[tokio::test]
async fn eight_sweepers_give_one_event_for_each_key() {
    let (server, store) = start().await;
    let mut watches = Vec::new();
    for _ in 0..8 {
        let filter = Filter::all().kinds([EventKind::Expired, EventKind::Deleted]);
        watches.push(open(server.url()).await.watch(filter).await.unwrap());
    }
    let scope = &store.cluster();
    let ttl = Duration::from_millis(100);
    let puts = (0..1500).map(|n| async move { scope.put(&n.to_string(), "").ttl(ttl).await });
    try_join_all(puts).await.unwrap();

    let mut expired = std::collections::HashSet::new();
    while expired.len() < 1500 {
        let event = next(&mut watches[0]).await.unwrap();
        assert!(expired.insert(event.key().to_owned()));
    }
    scope.put("end", "").await.unwrap();
    scope.delete("end").await.unwrap();
    assert_eq!(next(&mut watches[0]).await.unwrap().key(), "end");
}
