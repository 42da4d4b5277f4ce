use kv_core::{ErrorKind, ScopedStore};
use std::time::Duration;

/// Room for two entries of a one-byte key and 100 bytes, and not for three.
fn capped() -> ScopedStore {
    kv_memory::Builder::new().max_bytes(800).open().cluster()
}

#[tokio::test]
async fn a_full_store_refuses_a_write_and_evicts_nothing() {
    let store = capped();
    store.put("a", &[1; 100]).await.unwrap();
    let revision = store.put("b", &[2; 100]).await.unwrap();
    let mut watch = store.watch("").await.unwrap();

    for refused in [store.put("c", &[3; 100]), store.put("b", &[3; 300])] {
        let error = refused.await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Full);
        assert!(error.to_string().contains("800"), "{error}");
    }
    assert_eq!(store.keys("").to_vec().await.unwrap().len(), 2);
    assert_eq!(store.get("b").await.unwrap().unwrap().revision(), revision);

    store.put("a", &[4; 100]).await.unwrap();
    assert_eq!(watch.recv().await.unwrap().value().unwrap(), &[4; 100]);
    store.delete("a").await.unwrap();
    store.put("c", &[3; 100]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn overdue_entries_take_up_no_room() {
    let store = capped();
    store.put("a", &[1; 100]).await.unwrap();
    let past = kv_core::Timestamp::from_micros(1);
    store.put("b", &[2; 100]).expires_at(past).await.unwrap();
    store
        .put("c", &[3; 100])
        .ttl(Duration::from_secs(1))
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_write_that_races_the_sweeper_for_an_overdue_entry_finds_room() {
    let store = capped();
    let past = kv_core::Timestamp::from_micros(1);
    for key in ["a", "b"].into_iter().cycle().take(50_000) {
        store.put(key, &[0; 300]).expires_at(past).await.unwrap();
    }
}
