use crate::{faulty, forgetful_store, next_key, put_all, put_noise};
use futures::{StreamExt, future};
use kv_core::{Error, ErrorKind, Filter, Scope, ScopeKind, ScopedStore, Store};
use kv_events::{Checkpoint, Events, Recovery, Trigger};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::timeout;

fn jobs(store: &Store) -> Trigger {
    Trigger::new(store, Filter::all().prefix("job.")).checkpoint("worker")
}

async fn subscribe(store: &Store) -> Events {
    jobs(store).subscribe().await.unwrap()
}

fn records(store: &Store) -> ScopedStore {
    store.scope(Scope::namespace(Checkpoint::NAMESPACE).unwrap())
}

/// Lets paused time pass while the trigger waits in vain.
async fn idle(events: &mut Events, seconds: u64) {
    let waited = timeout(Duration::from_secs(seconds), events.recv()).await;
    assert!(waited.is_err(), "{waited:?}");
}

#[tokio::test]
async fn only_committed_events_are_skipped_after_a_restart() {
    let store = kv_memory::open();
    drop(subscribe(&store).await);
    put_all(&store, ["job.1", "job.2", "job.3"]).await;

    let mut events = subscribe(&store).await;
    assert_eq!(next_key(&mut events).await, "job.1");
    events.commit().await.unwrap();
    assert_eq!(next_key(&mut events).await, "job.2");

    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.2");
}

#[tokio::test]
async fn a_stream_is_refused_since_reading_ahead_would_commit_unhandled_events() {
    let store = kv_memory::open();
    let events = subscribe(&store).await.into_stream();
    put_all(&store, ["job.1", "job.2"]).await;
    let items: Vec<_> = events.take(2).collect().await;
    let [Err(error)] = &items[..] else {
        panic!("the stream gave {items:?}");
    };
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("recv and then commit"));
    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.1");
}

#[tokio::test]
async fn the_event_on_which_a_handler_fails_comes_again() {
    let store = kv_memory::open();
    let events = subscribe(&store).await;
    put_all(&store, ["job.1", "job.2"]).await;
    let handled = events.handle(|event| async move {
        match event.key() {
            "job.2" => Err(Error::invalid("bad job")),
            _ => Ok(()),
        }
    });
    assert_eq!(handled.await.unwrap_err().to_string(), "bad job");
    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.2");
}

