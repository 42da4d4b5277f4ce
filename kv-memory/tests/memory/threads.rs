use futures::TryStreamExt;
use futures::future::try_join_all;
use kv_core::{ErrorKind, EventKind, Filter, OldValue};
use std::collections::HashMap;
use std::time::Duration;

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_writers_and_the_sweeper_leave_an_unbroken_chain_of_events() {
    let store = kv_memory::open();
    let mut watch = store.watch(Filter::all()).await.unwrap();
    let writers = (0..4_usize).map(|writer| {
        let cluster = store.cluster();
        tokio::spawn(async move {
            for round in 0..5000 {
                let key = ["a", "b", "c"][(round / 7 + writer) % 3];
                match round % 101 {
                    0 => _ = cluster.delete(key).await.unwrap(),
                    _ => {
                        _ = cluster
                            .increment(key)
                            .ttl_if_new(Duration::from_millis(1))
                            .await
                            .unwrap()
                    }
                }
            }
        })
    });
    try_join_all(writers).await.unwrap();
    store.cluster().put("end", "").await.unwrap();

    let mut held = HashMap::new();
    let mut last = None;
    // In the end every counter has expired.
    while !held.contains_key("end") || held.len() > 1 {
        let event = watch.recv().await.unwrap();
        let old = match event.value() {
            Some(value) => held.insert(event.key().to_owned(), value.clone()),
            None => held.remove(event.key()),
        };
        assert_eq!(*event.old_value(), OldValue::from(old));
        if event.kind() == EventKind::Expired {
            assert!(event.expires_at().unwrap() <= event.time());
        }
        assert!(last < Some(event.revision()));
        last = Some(event.revision());
    }
}

/// Without a watch the increments are made in place, and take their locks in another order than the
/// transactions do.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn overwrites_that_race_transactions_lose_nothing_and_stay_in_order() {
    let store = kv_memory::open();
    let writers = (0..4_usize).map(|writer| {
        let cluster = store.cluster();
        tokio::spawn(async move {
            for round in 0..5000 {
                if (round + writer) % 5 == 0 {
                    let both = cluster.transaction().increment("a").increment("b");
                    assert!(both.await.unwrap().is_applied());
                } else {
                    cluster.increment("a").await.unwrap();
                    cluster.increment("b").await.unwrap();
                }
            }
        })
    });
    try_join_all(writers).await.unwrap();

    let events: Vec<_> = store
        .replay(Filter::all(), None)
        .try_collect()
        .await
        .unwrap();
    assert!(events.is_sorted_by(|one, next| one.revision() < next.revision()));
    assert!(events.is_sorted_by_key(|event| event.time()));
    for key in ["a", "b"] {
        let counts = events.iter().filter(|event| event.key() == key);
        let counts = counts.map(|event| {
            event
                .value()
                .unwrap()
                .to_str()
                .unwrap()
                .parse::<u32>()
                .unwrap()
        });
        assert!((1..=20_000_u32).eq(counts), "{key}");
        assert_eq!(store.cluster().get_json(key).await.unwrap(), Some(20_000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_time_of_writes_never_runs_backwards() {
    let cluster = kv_memory::open().cluster();
    let mut last = None;
    for round in 0..20_000 {
        let put = cluster.put("key", "");
        let put = if round % 2 == 0 {
            put.ttl(Duration::from_secs(3600))
        } else {
            put
        };
        put.await.unwrap();
        let written_at = Some(cluster.get("key").await.unwrap().unwrap().written_at());
        assert!(last <= written_at);
        last = written_at;
    }
}

#[tokio::test]
async fn destroying_the_store_empties_it_and_tells_its_watches() {
    let store = kv_memory::open();
    let before = store.cluster().put("key", "").await.unwrap();
    let mut watch = store.watch(Filter::all()).await.unwrap();
    store.clone().destroy().await.unwrap();

    assert_eq!(watch.recv().await.unwrap_err().kind(), ErrorKind::Lagged);
    assert_eq!(store.cluster().get("key").await.unwrap(), None);
    assert!(store.cluster().put("key", "").await.unwrap() > before);
}
