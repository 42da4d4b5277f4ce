//! Stored data that this release did not write, or that lost a part.

use crate::setup::*;
use kv_core::{ErrorKind, EventKind, Filter, Maintenance, OldValue};
use kv_testbed::{Redis, Reply};

fn state(server: &Redis) -> Vec<u8> {
    match run(server, &format!("HGET {DATA} !state")) {
        Reply::Bytes(state) => state,
        other => panic!("the state is {other:?}"),
    }
}

fn set(server: &Redis, field: &str, bytes: &[u8]) {
    let words = [b"HSET", DATA.as_bytes(), field.as_bytes(), bytes];
    server.command(&words).unwrap();
}

#[tokio::test]
async fn a_newer_or_damaged_state_is_refused_and_left_untouched() {
    let server = Redis::start().unwrap();
    let store = open_settled(&server).await;
    let (scope, sound) = (store.cluster(), state(&server));
    let newer = [&[3], &sound[1..]].concat();
    for (state, kind, cause) in [
        (&newer[..], ErrorKind::Unsupported, "format version 3"),
        (&[3], ErrorKind::Unsupported, "format version 3"),
        (&sound[..30], ErrorKind::Corrupt, "damaged"),
        (&[], ErrorKind::Corrupt, "damaged"),
    ] {
        set(&server, "!state", state);
        let before = contents(&server);
        assert_fails(kv_redis::open(server.url()).await, kind, cause);
        assert_fails(scope.get("kept").await, kind, cause);
        assert_fails(scope.put("kept", "2").await, kind, cause);
        assert_fails(scope.list("").to_vec().await, kind, cause);
        assert_fails(scope.watch("").await, kind, cause);
        assert_fails(store.maintain(Maintenance::Routine).await, kind, cause);
        assert_fails(store.clone().destroy().await, kind, cause);
        assert_eq!(contents(&server), before);
    }
}

#[tokio::test]
async fn a_damaged_entry_is_an_error_for_its_key_alone_until_it_is_deleted() {
    let (server, store) = start().await;
    let scope = store.cluster();
    for garbage in [
        &b"short"[..],
        &[0xFF; 40],
        b"a value that someone set by hand",
    ] {
        scope.put("bad", "1").await.unwrap();
        set(&server, "cbad", garbage);
        let mut watch = scope.watch("bad").await.unwrap();
        assert_fails(scope.get("bad").await, ErrorKind::Corrupt, "damaged");
        assert_fails(scope.list("").to_vec().await, ErrorKind::Corrupt, "\"bad\"");
        let (bad, good) = tokio::join!(scope.touch("bad").keep_ttl(), scope.put("good", ""));
        assert_fails(bad, ErrorKind::Corrupt, "damaged");
        good.unwrap();

        assert!(scope.delete("bad").await.unwrap());
        let event = next(&mut watch).await.unwrap();
        assert_eq!(event.kind(), EventKind::Deleted);
        assert_eq!(event.old_value(), &OldValue::Unknown);
        assert_eq!(keys(&scope).await, ["good"]);
    }
}

#[tokio::test]
async fn a_damaged_log_entry_ends_a_watch_with_an_error() {
    let (server, store) = start().await;
    let mut watch = store.watch(Filter::all()).await.unwrap();
    let next_id = watch.cursor().positions()[0].sequence() + 1;
    run(&server, &format!("XADD {LOG} {next_id} kv garbage"));
    store.cluster().put("a", "").await.unwrap();
    assert_fails(next(&mut watch).await, ErrorKind::Corrupt, "event log");
}

#[tokio::test]
async fn a_lost_index_is_an_error_not_a_short_list_and_maintain_rebuilds_it() {
    let (server, store) = start().await;
    let scope = store.cluster();
    fill(&scope, 600, b"").await;
    scope.put("timed", "").ttl(HOUR).await.unwrap();
    run(&server, &format!("DEL {INDEX} {EXPIRY}"));
    scope.put("later", "").await.unwrap();
    assert_fails(
        scope.list("").to_vec().await,
        ErrorKind::Corrupt,
        "maintain",
    );

    store.maintain(Maintenance::Routine).await.unwrap();
    assert_eq!(keys(&scope).await.len(), 602);
    assert!(
        run(&server, &format!("ZSCORE {EXPIRY} ctimed"))
            .text()
            .is_some()
    );
}

#[tokio::test]
async fn what_remains_of_an_evicted_shard_is_not_taken_for_data() {
    let (server, store) = start_stock().await;
    let scope = store.cluster();
    scope.put("old", "").ttl(HOUR).await.unwrap();
    run(&server, &format!("DEL {DATA}"));
    scope.put("new", "").await.unwrap();
    assert_eq!(keys(&scope).await, ["new"]);
    assert_eq!(number(&server, &format!("ZCARD {INDEX}")), 2);
}

#[tokio::test]
async fn a_lost_log_makes_old_cursors_lag_and_keeps_the_entries() {
    let (server, store) = start().await;
    let saved = store.watch(Filter::all()).await.unwrap().cursor().clone();
    store.cluster().put("a", "").await.unwrap();
    run(&server, &format!("DEL {LOG}"));
    for key in ["b", "c"] {
        let resumed = store.watch_from(Filter::all(), &saved).await;
        assert_fails(resumed, ErrorKind::Lagged, "lagged");
        store.cluster().put(key, "").await.unwrap();
    }
    assert_eq!(keys(&store.cluster()).await, ["a", "b", "c"]);
}
