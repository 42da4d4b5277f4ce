use crate::scratch::{Scratch, patient, until};
use futures::future::try_join_all;
use kv_core::{HistoryLimits, Maintenance, Scope, Store};
use kv_sqlite::Builder;
use std::time::Duration;

const ENTRIES: &str = "SELECT count(*) FROM entries";

async fn put_in_new_scopes(store: &Store, name: &str, scopes: usize, bytes: usize, ttl: Duration) {
    let put = |number| async move {
        let run = store.scope(Scope::execution(format!("{name}-{number}"))?);
        run.put("key", vec![0; bytes]).ttl(ttl).await
    };
    try_join_all((0..scopes).map(put)).await.unwrap();
}

#[tokio::test]
async fn an_idle_handle_sweeps_and_gives_the_space_back() {
    let scratch = Scratch::new();
    let options = patient().history(HistoryLimits::new(10, 1000));
    let store = scratch.open_with(options).await.unwrap();
    put_in_new_scopes(&store, "run", 600, 20_000, Duration::from_millis(500)).await;
    until("all is swept", || scratch.number(ENTRIES) == 0).await;
    until("the file shrinks", || {
        scratch.number("PRAGMA page_count") < 4200
    })
    .await;

    store.maintain(Maintenance::Routine).await.unwrap();
    drop(store);
    assert!(scratch.size("") < 100_000);
}

#[tokio::test]
async fn maintenance_ends_while_entries_go_on_falling_due() {
    let scratch = Scratch::new();
    let store = scratch.open().await;
    let now = store.info().await.unwrap().now.as_micros();
    // One each millisecond, from a second ago until a minute from now.
    scratch.execute(&format!(
        "WITH RECURSIVE n(i) AS (SELECT -1000 UNION ALL SELECT i + 1 FROM n WHERE i < 60000)
         INSERT INTO entries
         SELECT NULL, 1, CAST('c' || i AS BLOB), 1, 0, {now} + 1000 * i, x'' FROM n"
    ));
    store.maintain(Maintenance::Routine).await.unwrap();
    let overdue = format!("{ENTRIES} WHERE expires_at <= {now}");
    assert_eq!(scratch.number(&overdue), 0);
    assert!(scratch.number(ENTRIES) > 0);
}

#[tokio::test]
async fn short_lived_handles_keep_entries_and_history_bounded() {
    let scratch = Scratch::new();
    let ttl = Duration::from_millis(1);
    for round in 0..20 {
        let options = patient().history(HistoryLimits::new(100, 1 << 20));
        let store = scratch.open_with(options).await.unwrap();
        put_in_new_scopes(&store, &round.to_string(), 100, 10, ttl).await;
        drop(store);
        tokio::time::sleep(ttl).await;
    }
    assert!(scratch.number(ENTRIES) <= 100);
    let events = scratch.number("SELECT sum(count) FROM history");
    assert!((100..130).contains(&events), "{events} events are kept");
    assert_eq!(scratch.number("SELECT history_events FROM buckets"), events);
    let uncounted = "SELECT sum(bytes) - (SELECT history_bytes FROM buckets) FROM history";
    assert_eq!(scratch.number(uncounted), 0);
}

#[tokio::test]
async fn a_destroyed_bucket_leaves_no_row_and_its_revisions_never_return() {
    let scratch = Scratch::new();
    let (store, survivor) = (scratch.open().await, scratch.open().await);
    let (id, revision) = (store.id(), store.cluster().put("key", "").await.unwrap());
    store.destroy().await.unwrap();
    for table in ["buckets", "entries", "history"] {
        assert_eq!(scratch.number(&format!("SELECT count(*) FROM {table}")), 0);
    }
    assert!(survivor.cluster().put("key", "").await.unwrap() > revision);
    assert_ne!(survivor.id(), id);
}

/// Another process may be folding the log into the database, and growing it would zero those pages.
#[tokio::test]
async fn a_commit_takes_its_room_in_the_reserve_and_never_in_the_database() {
    let scratch = Scratch::new();
    let store = scratch.open().await;
    let before = scratch.size("");
    store.cluster().put("key", vec![1; 900_000]).await.unwrap();
    assert_eq!(scratch.size(""), before);
    assert!(scratch.size("-reserve") > 2 * 900_000);
    drop(store);
    assert_eq!(scratch.size("-reserve"), 256 << 10);
}

#[tokio::test]
async fn a_dropped_history_leaves_no_past_value_in_any_file() {
    let scratch = Scratch::new();
    let (store, _neighbour) = (scratch.open().await, scratch.open().await);
    let scoped = store.cluster();
    for size in [1, 30, 3000] {
        scoped
            .put("replaced", "hunter2".repeat(size))
            .await
            .unwrap();
        scoped.put(&format!("kept{size}"), "public").await.unwrap();
        scoped.put("deleted", "hunter2".repeat(size)).await.unwrap();
    }
    scoped.put("replaced", "").await.unwrap();
    scoped.delete("deleted").await.unwrap();
    let is_on_disk = |text: &[u8]| {
        let files = scratch.folder.path().read_dir().unwrap();
        let mut contents = files.map(|it| std::fs::read(it.unwrap().path()).unwrap());
        contents.any(|bytes| bytes.windows(text.len()).any(|it| it == text))
    };
    assert!(is_on_disk(b"hunter2"));

    let reclaimed = store.maintain(Maintenance::DropHistory).await.unwrap();
    assert_eq!(reclaimed.events, 11);
    assert!(is_on_disk(b"public") && !is_on_disk(b"hunter2"));
    assert_eq!(scratch.number("PRAGMA auto_vacuum"), 2);
}

#[tokio::test]
async fn listing_buckets_creates_nothing() {
    let scratch = Scratch::new();
    let buckets = async || Builder::from_path(&scratch.path).buckets().await.unwrap();
    assert_eq!(buckets().await, []);
    assert!(!scratch.path.exists());
    for name in ["b", "a"] {
        let url = format!("sqlite:{}?bucket={name}", scratch.path.display());
        Builder::new(url).options(patient()).open().await.unwrap();
    }
    assert_eq!(buckets().await, ["a", "b"].map(|it| it.parse().unwrap()));
}
