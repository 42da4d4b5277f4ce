//! A bucket on three servers.

use crate::setup::*;
use crate::streams::*;
use futures::TryStreamExt;
use futures::future::join_all;
use kv_core::backend::Position;
use kv_core::{Access, Cursor, ErrorKind, EventKind, Filter, OldValue, ScopedStore};
use kv_testbed::{Nats, NatsCluster};
use serde_json::json;

const STREAM: &str = "KV_kv";

/// A handle that starts out on each server.
async fn open_on_each(cluster: &NatsCluster) -> Vec<ScopedStore> {
    let open = async |node: &Nats| open(node.url()).await;
    let stores = join_all(cluster.nodes().iter().map(open)).await;
    assert!(stores.iter().all(|store| store.id() == stores[0].id()));
    stores.iter().map(|store| store.cluster()).collect()
}

#[tokio::test]
async fn every_server_gives_the_latest_value_and_no_increment_is_lost() {
    let cluster = Nats::builder().user("worker", "secret").start_cluster();
    let cluster = cluster.unwrap();
    let scopes = open_on_each(&cluster).await;
    let job = scopes[0].store().scope("execution:1".parse().unwrap());
    job.put("k", "1").await.unwrap();
    let details = job.store().info().await.unwrap().details;
    assert_eq!(
        [&details["replicas"], &details["scopes_replicas"]],
        ["3", "3"]
    );
    for number in 0..150 {
        let value = number.to_string();
        scopes[number % 3].put("k", &value).await.unwrap();
        for read in join_all(scopes.iter().map(|scope| text(scope, "k"))).await {
            assert_eq!(read.unwrap(), value);
        }
    }
    let count = async |scope: &ScopedStore| each(100, async |_| scope.increment("n").await).await;
    let mut counts = join_all(scopes.iter().map(count)).await.concat();
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=300));
}

#[tokio::test]
async fn a_killed_leader_costs_no_event_and_brings_back_no_compacted_value() {
    let cluster = NatsCluster::start().unwrap();
    let store = open_with(cluster.url(), keeping(20)).await;
    let scope = store.cluster();
    scope.put("anchor", "1").await.unwrap();
    each(60, async |n| scope.put(&format!("k{}", n % 9), "1").await).await;
    scope.clear("k").await.unwrap();
    each(30, async |_| scope.increment("n").await).await;
    maintain(&store).await;
    let mut watch = scope.watch("n").await.unwrap();

    let leader = cluster.stream_leader(STREAM).unwrap();
    leader.kill().unwrap();
    assert_eq!(scope.increment("n").await.unwrap(), 31);
    expect(&mut watch, EventKind::Updated, "n", known("30")).await;
    assert_eq!(keys(&scope, "").await, ["anchor", "n"]);

    leader.restart().unwrap();
    cluster.wait_until_current(STREAM).unwrap();
    for node in cluster.nodes() {
        node.kill().unwrap();
    }
    for node in cluster.nodes() {
        node.restart().unwrap();
    }
    assert_eq!(scope.increment("n").await.unwrap(), 32);
    expect(&mut watch, EventKind::Updated, "n", known("31")).await;
    assert_eq!(keys(&scope, "").await, ["anchor", "n"]);
}

/// A replica can give a watch an event that its leader is only about to store.
#[tokio::test]
async fn a_cursor_that_the_leader_has_yet_to_reach_lags_only_if_it_never_does() {
    let cluster = NatsCluster::start().unwrap();
    let store = open(cluster.url()).await;
    let scope = store.cluster();
    let last = scope.put("k", "1").await.unwrap().get();
    let ahead = |by| Cursor::from(Position::new(store.id(), last + by, 1));

    let (next, never) = (ahead(1), ahead(1000));
    let resumed = store.watch_from(Filter::all(), &next);
    let (resumed, written) = tokio::join!(biased; resumed, scope.put("k", "2").into_future());
    written.unwrap();
    scope.put("k", "3").await.unwrap();
    expect(&mut resumed.unwrap(), EventKind::Updated, "k", known("2")).await;

    let hurried = open_with(cluster.url(), patient().timeout(SHORT)).await;
    let refused = hurried.watch_from(Filter::all(), &never).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Lagged);
}

#[tokio::test]
async fn without_a_majority_no_write_is_acknowledged() {
    let cluster = NatsCluster::start().unwrap();
    drop(open(cluster.url()).await);
    let leader = cluster.stream_leader(STREAM).unwrap();
    let scope = open_with(leader.url(), patient().timeout(SHORT))
        .await
        .cluster();
    for node in cluster.nodes().iter().filter(|it| it.id() != leader.id()) {
        node.kill().unwrap();
    }
    let (put, increment) = tokio::join!(scope.put("a", "1"), scope.increment("b"));
    for kind in [put.unwrap_err().kind(), increment.unwrap_err().kind()] {
        assert!(matches!(
            kind,
            ErrorKind::OutcomeUnknown | ErrorKind::Unavailable
        ));
    }
}

