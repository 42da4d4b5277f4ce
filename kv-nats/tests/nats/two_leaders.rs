//! A leader that was replaced while frozen or cut off hears writes too, until it learns of that.
//! Its refusal can arrive before the acknowledgement of the leader that stored the write.

use crate::setup::*;
use futures::StreamExt;
use kv_core::{ErrorKind, ScopedStore};
use kv_testbed::{Nats, NatsCluster, Proxy};
use serde_json::{Value, json};
use std::time::Duration;

const STREAM: &str = "KV_kv";
const SLOW: Duration = Duration::from_millis(100);

fn conflicts() -> [Value; 2] {
    [
        json!({"code": 400, "err_code": 10071, "description": "wrong last sequence: 0"}),
        json!({"code": 400, "err_code": 10164, "description": "wrong last sequence"}),
    ]
}

fn passing_troubles() -> [Value; 2] {
    [
        json!({"code": 503, "description": "raft: not leader"}),
        json!({"code": 429, "err_code": 10167, "description": "too many requests"}),
    ]
}

/// A cluster, and a handle on the leader of its bucket.
async fn start_replicated() -> (NatsCluster, ScopedStore) {
    let cluster = Nats::builder().proxied().start_cluster().unwrap();
    drop(open(cluster.url() + "?replicas=3").await);
    let leader = cluster.stream_leader(STREAM).unwrap();
    let scope = open(leader.address().to_string()).await.cluster();
    (cluster, scope)
}

/// Runs `writes` while every write also gets this refusal, well before the replicas have it.
async fn refusing<T>(cluster: &NatsCluster, refusal: Value, writes: impl Future<Output = T>) -> T {
    let leader = cluster.stream_leader(STREAM).unwrap();
    for route in cluster.routes_of(leader) {
        route.delay(SLOW);
    }
    let deposed = client(leader).await;
    let mut heard = deposed.subscribe("$KV.kv.>").await.unwrap();
    deposed.request("$JS.API.INFO", "".into()).await.unwrap();
    let refusal = json!({"error": refusal, "stream": STREAM, "seq": 0}).to_string();
    let refuse = async {
        while let Some(write) = heard.next().await {
            let reply = deposed.publish(write.reply.unwrap(), refusal.clone().into());
            reply.await.unwrap();
        }
    };
    tokio::select! {
        outcome = writes => outcome,
        () = refuse => panic!("the subscription ended"),
    }
}

#[tokio::test]
async fn a_conditional_write_that_one_leader_refuses_and_another_stores_succeeds_once() {
    let (cluster, scope) = start_replicated().await;
    for refusal in conflicts().into_iter().chain(passing_troubles()) {
        let before = state(&cluster.nodes()[0], "last_seq");
        let key = &format!("k{before}");
        let writes = async {
            assert!(scope.put(key, "1").if_absent().await.unwrap().is_applied());
            assert_eq!(scope.increment(key).await.unwrap(), 2);
            assert!(scope.delete(key).await.unwrap());
        };
        refusing(&cluster, refusal, writes).await;
        assert_eq!(state(&cluster.nodes()[0], "last_seq"), before + 3);
    }
}

#[tokio::test]
async fn a_plain_put_that_one_leader_refuses_and_another_stores_is_not_sent_again() {
    let (cluster, scope) = start_replicated().await;
    for refusal in passing_troubles() {
        let before = state(&cluster.nodes()[0], "last_seq");
        let put = refusing(&cluster, refusal, scope.put("k", "1").into_future()).await;
        if let Err(error) = put {
            assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
        }
        assert_eq!(scope.put("k", "2").await.unwrap().get(), before + 2);
    }
}

/// No message follows the one that the swap expected, just as if the wrong leader had refused it.
#[tokio::test]
async fn a_swap_that_is_refused_because_its_key_was_emptied_starts_over() {
    let (cluster, scope) = start_replicated().await;
    scope.put("k", "5").await.unwrap();
    let leader = cluster.stream_leader(STREAM).unwrap();
    let proxy = Proxy::start(leader.address()).unwrap();
    let distant = open(leader.url_via(&proxy)).await.cluster();
    proxy.delay(SLOW * 3);

    let admin = client(leader).await;
    let reads = admin.subscribe("$JS.API.STREAM.MSG.GET.KV_kv");
    let reads = reads.await.unwrap();
    let mut reads = reads.filter(|read| std::future::ready(read.payload.ends_with(b"kv.k\"}")));
    admin.request("$JS.API.INFO", "".into()).await.unwrap();
    let purge = async {
        reads.next().await.unwrap();
        let purged = admin.request("$JS.API.STREAM.PURGE.KV_kv", "".into());
        purged.await.unwrap();
    };
    let (count, ()) = tokio::join!(distant.increment("k").into_future(), purge);
    // On a busy machine the purge can come last.
    let seen = (count.unwrap(), text(&scope, "k").await);
    assert!(
        [(1, Some("1".into())), (6, None)].contains(&seen),
        "{seen:?}"
    );
}
