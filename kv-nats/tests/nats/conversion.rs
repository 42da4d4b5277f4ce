//! From format 1 to format 2.

use crate::format_1::*;
use crate::setup::*;
use crate::streams::*;
use futures::TryStreamExt;
use futures::future::join_all;
use kv_core::backend::checkpoints;
use kv_core::{Access, ErrorKind, EventKind, Filter, Maintenance, OldValue, Store};
use kv_testbed::{Nats, NatsCluster};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// Leaves every kind of event, in turns between the cluster scope and another.
async fn churn(store: &Store) {
    for key in ["a", "b"] {
        for scope in [store.cluster(), orders(store)] {
            scope.put(key, "1").ttl(HOUR).await.unwrap();
            scope.increment(key).await.unwrap();
            scope.put("gone", key).await.unwrap();
            scope.delete("gone").await.unwrap();
            scope.put("brief", key).ttl(MOMENT).await.unwrap();
            let_a_moment_pass(store).await;
        }
    }
    for scope in [store.cluster(), orders(store)] {
        assert_eq!(text(&scope, "brief").await, None);
    }
}

async fn open_syncing(server: &Nats) -> Store {
    open(server.url() + "?sync_interval=always").await
}

#[tokio::test]
async fn entries_and_history_are_the_same_afterwards_and_stock_clients_see_only_their_own() {
    let (server, old) = start_old().await;
    churn(&old).await;
    let saved = cursor(&server, &old);
    churn(&old).await;
    assert!(warns(&old, "KVS_kv").await);
    let before = (entries(&old).await, events(&old, Some(&saved)).await);
    let whole_history = events(&old, None).await;
    assert_eq!((before.0.len(), before.1.len()), (4, 24));

    let store = open_syncing(&server).await;
    assert_eq!(format(&store).await, 2);
    // With the originals, and without.
    for _ in 0..2 {
        let after = (entries(&store).await, events(&store, Some(&saved)).await);
        assert_eq!(after, before);
        assert_eq!(events(&store, None).await, whole_history);
        maintain(&store).await;
        assert_eq!(stock_keys(&server).await, ["a", "b"]);
    }
    let seen = orders(&store).get("a").await.unwrap().unwrap().revision();
    let (scope, newest) = (orders(&store), state(&server, "last_seq"));
    let put = scope.put("a", "3").if_revision(seen).await.unwrap();
    assert!(put.applied().unwrap().get() > newest);
    assert_fails(
        orders(&old).put("a", "4").await,
        ErrorKind::PermissionDenied,
        "KVS_kv",
    );
}

#[tokio::test]
async fn a_stock_purge_among_the_moved_messages_is_not_taken_for_one_of_them() {
    let (server, old) = start_old().await;
    let saved = cursor(&server, &old);
    churn(&old).await;
    let store = open_syncing(&server).await;
    maintain(&store).await;
    stock(&server).await.purge("b").await.unwrap();
    let mut watch = store.watch_from(Filter::all().key("none"), &saved).await;
    let outcome = async { next(watch.as_mut().map_err(|it| it.clone())?).await };
    assert_fails(outcome.await, ErrorKind::Lagged, "purged");
}

#[tokio::test]
async fn a_checkpoint_of_format_1_holds_the_moved_history_back_and_an_older_cursor_lags() {
    let (server, old) = start_old().await;
    let too_old = cursor(&server, &old);
    each(20, async |_| orders(&old).increment("n").await).await;
    let saved = cursor(&server, &old);
    let checkpoints = old.scope(checkpoints::scope());
    checkpoints
        .put("audit", format!("k1 1 {saved}"))
        .await
        .unwrap();
    each(20, async |_| orders(&old).increment("n").await).await;

    let store = open_with(server.url(), keeping(5)).await;
    assert!(maintain(&store).await.events > 0);
    assert_eq!(resume(&store, &saved).await.unwrap().value().unwrap(), "21");
    assert_fails(resume(&store, &too_old).await, ErrorKind::Lagged, "");
}

