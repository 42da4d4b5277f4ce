use crate::setup::*;
use kv_core::{ErrorKind, EventKind, Maintenance, OldValue};
use kv_testbed::Nats;

#[tokio::test]
async fn a_newer_format_or_a_damaged_label_is_refused_and_left_untouched() {
    let (server, store) = start().await;
    store.cluster().put("k", "1").await.unwrap();
    for (label, kind, cause) in [
        ("format=3 anything", ErrorKind::Unsupported, "format 3"),
        ("format=1 id=?", ErrorKind::Corrupt, "damaged"),
    ] {
        configure(&server, "description", format!("kv-nats {label}"));
        let settings = config(&server);
        let opened = builder(server.url()).options(keeping(1)).open();
        assert_fails(opened.await, kind, cause);
        assert_fails(store.maintain(Maintenance::Upgrade).await, kind, cause);
        // A handle that was open already stops too, once it has heard.
        assert_fails(store.cluster().put("k", "2").await, kind, cause);
        assert_eq!((config(&server), nth(&server, "last_seq")), (settings, 1));
    }
}

#[tokio::test]
async fn a_damaged_deadline_is_an_error_until_its_key_is_overwritten_or_deleted() {
    let (server, store) = start().await;
    let scope = store.cluster();
    publish(&server, "a", &[("KV-TTL-Ms", "soon")], "1").await;
    publish(&server, "b", &[("KV-Deadline-Us", "-1")], "1").await;
    let corrupt = ErrorKind::Corrupt;
    assert_fails(scope.get("a").await, corrupt, "overwrite or delete");
    assert_fails(scope.increment("b").await, corrupt, "not a number");
    assert_fails(scope.list("").to_vec().await, corrupt, "\"a\"");
    maintain(&store).await;

    let mut watch = scope.watch("").await.unwrap();
    scope.put("a", "2").await.unwrap();
    assert!(scope.delete("b").await.unwrap());
    assert_eq!(keys(&scope, "").await, ["a"]);
    expect(&mut watch, EventKind::Updated, "a", known("1")).await;
    expect(&mut watch, EventKind::Deleted, "b", known("1")).await;
}

#[tokio::test]
async fn a_damaged_deadline_does_not_stop_a_watch() {
    let (server, store) = start().await;
    let mut watch = store.cluster().watch("").await.unwrap();
    let mut other = store.cluster().watch("b").await.unwrap();
    publish(&server, "a", &[("KV-TTL-Ms", "soon")], "1").await;
    store.cluster().put("b", "1").await.unwrap();
    let event = expect(&mut watch, EventKind::Added, "a", OldValue::Absent).await;
    assert_eq!(event.expires_at(), None);
    expect(&mut watch, EventKind::Added, "b", OldValue::Absent).await;
    expect(&mut other, EventKind::Added, "b", OldValue::Absent).await;
}

#[tokio::test]
async fn a_write_header_that_is_damaged_or_copied_from_another_message_is_ignored() {
    let (server, store) = start().await;
    let scope = store.cluster();
    scope.put("other", "not its value").await.unwrap();
    scope.put("k", "0").await.unwrap();
    let mut watch = scope.watch("").await.unwrap();
    for (old, header) in (0..).zip(["zz", "ab x", "ab 1", "ab 999"]) {
        let new = (old + 1).to_string();
        publish(&server, "k", &[("KV-Write", header)], &new).await;
        expect(&mut watch, EventKind::Updated, "k", known(&old.to_string())).await;
    }
}

#[tokio::test]
async fn a_subject_that_is_no_key_is_passed_over_and_kept() {
    let server = Nats::start().unwrap();
    let store = open_with(server.url(), keeping(8)).await;
    let scope = store.cluster();
    let mut watch = store.watch(kv_core::Filter::all()).await.unwrap();
    let strays = [
        "=_kv.x.1.k",
        "=_kv.e.=_ZZ.k",
        "=_kv",
        "a:b",
        &"x".repeat(3000),
    ];
    for subject in strays {
        publish(&server, subject, &[], "1").await;
    }
    scope.put("k", "1").await.unwrap();
    expect(&mut watch, EventKind::Added, "k", OldValue::Absent).await;
    assert_eq!(keys(&scope, "").await, ["k"]);
    each(20, async |_| scope.increment("k").await).await;
    assert!(maintain(&store).await.events > 0);
    assert_eq!(state(&server, "num_subjects"), strays.len() as u64 + 2);
}

#[tokio::test]
async fn a_damaged_ledger_spares_the_entries_and_is_mended_as_its_error_says() {
    let server = Nats::start().unwrap();
    let store = open_with(server.url(), keeping(1)).await;
    publish(&server, "=_kv.ledger", &[], "{\"horizon\":").await;
    each(10, async |_| store.cluster().increment("k").await).await;
    let maintained = store.maintain(Maintenance::Routine).await;
    assert_fails(maintained, ErrorKind::Corrupt, "=_kv.ledger is damaged");
    assert_eq!(
        text(&open(server.url()).await.cluster(), "k")
            .await
            .unwrap(),
        "10"
    );

    stock(&server).await.delete("=_kv.ledger").await.unwrap();
    assert!(maintain(&store).await.events > 0);
    exercise(&open_with(server.url(), keeping(100)).await).await;
}

#[tokio::test]
async fn a_ledger_whose_horizon_is_past_the_streams_end_is_damaged() {
    let (server, store) = start().await;
    store.cluster().put("k", "1").await.unwrap();
    let ledger = format!("{{\"horizon\":{}}}", u64::MAX);
    publish(&server, "=_kv.ledger", &[], &ledger).await;
    let maintained = store.maintain(Maintenance::Routine).await;
    assert_fails(maintained, ErrorKind::Corrupt, "=_kv.ledger is damaged");
    assert_eq!(state(&server, "messages"), 2);
}
