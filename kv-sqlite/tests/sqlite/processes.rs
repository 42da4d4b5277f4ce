use crate::child::{Child, say, store_if_child};
use crate::scratch::{PATIENCE, Scratch};
use futures::future::join_all;
use kv_core::{EventKind, Filter};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::timeout;

#[tokio::test]
async fn thirty_processes_create_one_file_at_once() {
    if let Some(store) = store_if_child().await {
        store.cluster().increment("arrived").await.unwrap();
        return say(store.id());
    }
    let scratch = Scratch::new();
    let mut children: Vec<_> = (0..30).map(|_| Child::start(&scratch)).collect();
    children.iter_mut().for_each(Child::go);
    let ids: Vec<_> = children.iter_mut().map(Child::hear).collect();
    children.into_iter().for_each(Child::finish);

    let store = scratch.open().await;
    assert_eq!(ids, vec![Some(store.id().to_string()); 30]);
    let arrived = store.cluster().get("arrived").await.unwrap().unwrap();
    assert_eq!(arrived.value(), "30");
    assert_eq!(scratch.number("PRAGMA auto_vacuum"), 2);
}

#[tokio::test]
async fn every_acknowledged_write_survives_kill_9_with_its_event() {
    if let Some(store) = store_if_child().await {
        let cluster = &store.cluster();
        let count_for_ever = |number| async move {
            let key = format!("counter-{number}");
            loop {
                say(format!("{key} {}", cluster.increment(&key).await.unwrap()));
            }
        };
        join_all((0..8).map(count_for_ever)).await;
    }
    let scratch = Scratch::new();
    let start = scratch.open().await.watch(Filter::all()).await.unwrap();
    let cursor = start.cursor().clone();
    drop(start);

    let mut acknowledged = BTreeMap::new();
    for writes_before_kill in [1, 40, 900, 7, 2500, 300] {
        let mut child = Child::start(&scratch);
        child.go();
        let mut heard = 0;
        while let Some(line) = child.hear() {
            let (key, count) = line.split_once(' ').unwrap();
            let count: i64 = count.parse().unwrap();
            let earlier = acknowledged.insert(key.to_owned(), count);
            assert!(earlier < Some(count), "{key} fell back to {count}");
            heard += 1;
            if heard == writes_before_kill {
                child.kill();
            }
        }
        assert!(heard >= writes_before_kill);
    }

    let store = scratch.open().await;
    let mut stored = BTreeMap::new();
    for item in store.cluster().list("").to_vec().await.unwrap() {
        stored.insert(item.key().to_owned(), item.value().json::<i64>().unwrap());
    }
    for (key, count) in &acknowledged {
        assert!(stored[key] >= *count, "{key} lost a write");
    }
    let mut watch = store.watch_from(Filter::all(), &cursor).await.unwrap();
    let mut replayed = BTreeMap::new();
    while replayed != stored {
        let event = timeout(PATIENCE, watch.recv()).await.unwrap().unwrap();
        let count = replayed.entry(event.key().to_owned()).or_insert(0);
        *count += 1;
        assert_eq!(event.value().unwrap().json::<i64>().unwrap(), *count);
    }
    let faults = "SELECT count(*) FROM pragma_integrity_check WHERE integrity_check != 'ok'";
    assert_eq!(scratch.number(faults), 0);
}

#[tokio::test]
async fn a_watch_hears_of_a_write_and_its_expiry_after_the_writer_has_exited() {
    if let Some(store) = store_if_child().await {
        let ttl = Duration::from_millis(200);
        store.cluster().put("lease", "mine").ttl(ttl).await.unwrap();
        return;
    }
    let scratch = Scratch::new();
    let mut watch = scratch.open().await.watch(Filter::all()).await.unwrap();
    Child::start(&scratch).finish();
    for kind in [EventKind::Added, EventKind::Expired] {
        let event = timeout(PATIENCE, watch.recv()).await.unwrap().unwrap();
        assert_eq!((event.kind(), event.key()), (kind, "lease"));
    }
}

#[tokio::test]
async fn processes_that_write_once_and_never_close_do_not_lengthen_the_log_for_ever() {
    if let Some(store) = store_if_child().await {
        let value = vec![std::process::id() as u8; 400_000];
        store.cluster().put("key", value).await.unwrap();
        std::process::exit(0);
    }
    let scratch = Scratch::new();
    for _ in 0..16 {
        Child::start(&scratch).finish();
    }
    let log = scratch.size("-wal");
    assert!((1..4 << 20).contains(&log), "the log has {log} bytes");
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[tokio::test]
async fn a_process_that_reads_the_files_of_its_store_still_shares_it_with_others() {
    const EACH: i64 = 100;
    let count = async |store: &kv_core::Store| {
        for _ in 0..EACH {
            store.cluster().increment("count").await.unwrap();
        }
    };
    if let Some(store) = store_if_child().await {
        return count(&store).await;
    }
    for is_own_connection in [false, true] {
        let scratch = Scratch::new();
        drop(scratch.open().await);
        let builder = match is_own_connection {
            true => kv_sqlite::Builder::from_connection(scratch.connect()),
            false => kv_sqlite::Builder::from_path(&scratch.path),
        };
        let store = builder.options(crate::scratch::patient()).open().await;
        let store = store.unwrap();
        let read_files = || {
            for name in ["store.db", "store.db-shm"] {
                std::fs::read(scratch.folder.path().join(name)).unwrap();
            }
        };
        // This one must not take itself for the first to open the store, or the last to close it.
        read_files();
        Child::start(&scratch).finish();

        let mut rival = Child::start(&scratch);
        rival.go();
        let keep_reading = async {
            loop {
                read_files();
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            () = count(&store) => rival.finish(),
            () = keep_reading => {}
        }
        let total = store.cluster().increment("count").await.unwrap();
        assert_eq!(total, 3 * EACH + 1);

        drop(store);
        let open = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
        let mut open = open.filter_map(|entry| entry.path().read_link().ok());
        assert_eq!(open.find(|it| it.starts_with(&scratch.folder)), None);
    }
}