#[tokio::test]
async fn a_handle_that_only_reads_converts_nothing_and_follows_the_scopes_when_they_move() {
    let (server, old) = start_old().await;
    orders(&old).put("k", "1").await.unwrap();
    let reader = open_with(server.url(), patient().access(Access::ReadOnly)).await;
    let mut watch = reader.watch(Filter::all()).await.unwrap();
    orders(&old).put("k", "2").await.unwrap();
    expect(&mut watch, EventKind::Updated, "k", known("1")).await;
    assert_eq!(format(&reader).await, 1);

    orders(&open(server.url()).await)
        .put("k", "3")
        .await
        .unwrap();
    assert_eq!(text(&orders(&reader), "k").await.unwrap(), "3");
    expect(&mut watch, EventKind::Updated, "k", known("2")).await;
}

#[tokio::test]
async fn another_tools_bucket_is_converted_too_and_keeps_its_id_and_settings() {
    let (server, _) = start_foreign(|it| it.description = "the flows".into()).await;
    let reader = open_with(server.url(), patient().access(Access::ReadOnly)).await;
    for value in ["1", "2"] {
        publish(&server, "=_kv.w.orders.k", &[], value).await;
    }
    let (saved, mut settings) = (cursor(&server, &reader), config(&server));
    publish(&server, "=_kv.w.orders.later", &[], "3").await;

    let store = open_syncing(&server).await;
    maintain(&store).await;
    assert_eq!(text(&orders(&store), "k").await.unwrap(), "2");
    let mut watch = store.watch_from(Filter::all(), &saved).await.unwrap();
    expect(&mut watch, EventKind::Added, "later", OldValue::Absent).await;
    assert!(stock_keys(&server).await.is_empty());
    let label = format!("the flows kv-nats format=2 id={} foreign=true", reader.id());
    settings["description"] = label.into();
    assert_eq!((config(&server), store.id()), (settings, reader.id()));
    assert!(warns(&store, "not compacted").await);
}

