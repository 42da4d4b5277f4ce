use crate::{next_key, put_all};
use futures::{StreamExt, TryStreamExt, future};
use kv_core::{Error, ErrorKind, EventKind, Filter, Scope, ScopeKind, ScopeSet};
use kv_events::Trigger;
use tokio::sync::mpsc;

#[tokio::test]
async fn a_trigger_gets_only_its_ids_prefix_and_kinds() {
    let store = kv_memory::open();
    let workflow = |id| Scope::workflow(id).unwrap();
    let ids = ScopeSet::from_iter([workflow("a7Xk"), workflow("12")]);
    let filter = Filter::new(ids).prefix("job.").kinds([EventKind::Deleted]);
    let events = Trigger::new(&store, filter).subscribe().await.unwrap();

    for (id, key) in [
        ("1", "job.1"),
        ("12", "other"),
        ("12", "job.2"),
        ("a7Xk", "job.3"),
    ] {
        let scoped = store.scope(workflow(id));
        scoped.put(key, "v").await.unwrap();
        scoped.delete(key).await.unwrap();
    }

    let seen = events.into_stream().take(2);
    let seen = seen.map_ok(|event| format!("{} {} {}", event.kind(), event.scope(), event.key()));
    assert_eq!(
        seen.try_collect::<Vec<_>>().await.unwrap(),
        ["deleted workflow:12 job.2", "deleted workflow:a7Xk job.3"]
    );
}

#[tokio::test]
async fn a_trigger_resumes_from_a_cursor_saved_as_text() {
    let store = kv_memory::open();
    let trigger = Trigger::new(&store, ScopeKind::Cluster);
    let mut first = trigger.subscribe().await.unwrap();
    put_all(&store, ["a", "b"]).await;
    assert_eq!(next_key(&mut first).await, "a");

    let resumed = trigger.after(first.cursor().to_string().parse().unwrap());
    assert_eq!(next_key(&mut resumed.subscribe().await.unwrap()).await, "b");
}

#[tokio::test]
async fn a_cursor_from_another_store_has_lagged() {
    let trigger = || Trigger::new(&kv_memory::open(), Filter::all());
    let foreign = trigger().subscribe().await.unwrap().cursor().clone();
    let error = trigger().after(foreign).subscribe().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Lagged);
}

#[tokio::test]
async fn a_handler_can_be_spawned_and_gets_events_in_order() {
    let store = kv_memory::open();
    let events = Trigger::new(&store, Filter::all()).subscribe().await;
    let (sender, mut seen) = mpsc::unbounded_channel();
    let task = tokio::spawn(events.unwrap().handle(move |event| {
        sender.send(event.key().to_owned()).unwrap();
        future::ready(Ok::<_, Error>(()))
    }));

    put_all(&store, (0..500).map(|n| n.to_string())).await;
    for n in 0..500 {
        assert_eq!(seen.recv().await.unwrap(), n.to_string());
    }
    task.abort();
}

#[tokio::test]
async fn an_async_closure_may_change_what_it_captures_and_either_kind_of_handler_can_be_spawned() {
    let store = kv_memory::open();
    let trigger = Trigger::new(&store, Filter::all());
    let subscribe = async || trigger.subscribe().await.unwrap();
    let (borrowing, owning, plain) = (subscribe().await, subscribe().await, subscribe().await);
    crate::put_all(&store, ["a", "b", "end"]).await;
    let go_on = |key: &str| match key {
        "end" => Err(kv_core::Error::invalid("the end")),
        _ => Ok(()),
    };
    let (never, mut keys) = (std::future::pending::<()>, Vec::new());

    let borrowing = borrowing.process_until(never(), async |event| {
        tokio::task::yield_now().await;
        keys.push(event.key().to_owned());
        go_on(event.key())
    });
    borrowing.await.unwrap_err();
    assert_eq!(keys, ["a", "b", "end"]);

    let owning = owning.process_until(never(), async move |event| {
        tokio::task::yield_now().await;
        assert_eq!(keys.remove(0), event.key());
        go_on(event.key())
    });
    tokio::spawn(owning).await.unwrap().unwrap_err();
    let plain = async move {
        let go_on = &go_on;
        let handled = plain.handle(|event| async move {
            go_on(event.key()).map_err(Box::<dyn std::error::Error>::from)
        });
        handled.await.is_err()
    };
    assert!(tokio::spawn(plain).await.unwrap());
}
