use crate::{faulty, forgetful_store, put_all, put_noise};
use kv_core::backend::{Inner, Layer, Reply, Subscription};
use kv_core::{Cursor, Error, ErrorKind, Filter};
use kv_events::{Mirror, View};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

fn shown(view: &View) -> String {
    let pairs = view.iter().map(|(key, it)| (key, it.value().to_str()));
    Vec::from_iter(pairs.map(|(key, value)| format!("{key}={}", value.unwrap()))).join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_transaction_in_the_middle_of_the_listing_is_in_the_first_view_whole() {
    let (store, faults) = faulty::wrap(&kv_memory::open());
    let cluster = store.cluster();
    put_all(&store, ["a", "b", "c"]).await;
    faults.slow_listings.set(1);
    let change = async {
        sleep(SECOND / 2).await;
        let all = cluster.transaction().put("a", "w").put("b", "w");
        assert!(all.delete("c").await.unwrap().is_applied());
    };
    let (mirror, ()) = tokio::join!(Mirror::prefix(&cluster, ""), change);
    assert_eq!(shown(&mirror.unwrap().view()), "a=w b=w");
}

#[tokio::test(start_paused = true)]
async fn a_view_stays_as_it_was_and_other_keys_wake_nobody() {
    let store = kv_memory::open();
    let cluster = store.cluster();
    cluster.put("app.n", "1").ttl(60 * SECOND).await.unwrap();
    let mut mirror = Mirror::prefix(&cluster, "app.").await.unwrap();
    let before = mirror.view();
    put_noise(&store, 3).await;
    timeout(59 * SECOND, mirror.changed()).await.unwrap_err();

    assert!(mirror.changed().await.is_empty());
    assert_eq!(before.get_json("app.n").unwrap(), Some(1));
    let error = before.get_json::<String>("app.n").unwrap_err();
    assert!(error.to_string().contains("app.n"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_mirror_that_lags_keeps_its_view_until_it_has_a_whole_new_one() {
    let (store, faults) = faulty::wrap(&forgetful_store(5));
    put_all(&store, ["k.a", "k.b", "k.old"]).await;
    let mut mirror = Mirror::prefix(&store.cluster(), "k.").await.unwrap();
    faults.broken_listings.set(2);
    // Unconstrained, this lets the mirror's task have no turn.
    tokio::task::unconstrained(async {
        store.cluster().delete("k.old").await.unwrap();
        put_all(&store, vec!["k.new"; 5000]).await;
    })
    .await;

    while !mirror.is_stale() {
        mirror.changed().await;
    }
    assert_eq!(mirror.staleness().unwrap().kind(), ErrorKind::Lagged);
    while mirror.is_stale() {
        assert!(mirror.view().get("k.b").is_some());
        mirror.changed().await;
    }
    assert_eq!(faults.broken_listings.left(), 0);
    assert_eq!(shown(&mirror.view()), "k.a=v k.b=v k.new=v");
}

#[derive(Debug, Default)]
struct Wire {
    refuses: AtomicBool,
    /// Raising it silences the watches so far.
    deafened: AtomicU32,
}

#[derive(Debug)]
struct Over(Arc<Wire>);

impl Layer for Over {
    fn watch<'a>(
        &'a self,
        inner: &'a Inner,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Reply<'a, Subscription> {
        use futures::StreamExt;
        let wire = self.0.clone();
        Reply::later(async move {
            if wire.refuses.load(SeqCst) {
                return Err(Error::new(ErrorKind::Unavailable, "refused"));
            }
            let (start, updates) = inner.watch(filter, after).await?.into_parts();
            let at_start = wire.deafened.load(SeqCst);
            let arrives = move |_: &_| std::future::ready(wire.deafened.load(SeqCst) == at_start);
            Ok(Subscription::new(start, updates.filter(arrives)))
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_finds_an_outage_its_end_and_a_watch_that_has_gone_silent() {
    let wire = Arc::<Wire>::default();
    let store = Over(wire.clone()).over(&kv_memory::open());
    let mut mirror = Mirror::prefix(&store.cluster(), "").await.unwrap();
    wire.refuses.store(true, SeqCst);
    timeout(6 * SECOND, mirror.changed()).await.unwrap();
    assert_eq!(mirror.staleness().unwrap().to_string(), "refused");
    timeout(60 * SECOND, mirror.changed()).await.unwrap_err();

    wire.refuses.store(false, SeqCst);
    timeout(2 * SECOND, mirror.changed()).await.unwrap();
    assert!(!mirror.is_stale());

    wire.deafened.fetch_add(1, SeqCst);
    put_all(&store, ["unheard"]).await;
    timeout(12 * SECOND, mirror.changed()).await.unwrap();
    assert!(mirror.is_stale());
    timeout(SECOND, mirror.changed()).await.unwrap();
    assert_eq!(shown(&mirror.view()), "unheard=v");
    assert!(!mirror.is_stale());
}

#[tokio::test(start_paused = true)]
async fn the_task_ends_with_the_last_clone() {
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let cluster = kv_memory::open().cluster();
    let mirror = Mirror::key(&cluster, "a").await.unwrap();
    let (mut clone, with_mirror) = (mirror.clone(), tasks());
    drop(mirror);
    cluster.put("a", "1").await.unwrap();
    assert_eq!(shown(&clone.changed().await), "a=1");
    drop(clone);
    sleep(SECOND).await;
    assert_eq!(tasks(), with_mirror - 1);
}
