//! A leader that was replaced while frozen or cut off hears writes too, until it learns of that.
//! Its refusal can arrive before the acknowledgement of the leader that stored the write.

use crate::setup::*;
use crate::streams::*;
use futures::StreamExt;
use kv_core::{ErrorKind, ScopedStore};
use kv_nats::async_nats::{Client, Subscriber};
use kv_testbed::{Nats, NatsBuilder, NatsCluster, Proxy};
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

async fn start_replicated(settings: NatsBuilder) -> NatsCluster {
    let cluster = settings.proxied().start_cluster().unwrap();
    drop(open(cluster.url()).await);
    cluster
}

async fn open_on(node: &Nats) -> ScopedStore {
    open(node.address().to_string()).await.cluster()
}

/// Subscribes on `node`, and waits until it knows of that.
async fn listen(node: &Nats, subject: &'static str) -> (Client, Subscriber) {
    let client = client(node).await;
    let heard = client.subscribe(subject).await.unwrap();
    client.request("nobody", "".into()).await.unwrap_err();
    (client, heard)
}

/// Runs `work` while a replaced leader on `node` answers what is sent to `subject`.
async fn answering<T>(
    node: &Nats,
    subject: &'static str,
    mut answer: impl FnMut(&str) -> Option<Value>,
    work: impl Future<Output = T>,
) -> T {
    let (client, mut heard) = listen(node, subject).await;
    let serve = async {
        while let Some(request) = heard.next().await {
            if let Some(answer) = answer(&String::from_utf8_lossy(&request.payload)) {
                let reply = client.publish(request.reply.unwrap(), answer.to_string().into());
                reply.await.unwrap();
            }
        }
    };
    tokio::select! {
        outcome = work => outcome,
        () = serve => panic!("the subscription ended"),
    }
}

/// Runs `writes` while each also gets this refusal from `node`, well before the replicas have it.
async fn refusing<T>(
    cluster: &NatsCluster,
    node: &Nats,
    refusal: Value,
    writes: impl Future<Output = T>,
) -> T {
    for route in cluster.routes_of(node) {
        route.delay(SLOW);
    }
    answering(
        node,
        "$KV.kv.>",
        |_| Some(json!({"error": refusal})),
        writes,
    )
    .await
}

#[tokio::test]
async fn a_conditional_write_that_one_leader_refuses_and_another_stores_succeeds_once() {
    let cluster = start_replicated(Nats::builder()).await;
    let leader = cluster.stream_leader(STREAM).unwrap();
    let scope = open_on(leader).await;
    for refusal in conflicts().into_iter().chain(passing_troubles()) {
        let before = state(leader, "last_seq");
        let key = &format!("k{before}");
        let writes = async {
            assert!(scope.put(key, "1").if_absent().await.unwrap().is_applied());
            assert_eq!(scope.increment(key).await.unwrap(), 2);
            assert!(scope.delete(key).await.unwrap());
        };
        refusing(&cluster, leader, refusal, writes).await;
        assert_eq!(state(leader, "last_seq"), before + 3);
    }
}

#[tokio::test]
async fn a_plain_put_that_one_leader_refuses_and_another_stores_is_not_sent_again() {
    let cluster = start_replicated(Nats::builder()).await;
    let leader = cluster.stream_leader(STREAM).unwrap();
    let scope = open_on(leader).await;
    for refusal in passing_troubles() {
        let before = state(leader, "last_seq");
        let put = refusing(&cluster, leader, refusal, scope.put("k", "1").into_future()).await;
        if let Err(error) = put {
            assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
        }
        assert_eq!(scope.put("k", "2").await.unwrap().get(), before + 2);
    }
}