/// Opens a bucket through a relay, and kills the attempt once the server has had this many
/// requests. It is true if the attempt needed no more.
async fn open_until_killed(server: &Nats, bucket: &str, requests: usize) -> bool {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = listener.local_addr().unwrap().to_string();
    let relay = async {
        let (from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
        let upstream = TcpStream::connect(server.address()).await.unwrap();
        upstream.set_nodelay(true).unwrap();
        let (mut from_server, mut to_server) = upstream.into_split();
        let forward = async {
            let (mut lines, mut sent) = (BufReader::new(from_client).lines(), 0);
            while let Some(line) = lines.next_line().await.unwrap() {
                sent += usize::from(line.starts_with("PUB ") || line.starts_with("HPUB "));
                if sent > requests {
                    return;
                }
                to_server
                    .write_all((line + "\r\n").as_bytes())
                    .await
                    .unwrap();
            }
        };
        tokio::select! {
            () = forward => {}
            _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
        }
    };
    let options = patient().bucket(bucket.parse().unwrap());
    tokio::select! {
        _ = open_with(url, options) => true,
        () = relay => false,
    }
}

#[tokio::test]
async fn a_conversion_that_is_killed_after_any_request_loses_nothing_and_is_finished_by_rivals() {
    let server = Nats::start().unwrap();
    let client = client(&server).await;
    let attempt = async |requests: usize| {
        let bucket = format!("b{requests}");
        create(&server, &bucket);
        for (key, value) in [
            ("=_kv.w.orders.a", "1"),
            ("a", "2"),
            ("=_kv.w.orders.a", "3"),
        ] {
            let subject = format!("$KV.{bucket}.{key}");
            client.request(subject, value.into()).await.unwrap();
        }
        let options = || patient().bucket(bucket.parse().unwrap());
        let reader = open_with(server.url(), options().access(Access::ReadOnly)).await;
        let saved = "c1.1.abc-0-1".parse().unwrap();
        let before = (entries(&reader).await, events(&reader, Some(&saved)).await);

        let finished = open_until_killed(&server, &bucket, requests).await;
        assert_eq!(entries(&reader).await, before.0, "after {requests}");
        for store in join_all([(); 2].map(|()| open_with(server.url(), options()))).await {
            assert_eq!(format(&store).await, 2);
            let after = (entries(&store).await, events(&store, Some(&saved)).await);
            assert_eq!(after, before, "after {requests}");
        }
        finished
    };
    let mut first = 1;
    while !join_all((first..first + 20).map(&attempt))
        .await
        .contains(&true)
    {
        first += 20;
    }
    assert!(first > 20);
}

#[tokio::test]
async fn what_is_removed_from_the_bucket_while_a_conversion_is_interrupted_stays_removed() {
    let (server, old) = start_old().await;
    let saved = cursor(&server, &old);
    for key in ["gone", "kept"] {
        orders(&old).put(key, "1").await.unwrap();
    }
    let has_copies = || {
        let info = server.request("$JS.API.STREAM.INFO.KVS_kv", "");
        info.is_ok_and(|info| info["state"]["messages"] == 2)
    };
    for requests in 1.. {
        assert!(!open_until_killed(&server, "kv", requests).await);
        if has_copies() {
            break;
        }
    }
    // As compaction does with a key that was deleted.
    let purge = r#"{"filter": "$KV.kv.=_kv.w.orders.gone"}"#;
    server.request("$JS.API.STREAM.PURGE.KV_kv", purge).unwrap();

    let store = open(server.url()).await;
    assert_eq!(keys(&orders(&store), "").await, ["kept"]);
    assert_fails(resume(&store, &saved).await, ErrorKind::Lagged, "");
}

#[tokio::test]
async fn without_room_for_the_copy_the_bucket_goes_on_in_format_1_until_there_is() {
    let server = start_server(Nats::builder().storage_limit(1 << 20));
    create(&server, "kv");
    let scope = orders(&open_old(&server, patient()).await);
    each(6, async |n| scope.put(&n.to_string(), &[7; 100_000]).await).await;

    let store = open(server.url()).await;
    assert!(warns(&store, "is full").await);
    assert_eq!(
        (format(&store).await, scopes_state(&server, "bytes")),
        (1, 0)
    );
    each(5, async |n| orders(&store).delete(&n.to_string()).await).await;
    store.maintain(Maintenance::DropHistory).await.unwrap();
    maintain(&store).await;
    assert_eq!(format(&store).await, 2);
    assert_eq!(keys(&orders(&store), "").await, ["5"]);
}

#[tokio::test]
async fn a_copy_that_is_lost_before_it_was_flushed_is_made_again() {
    let (server, old) = start_old().await;
    orders(&old).put("k", "1").await.unwrap();
    let store = open(server.url()).await;
    maintain(&store).await;
    let dropped = store.maintain(Maintenance::DropHistory).await;
    assert_fails(dropped, ErrorKind::Unavailable, "flushed");
    server.kill().unwrap();
    let messages = server
        .data_folder()
        .join("jetstream/$G/streams/KVS_kv/msgs");
    std::fs::remove_dir_all(messages).unwrap();
    server.restart().unwrap();

    let has_noticed = async || {
        let read = orders(&store).get("k").await;
        read.unwrap_err().kind() == ErrorKind::Corrupt
    };
    until("the handle has noticed", has_noticed).await;
    let reopened = open(server.url()).await;
    assert_eq!(text(&orders(&reopened), "k").await.unwrap(), "1");
}

#[tokio::test]
async fn the_scopes_of_a_bucket_with_one_replica_get_three_on_a_cluster() {
    let cluster = NatsCluster::start().unwrap();
    let node = &cluster.nodes()[0];
    create(node, "kv");
    let holder = cluster.stream_leader("KV_kv").unwrap();
    for value in ["1", "2", "3"] {
        publish(holder, "=_kv.w.orders.k", &[], value).await;
    }
    let store = open(cluster.url()).await;
    assert_eq!(text(&orders(&store), "k").await.unwrap(), "3");
    assert_eq!(store.info().await.unwrap().details["scopes_replicas"], "3");
    assert!(warns(&store, "KV_kv has one replica").await);
    assert!(!warns(&store, "KVS_kv has one replica").await);
}

#[tokio::test]
async fn a_listing_that_a_conversion_overtakes_fails_and_is_not_cut_short() {
    let (server, old) = start_old().await;
    each(300, async |n| orders(&old).put(&n.to_string(), "1").await).await;
    let reader = open_with(server.url(), patient().access(Access::ReadOnly)).await;
    let mut listing = orders(&reader).list("").limit(300);
    listing.try_next().await.unwrap().unwrap();

    maintain(&open_syncing(&server).await).await;
    assert_fails(listing.to_vec().await, ErrorKind::Unavailable, "converted");
}
