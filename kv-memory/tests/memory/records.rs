use futures::TryStreamExt;
use kv_core::{Filter, HistoryLimits, Maintenance, OldValue, Options};
use std::time::Duration;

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

/// A store with a watch plans every write, and one without overwrites in place.
#[tokio::test(start_paused = true)]
async fn writes_in_place_leave_what_planned_writes_do() {
    let (planned, in_place) = (kv_memory::open(), kv_memory::open());
    let _watch = planned.watch(Filter::all()).await.unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let (key, choice) = (random.u8(..3).to_string(), random.u8(..7));
        let (value, ttl) = (
            random.u8(..30).to_string(),
            Duration::from_millis(random.u64(1..9)),
        );
        for cluster in [planned.cluster(), in_place.cluster()] {
            let _refused = match choice {
                0 => cluster.put(&key, &value).await.map(drop),
                1 => cluster.put(&key, &value).ttl(ttl).await.map(drop),
                2 => cluster.put(&key, "text").keep_ttl().await.map(drop),
                3 => cluster.put(&key, &value).if_absent().await.map(drop),
                4 => cluster.increment(&key).await.map(drop),
                _ => cluster.increment(&key).ttl_if_new(ttl).await.map(drop),
            };
        }
        tokio::time::advance(Duration::from_millis(1)).await;
    }

    let mut states = Vec::new();
    for store in [planned, in_place] {
        store.maintain(Maintenance::Routine).await.unwrap();
        let outline = store.replay(Filter::all(), None).map_ok(|it| {
            let ttl = it
                .expires_at()
                .map(|due| due.saturating_duration_since(it.time()));
            (
                it.kind(),
                it.key().to_owned(),
                it.value().cloned(),
                it.old_value().clone(),
                ttl,
            )
        });
        let mut events: Vec<_> = outline.try_collect().await.unwrap();
        // The two sweepers may each run before or after a write to another key.
        events.sort_by(|one, other| one.1.cmp(&other.1));
        assert!(events.len() > 1000);
        states.push((events, store.info().await.unwrap().details));
    }
    assert_eq!(states[0], states[1]);
}
