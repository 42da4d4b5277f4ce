//! A checkpoint's lag, and moving it by hand.

use crate::{faulty, next_key, put_all};
use kv_core::{ErrorKind, EventKind, Filter, Options, Scope, ScopeKind, ScopeSet, Store};
use kv_events::{Checkpoint, Lag, Trigger};
use std::time::Duration;
use tokio::time::sleep;

async fn saved(store: &Store, filter: Filter) -> (Trigger, Checkpoint) {
    let trigger = Trigger::new(store, filter).checkpoint("worker");
    drop(trigger.subscribe().await.unwrap());
    (trigger, Checkpoint::new(store, "worker").unwrap())
}

async fn lag(checkpoint: &Checkpoint) -> (u64, u64) {
    match checkpoint.status().await.unwrap().unwrap().lag {
        Lag::Behind { events, age } => (events, age.as_secs_f64().round() as u64),
        Lag::Lost => panic!("the events are lost"),
    }
}

#[tokio::test(start_paused = true)]
async fn the_lag_follows_every_part_of_the_filter_from_any_instance() {
    let odd = Scope::workflow("a b\n\"c\"").unwrap();
    let two = ScopeSet::from_iter([odd.clone(), Scope::instance()]);
    // Too large to store, so every event counts.
    let crowd = (0..1000).map(|n| Scope::workflow(n.to_string()).unwrap());
    for (filter, events) in [
        (Filter::all(), 9),
        (Filter::new(two), 6),
        (Filter::new(ScopeKind::Workflow), 3),
        (Filter::all().prefix("k k"), 3),
        (Filter::all().key("k"), 6),
        (Filter::all().kinds([EventKind::Updated]), 3),
        (Filter::new(ScopeSet::from_iter(crowd)), 9),
    ] {
        let store = kv_memory::open();
        drop(saved(&store, filter.clone()).await);
        sleep(Duration::from_secs(10)).await;
        for scope in [odd.clone(), Scope::instance(), Scope::cluster()] {
            for key in ["k", "k", "k k"] {
                store.scope(scope.clone()).put(key, "").await.unwrap();
            }
        }
        sleep(Duration::from_secs(7)).await;
        let elsewhere = Options::new().instance("elsewhere").unwrap();
        let elsewhere = Store::new(store.backend().clone(), elsewhere);
        let checkpoint = Checkpoint::new(&elsewhere, "worker").unwrap();
        assert_eq!(lag(&checkpoint).await, (events, 7), "{filter:?}");
    }
}

#[tokio::test]
async fn a_skip_passes_one_transaction_whole_and_supersedes_the_subscriber() {
    let store = kv_memory::open();
    let (trigger, checkpoint) = saved(&store, Filter::all()).await;
    let (cluster, mut stuck) = (store.cluster(), trigger.subscribe().await.unwrap());
    let both = cluster.transaction().put("a", "").put("b", "");
    assert!(both.await.unwrap().is_applied());
    put_all(&store, ["c"]).await;

    let skipped = checkpoint.skip().await.unwrap();
    assert!(skipped.iter().map(|it| it.key()).eq(["a", "b"]));
    let error = stuck.commit().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Superseded);
    assert_eq!(next_key(&mut trigger.subscribe().await.unwrap()).await, "c");
}

#[tokio::test(start_paused = true)]
async fn a_skip_never_moves_back_a_subscriber_that_has_got_on() {
    let store = kv_memory::open();
    let (trigger, checkpoint) = saved(&store, Filter::all()).await;
    let mut events = trigger.subscribe().await.unwrap();
    put_all(&store, ["a", "b"]).await;
    let (slow, faults) = faulty::wrap(&store);
    faults.slow_writes.set(1);
    let get_on = async {
        sleep(Duration::from_millis(900)).await;
        next_key(&mut events).await;
        next_key(&mut events).await;
        events.commit().await.unwrap();
    };
    let slow = Checkpoint::new(&slow, "worker").unwrap();
    let (skipped, ()) = tokio::join!(slow.skip(), get_on);
    assert_eq!(skipped.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(lag(&checkpoint).await, (0, 0));
}

#[tokio::test]
async fn a_reset_mends_damage_and_neither_creates_nor_overwrites_a_newer_record() {
    let store = kv_memory::open();
    let checkpoint = Checkpoint::new(&store, "worker").unwrap();
    assert_eq!(checkpoint.status().await.unwrap(), None);
    let (skip, reset) = (checkpoint.skip().await, checkpoint.reset().await);
    assert_eq!(skip.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(reset.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(Checkpoint::list(&store).await.unwrap().is_empty());

    let records = store.scope(Scope::namespace(Checkpoint::NAMESPACE).unwrap());
    records.put("worker", "k3 new").await.unwrap();
    let error = checkpoint.reset().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    records.put("worker", "damaged").await.unwrap();
    checkpoint.reset().await.unwrap();
    assert_eq!(lag(&checkpoint).await, (0, 0));
}

#[tokio::test]
async fn a_checkpoint_with_a_filter_holds_history_back() {
    let store = crate::forgetful_store(10);
    let (_, checkpoint) = saved(&store, Filter::all().prefix("noise")).await;
    crate::put_noise(&store, 50).await;
    assert_eq!(lag(&checkpoint).await.0, 50);
}