#[tokio::test]
async fn a_leader_that_is_cut_off_gives_no_old_answer() {
    let cluster = Nats::builder().proxied().start_cluster().unwrap();
    let store = open(cluster.url()).await;
    let old = store.cluster().put("k", "old").await.unwrap();
    let leader = cluster.stream_leader(STREAM).unwrap();
    let hurried = patient().timeout(SHORT);
    let at = leader.address();
    let reader = open_with(format!("{at}?read_only=true"), hurried.clone()).await;
    assert_eq!(text(&reader.cluster(), "k").await.unwrap(), "old");
    let stranded = open_with(at.to_string(), hurried).await;
    let stranded = stranded.cluster();
    for route in cluster.routes_of(leader) {
        route.blackhole();
    }

    // Whether or not it has been replaced yet, it cannot know.
    let answers = tokio::join!(
        async { stranded.get("k").await.map(drop) },
        async { stranded.get("absent").await.map(drop) },
        async { stranded.delete("absent").await.map(drop) },
        async { stranded.put("k", "new").if_absent().await.map(drop) },
        async { stranded.transaction().check("k", old).await.map(drop) },
        async { stranded.keys("absent").to_vec().await.map(drop) },
    );
    for answer in <[_; 6]>::from(answers) {
        assert_fails(answer, ErrorKind::Unavailable, "");
    }

    let other = cluster.nodes().iter().find(|it| it.id() != leader.id());
    let scope = open(other.unwrap().address().to_string()).await.cluster();
    until("there is another", async || {
        scope.put("k", "new").await.is_ok()
    })
    .await;
    assert_fails(reader.cluster().get("k").await, ErrorKind::Unavailable, "");
}

#[tokio::test]
async fn reads_spend_no_history_and_need_no_direct_gets_and_make_their_own_room() {
    let cluster = NatsCluster::start().unwrap();
    let (store, node) = (
        open_with(cluster.url(), keeping(5)).await,
        &cluster.nodes()[0],
    );
    let scope = store.cluster();
    let start = store.watch(Filter::all()).await.unwrap().cursor().clone();
    scope.put("k", "1").await.unwrap();
    for _ in 0..150 {
        assert_eq!(text(&scope, "k").await.unwrap(), "1");
    }
    maintain(&store).await;
    assert_eq!(resume(&store, &start).await.unwrap().key(), "k");

    for (setting, value) in [
        ("allow_direct", json!(false)),
        ("max_bytes", json!(state(node, "bytes") + 4096)),
    ] {
        configure(node, setting, value);
        let scope = open(cluster.url()).await.cluster();
        for _ in 0..20 {
            assert_eq!(text(&scope, "k").await.unwrap(), "1");
            assert_eq!(text(&scope, "absent").await, None);
            assert_eq!(keys(&scope, "").await, ["k"]);
        }
        scope.put("k", "1").await.unwrap();
    }
}

/// A bucket with the key `k`, and room for a few dozen barriers.
async fn start_nearly_full() -> (NatsCluster, kv_core::Store) {
    let cluster = Nats::builder().current().start_cluster().unwrap();
    let (store, node) = (open(cluster.url()).await, &cluster.nodes()[0]);
    store.cluster().put("k", "1").await.unwrap();
    configure(node, "max_bytes", state(node, "bytes") + 4096);
    (cluster, store)
}

async fn replayed_keys(store: &kv_core::Store) -> Vec<String> {
    let events = store.replay(Filter::all(), None);
    let keys = events.map_ok(|event| event.key().to_owned());
    keys.try_collect().await.unwrap()
}

#[tokio::test]
async fn a_handle_that_only_looks_removes_no_history_for_a_read_of_several_keys() {
    let (cluster, store) = start_nearly_full().await;
    let options = patient().access(Access::ReadOnly);
    let scope = open_with(cluster.url(), options).await.cluster();
    let read = async || scope.get_many(["k", "absent"]).await;
    until("reads are refused", async || read().await.is_err()).await;
    assert_fails(read().await, ErrorKind::Full, "read_only=true");
    assert_eq!(replayed_keys(&store).await, ["k"]);
}

#[tokio::test]
async fn the_history_can_be_replayed_after_reads_have_made_room() {
    let (cluster, store) = start_nearly_full().await;
    let (scope, node) = (store.cluster(), &cluster.nodes()[0]);
    until("barriers are removed", async || {
        assert_eq!(text(&scope, "k").await.unwrap(), "1");
        state(node, "num_deleted") > 10
    })
    .await;
    scope.put("later", "1").await.unwrap();
    assert_eq!(replayed_keys(&store).await, ["later"]);
}

