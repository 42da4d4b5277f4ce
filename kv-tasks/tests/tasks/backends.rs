//! One deployment of each backend, which all tests share.

use kv_core::{Bucket, Options, Store};
use kv_tasks::{Precedence, Stores};
use kv_testbed::{Nats, Redis, RedisCluster};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

static SERVERS: LazyLock<(Redis, RedisCluster, Nats)> = LazyLock::new(|| {
    let cluster = RedisCluster::start().unwrap();
    (Redis::start().unwrap(), cluster, Nats::start().unwrap())
});

/// A timeout that a loaded machine does not reach.
pub(crate) fn patient() -> Options {
    Options::new().timeout(Duration::from_secs(60))
}

/// Runs `test` on every backend, as `--store` would, with a new default bucket.
pub(crate) async fn on_every_backend(test: impl AsyncFn(Stores, Store)) {
    static BUCKETS: AtomicU32 = AtomicU32::new(0);
    let folder = tempfile::tempdir().unwrap();
    let sqlite = format!("sqlite:{}", folder.path().join("kv.db").display());
    let (redis, cluster, nats) = &*SERVERS;
    for url in [
        "memory:".into(),
        sqlite,
        redis.url(),
        cluster.url(),
        nats.url(),
    ] {
        println!("on {url}");
        let bucket = Bucket::new(format!("b{}", BUCKETS.fetch_add(1, Ordering::Relaxed))).unwrap();
        let options = patient().bucket(bucket.clone()).instance("node-1").unwrap();
        let stores = Stores::new(url, Precedence::Replace)
            .unwrap()
            .options(options);
        let store = stores.open(bucket).await.unwrap();
        test(stores, store).await;
    }
}

/// Waits until the store's own clock has moved on by `time`.
pub(crate) async fn let_pass(store: &Store, time: Duration) {
    let now = async || store.info().await.unwrap().now;
    let end = now().await.saturating_add(time);
    while now().await <= end {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