/// No message follows the one that the swap expected, just as if the wrong leader had refused it.
#[tokio::test]
async fn a_swap_that_is_refused_because_its_key_was_emptied_starts_over() {
    let cluster = start_replicated(Nats::builder()).await;
    let leader = cluster.stream_leader(STREAM).unwrap();
    let scope = open_on(leader).await;
    // With a limit, a swap waits for its first answer however late that is.
    configure(leader, "max_age", HOUR.as_secs() * 1_000_000_000);
    scope.put("k", "5").await.unwrap();
    let proxy = Proxy::start(leader.address()).unwrap();
    let distant = open(leader.url_via(&proxy)).await.cluster();
    proxy.delay(SLOW * 3);

    let (admin, reads) = listen(leader, "$JS.API.STREAM.MSG.GET.KV_kv").await;
    let mut reads = reads.filter(|read| std::future::ready(read.payload.ends_with(b"kv.k\"}")));
    let purge = async {
        reads.next().await.unwrap();
        let purged = admin.request("$JS.API.STREAM.PURGE.KV_kv", "".into());
        purged.await.unwrap();
    };
    let (count, ()) = tokio::join!(distant.increment("k").into_future(), purge);
    // On a busy machine the purge can land beside the swap, or after it.
    let (count, stored) = (count.unwrap(), text(&scope, "k").await);
    let seen = (count, stored.as_deref());
    assert!(
        matches!(seen, (1, Some("1")) | (6, Some("6") | None)),
        "{seen:?}"
    );
}

#[tokio::test]
async fn a_swap_that_only_the_replaced_leader_heard_is_sent_again() {
    let halves = r#"mappings: { "$KV.kv.k": [
        { destination: "$KV.kv.k", weight: 50 }, { destination: "replaced", weight: 50 }
    ] }"#;
    let cluster = start_replicated(Nats::builder().config(halves)).await;
    let leader = cluster.stream_leader(STREAM).unwrap();
    let scope = open_on(leader).await;
    let mut refused = 0;
    let refuse = |_: &str| {
        refused += 1;
        Some(json!({"error": conflicts()[0]}))
    };
    let increments = each(40, async |_| scope.increment("k").await);
    let mut counts = answering(leader, "replaced", refuse, increments).await;
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=40));
    assert!(refused > 0);
}

#[tokio::test]
async fn a_replaced_leader_that_never_had_the_key_does_not_pass_it_off_as_emptied() {
    let cluster = start_replicated(Nats::builder()).await;
    let leader = cluster.stream_leader(STREAM).unwrap();
    let follower = cluster.nodes().iter().find(|it| it.id() != leader.id());
    let follower = follower.unwrap();
    let scope = open_on(follower).await;
    let old_info = stream_info(leader);
    scope.put("k", "5").await.unwrap();

    let no_message = json!({"error": {"code": 404, "err_code": 10037}});
    let mut misses = std::iter::repeat_n(no_message, 3);
    let from_the_past = |request: &str| match request {
        _ if request.contains("next_by_subj") => misses.next(),
        _ if request.contains("subjects_filter") => Some(old_info.clone()),
        _ => None,
    };
    let [conflict, _] = conflicts();
    let increment = scope.increment("k").into_future();
    let increment = refusing(&cluster, follower, conflict, increment);
    let count = answering(follower, "$JS.API.STREAM.>", from_the_past, increment).await;
    assert_eq!(count.unwrap(), 6);
}

#[tokio::test]
async fn a_write_that_one_leader_has_no_room_for_and_another_stores_is_applied_once() {
    let cluster = start_replicated(Nats::builder()).await;
    let leader = cluster.stream_leader(STREAM).unwrap();
    let scope = open_on(leader).await;
    let mut watch = scope.watch("k").await.unwrap();
    for route in cluster.routes_of(leader) {
        route.delay(SLOW);
    }
    let full = json!({"error": {"code": 400, "err_code": 10002, "description": "no room"}});
    let writes = async {
        assert_eq!(scope.increment("k").await.unwrap(), 1);
        assert_eq!(scope.increment("k").await.unwrap(), 2);
        assert_fails(scope.put("k", "3").await, ErrorKind::OutcomeUnknown, "room");
    };
    answering(leader, "$KV.kv.k", |_| Some(full.clone()), writes).await;
    scope.put("k", "4").await.unwrap();
    for count in 1..=4 {
        let event = next(&mut watch).await.unwrap();
        assert_eq!(event.value().unwrap(), &count.to_string());
    }
}

