use crate::setup::*;
use kv_core::{Bucket, ErrorKind, Options};
use kv_redis::{Builder, redis};
use kv_testbed::{Port, Redis};
use std::fs;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpListener;

const PASSWORD: &str = "p@ss/word:with?signs";

#[tokio::test]
async fn a_unix_socket_works_with_a_password_and_a_database() {
    let server = Redis::builder().unix_socket().password(PASSWORD);
    let server = server.start().unwrap();
    assert_works(&open(format!("{}?db=2", server.url())).await).await;
    let stored = server.command_in(2, &["EXISTS", DATA]).unwrap();
    assert_eq!(stored.integer(), Some(1));
}

#[tokio::test]
async fn databases_are_apart_and_one_out_of_range_is_named() {
    let (server, zero) = start().await;
    assert_works(&open(format!("{}/3", server.url())).await).await;
    assert_eq!(text(&zero.cluster(), "a").await, None);

    let missing = kv_redis::open(format!("{}/99", server.url())).await;
    assert_fails(missing, ErrorKind::InvalidInput, "out of range");
}

#[tokio::test]
async fn a_wrong_or_missing_password_is_named_and_not_shown() {
    let server = Redis::builder().password(PASSWORD).start().unwrap();
    assert_works(&open(server.url()).await).await;

    for login in [":hunter2@", "nobody:hunter2@", "nobody@", ""] {
        let builder = Builder::new(format!("redis://{login}{}", server.address()));
        assert!(!format!("{builder:?}").contains("hunter2"));
        let refused = builder.options(patient()).open().await;
        let error = assert_fails(refused, ErrorKind::PermissionDenied, "password");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn a_user_with_only_the_documented_permissions_can_do_everything() {
    let server = Redis::builder().acl_user("worker", PASSWORD, &documented_acl());
    let server = server.start().unwrap();

    let store = open(server.url()).await;
    assert_works(&store).await;
    let scope = store.cluster();
    let mut watch = scope.watch("brief").await.unwrap();
    scope.put("brief", "").ttl(SHORT / 100).await.unwrap();
    next(&mut watch).await.unwrap();
    next(&mut watch).await.unwrap();
    run(&server, &format!("DEL {INDEX}"));
    store.maintain(Default::default()).await.unwrap();
    let info = store.info().await.unwrap();
    assert!(info.server_version.is_some());
    assert_eq!(info.warnings, [""; 0]);
    store.destroy().await.unwrap();
    assert_eq!(number(&server, "DBSIZE"), 0);
}

#[tokio::test]
async fn a_credentials_file_replaces_the_urls_however_it_was_saved() {
    let server = Redis::builder().acl_user("worker", PASSWORD, "~* +@all");
    let server = server.start().unwrap();
    let file = server.folder().join("credentials.json");
    let open = async |login: &str, contents: String| {
        fs::write(&file, contents).unwrap();
        let builder = Builder::new(format!("redis://{login}{}", server.address()));
        let builder = builder.options(patient()).credentials_file(&file);
        builder.open().await
    };

    let both =
        format!("\u{feff}{{\r\n\"username\": \"worker\",\r\n\"password\": {PASSWORD:?}}}\r\n");
    assert_works(&open("other:wrong@", both).await.unwrap()).await;
    let alone = format!("{{\"password\": {PASSWORD:?}}}");
    open("worker@", alone).await.unwrap();
    for bad in ["hunter2", "\"hunter2\"", "{\"pasword\": \"hunter2\"}", ""] {
        let error = assert_fails(open("", bad.into()).await, ErrorKind::InvalidInput, "JSON");
        assert!(!error.to_string().contains("hunter2"));
    }
    let huge = open("", " ".repeat(2 << 20)).await;
    assert_fails(huge, ErrorKind::InvalidInput, "larger than 1 MiB");
    let as_ca = kv_redis::open(format!(
        "rediss://{}?ca={}",
        server.address(),
        file.display()
    ));
    assert_fails(as_ca.await, ErrorKind::InvalidInput, "larger than 1 MiB");
}

#[tokio::test]
async fn the_callers_own_client_gives_the_settings() {
    let server = Redis::builder().password(PASSWORD).start().unwrap();
    let client = redis::Client::open(format!("{}/1", server.url())).unwrap();
    let builder = Builder::from_client(client).options(patient());
    assert!(!format!("{builder:?}").contains(PASSWORD));
    assert_works(&builder.open().await.unwrap()).await;
    let stored = server.command_in(1, &["EXISTS", DATA]).unwrap();
    assert_eq!(stored.integer(), Some(1));
}

#[tokio::test]
async fn a_refused_connection_is_reported_without_waiting_for_the_timeout() {
    let port = Port::reserve().unwrap();
    for form in ["redis://@", "redis+cluster://@", "redis+sentinel://@/main"] {
        let url = form.replace('@', &port.address().to_string());
        let opening = Builder::new(url).options(Options::new().timeout(HOUR));
        let opened = tokio::time::timeout(PATIENCE, opening.open()).await;
        let error = assert_fails(opened.unwrap(), ErrorKind::Unavailable, "refused");
        assert!(error.to_string().contains(&port.address().to_string()));
    }
}

#[tokio::test]
async fn a_server_that_never_answers_is_named() {
    let server = Redis::start().unwrap();
    server.pause().unwrap();
    let opening = Builder::new(server.url()).options(Options::new().timeout(SHORT / 10));
    assert_fails(opening.open().await, ErrorKind::Unavailable, "not answer");
}

#[tokio::test]
async fn a_server_without_hello_does_not_get_the_password_echoed_into_the_error() {
    let server = Redis::builder().config("rename-command HELLO \"\"");
    let server = server.start().unwrap();
    let url = format!("redis://:hunter2@{}", server.address());
    let refused = Builder::new(url).options(patient()).open().await;
    let error = assert_fails(refused, ErrorKind::Unsupported, "HELLO");
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_database_that_the_user_may_not_select_is_a_matter_of_permission() {
    let server = Redis::builder().acl_user("worker", PASSWORD, "~* +@all -select");
    let server = server.start().unwrap();
    let refused = kv_redis::open(format!("{}/1", server.url())).await;
    assert_fails(refused, ErrorKind::PermissionDenied, "select");
}

#[tokio::test]
async fn a_refusal_in_the_handshake_has_the_kind_of_its_cause() {
    let denied = "-DENIED Redis is running in protected mode\r\n".repeat(8);
    let busy = "%0\r\n".to_owned() + &"-BUSY Redis is busy running a script\r\n".repeat(8);
    let foreign = "HTTP/1.1 400 Bad Request\r\n\r\n".to_owned();
    for (replies, kind, cause) in [
        (denied, ErrorKind::PermissionDenied, "protected mode"),
        (busy, ErrorKind::Unavailable, "busy"),
        (foreign, ErrorKind::Unsupported, "Redis protocol"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}/1", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let (mut client, _) = listener.accept().await?;
            client.readable().await?;
            client.write_all(replies.as_bytes()).await?;
            copy(&mut client, &mut sink()).await
        });
        let refused = Builder::new(url).options(patient()).open().await;
        assert_fails(refused, kind, cause);
    }
}

#[tokio::test]
async fn the_shard_count_is_fixed_at_creation() {
    let server = Redis::start().unwrap();
    open(format!("{}?shards=4", server.url())).await;
    let info = open(server.url()).await.info().await.unwrap();
    assert_eq!(info.details["shards"], "4");

    for (shards, cause) in [(2, "shards=4"), (0, "1 to 1024"), (1025, "1 to 1024")] {
        let refused = Builder::new(server.url()).shards(shards).open().await;
        assert_fails(refused, ErrorKind::InvalidInput, cause);
    }
}

#[tokio::test]
async fn a_bucket_has_five_keys_for_each_shard_and_leaves_others_alone() {
    let server = Redis::start().unwrap();
    run(&server, "MSET a theirs kv:a theirs");
    let options = patient().bucket(Bucket::new("orders").unwrap());
    let store = open_with(format!("{}?shards=2", server.url()), options).await;
    assert_works(&store).await;
    store.cluster().clear("").await.unwrap();
    assert_eq!(run(&server, "KEYS kv:{orders:*").items().len(), 10);
    assert_eq!(number(&server, "DBSIZE"), 12);

    store.destroy().await.unwrap();
    assert_eq!(number(&server, "DBSIZE"), 2);
    assert_eq!(number(&server, "EXISTS a kv:a"), 2);
}

#[test]
fn a_store_outlives_the_runtime_that_opened_it() {
    let server = Redis::start().unwrap();
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let store = runtime().block_on(open(server.url()));
    for count in 1..=3 {
        let counted = runtime().block_on(store.cluster().increment("runs"));
        assert_eq!(counted.unwrap(), count);
    }
}
