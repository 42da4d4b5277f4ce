//! `fixtures/format-1.db` is a file in format 1. Every later release must read it, so it is never
//! written again.

use crate::scratch::{PATIENCE, Scratch, patient};
use kv_core::{Access, Cursor, EventKind, Filter, HistoryLimits, OldValue, ScopeSet};
use kv_lock::{Lease, Lock, Release, Renewal};
use tokio::time::timeout;

fn copy() -> Scratch {
    let scratch = Scratch::new();
    std::fs::write(&scratch.path, include_bytes!("../fixtures/format-1.db")).unwrap();
    scratch
}

#[tokio::test]
async fn format_1_gives_its_buckets_and_entries() {
    let scratch = copy();
    let store = scratch.open().await;
    let info = store.info().await.unwrap();
    assert_eq!(info.history, Some(HistoryLimits::new(16, 1 << 20)));

    let scopes = ScopeSet::all().with_scope("namespace:layer".parse().unwrap());
    let mut found = Vec::new();
    for item in store.list(scopes, "").to_vec().await.unwrap() {
        let (scope, key, entry) = item.into_parts();
        found.push(format!("{scope} {key} {:?}", entry.value()));
        assert_eq!(store.scope(scope).get(&key).await.unwrap(), Some(entry));
    }
    found.sort();
    let expected = [
        r#"cluster count b"-9007199254740993""#,
        r#"cluster timed b"\x00\xff""#,
        r#"execution:4711 ключ %_ b"execution:4711""#,
        r#"instance:node-1 ключ %_ b"instance:node-1""#,
        r#"namespace:layer ключ %_ b"namespace:layer""#,
        r#"workflow:orders ключ %_ b"workflow:orders""#,
    ];
    assert_eq!(found, expected);
    let timed = store.cluster().get("timed").await.unwrap().unwrap();
    let deadline = "2100-01-01T00:00:00Z".parse().unwrap();
    assert_eq!(timed.expires_at(), Some(deadline));

    let other = scratch.open_with(patient().bucket("other".parse().unwrap()));
    let entry = other.await.unwrap().cluster().get("count").await.unwrap();
    assert_eq!(entry.unwrap().value(), "another bucket's");
}

#[tokio::test]
async fn format_1_resumes_its_cursor_and_goes_on_with_new_writes() {
    let scratch = copy();
    let store = scratch.open().await;
    let cursor: Cursor = include_str!("../fixtures/format-1.cursor").parse().unwrap();
    let filter = Filter::all().key("brief");
    let mut watch = store.watch_from(filter, &cursor).await.unwrap();
    store.cluster().put("brief", "4").await.unwrap();

    let known = |text: &str| OldValue::Known(text.into());
    let mut revisions = Vec::new();
    for (kind, old_value) in [
        (EventKind::Added, OldValue::Absent),
        (EventKind::Deleted, known("1")),
        (EventKind::Added, OldValue::Absent),
        (EventKind::Updated, known("2")),
        (EventKind::Expired, known("3")),
        (EventKind::Added, OldValue::Absent),
    ] {
        let event = timeout(PATIENCE, watch.recv()).await.unwrap().unwrap();
        assert_eq!((event.kind(), event.old_value()), (kind, &old_value));
        revisions.push(event.revision());
    }
    assert!(revisions.is_sorted_by(|earlier, later| earlier < later));
}

#[tokio::test]
async fn format_1_holds_its_lease() {
    let scratch = copy();
    let store = scratch.open().await;
    let lease: Lease = include_str!("../fixtures/format-1.lease").parse().unwrap();
    let lock = Lock::new(&store, "nightly").unwrap();
    assert!(lock.status().await.unwrap().is_held());
    assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Renewed);
    assert_eq!(lease.release(&store).await.unwrap(), Release::Released);
}

#[tokio::test]
async fn a_reader_leaves_format_1_as_it_is() {
    let scratch = copy();
    let store = scratch.open_with(patient().access(Access::ReadOnly));
    let store = store.await.unwrap();
    let cursor: Cursor = include_str!("../fixtures/format-1.cursor").parse().unwrap();
    let watch = store.watch_from(Filter::all().key("brief"), &cursor).await;
    let event = watch.unwrap().recv().await.unwrap();
    assert_eq!(event.kind(), EventKind::Added);
    assert!(store.cluster().get_many(["count"]).await.unwrap()[0].is_some());
    assert_eq!(store.info().await.unwrap().format_version, Some(1));
}

#[tokio::test]
async fn the_history_of_format_1_is_trimmed_and_counted_like_any_other() {
    let scratch = copy();
    let cluster = scratch.open().await.cluster();
    for _ in 0..40 {
        cluster.put("key", "").await.unwrap();
    }
    let kept = "SELECT count(*) FROM history JOIN buckets ON bucket = number WHERE name = 'kv'";
    let counted = scratch.number("SELECT history_events FROM buckets WHERE name = 'kv'");
    assert_eq!(scratch.number(kept), counted);
    assert!((16..20).contains(&counted), "{counted} events are kept");
}

#[tokio::test]
async fn the_first_write_lays_format_1_out_as_a_new_file_is() {
    let (old, new) = (copy(), Scratch::new());
    drop(new.open().await);
    old.open().await.cluster().put("key", "").await.unwrap();
    let layout = |scratch: &Scratch| -> String {
        let sql = "SELECT group_concat(sql ORDER BY name) FROM sqlite_schema";
        let layout = scratch.connect().query_row(sql, [], |row| row.get(0));
        layout.unwrap()
    };
    assert_eq!(
        layout(&new).replace('\r', ""),
        layout(&old).replace('\r', "")
    );
}
