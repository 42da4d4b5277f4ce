//! Restarts that are hard to see, and jumps of the server's clock.

use crate::format_1;
use crate::losses::{backup, restore};
use crate::setup::*;
use crate::streams::*;
use kv_core::backend::Cause;
use kv_core::{Access, ErrorKind, Options, Store};
use kv_lock::Lock;
use kv_testbed::{Nats, Port};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

async fn is_granted(store: &Store, name: &str) -> bool {
    let lock = Lock::new(store, name).unwrap();
    lock.try_acquire().await.unwrap().is_some()
}

/// Why a lock that nobody has used is withheld, if it is.
async fn withheld(store: &Store) -> Option<Cause> {
    let lock = Lock::new(store, "unused").unwrap();
    lock.unknown_holder().await.unwrap()?.disruption()
}

/// A store to which the server's clock shows four years less, until it `has_jumped`.
async fn open_before_jump(server: &Nats, has_jumped: &Arc<AtomicBool>) -> Store {
    open_before_jump_with(server, has_jumped, patient()).await
}

async fn open_before_jump_with(
    server: &Nats,
    has_jumped: &Arc<AtomicBool>,
    options: Options,
) -> Store {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = listener.local_addr().unwrap().to_string();
    let (address, has_jumped) = (server.address(), has_jumped.clone());
    tokio::spawn(async move {
        let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
        let (from_server, mut to_server) = TcpStream::connect(address).await.unwrap().into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
        let mut lines = BufReader::new(from_server).lines();
        while let Ok(Some(mut line)) = lines.next_line().await {
            if let Some(at) = line.find(r#""ts":""#).filter(|_| !has_jumped.load(Relaxed)) {
                let year = at + 6..at + 10;
                let earlier = line[year.clone()].parse::<u32>().unwrap() - 4;
                line.replace_range(year, &earlier.to_string());
            }
            let _ = to_client.write_all((line + "\r\n").as_bytes()).await;
        }
    });
    open_with(url, options).await
}

