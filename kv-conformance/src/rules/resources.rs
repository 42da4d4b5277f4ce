//! F4 and F5: what a store costs to open and to keep, and its format.

use super::prelude::*;
use futures::TryStreamExt;
use kv_events::Checkpoint;
use tokio::runtime::Handle;

pub(super) const RULES: &[Rule] = rules![
    f4_opening_does_not_pay_for_a_large_bucket,
    f4_short_lived_handles_keep_the_history_bounded,
    f4_short_lived_handles_remove_overdue_entries,
    f4_maintenance_removes_overdue_entries_that_nobody_reads,
    f4_dropping_the_last_handle_ends_its_tasks,
    f5_stored_data_has_one_format_version_for_every_handle,
    f5_a_newer_cursor_or_checkpoint_is_refused_and_left_untouched,
];

async fn f4_opening_does_not_pay_for_a_large_bucket(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let open_and_read = async || {
        let started = Instant::now();
        let store = cx.open_with(cx.options("")?).await?;
        job(&store).get("key").await?;
        Ok(started.elapsed())
    };
    ensure_size_costs_nothing(cx, &scoped, open_and_read, "opening").await
}

async fn f4_short_lived_handles_keep_the_history_bounded(cx: &Context) -> Verdict {
    let store = open_with_history(cx, 20, AMPLE).await?;
    let cursor = store.watch(Filter::all()).await?.cursor().clone();
    let mut runs = 0;
    let trimmed = async || {
        let brief = cx.open_with(cx.options("")?).await?;
        runs += 1;
        let run = brief.scope(Scope::execution(runs.to_string())?);
        fill(&run, &numbered("key", 20)).await?;
        run.clear("").await?;
        drop((run, brief));
        let looking = cx.open_with(cx.options("")?).await?;
        let first = first_after(cx, &looking, Filter::all(), &cursor).await?;
        Ok(first.is_none())
    };
    cx.eventually("the history to be trimmed", trimmed).await
}

/// An overdue entry may stay for as long as the history holds its write, so the history is short.
/// Maintenance counts what was left, and so each try needs a bucket of its own.
async fn f4_short_lived_handles_remove_overdue_entries(cx: &Context) -> Verdict {
    let mut runs = 2;
    let removed_most = async || {
        runs *= 2;
        let options = cx.options(&format!("-{runs}"))?;
        let options = options.history(HistoryLimits::new(20, AMPLE));
        let open = || cx.open_with(options.clone());
        let _keeps_an_in_process_store = match cx.is_durable() {
            true => None,
            false => Some(open().await?),
        };
        let keys = numbered("key", 25);
        for run in 0..runs {
            let scoped = open().await?.scope(Scope::execution(run.to_string())?);
            in_bulk(keys.iter().map(|key| scoped.put(key, "").ttl(ms(20)))).await?;
            drop(scoped);
            outlast(ms(20)).await;
        }
        let left = open().await?.maintain(Maintenance::Routine).await?.expired;
        Ok(left <= runs * keys.len() as u64 / 2)
    };
    cx.eventually("overdue entries to go without a watch", removed_most)
        .await
}

async fn f4_maintenance_removes_overdue_entries_that_nobody_reads(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let scoped = job(&store);
    let cursor = cursor_of(&scoped).await?;
    let keys = numbered("key", 300);
    let writer = job(&cx.open_with(cx.options("")?).await?);
    in_bulk(keys.iter().map(|key| writer.put(key, "").ttl(ms(100)))).await?;
    drop(writer);
    outlast(ms(100)).await;
    store.maintain(Maintenance::Routine).await?;

    // Whatever the watch itself sweeps comes after the marker.
    let end = scoped.put(MARKER, "").await?;
    let mut watch = store.watch_from(scoped.scope().clone(), &cursor).await?;
    let mut events = events_before(cx, &mut watch, scoped.scope(), end).await?;
    events.retain(|event| event.kind() == EventKind::Expired);
    ensure_eq!(events.len(), keys.len(), "the number of entries removed");
    Ok(())
}

async fn f4_dropping_the_last_handle_ends_its_tasks(cx: &Context) -> Verdict {
    // The runtime is this test's alone.
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let scoped = job(&cx.open_with(cx.options("")?).await?);
    let mut watch = scoped.watch("").await?;
    scoped.put("distant", "").ttl(HOUR).await?;
    scoped.put("brief", "").ttl(ms(50)).await?;
    let mut listing = scoped.list("");
    listing.try_next().await?;

    // A watch counts as a handle.
    drop((scoped, listing));
    let events = next_events(cx, &mut watch, 3).await?;
    ensure_eq!(events[2].kind(), EventKind::Expired, "the last event");
    drop(watch);
    let ended = async || Ok(tasks() <= before);
    cx.eventually("the store's tasks to end", ended).await
}

async fn f5_stored_data_has_one_format_version_for_every_handle(cx: &Context) -> Verdict {
    let creator = cx.open().await?;
    let created = creator.info().await?.format_version;
    let is_missing = cx.is_durable() && created.is_none();
    ensure!(!is_missing, "a stored bucket reports no format version");
    fill(&job(&creator), &["key"]).await?;
    creator.maintain(Maintenance::Upgrade).await?;
    for store in [creator, cx.open().await?] {
        let version = store.info().await?.format_version;
        ensure_eq!(version, created, "the format version");
    }
    Ok(())
}

async fn f5_a_newer_cursor_or_checkpoint_is_refused_and_left_untouched(cx: &Context) -> Verdict {
    // Both texts start with a letter and their version.
    let newer = |text: &str| text.replacen(char::is_numeric, "999", 1);
    let store = cx.open().await?;
    let cursor = cursor_of(&job(&store)).await?;
    let parsed = newer(&cursor.to_string()).parse::<Cursor>();
    refused(parsed, ErrorKind::InvalidInput, "a newer cursor")?;

    Checkpoint::new(&store, "reader")?.save(&cursor).await?;
    let records = store.scope(Scope::namespace(Checkpoint::NAMESPACE)?);
    let record = newer(entry_of(&records, "reader").await?.value().to_str()?);
    records.put("reader", record).await?;
    let before = records.get("reader").await?;
    let trigger = kv_events::Trigger::new(&store, Filter::all()).checkpoint("reader");
    let Err(error) = trigger.subscribe().await else {
        fail!("a newer checkpoint was accepted");
    };
    let explained = error.to_string().contains("newer");
    ensure!(explained, "{error:?} does not mention a newer version");
    ensure_eq!(records.get("reader").await?, before, "the checkpoint");
    Ok(())
}
