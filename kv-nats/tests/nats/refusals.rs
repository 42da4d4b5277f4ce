use crate::setup::*;
use kv_core::{ErrorKind, Filter, Scope, Store};
use kv_testbed::Nats;
use serde_json::json;

fn start_with_account(settings: &str) -> Nats {
    let account = format!("accounts {{ A {{ {settings} users: [{{user: a, password: x}}] }} }}");
    start_recent(Nats::builder().config(account).config("no_auth_user: a"))
}

#[tokio::test]
async fn jetstream_that_is_off_for_the_server_or_the_account_is_named() {
    let without = Nats::builder().without_jetstream().start().unwrap();
    for server in [without, start_with_account("")] {
        let opened = builder(server.url()).open().await;
        assert_fails(opened, ErrorKind::Unsupported, "JetStream is switched off");
    }
}

/// For a store with room for 256 KiB. NATS 2.9 does not count what a purge frees.
async fn history_gives_way_and_entries_do_not(store: &Store) {
    let scope = store.cluster();
    let cursor = store.watch(Filter::all()).await.unwrap().cursor().clone();
    scope.put("kept", "1").await.unwrap();
    each(100, async |_| scope.put("hot", &[1; 16 << 10]).await).await;
    assert_fails(resume(store, &cursor).await, ErrorKind::Lagged, "");
    assert!(scope.delete("hot").await.unwrap());

    let mut stored = vec!["kept".to_owned()];
    // Ever smaller values leave no room even for a marker or the ledger.
    for size in [32 << 10, 2 << 10, 128, 1] {
        let refused = loop {
            let key = format!("live{:03}", stored.len());
            match scope.put(&key, vec![1; size]).await {
                Ok(_) => stored.push(key),
                refused => break refused,
            }
        };
        assert_fails(refused, ErrorKind::Full, "is full");
        assert!(stored.len() > 7);
    }
    let put = scope.put("kept", &[2; 4096]);
    assert_fails(put.await, ErrorKind::Full, "is full");
    maintain(store).await;
    assert_eq!(text(&scope, "kept").await.unwrap(), "1");
    assert_eq!(keys(&scope, "").await, stored);
}

#[tokio::test]
async fn a_full_account_costs_history_first_and_then_refuses_writes() {
    let server = start_with_account("jetstream { max_file: 262144 },");
    history_gives_way_and_entries_do_not(&open(server.url()).await).await;
}

#[tokio::test]
async fn a_full_server_costs_history_first_and_then_refuses_writes() {
    let server = start_recent(Nats::builder().storage_limit(256 << 10));
    history_gives_way_and_entries_do_not(&open(server.url()).await).await;
}

#[tokio::test]
async fn on_any_server_a_write_without_room_is_refused_and_loses_nothing() {
    let server = Nats::builder().storage_limit(256 << 10).start().unwrap();
    let scope = open(server.url()).await.cluster();
    scope.put("k", "1").await.unwrap();
    // NATS 2.9 takes the write that crosses the limit.
    let _ = scope.put("ballast", vec![2; 300 << 10]).await;
    let put = scope.put("k", vec![2; 300 << 10]).await;
    assert_fails(put, ErrorKind::Full, "is full");
    assert_eq!(text(&scope, "k").await.unwrap(), "1");
}

#[tokio::test]
async fn a_bucket_at_its_max_bytes_costs_history_first_and_then_refuses_writes() {
    let (server, store) = start().await;
    configure(&server, "max_bytes", 256 << 10);
    if is_2_9(&server) {
        return assert!(warns(&store, "discards its oldest entries").await);
    }
    assert!(warns(&store, "262144 bytes").await);
    history_gives_way_and_entries_do_not(&store).await;
    configure(&server, "max_bytes", 512 << 10);
    exercise(&store).await;
}

#[tokio::test]
async fn a_full_foreign_bucket_keeps_its_history() {
    let (server, _) = start_foreign(|it| (it.history, it.max_bytes) = (64, 10_000)).await;
    // NATS 2.9 can discard entries at the limit.
    let scope = open(server.url() + "?durability=server").await.cluster();
    each(3, async |_| scope.put("k", &[1; 3000]).await).await;
    assert_fails(scope.put("k", &[2; 3000]).await, ErrorKind::Full, "is full");
    assert_eq!(state(&server, "messages"), 3);
}

#[tokio::test]
async fn an_account_without_room_for_another_stream_says_so() {
    let server = start_with_account("jetstream { max_streams: 1 },");
    drop(open_with(server.url(), patient().bucket("first".parse().unwrap())).await);
    let opened = builder(server.url()).open().await;
    assert_fails(opened, ErrorKind::Full, "maximum number of streams");
}

#[tokio::test]
async fn a_value_past_the_servers_max_payload_is_refused_and_the_connection_stays() {
    let server = Nats::builder().config("max_payload: 4096").proxied();
    let server = server.start().unwrap();
    let scope = open(server.url()).await.cluster();
    scope.put("k", &[1; 4096]).await.unwrap();
    let (invalid, cause) = (ErrorKind::InvalidInput, "max_payload of 4096");
    assert_fails(scope.put("k", &[2; 4097]).await, invalid, cause);
    assert_fails(scope.put("k", &[2; 4096]).ttl(HOUR).await, invalid, cause);
    assert_eq!(scope.get("k").await.unwrap().unwrap().value(), &[1; 4096]);
    assert_eq!(server.proxy().unwrap().total_connections(), 1);
}

#[tokio::test]
async fn the_longest_address_fits_in_a_protocol_line() {
    let domain = "d".repeat(255);
    let server = Nats::builder().domain(&domain).proxied().start().unwrap();
    let options = patient().bucket("b".repeat(64).parse().unwrap());
    let store = open_with(server.url(), options).await;
    let (id, key) = ("*".repeat(256), "*".repeat(512));
    let scope = store.scope(Scope::execution(id).unwrap());
    let mut watch = scope.watch(&key).await.unwrap();
    scope.put(&key, "1").ttl(HOUR).await.unwrap();
    assert_eq!(scope.increment(&key).await.unwrap(), 2);
    assert_eq!(keys(&scope, &key).await, [&*key]);
    assert_eq!(next(&mut watch).await.unwrap().key(), key);
    assert_eq!(server.proxy().unwrap().total_connections(), 1);
}

#[tokio::test]
async fn replicas_on_a_single_server_are_refused() {
    let server = Nats::start().unwrap();
    let error = builder(server.url()).replicas(3).open().await.unwrap_err();
    assert!(!error.is_transient(), "{error}");
    assert!(error.to_string().contains("replica"), "{error}");
}

#[tokio::test]
async fn a_stream_that_only_has_a_buckets_name_is_left_alone() {
    let server = Nats::start().unwrap();
    let stream = json!({"name": "KV_kv", "subjects": ["orders.>"]}).to_string();
    let create = || server.request("$JS.API.STREAM.CREATE.KV_kv", &stream);
    kv_testbed::wait_for("the stream", create).unwrap();
    let opened = builder(server.url()).open().await;
    assert_fails(opened, ErrorKind::Unsupported, "not a key-value bucket");
    assert_eq!(config(&server)["subjects"], json!(["orders.>"]));
}

#[tokio::test]
async fn a_sealed_bucket_is_read_only() {
    let (server, store) = start().await;
    let scope = store.cluster();
    scope.put("k", "1").await.unwrap();
    configure(&server, "sealed", true);
    assert_fails(scope.put("k", "2").await, ErrorKind::ReadOnly, "sealed");
    assert_eq!(text(&scope, "k").await.unwrap(), "1");
}
