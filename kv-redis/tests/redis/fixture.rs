//! `fixtures/format-1.rdb` is a snapshot, taken on Redis 6.2, of a two-shard bucket in format 1.
//! Every later release must read it, so it is never written again.

use crate::setup::*;
use kv_core::{Access, Cursor, EventKind, Filter, HistoryLimits, OldValue, ScopeSet};
use kv_lock::{Lease, Lock, Release, Renewal};
use kv_testbed::Redis;

#[tokio::test]
async fn a_bucket_in_format_1_is_read_whole_and_can_be_written() {
    let server = Redis::builder().stock().start().unwrap();
    let snapshot = include_bytes!("../fixtures/format-1.rdb");
    std::fs::write(server.data_folder().join("dump.rdb"), snapshot).unwrap();
    server.restart().unwrap();
    let url = format!("{}?durability=server", server.url());
    let cursor: Cursor = include_str!("../fixtures/format-1.cursor").parse().unwrap();

    let before = contents(&server);
    let reader = open_with(&url, patient().access(Access::ReadOnly)).await;
    assert_eq!(keys(&reader.cluster()).await, ["count", "timed"]);
    assert!(reader.cluster().get_many(["count"]).await.unwrap()[0].is_some());
    let watch = reader.watch_from(Filter::all().key("brief"), &cursor).await;
    next(&mut watch.unwrap()).await.unwrap();
    assert_eq!(reader.info().await.unwrap().format_version, Some(1));
    assert_eq!(contents(&server), before);

    let store = open(&url).await;
    let info = store.info().await.unwrap();
    assert_eq!(info.history, Some(HistoryLimits::new(64, 1 << 20)));
    assert_eq!(info.details["shards"], "2");

    let scopes = ScopeSet::all().with_scope("namespace:layer".parse().unwrap());
    let mut found = Vec::new();
    for item in store.list(scopes, "").to_vec().await.unwrap() {
        let entry = store.scope(item.scope().clone()).get(item.key()).await;
        assert_eq!(entry.unwrap().as_ref(), Some(item.entry()));
        found.push(format!(
            "{} {} {:?}",
            item.scope(),
            item.key(),
            item.value()
        ));
    }
    found.sort();
    let expected = [
        r#"cluster count b"-9007199254740993""#,
        r#"cluster timed b"\x00\xff""#,
        r#"execution:4711 ключ {*} b"execution:4711""#,
        r#"instance:node-1 ключ {*} b"instance:node-1""#,
        r#"namespace:layer ключ {*} b"namespace:layer""#,
        r#"workflow:orders ключ {*} b"workflow:orders""#,
    ];
    assert_eq!(found, expected);
    let timed = store.cluster().get("timed").await.unwrap().unwrap();
    let deadline = "2100-01-01T00:00:00Z".parse().unwrap();
    assert_eq!(timed.expires_at(), Some(deadline));

    let filter = Filter::all().key("brief");
    let mut watch = store.watch_from(filter, &cursor).await.unwrap();
    let known = |text: &str| OldValue::Known(text.into());
    for (kind, old_value) in [
        (EventKind::Added, OldValue::Absent),
        (EventKind::Deleted, known("1")),
        (EventKind::Added, OldValue::Absent),
        (EventKind::Updated, known("2")),
        (EventKind::Expired, known("3")),
    ] {
        let event = next(&mut watch).await.unwrap();
        assert_eq!((event.kind(), event.old_value()), (kind, &old_value));
    }
    let revision = store.cluster().put("brief", "4").await.unwrap();
    assert!(revision > timed.revision());
    assert_eq!(next(&mut watch).await.unwrap().revision(), revision);

    let lease: Lease = include_str!("../fixtures/format-1.lease").parse().unwrap();
    let lock = Lock::new(&store, "nightly").unwrap();
    assert!(lock.status().await.unwrap().is_held());
    let lease = lease.with_ttl(kv_lock::DEFAULT_TTL).unwrap();
    assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Renewed);
    assert_eq!(lease.release(&store).await.unwrap(), Release::Released);
}
