//! `fixtures/format-1` holds the files of a compacted bucket in format 1, as NATS 2.9 stored them.
//! Every later release must read it, so it is never written again.

use crate::format_1::{entries, events, format};
use crate::setup::*;
use kv_core::{Access, Cursor, EventKind, Filter, HistoryLimits, OldValue, ScopeSet};
use kv_lock::{Lease, Lock, Release, Renewal};
use kv_testbed::Nats;
use std::fs;
use std::path::Path;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

fn saved(name: &str) -> String {
    fs::read_to_string(Path::new(FOLDER).join(name)).unwrap()
}

fn start_restored() -> Nats {
    let server = Nats::start().unwrap();
    server.kill().unwrap();
    let stream = server.data_folder().join("jetstream/$G/streams/KV_kv");
    fs::create_dir_all(stream.join("msgs")).unwrap();
    for file in ["meta.inf", "meta.sum", "msgs/1.blk"] {
        fs::copy(Path::new(FOLDER).join(file), stream.join(file)).unwrap();
    }
    server.restart().unwrap();
    server
}

#[tokio::test]
async fn a_bucket_in_format_1_is_read_whole_before_and_after_its_conversion_and_can_be_written() {
    let server = start_restored();
    let cursor: Cursor = saved("cursor").parse().unwrap();
    let reader = open_with(server.url(), patient().access(Access::ReadOnly)).await;
    let before = (entries(&reader).await, events(&reader, Some(&cursor)).await);
    assert_eq!(format(&reader).await, 1);

    let store = open(server.url()).await;
    let after = (entries(&store).await, events(&store, Some(&cursor)).await);
    assert_eq!(after, before);
    let info = store.info().await.unwrap();
    assert_eq!(info.format_version, Some(2));
    assert_eq!(info.history, Some(HistoryLimits::new(16, 64 << 20)));
    assert_eq!(info.details["horizon"], "4");

    let scopes = ScopeSet::all().with_scope("namespace:layer".parse().unwrap());
    let listed = store.list(scopes, "").to_vec().await.unwrap();
    let found = listed
        .iter()
        .map(|it| format!("{} {} {:?}", it.scope(), it.key(), it.value()));
    let mut found = Vec::from_iter(found);
    found.sort();
    let expected = [
        r#"cluster count b"20""#,
        r#"cluster timed b"\x00\xff""#,
        r#"execution:47.11 =_kv..é * b"execution:47.11""#,
        r#"instance:node-1 =_kv..é * b"instance:node-1""#,
        r#"namespace:layer =_kv..é * b"namespace:layer""#,
        r#"workflow:orders =_kv..é * b"workflow:orders""#,
    ];
    assert_eq!(found, expected);
    let entry = async |key| store.cluster().get(key).await.unwrap().unwrap();
    let (timed, count) = (entry("timed").await, entry("count").await);
    let deadline = timed.written_at().saturating_add(HOUR * 600_000);
    assert_eq!(timed.expires_at(), Some(deadline));
    assert_eq!(count.expires_at(), "2100-01-01T00:00:00Z".parse().ok());

    let filter = Filter::all().key("brief");
    let mut watch = store.watch_from(filter, &cursor).await.unwrap();
    expect(&mut watch, EventKind::Added, "brief", OldValue::Absent).await;
    expect(&mut watch, EventKind::Deleted, "brief", known("1")).await;
    expect(&mut watch, EventKind::Added, "brief", OldValue::Absent).await;
    expect(&mut watch, EventKind::Updated, "brief", known("2")).await;
    expect(&mut watch, EventKind::Expired, "brief", known("3")).await;
    let revision = store.cluster().put("brief", "4").await.unwrap();
    assert!(revision > timed.revision());
    assert_eq!(next(&mut watch).await.unwrap().revision(), revision);

    let lease: Lease = saved("lease").parse().unwrap();
    let lock = Lock::new(&store, "nightly").unwrap();
    assert!(lock.status().await.unwrap().is_held());
    assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Renewed);
    assert_eq!(lease.release(&store).await.unwrap(), Release::Released);
}
