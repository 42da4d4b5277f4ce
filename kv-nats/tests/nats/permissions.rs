use crate::setup::*;
use kv_core::{ErrorKind, EventKind, Maintenance, OldValue};
use kv_testbed::{Nats, NatsBuilder};
use serde_json::{Value, json};

/// What a writer needs of the stock bucket, without the rights that compaction takes.
const ALL_BUT_REMOVAL: [&str; 5] = [
    "$KV.kv.>",
    "$JS.API.STREAM.INFO.*",
    "$JS.API.STREAM.MSG.GET.*",
    "$JS.API.DIRECT.>",
    "$JS.API.CONSUMER.>",
];

/// The two users that the manual describes, beside one who may do anything.
fn start_with_users() -> (Nats, [String; 2]) {
    start_with_users_in(Nats::builder())
}

fn start_with_users_in(settings: NatsBuilder) -> (Nats, [String; 2]) {
    let manual = include_str!("../../../docs/nats.md");
    let block = manual.split("```text\n").find(|it| it.starts_with("READS"));
    let permissions = block.unwrap().split("```").next().unwrap();
    let users = "authorization { timeout: 30, users: [
        { user: admin, password: x },
        { user: reader, password: x, permissions: $READS },
        { user: writer, password: x, permissions: $WRITES },
    ] }
    no_auth_user: admin";
    let server = settings.config(permissions).config(users);
    let server = server.start().unwrap();
    let urls = ["reader", "writer"].map(|user| format!("{user}:x@{}", server.address()));
    (server, urls)
}

/// A server with one restricted user, and that user's URL.
fn start_with_user(publish: &[&str], subscribe: &str) -> (Nats, String) {
    let permissions = json!({"publish": publish, "subscribe": subscribe});
    let users: Value = json!({"timeout": 30, "users": [
        {"user": "admin", "password": "x"},
        {"user": "app", "password": "x", "permissions": permissions},
    ]});
    let settings = format!("authorization: {users}\nno_auth_user: admin");
    let server = Nats::builder().config(settings).start().unwrap();
    let url = format!("app:x@{}", server.address());
    (server, url)
}

#[tokio::test]
async fn the_documented_permissions_are_enough_to_write_and_compact() {
    let (server, [_, writer]) = start_with_users();
    let store = open_with(&writer, keeping(5)).await;
    store.cluster().put("first", "1").await.unwrap();
    exercise(&store).await;
    each(50, async |_| store.cluster().increment("count").await).await;
    maintain(&open_with(&writer, keeping(2)).await).await;
    assert!(state(&server, "messages") < 10);
}

#[tokio::test]
async fn a_user_who_may_only_read_is_told_so_and_still_sees_no_overdue_entry() {
    let (server, [reader, _]) = start_with_users();
    let missing = builder(&reader).open().await;
    assert_fails(missing, ErrorKind::PermissionDenied, "STREAM.CREATE");

    let admin = open(server.url()).await;
    admin.cluster().put("brief", "1").ttl(MOMENT).await.unwrap();
    let_a_moment_pass(&admin).await;
    let scope = open(&reader).await.cluster();
    assert_eq!(text(&scope, "brief").await, None);
    let mut watch = scope.watch("kept").await.unwrap();
    admin.cluster().put("kept", "1").await.unwrap();
    expect(&mut watch, EventKind::Added, "kept", OldValue::Absent).await;
    assert_eq!(keys(&scope, "").await, ["kept"]);

    let denied = ErrorKind::PermissionDenied;
    assert_fails(scope.put("kept", "2").await, denied, "may not publish");
    assert_fails(scope.delete("kept").await, denied, "may not publish");
    assert_eq!(nth(&server, "last_seq"), 2);
}

#[tokio::test]
async fn a_read_only_store_writes_nothing_at_all() {
    let server = Nats::start().unwrap();
    let reader = builder(server.url() + "?read_only=true");
    assert_fails(reader.clone().open().await, ErrorKind::ReadOnly, "exist");

    let writer = open(server.url()).await;
    writer.cluster().put("a", "1").ttl(MOMENT).await.unwrap();
    let_a_moment_pass(&writer).await;
    let store = reader.open().await.unwrap();
    let scope = store.cluster();
    assert_eq!(text(&scope, "a").await, None);
    assert!(keys(&scope, "").await.is_empty());
    assert_fails(scope.put("b", "1").await, ErrorKind::ReadOnly, "read-only");
    assert_fails(scope.increment("b").await, ErrorKind::ReadOnly, "read-only");
    let maintained = store.maintain(Maintenance::Routine).await;
    assert_fails(maintained, ErrorKind::ReadOnly, "read-only");
    assert_fails(store.destroy().await, ErrorKind::ReadOnly, "read-only");
    assert_eq!(nth(&server, "last_seq"), 1);
}

#[tokio::test]
async fn the_documented_permissions_hold_with_a_domain_and_a_denial_is_named() {
    let (_server, urls) = start_with_users_in(Nats::builder().domain("hub"));
    let [reader, writer] = urls.map(|url| url + "?domain=hub");
    let missing = builder(&reader).open().await;
    assert_fails(missing, ErrorKind::PermissionDenied, "STREAM.CREATE");
    exercise(&open(writer).await).await;
    let put = open(reader).await.cluster().put("k", "1").await;
    assert_fails(put, ErrorKind::PermissionDenied, "$KV.kv.k");
}

