use futures::stream::{self, BoxStream};
use kv_core::backend::{Backend, Committed, Detail, Reply, Scan, Subscription, Transaction};
use kv_core::*;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// Never answers, but for a scan, which fails and says what it was asked.
#[derive(Debug)]
struct Silent;

impl Backend for Silent {
    fn get<'a>(&'a self, _: &'a Scope, _: &'a str) -> Reply<'a, Option<Entry>> {
        Reply::later(pending())
    }
    fn commit<'a>(&'a self, _: &'a Scope, _: Transaction<'a>) -> Reply<'a, Committed> {
        Reply::later(pending())
    }
    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let asked = Error::new(ErrorKind::Other, format!("{scan:?}"));
        Box::pin(stream::iter([Err(asked)]))
    }
    fn watch(&self, _: Filter, _: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(pending())
    }
    fn id(&self) -> StoreId {
        StoreId::new(1)
    }
    fn info(&self) -> Reply<'_, Info> {
        Reply::later(pending())
    }
    fn maintain(&self, _: Maintenance) -> Reply<'_, Reclaimed> {
        Reply::later(pending())
    }
    fn destroy(&self) -> Reply<'_, ()> {
        Reply::later(pending())
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_backend_fails_a_read_and_leaves_a_write_unknown_at_the_deadline() {
    let store = Store::new(Arc::new(Silent), Options::new());
    let (cluster, start) = (store.cluster(), Instant::now());
    let (get, put, watch, info) = tokio::join!(
        cluster.get("key"),
        cluster.put("key", ""),
        cluster.watch(""),
        store.info()
    );
    assert_eq!(start.elapsed(), Duration::from_secs(5));
    assert_eq!(put.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    for error in [get.unwrap_err(), watch.unwrap_err(), info.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Unavailable);
    }
}

#[tokio::test(start_paused = true)]
async fn bad_input_never_reaches_the_backend() {
    let cluster = Store::new(Arc::new(Silent), Options::new()).cluster();
    let long = "k".repeat(513);
    let errors = [
        cluster.get("").await.unwrap_err(),
        cluster.delete(&long).await.unwrap_err(),
        cluster.put("key", vec![0; 1_000_001]).await.unwrap_err(),
        cluster
            .increment("key")
            .ttl(Duration::ZERO)
            .await
            .unwrap_err(),
        cluster.touch("key").ttl(Duration::MAX).await.unwrap_err(),
        cluster.list(&long).to_vec().await.unwrap_err(),
        cluster.watch(&long).await.unwrap_err(),
        cluster
            .reconcile("a/", [("b", ""), ("b", "")])
            .await
            .unwrap_err()
            .into(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
}

#[tokio::test]
async fn a_prefix_of_the_cluster_kind_reaches_the_backend() {
    let store = Store::new(Arc::new(Silent), Options::new());
    let asked = store.list(ScopeKind::Cluster, "a/").to_vec().await;
    let wanted = Scan::of_scope(Scope::cluster(), "a/", Detail::Values);
    assert_eq!(asked.unwrap_err().to_string(), format!("{wanted:?}"));
}

/// Its watches begin, and then nothing more is heard of it.
#[derive(Debug)]
struct CutOff;

impl backend::Layer for CutOff {
    fn ping<'a>(&'a self, _: &'a backend::Inner) -> Reply<'a, ()> {
        Reply::later(pending())
    }

    fn watch<'a>(
        &'a self,
        inner: &'a backend::Inner,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Reply<'a, Subscription> {
        Reply::later(async move {
            let (start, _) = inner.watch(filter, after).await?.into_parts();
            Ok(Subscription::new(start, stream::pending()))
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_fails_rather_than_wait_out_an_outage() {
    let store = backend::Layer::over(CutOff, &kv_memory::open());
    store.cluster().put("k", "v").await.unwrap();
    let first = futures::TryStreamExt::try_next(&mut store.replay(Filter::all(), None)).await;
    assert_eq!(first.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_value_shows_in_no_error_and_no_request() {
    let cluster = kv_memory::open().cluster();
    for value in ["\"hunter2\"", "hunter2"] {
        let put = cluster.put("token", value);
        let requests = format!("{put:?} {:?}", cluster.reconcile("", [("token", value)]));
        put.await.unwrap();
        let error = cluster.get_json::<u8>("token").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Decode);
        let shown = format!("{requests} {error:?}");
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn nothing_happens_before_a_request_is_awaited() {
    let cluster = kv_memory::open().cluster();
    drop(cluster.put("key", "value"));
    assert_eq!(cluster.get("key").await.unwrap(), None);
}

#[tokio::test]
async fn a_tight_loop_of_ready_replies_lets_other_tasks_run() {
    let cluster = kv_memory::open().cluster();
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        cluster.get("key").await.unwrap();
    }
    assert!(other.is_finished());
}

#[tokio::test]
async fn a_watch_keeps_up_with_a_tight_loop_of_writes_on_its_thread() {
    const WRITES: usize = 20_000;
    let history = kv_core::HistoryLimits::new(500, 1 << 20);
    let cluster = kv_memory::Builder::new()
        .options(kv_core::Options::new().history(history))
        .open()
        .cluster();
    let mut watch = cluster.watch("").await.unwrap();
    let watcher = tokio::spawn(async move {
        for _ in 0..WRITES {
            watch.recv().await.unwrap();
        }
    });
    for _ in 0..WRITES {
        cluster.increment("key").await.unwrap();
    }
    watcher.await.unwrap();
}

#[tokio::test]
async fn a_reconcile_takes_a_borrowed_map() {
    let cluster = kv_memory::open().cluster();
    let files = std::collections::HashMap::from([("a".to_owned(), "1".to_owned())]);
    assert_eq!(cluster.reconcile("x/", &files).await.unwrap().put, ["x/a"]);
}

#[test]
fn futures_are_send_and_handles_are_shareable() {
    fn send(_: impl IntoFuture<IntoFuture: Send>) {}
    fn unwind_safe(_: impl std::panic::UnwindSafe + std::panic::RefUnwindSafe) {}
    fn shareable(_: &(impl Clone + std::fmt::Debug + Send + Sync + 'static)) {}
    let store = kv_memory::open();
    let cluster = store.cluster();
    shareable(&store);
    shareable(&cluster);
    shareable(&Error::invalid(""));
    unwind_safe(Error::invalid(""));
    send(cluster.get_json::<u8>("key"));
    send(cluster.put_json("key", &1).if_absent());
    send(cluster.clear(""));
    send(cluster.list("").to_vec());
    send(cluster.reconcile("", [("key", "")]));
    send(store.maintain(Maintenance::Routine));
    send(async { store.watch(Filter::all()).await?.recv().await });
}