/// The rival's write takes the place of the swap's, so the stream cannot tell that it was stored.
#[tokio::test]
async fn a_disputed_swap_that_is_overwritten_in_a_bucket_without_history_is_in_doubt() {
    let cluster = start_replicated(Nats::builder()).await;
    let leader = cluster.stream_leader(STREAM).unwrap();
    configure(leader, "max_msgs_per_subject", 1);
    let scope = open_on(leader).await;
    scope.put("k", "1").await.unwrap();
    for route in cluster.routes_of(leader) {
        route.delay(SLOW);
    }
    let (old_leader, mut heard) = listen(leader, "$KV.kv.k").await;
    let refuse = async {
        let swap = heard.next().await.unwrap();
        old_leader.publish("$KV.kv.k", "100".into()).await.unwrap();
        let refusal = json!({"error": conflicts()[1]}).to_string();
        let reply = old_leader.publish(swap.reply.unwrap(), refusal.into());
        reply.await.unwrap();
    };
    let (count, ()) = tokio::join!(scope.increment("k").into_future(), refuse);
    match count {
        Ok(count) => assert_eq!(count, 2),
        doubt => drop(assert_fails(doubt, ErrorKind::OutcomeUnknown, "conflict")),
    }
    until("the rival's is stored", async || {
        text(&scope, "k").await.unwrap() == "100"
    })
    .await;
}

#[tokio::test]
async fn a_transaction_that_one_leader_refuses_and_another_stores_is_applied_once() {
    let cluster = start_replicated(Nats::builder().current()).await;
    let leader = cluster.stream_leader(STREAM).unwrap();
    let scope = open_on(leader).await;
    for route in cluster.routes_of(leader) {
        route.delay(SLOW / 2);
    }
    for (count, refusal) in (1..).zip(conflicts().into_iter().chain(passing_troubles())) {
        let both = scope
            .transaction()
            .check_absent("x")
            .increment("a")
            .increment("b");
        let refuse = |_: &str| Some(json!({"error": refusal}));
        let both = answering(leader, "$KV.kv.b", refuse, both.into_future()).await;
        assert_eq!(both.unwrap().applied().unwrap().count("a"), Some(count));
    }
    assert_eq!(text(&scope, "b").await.unwrap(), "4");
}

#[tokio::test]
async fn neither_a_replaced_leader_nor_a_wiped_server_cuts_a_listing_short() {
    let cluster = start_replicated(Nats::builder().current()).await;
    let store = open(cluster.url()).await;
    orders(&store).put("a", "1").await.unwrap();
    let leader = cluster.stream_leader("KVS_kv").unwrap();
    let follower = cluster.nodes().iter().find(|it| it.id() != leader.id());
    let follower = follower.unwrap();
    let old_info = scopes_info(leader);
    orders(&store).put("b", "1").await.unwrap();
    for route in cluster.routes_of(follower) {
        route.delay(SLOW / 5);
    }

    let no_stream = json!({"error": {"code": 404, "err_code": 10059}});
    let mut denials = std::iter::repeat_n(no_stream, 2);
    let wiped = |_: &str| denials.next();
    let store = open(follower.address().to_string());
    let listed = async { keys(&orders(&store.await), "").await };
    let listed = answering(follower, "$JS.API.STREAM.INFO.KVS_kv", wiped, listed);
    assert_eq!(listed.await, ["a", "b"]);

    // A count of names that is too high for one reply sends the listing to a feed.
    let mut many = old_info.clone();
    (many["total"], many["state"]["last_seq"]) = (200_000.into(), (u64::MAX / 2).into());
    let scope = orders(&open(follower.address().to_string()).await);
    for mut infos in [vec![old_info; 2], vec![many]] {
        let no_message = json!({"error": {"code": 404, "err_code": 10037}});
        let from_the_past = |request: &str| match request {
            _ if request.contains("next_by_subj") => Some(no_message.clone()),
            _ if request.contains("orders") && request.contains("subjects_filter") => infos.pop(),
            _ => None,
        };
        let listed = scope.keys("").limit(10).to_vec();
        let listed = answering(follower, "$JS.API.STREAM.>", from_the_past, listed).await;
        assert_eq!(listed.unwrap().len(), 2);
    }
}