#[tokio::test]
async fn after_a_jump_of_the_clock_no_lock_is_granted_and_the_jump_is_stored_once() {
    let (server, has_jumped) = (start_recent(Nats::builder()), Arc::default());
    let first = open_before_jump(&server, &has_jumped).await;
    let second = open_before_jump(&server, &has_jumped).await;
    assert!(is_granted(&first, "a").await && is_granted(&second, "b").await);
    has_jumped.store(true, Relaxed);
    for store in [first, second, open(server.url()).await] {
        assert!(!is_granted(&store, "c").await);
        assert!(matches!(withheld(&store).await, Some(Cause::ClockStep(step)) if step > HOUR));
    }
    let info = server.request("$JS.API.STREAM.INFO.KVS_kv", r#"{"subjects_filter": ">"}"#);
    let subjects = &info.unwrap()["state"]["subjects"];
    assert_eq!(subjects["$KV.kv=scopes.=_kv.step"], 1);
}

#[tokio::test]
async fn a_guard_tells_newcomers_of_a_jump_of_the_clock_and_keeps_its_lock() {
    let (server, has_jumped) = (start_recent(Nats::builder()), Arc::default());
    let holder = open_before_jump(&server, &has_jumped).await;
    let guard = Lock::new(&holder, "a").unwrap().acquire().await.unwrap();
    let newcomer = open(server.url()).await;
    assert_eq!(withheld(&newcomer).await, None);
    has_jumped.store(true, Relaxed);
    until("it is told", async || withheld(&newcomer).await.is_some()).await;
    assert!(guard.is_held());
}

/// A hub with these settings, and a leaf that has joined it.
async fn start_hub_and_leaf(settings: &str) -> (Nats, Nats, Port) {
    let port = Port::reserve().unwrap();
    let address = port.address();
    let listen = format!("leafnodes {{ listen: \"{address}\" }}");
    let hub = Nats::builder().domain("hub").config(listen);
    let hub = start_recent(hub.config(settings));
    let remote = format!("leafnodes {{ remotes: [{{ url: \"nats://{address}\" }}] }}");
    let leaf = start_recent(Nats::builder().without_jetstream().config(remote));
    until_joined(&leaf).await;
    (hub, leaf, port)
}

async fn until_joined(leaf: &Nats) {
    let has_joined = async || leaf.request("$JS.hub.API.INFO", "").is_ok();
    until("the leaf has joined its hub", has_joined).await;
}

#[tokio::test]
async fn a_restart_behind_a_leaf_is_seen_by_the_next_grant() {
    let (hub, leaf, _port) = start_hub_and_leaf("").await;
    let store = open(leaf.url() + "?domain=hub").await;
    assert!(is_granted(&store, "a").await);
    // A housekeeper that is still busy with the new stream may notice the first by itself.
    for _ in 0..2 {
        hub.restart().unwrap();
        until_joined(&leaf).await;
        let lock = Lock::new(&store, "b").unwrap();
        assert!(lock.try_acquire().await.unwrap().is_none());
        lock.force_release().await.unwrap();
        assert!(is_granted(&store, "b").await);
    }
}

#[tokio::test]
async fn where_a_restart_cannot_be_seen_locks_are_refused_unless_the_server_syncs() {
    let (_hub, leaf, _port) = start_hub_and_leaf("server_name: named").await;
    let store = open(leaf.url() + "?domain=hub").await;
    let refused = Lock::new(&store, "a").unwrap().try_acquire().await;
    assert_fails(refused, ErrorKind::Unsupported, "sync_interval=always");
    orders(&store).put("k", "1").await.unwrap();
    let synced = open(leaf.url() + "?domain=hub&sync_interval=always").await;
    assert!(is_granted(&synced, "a").await);
}

#[tokio::test]
async fn a_power_cut_that_takes_every_message_since_the_first_grant_is_seen() {
    let (hub, leaf, _port) = start_hub_and_leaf("server_name: named").await;
    let creator = open(leaf.url() + "?domain=hub").await;
    orders(&creator).put("k", "1").await.unwrap();
    drop((creator, leaf));
    let is_message = |file: &(std::path::PathBuf, _)| file.0.iter().any(|part| part == "msgs");
    hub.kill().unwrap();
    let mut files = backup(&hub.data_folder());
    files.retain(is_message);
    hub.restart().unwrap();

    assert!(is_granted(&open(hub.url()).await, "a").await);
    hub.kill().unwrap();
    let later = backup(&hub.data_folder());
    files.extend(later.into_iter().filter(|file| !is_message(file)));
    restore(&hub, &files);
    assert!(!is_granted(&open(hub.url()).await, "a").await);
}

#[tokio::test]
async fn in_format_1_a_restart_is_seen_and_the_conversion_does_not_end_its_wait() {
    let (server, _) = format_1::start_old().await;
    let url = format!("old:x@{}", server.address());
    let old = open(&url).await;
    // Nothing tells how long the server has been up.
    assert!(!is_granted(&old, "a").await);
    Lock::new(&old, "a").unwrap().force_release().await.unwrap();
    assert!(is_granted(&open(&url).await, "a").await);

    drop(old);
    server.restart().unwrap();
    assert!(!is_granted(&open(&url).await, "a").await);
    let converted = open(server.url()).await;
    assert_eq!(withheld(&converted).await, Some(Cause::Restart));
}

#[tokio::test]
async fn a_conversion_carries_a_wait_over_even_where_restarts_lose_nothing() {
    for subject in ["=_kv.step", "=_kv.boot"] {
        let (server, old) = format_1::start_old().await;
        orders(&old).put("k", "1").await.unwrap();
        publish(&server, subject, &[], "60000000").await;
        for _ in 0..2 {
            let converted = open(server.url() + "?sync_interval=always").await;
            assert_eq!(format_1::format(&converted).await, 2);
            assert_eq!(withheld(&converted).await, Some(Cause::Restart));
        }
    }
}

#[tokio::test]
async fn a_conversion_carries_over_a_jump_that_is_stored_after_it_began() {
    let (server, old) = format_1::start_old().await;
    orders(&old).put("k", "1").await.unwrap();
    let has_begun = async || server.request("$JS.API.STREAM.INFO.KVS_kv", "").is_ok();
    tokio::select! {
        biased;
        () = until("the copy exists", has_begun) => {}
        _ = open(server.url()) => panic!("it was not interrupted"),
    }
    publish(&server, "=_kv.step", &[], "60000000").await;
    for _ in 0..2 {
        let converted = open(server.url()).await;
        assert_eq!(withheld(&converted).await, Some(Cause::Restart));
    }
}

#[tokio::test]
async fn a_handle_sees_a_jump_between_its_last_use_of_format_1_and_its_first_of_the_copy() {
    let (server, has_jumped) = (
        format_1::start_server(Nats::builder().current()),
        Arc::default(),
    );
    format_1::create(&server, "kv");
    let options = patient().access(Access::ReadOnly);
    let bystander = open_before_jump_with(&server, &has_jumped, options).await;
    assert_eq!(withheld(&open(server.url()).await).await, None);
    has_jumped.store(true, Relaxed);
    let cause = withheld(&bystander).await;
    assert!(matches!(cause, Some(Cause::ClockStep(_))), "{cause:?}");
}

#[tokio::test]
async fn grants_do_not_each_create_a_consumer() {
    use futures::StreamExt;
    let (server, store) = start().await;
    assert!(is_granted(&store, "first").await);
    let client = client(&server).await;
    let creations = client.subscribe("$JS.API.CONSUMER.CREATE.>").await;
    let mut creations = creations.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    for name in 0..20 {
        let lock = Lock::new(&store, format!("a{name}").as_str()).unwrap();
        assert!(lock.check().await.unwrap().is_idle());
    }
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    creations.unsubscribe().await.unwrap();
    let count = creations.count().await;
    assert!(count < 10, "{count} consumers");
}