#[tokio::test]
async fn a_user_confined_to_an_inbox_is_told_to_name_it() {
    let (_server, url) = start_with_user(&[">"], "_INBOX_shop.>");
    let opened = builder(&url).open().await;
    assert_fails(opened, ErrorKind::PermissionDenied, "inbox_prefix=");
    exercise(&open(url + "?inbox_prefix=_INBOX_shop").await).await;
}

#[tokio::test]
async fn the_rights_of_a_stock_client_are_enough_to_watch_and_compaction_names_what_it_lacks() {
    let stock_rights = [
        "$KV.kv.>",
        "$JS.API.STREAM.INFO.KV_kv",
        "$JS.API.STREAM.MSG.GET.KV_kv",
        "$JS.API.DIRECT.GET.KV_kv.>",
        "$JS.API.CONSUMER.CREATE.KV_kv.>",
        "$JS.API.CONSUMER.DELETE.KV_kv.>",
        "$JS.FC.KV_kv.>",
    ];
    let (server, url) = start_with_user(&stock_rights, "_INBOX.>");
    drop(open(server.url()).await);
    let store = open(&url).await;
    exercise(&store).await;

    // More than the server pushes without a go-ahead.
    let scope = store.cluster();
    let mut watch = scope.watch("k").await.unwrap();
    each(80, async |_| scope.put("k", vec![1; 100_000]).await).await;
    for _ in 0..80 {
        next(&mut watch).await.unwrap();
    }

    drop(open_with(server.url(), keeping(100)).await);
    each(300, async |_| scope.put("k", "1").await).await;
    let maintained = store.maintain(Maintenance::Routine).await;
    assert_fails(maintained, ErrorKind::PermissionDenied, "may not publish");
    each(300, async |_| scope.put("k", "1").await).await;
    let is_told = async || warns(&store, "may not publish").await;
    until("info says so", is_told).await;
}

#[tokio::test]
async fn writes_that_nobody_compacts_are_refused_with_the_missing_permission_until_someone_does() {
    let (server, url) = start_with_user(&ALL_BUT_REMOVAL, "_INBOX.>");
    let short = patient().history(kv_core::HistoryLimits::new(100, 1 << 20));
    drop(open_with(server.url(), short).await);
    let scope = open(&url).await.cluster();
    for _ in 0..32 {
        // The last of these may be refused already.
        let _ = scope.put("k", vec![1; 900_000]).await;
    }
    until("it is refused", async || scope.put("k", "1").await.is_err()).await;
    let put = scope.put("k", "1").await;
    assert_fails(put, ErrorKind::PermissionDenied, "STREAM.PURGE.KV_kv");
    assert!(scope.get("k").await.unwrap().is_some());

    maintain(&open(server.url()).await).await;
    scope.put("k", "2").await.unwrap();
}

#[tokio::test]
async fn a_cut_that_is_denied_counts_for_nothing_while_little_could_go() {
    let (server, url) = start_with_user(&ALL_BUT_REMOVAL, "_INBOX.>");
    drop(open_with(server.url(), keeping(100)).await);
    let scope = open(&url).await.cluster();
    scope.put("k0", "dead").await.unwrap();
    each(500, async |n| scope.put(&format!("k{n}"), "1").await).await;
    let stream = jetstream(&server).await.get_stream("KV_kv").await.unwrap();
    let is_done = async || {
        let ledger = stream
            .get_last_raw_message_by_subject("$KV.kv.=_kv.ledger")
            .await;
        let ledger = ledger.map_or(Value::Null, |it| {
            serde_json::from_slice(&it.payload).unwrap()
        });
        assert!(ledger["denied_since"].is_null(), "{ledger}");
        ledger["horizon"].as_u64() > Some(0) && ledger["resume"].is_null()
    };
    until("a round is done", is_done).await;
}

#[tokio::test]
async fn a_lock_that_needs_a_consumer_for_the_time_is_refused_before_its_grant() {
    let all_but_consumers = ["$KV.>", "$JS.API.STREAM.>", "$JS.API.DIRECT.>"];
    let (server, url) = start_with_user(&all_but_consumers, "_INBOX.>");
    let admin = open(server.url()).await;
    crate::streams::orders(&admin).put("k", "1").await.unwrap();
    let lock = kv_lock::Lock::new(&open(&url).await, "a").unwrap();
    let checked = lock.check().await;
    let status = kv_lock::Lock::new(&admin, "a").unwrap().status().await;
    assert_eq!(status.unwrap().is_held(), checked.is_ok());
    if let Err(error) = checked {
        assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{error}");
    }
}

#[tokio::test]
async fn a_client_that_holds_thousands_of_unanswered_requests_is_replaced() {
    let (server, _) = start_with_users_in(Nats::builder().proxied());
    let admin = open(server.address().to_string()).await.cluster();
    admin.put("k", "1").await.unwrap();
    let proxy = server.proxy().unwrap();
    let scope = open(format!("reader:x@{}", proxy.address())).await;
    let (scope, first) = (scope.cluster(), proxy.total_connections());

    // A request that is denied gets no answer.
    let put = async |_| Ok(scope.put("k", "2").await.unwrap_err().kind());
    let kinds = each(4200, put).await;
    assert!(kinds.iter().all(|it| *it == ErrorKind::PermissionDenied));
    assert_eq!(text(&scope, "k").await.unwrap(), "1");
    assert_eq!(proxy.total_connections(), first + 1);
    let is_alone = async || proxy.open_connections() == 1;
    until("the old client has ended", is_alone).await;
}
