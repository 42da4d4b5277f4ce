use crate::detail;
use futures::FutureExt;
use kv_core::request::Put;
use kv_core::{EventKind, Filter, Maintenance, Scope, Timestamp};
use std::time::Duration;
use tokio::runtime::{Builder, Handle};
use tokio::time::{Instant, advance, sleep, timeout};

const HOUR: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn expiry_follows_paused_time_to_the_millisecond() {
    let store = kv_memory::open().cluster();
    store.put("key", "value").ttl(HOUR).await.unwrap();
    advance(HOUR - Duration::from_millis(1)).await;
    assert!(store.get("key").await.unwrap().is_some());
    advance(Duration::from_millis(1)).await;
    assert!(store.get("key").await.unwrap().is_none());
}

#[tokio::test]
async fn time_may_also_be_paused_after_opening() {
    let store = kv_memory::open().cluster();
    tokio::time::pause();
    store.put("key", "value").ttl(HOUR).await.unwrap();
    // The clock jumps at the first poll, before the sweeper gets a turn.
    advance(HOUR).now_or_never();
    assert!(store.get("key").await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn an_earlier_deadline_wakes_the_sleeping_sweeper() {
    let store = kv_memory::open();
    let mut watch = store
        .watch(Filter::all().kinds([EventKind::Expired]))
        .await
        .unwrap();
    store.cluster().put("late", "").ttl(HOUR).await.unwrap();
    sleep(Duration::from_secs(1)).await;

    let start = Instant::now();
    store
        .cluster()
        .put("soon", "")
        .ttl(Duration::from_secs(5))
        .await
        .unwrap();
    assert_eq!(watch.recv().await.unwrap().key(), "soon");
    assert_eq!(start.elapsed(), Duration::from_secs(5));
}

#[tokio::test]
async fn rewriting_a_ttl_keeps_one_deadline() {
    let store = kv_memory::open();
    let cluster = store.cluster();
    for round in 0..10_000 {
        let ttl = HOUR - Duration::from_millis(round % 1000);
        cluster.put("key", "").ttl(ttl).await.unwrap();
    }
    assert_eq!(detail(&store, "deadlines").await, 1);
    cluster.delete("key").await.unwrap();
    assert_eq!(detail(&store, "deadlines").await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_watch_keeps_up_with_a_mass_expiry_larger_than_the_history() {
    let options = kv_core::Options::new().history(kv_core::HistoryLimits::new(100, 1 << 20));
    let store = kv_memory::Builder::new().options(options).open();
    for id in 0..20_000 {
        let run = store.scope(Scope::execution(id.to_string()).unwrap());
        run.put("key", "").ttl(HOUR).await.unwrap();
    }
    let mut watch = store.watch(Filter::all()).await.unwrap();
    for _ in 0..20_000 {
        assert_eq!(watch.recv().await.unwrap().kind(), EventKind::Expired);
    }
    assert_eq!(detail(&store, "entries").await, 0);
    assert_eq!(detail(&store, "bytes").await, 0);
}

#[test]
fn writers_remove_overdue_entries_when_no_sweeper_runs() {
    let store = kv_memory::open();
    let cluster = store.cluster();
    let put = |key: &str, ttl| {
        cluster
            .put(key, "")
            .ttl(ttl)
            .now_or_never()
            .unwrap()
            .unwrap()
    };
    for number in 0..100 {
        put(&number.to_string(), Duration::from_millis(1));
    }
    let start = std::time::Instant::now();
    while detail(&store, "entries").now_or_never() != Some(1) {
        assert!(start.elapsed() < PATIENCE);
        put("busy", HOUR);
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn the_sweeper_moves_on_when_its_runtime_shuts_down() {
    let runtime = || Builder::new_current_thread().enable_time().build().unwrap();
    let store = kv_memory::open();
    let cluster = store.cluster();
    let before = runtime().block_on(async {
        let before = cluster.watch("").await.unwrap().cursor().clone();
        cluster
            .put("key", "")
            .ttl(Duration::from_millis(50))
            .await
            .unwrap();
        before
    });
    runtime().block_on(async {
        let expiries = Filter::all().kinds([EventKind::Expired]);
        let mut watch = store.watch_from(expiries, &before).await.unwrap();
        assert_eq!(
            timeout(PATIENCE, watch.recv())
                .await
                .unwrap()
                .unwrap()
                .key(),
            "key"
        );
    });
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_ends_the_sweeper() {
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let store = kv_memory::open().cluster();
    store.put("key", "").ttl(HOUR).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(tasks(), 1);
    drop(store);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(tasks(), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn maintenance_that_races_the_sweeper_leaves_nothing_overdue() {
    let store = kv_memory::open();
    let cluster = store.cluster();
    for _ in 0..20 {
        let now = async || store.info().await.unwrap().now;
        let due = now().await.saturating_add(Duration::from_millis(30));
        for key in (0..2000).map(|key| key.to_string()) {
            cluster.put(&key, "").expires_at(due).await.unwrap();
        }
        while now().await < due {
            std::thread::yield_now();
        }
        store.maintain(Maintenance::Routine).await.unwrap();
        assert_eq!(detail(&store, "entries").await, 0);
    }
}

#[tokio::test]
async fn the_time_of_a_keys_last_write_never_goes_back() {
    let cluster = kv_memory::open().cluster();
    let mut watch = cluster.watch("").await.unwrap();
    let mut latest = Timestamp::from_micros(0);
    for ttl in [Some(HOUR), None, None].into_iter().cycle().take(300) {
        let put = cluster.put("key", "");
        ttl.into_iter().fold(put, Put::ttl).await.unwrap();
        let time = watch.recv().await.unwrap().time();
        assert!(latest <= time, "{latest} then {time}");
        latest = time;
    }
}

#[test]
fn a_watch_gets_its_expiry_after_the_sweepers_runtime_has_gone() {
    let runtime = || Builder::new_current_thread().enable_time().build().unwrap();
    let (first, second, cluster) = (runtime(), runtime(), kv_memory::open().cluster());
    let expiries = Filter::all().kinds([EventKind::Expired]);
    let mut watch = second.block_on(cluster.store().watch(expiries)).unwrap();
    let put = cluster.put("key", "").ttl(Duration::from_millis(50));
    first.block_on(put).unwrap();
    drop(first);
    let event = second.block_on(async { timeout(PATIENCE, watch.recv()).await });
    assert_eq!(event.unwrap().unwrap().key(), "key");
}