#[tokio::test]
async fn a_full_account_gives_unconfirmed_reads_only_by_asking_and_can_be_left() {
    let account =
        "accounts { A { jetstream { max_file: 786432 }, users: [{user: a, password: x}] } }
        no_auth_user: a";
    let cluster = Nats::builder().current().config(account).start_cluster();
    let cluster = cluster.unwrap();
    let store = open(cluster.url()).await;
    let scope = store.cluster();
    scope.put("k", "1").await.unwrap();
    // Another stream takes the room, so none of ours can make any.
    let (node, context) = (&cluster.nodes()[0], jetstream(&cluster.nodes()[0]).await);
    let ballast = json!({"name": "ballast", "num_replicas": 3}).to_string();
    node.request("$JS.API.STREAM.CREATE.ballast", &ballast)
        .unwrap();
    let mut size = 64 << 10;
    until("reads are refused", async || {
        let sent = context.publish("ballast", vec![0; size].into()).await;
        if sent.unwrap().await.is_err() {
            size /= 2;
        }
        size == 0 && scope.get("k").await.is_err()
    })
    .await;

    let advice = "raise the limit, or add read_only=true";
    assert_fails(scope.get("k").await, ErrorKind::Full, advice);
    assert_fails(scope.keys("").to_vec().await, ErrorKind::Full, advice);
    assert_fails(
        scope.put("k", "2").if_absent().await,
        ErrorKind::Full,
        advice,
    );
    let reader = open(cluster.url() + "?read_only=true").await.cluster();
    assert_eq!(text(&reader, "k").await.unwrap(), "1");
    maintain(&open(cluster.url()).await).await;

    node.request("$JS.API.STREAM.DELETE.ballast", "").unwrap();
    until("there is room", async || scope.get("k").await.is_ok()).await;
}

#[tokio::test]
async fn the_scopes_get_fewer_than_three_replicas_only_if_the_url_says_so() {
    let cluster = NatsCluster::start().unwrap();
    let takes_no_streams = "server_tags: [\"!jetstream\"]\njetstream {";
    restart_with(&cluster.nodes()[2], "jetstream {", takes_no_streams);
    let node = &cluster.nodes()[0];
    let is_known = async || {
        let _ = node.request("$JS.API.STREAM.DELETE.probe", "");
        let probe = r#"{"name": "probe", "num_replicas": 3}"#;
        let created = node.request("$JS.API.STREAM.CREATE.probe", probe);
        created.is_err_and(|error| error.to_string().contains("exclude tag"))
    };
    until("the cluster knows of that", is_known).await;

    let content = open(cluster.url() + "?replicas=1").await;
    let put = orders(&open(cluster.url()).await).put("k", "1").await;
    assert_fails(put, ErrorKind::Unsupported, "replicas=1");
    orders(&content).put("k", "1").await.unwrap();
}

/// A cluster, and the URL of a user who may not write.
fn start_with_reader() -> (NatsCluster, String) {
    let users = r#"authorization { timeout: 30, users: [
        { user: admin, password: x },
        { user: reader, password: x, permissions: { publish: { deny: ["$KV.>"] } } },
    ] }
    no_auth_user: admin"#;
    let cluster = Nats::builder().config(users).start_cluster().unwrap();
    let url = format!("reader:x@{}", cluster.nodes()[0].address());
    (cluster, url)
}

#[tokio::test]
async fn a_user_who_may_not_write_gets_unconfirmed_reads_only_by_asking() {
    let (cluster, url) = start_with_reader();
    let writer = open(cluster.url()).await;
    writer.cluster().put("k", "1").await.unwrap();
    let (scope, denied) = (open(&url).await.cluster(), ErrorKind::PermissionDenied);
    assert_fails(scope.get("k").await, denied, "read_only=true");
    assert_fails(scope.keys("").to_vec().await, denied, "read_only=true");
    let scope = open(url + "?read_only=true").await.cluster();
    assert_eq!(text(&scope, "k").await.unwrap(), "1");
}

/// In a bucket that keeps no old values, only the keys that a watch read at its start show that.
#[tokio::test]
async fn a_user_who_may_not_write_sees_which_keys_are_new() {
    let (cluster, url) = start_with_reader();
    let writer = open(cluster.url()).await.cluster();
    writer.put("old", "1").await.unwrap();
    configure(&cluster.nodes()[0], "max_msgs_per_subject", 1);
    let mut watch = open(url).await.cluster().watch("").await.unwrap();
    for key in ["new", "old"] {
        publish(&cluster.nodes()[0], key, &[], "2").await;
    }
    expect(&mut watch, EventKind::Added, "new", OldValue::Absent).await;
    expect(&mut watch, EventKind::Updated, "old", OldValue::Unknown).await;
}

#[tokio::test]
async fn a_sealed_bucket_gives_unconfirmed_reads_only_by_asking() {
    let cluster = NatsCluster::start().unwrap();
    let scope = open(cluster.url()).await.cluster();
    scope.put("k", "1").await.unwrap();
    configure(&cluster.nodes()[0], "sealed", true);
    until("it is sealed", async || scope.get("k").await.is_err()).await;
    assert_fails(scope.get("k").await, ErrorKind::ReadOnly, "read_only=true");
    let reader = open(cluster.url() + "?read_only=true").await.cluster();
    assert_eq!(text(&reader, "k").await.unwrap(), "1");
}