#[tokio::test]
async fn stopping_finishes_and_commits_the_event_in_hand() {
    let store = kv_memory::open();
    let events = subscribe(&store).await;
    put_all(&store, ["job.1", "job.2"]).await;
    let stop = &Notify::new();
    let handled = events.handle_until(stop.notified(), |_| async move {
        stop.notify_one();
        tokio::task::yield_now().await;
        Ok::<_, Error>(())
    });
    handled.await.unwrap();
    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.2");
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_hold_up_a_stop() {
    let (store, faults) = faulty::wrap(&kv_memory::open());
    let events = subscribe(&store).await;
    put_all(&store, ["job.1"]).await;
    faults.refused_writes.set(u32::MAX);

    let stop = tokio::time::sleep(Duration::from_secs(3));
    let handled = events.handle_until(stop, |_| future::ready(Ok::<_, Error>(())));
    assert_eq!(handled.await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_commit_outlasts_an_outage_and_lost_answers() {
    let (store, faults) = faulty::wrap(&kv_memory::open());
    let mut events = subscribe(&store).await;
    put_all(&store, ["job.1", "job.2"]).await;
    next_key(&mut events).await;

    faults.refused_writes.set(3);
    faults.lost_answers.set(2);
    events.commit().await.unwrap();
    assert_eq!(faults.lost_answers.left(), 0);
    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.2");
}

#[tokio::test]
async fn a_replaced_subscriber_cannot_move_the_checkpoint() {
    let store = kv_memory::open();
    let mut old = subscribe(&store).await;
    let new = subscribe(&store).await;
    put_all(&store, ["job.1"]).await;
    next_key(&mut old).await;

    let replaced = old.commit().await.unwrap_err();
    assert_eq!(replaced.kind(), ErrorKind::Superseded);
    assert!(!replaced.is_transient());
    let checkpoint = Checkpoint::new(&store, "worker").unwrap();
    assert_eq!(
        checkpoint.load().await.unwrap().as_ref(),
        Some(new.cursor())
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_newcomer_takes_over_from_a_subscriber_that_never_rests() {
    let store = kv_memory::open();
    let mut old = subscribe(&store).await;
    let (slow, faults) = faulty::wrap(&store);
    faults.slow_writes.set(u32::MAX);
    let work = async {
        for _ in 0..100 {
            put_all(&store, ["job.1"]).await;
            old.recv().await?;
            old.commit().await?;
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        Ok::<_, Error>(())
    };
    let (mut new, replaced) = tokio::join!(subscribe(&slow), work);
    assert_eq!(replaced.unwrap_err().kind(), ErrorKind::Superseded);
    next_key(&mut new).await;
    new.commit().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn of_two_first_subscribers_the_later_starts_from_the_place_of_the_earlier() {
    let store = kv_memory::open();
    let (slow, faults) = faulty::wrap(&store);
    faults.slow_watches.set(1);
    let earlier = async {
        tokio::time::sleep(Duration::from_millis(1)).await;
        drop(subscribe(&store).await);
        put_all(&store, ["job.1"]).await;
    };
    let (mut later, ()) = tokio::join!(subscribe(&slow), earlier);
    put_all(&store, ["job.2"]).await;
    assert_eq!(next_key(&mut later).await, "job.1");
}

#[tokio::test]
async fn a_lagged_checkpoint_fails_every_time_until_it_is_deleted() {
    let store = forgetful_store(50);
    drop(subscribe(&store).await);
    let checkpoint = Checkpoint::new(&store, "worker").unwrap();
    let saved = checkpoint.load().await.unwrap();
    put_noise(&store, 2000).await;

    for _ in 0..2 {
        let error = jobs(&store).subscribe().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Lagged);
        assert!(error.to_string().starts_with("checkpoint \"worker\""));
        assert_eq!(checkpoint.load().await.unwrap(), saved);
    }
    assert!(checkpoint.delete().await.unwrap());
    drop(subscribe(&store).await);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_trigger_keeps_its_checkpoint_within_the_history() {
    let store = forgetful_store(100);
    let mut events = subscribe(&store).await;
    for _ in 0..400 {
        put_noise(&store, 10).await;
        idle(&mut events, 1).await;
    }
    drop(events);
    put_all(&store, ["job.1"]).await;
    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.1");
}

#[tokio::test(start_paused = true)]
async fn progress_never_carries_the_checkpoint_past_an_uncommitted_event() {
    let store = kv_memory::open();
    let mut events = subscribe(&store).await;
    put_all(&store, ["job.1", "other"]).await;
    next_key(&mut events).await;
    idle(&mut events, 60).await;
    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.1");
}

/// How often each of three triggers saves in an idle hour, after its first save.
async fn idle_saves(saves_are_loud: bool) -> u32 {
    let (store, faults) = faulty::wrap(&kv_memory::open());
    faults
        .loud_saves
        .set(if saves_are_loud { u32::MAX } else { 0 });
    let trigger = async |start: u64| {
        tokio::time::sleep(Duration::from_millis(start)).await;
        let filter = Filter::new(ScopeKind::Namespace).prefix("t");
        let trigger = Trigger::new(&store, filter).checkpoint(format!("t{start}"));
        let mut events = trigger.subscribe().await.unwrap();
        idle(&mut events, 3600).await;
        events.close().await;
    };
    future::join_all([0, 700, 3100].map(trigger)).await;
    faults.saves.load(SeqCst) / 3 - 1
}

#[tokio::test(start_paused = true)]
async fn idle_triggers_write_nothing_or_where_saves_are_events_ever_less() {
    assert_eq!(idle_saves(false).await, 0);
    let saves = idle_saves(true).await;
    assert!((1..30).contains(&saves), "{saves} saves in an hour");
}

#[tokio::test(start_paused = true)]
async fn a_clean_stop_saves_the_progress_past_other_writes() {
    let store = forgetful_store(100);
    let events = subscribe(&store).await;
    put_noise(&store, 900).await;
    let stop = tokio::time::sleep(Duration::from_secs(2));
    let handled = events.handle_until(stop, |_| future::ready(Ok::<_, Error>(())));
    handled.await.unwrap();

    put_all(&store, ["job.1"]).await;
    put_noise(&store, 900).await;
    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.1");
}

#[tokio::test]
async fn ten_triggers_that_write_for_each_event_get_through_a_burst() {
    const BURST: i64 = 600;
    let store = &forgetful_store(1000);
    let mut subscribed = Vec::new();
    for name in 0..10 {
        let trigger = jobs(store).checkpoint(format!("t{name}"));
        subscribed.push((name, trigger.subscribe().await.unwrap()));
    }
    put_all(store, (0..BURST).map(|n| format!("job.{n}"))).await;
    // One after the other, so that the last finds all the others' writes in its way.
    for (name, events) in subscribed {
        let done = &Notify::new();
        let handled = events.handle_until(done.notified(), |_| async move {
            if store.cluster().increment(&format!("count.{name}")).await? == BURST {
                done.notify_one();
            }
            Ok::<_, Error>(())
        });
        handled.await.unwrap();
    }
}

async fn put_two_jobs_at_once(store: &Store) {
    let cluster = store.cluster();
    let both = cluster.transaction().put("job.1", "").put("job.2", "");
    assert!(both.put("other", "").await.unwrap().is_applied());
}

#[tokio::test(start_paused = true)]
async fn no_checkpoint_is_saved_inside_a_transaction() {
    let store = kv_memory::open();
    let mut events = subscribe(&store).await;
    put_all(&store, ["job.0"]).await;
    put_two_jobs_at_once(&store).await;
    assert_eq!(next_key(&mut events).await, "job.0");
    assert_eq!(next_key(&mut events).await, "job.1");
    events.commit().await.unwrap();
    events.close().await;
    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.1");
}

#[tokio::test]
async fn a_stop_lets_the_handler_finish_a_transaction() {
    let store = kv_memory::open();
    let events = subscribe(&store).await;
    put_two_jobs_at_once(&store).await;
    put_all(&store, ["job.3"]).await;
    let (stop, mut handled) = (Notify::new(), Vec::new());
    let handling = events.handle_until(stop.notified(), |event| {
        stop.notify_one();
        handled.push(event.key().to_owned());
        future::ready(Ok::<_, Error>(()))
    });
    handling.await.unwrap();
    assert_eq!(handled, ["job.1", "job.2"]);
    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.3");
}

#[tokio::test(start_paused = true)]
async fn an_event_on_which_a_handler_keeps_failing_is_retried_and_then_skipped_on_request() {
    let store = kv_memory::open();
    let events = subscribe(&store).await;
    put_all(&store, ["job.1", "job.2"]).await;
    let mut tried = Vec::new();
    let handling = events.handle_with(
        // In the first pause for job.2.
        tokio::time::sleep(Duration::from_secs(25)),
        |event| {
            tried.push(event.key().to_owned());
            future::ready(Err(Error::invalid("bad job")))
        },
        |_, _, failures| match failures {
            ..3 => Recovery::Retry(Duration::from_secs(10)),
            _ => Recovery::Skip,
        },
    );
    handling.await.unwrap();
    assert_eq!(tried, ["job.1", "job.1", "job.1", "job.2"]);
    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.2");
}

#[tokio::test]
async fn a_saved_checkpoint_wins_over_the_starting_cursor() {
    let store = kv_memory::open();
    let start = store.watch(Filter::all()).await.unwrap().cursor().clone();
    put_all(&store, ["job.1", "job.2"]).await;
    let trigger = jobs(&store).after(start.clone());
    for expected in ["job.1", "job.2"] {
        let mut events = trigger.subscribe().await.unwrap();
        assert_eq!(next_key(&mut events).await, expected);
        events.commit().await.unwrap();
    }

    let checkpoint = Checkpoint::new(&store, "worker").unwrap();
    checkpoint.save(&start).await.unwrap();
    assert_eq!(next_key(&mut subscribe(&store).await).await, "job.1");
}

#[tokio::test]
async fn a_record_of_this_release_is_read_and_any_other_is_left_untouched() {
    let store = kv_memory::open();
    let records = records(&store);
    records.put("worker", "k1 9f c1.1.ab-2-0").await.unwrap();
    let loaded = Checkpoint::new(&store, "worker").unwrap().load().await;
    assert_eq!(loaded.unwrap(), Some("c1.1.ab-2-0".parse().unwrap()));

    for (record, kind) in [
        (&b"k2 9f c1.1.ab-2-0"[..], ErrorKind::Unsupported),
        (b"k3 anything", ErrorKind::Unsupported),
        (b"k2 9f c1.2.ab-2-0 {}", ErrorKind::Corrupt),
        (b"k1 9f c1.2.ab-2-0", ErrorKind::Corrupt),
        (b"", ErrorKind::Corrupt),
        (b"\xff", ErrorKind::Corrupt),
    ] {
        records.put("worker", record).await.unwrap();
        let error = jobs(&store).subscribe().await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_eq!(
            records.get("worker").await.unwrap().unwrap().value(),
            record
        );
    }
}

#[test]
fn a_blank_or_overlong_name_is_refused() {
    for name in [String::new(), " ".into(), "n".repeat(513)] {
        let error = Checkpoint::new(&kv_memory::open(), name).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}
