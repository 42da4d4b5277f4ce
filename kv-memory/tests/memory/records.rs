use kv_core::{HistoryLimits, OldValue, Options};

#[tokio::test]
async fn a_rewrite_never_changes_what_a_reader_holds() {
    let store = kv_memory::open().cluster();
    let revision = store.put("key", "old").await.unwrap();
    let held = store.get("key").await.unwrap().unwrap();
    store.put("key", "new").await.unwrap();
    assert_eq!(
        (held.value().as_bytes(), held.revision()),
        (&b"old"[..], revision)
    );
    assert_eq!(store.get("key").await.unwrap().unwrap().value(), "new");
}

#[tokio::test]
async fn small_and_large_events_replay_unchanged_while_the_history_wraps() {
    let options = Options::new().history(HistoryLimits::new(1000, 20_000));
    let store = kv_memory::Builder::new().options(options).open();
    let cluster = store.cluster();
    let mut live = cluster.watch("").await.unwrap();
    let mut old = OldValue::Absent;
    for round in 0..2000_usize {
        let (cursor, value) = (live.cursor().clone(), vec![round as u8; round * 37 % 900]);
        cluster.put("key", &value).await.unwrap();
        let event = live.recv().await.unwrap();
        assert_eq!(
            (event.value().unwrap().as_bytes(), event.old_value()),
            (&value[..], &old)
        );
        let mut replay = store
            .watch_from(cluster.scope().clone(), &cursor)
            .await
            .unwrap();
        assert_eq!(replay.recv().await.unwrap(), event);
        old = OldValue::Known(value.into());
    }
    assert!((10..40).contains(&crate::detail(&store, "events").await));
}
