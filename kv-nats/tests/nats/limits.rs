//! A server's limits are worked within, or named.

use crate::setup::*;
use kv_core::{ErrorKind, EventKind, Filter, OldValue, Scope, Store};
use kv_nats::Builder;
use kv_testbed::{Nats, Port};
use serde_json::json;

fn start_with(config: &str) -> Nats {
    start_recent(Nats::builder().config(config).proxied())
}

#[tokio::test]
async fn a_watch_keeps_within_max_request_batch_and_a_short_inactive_threshold() {
    let server = Nats::builder().current().start().unwrap();
    let limited = "jetstream { limits { max_request_batch: 10 },";
    restart_with(&server, "jetstream {", limited);
    let store = open(server.url()).await;
    let two_seconds = json!({"inactive_threshold": 2_000_000_000_u64});
    configure(&server, "consumer_limits", two_seconds);

    let scope = store.cluster();
    let mut watch = scope.watch("n").await.unwrap();
    each(35, async |_| scope.increment("n").await).await;
    for count in 1..=35 {
        let event = next(&mut watch).await.unwrap();
        assert_eq!(event.value().unwrap(), &count.to_string());
    }
}

#[tokio::test]
async fn a_watch_past_max_consumers_ends_with_an_error_that_names_it() {
    let server = Nats::start().unwrap();
    let config = json!({"name": "KV_kv", "subjects": ["$KV.kv.>"], "max_consumers": 1});
    let create = || server.request("$JS.API.STREAM.CREATE.KV_kv", &config.to_string());
    kv_testbed::wait_for("the stream", create).unwrap();
    let taken = json!({"stream_name": "KV_kv", "config": {"durable_name": "taken", "ack_policy": "explicit"}});
    let subject = "$JS.API.CONSUMER.DURABLE.CREATE.KV_kv.taken";
    server.request(subject, &taken.to_string()).unwrap();

    let store = open_with(server.url(), patient().timeout(SHORT)).await;
    let mut watch = store.cluster().watch("k").await.unwrap();
    store.cluster().put("k", "1").await.unwrap();
    assert_fails(
        next(&mut watch).await,
        ErrorKind::Unsupported,
        "max_consumers",
    );
}

#[tokio::test]
async fn an_account_that_requires_a_size_gets_the_one_in_the_url() {
    let server = start_with(
        "accounts { A { jetstream { max_bytes_required: true }, users: [{user: a, password: x}] } }
         no_auth_user: a",
    );
    let without = builder(server.url()).open().await;
    assert_fails(without, ErrorKind::Unsupported, "max_bytes=BYTES");
    drop(open(server.url() + "?max_bytes=1000000").await);
    assert_eq!(config(&server)["max_bytes"], 1_000_000);

    let store = open(server.url()).await;
    exercise(&store).await;
    let job = store.scope(Scope::execution("1").unwrap());
    assert_eq!(job.increment("n").await.unwrap(), 1);
}

#[tokio::test]
async fn a_key_past_max_control_line_is_refused_and_breaks_the_connection_only_once() {
    let server = start_with("max_control_line: 1024");
    let scope = open(server.url()).await.cluster();
    let key = "*".repeat(400);
    for _ in 0..3 {
        let put = scope.put(&key, "1").await;
        assert_fails(put, ErrorKind::InvalidInput, "max_control_line");
        assert_eq!(text(&scope, &key).await, None);
        scope.put("short", "1").await.unwrap();
    }
    assert_eq!(server.proxy().unwrap().total_connections(), 2);
}

#[tokio::test]
async fn info_gives_the_servers_limit_on_values() {
    let server = start_with("max_payload: 65536");
    let info = open(server.url()).await.info().await.unwrap();
    assert_eq!(info.max_value_bytes, Some(65536));
}

#[tokio::test]
async fn a_server_without_room_for_a_connection_or_a_subscription_says_so() {
    let server = start_with("max_subscriptions: 1");
    let opened = builder(server.url()).open().await;
    assert_fails(opened, ErrorKind::Unsupported, "max_subscriptions");

    let server = start_with("max_connections: 1");
    // The check that the server is up may hold the place for a moment.
    let mut first: Option<Store> = None;
    until("one is in", async || {
        first = builder(server.url()).open().await.ok();
        first.is_some()
    })
    .await;
    let second = builder(server.url()).open().await;
    assert_fails(second, ErrorKind::Unavailable, "maximum connections");
}

#[tokio::test]
async fn large_values_and_many_names_do_not_break_a_leafs_link_to_its_hub() {
    let port = Port::reserve().unwrap();
    let address = port.address();
    let small = "max_payload: 65536";
    let cluster = Nats::builder().domain("hub").config(small);
    let cluster = cluster.start_cluster().unwrap();
    let listen = format!("leafnodes {{ listen: \"{address}\" }}\njetstream {{");
    restart_with(&cluster.nodes()[0], "jetstream {", &listen);
    let remote = format!("leafnodes {{ remotes: [{{ url: \"nats://{address}\" }}] }}");
    let leaf = start_recent(
        Nats::builder()
            .without_jetstream()
            .config(remote)
            .config(small),
    );

    let through_leaf = Builder::new(leaf.url()).options(keeping(2)).domain("hub");
    let is_linked = async || through_leaf.clone().open().await.is_ok();
    until("the leaf has joined its hub", is_linked).await;
    let store = through_leaf.open().await.unwrap();
    assert_eq!(store.info().await.unwrap().details["replicas"], "3");
    let (scope, large) = (store.cluster(), vec![7; 60_000]);
    let long_key = |number| format!("{number:0>400}");
    each(200, async |number| scope.put(&long_key(number), "").await).await;
    scope.put("large", &large).await.unwrap();

    let mut watch = store.watch(Filter::all().prefix("large")).await.unwrap();
    assert_eq!(scope.get("large").await.unwrap().unwrap().value(), &large);
    assert!(scope.touch("large").ttl(HOUR).await.unwrap().is_some());
    let old = OldValue::Known(large.clone().into());
    expect(&mut watch, EventKind::Updated, "large", old).await;
    assert_eq!(keys(&scope, "lar").await, ["large"]);
    maintain(&store).await;
    let log = leaf.log().unwrap();
    assert!(!log.to_lowercase().contains("maximum payload"), "{log}");
}
