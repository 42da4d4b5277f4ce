//! E9 and E10: reading the history to its end, and dropping it.

use super::prelude::*;
use futures::TryStreamExt;

pub(super) const RULES: &[Rule] = rules![
    e9_a_replay_gives_the_matching_past_and_ends,
    e9_a_replay_of_a_trimmed_history_gives_its_newest_events,
    e10_dropping_the_history_keeps_entries_and_cursors_that_are_up_to_date,
];

async fn replayed(
    cx: &Context,
    scoped: &ScopedStore,
    prefix: &str,
    after: Option<&Cursor>,
) -> Verdict<Vec<Event>> {
    let filter = Filter::new(scoped.scope().clone()).prefix(prefix);
    let events = scoped.store().replay(filter, after).try_collect();
    Ok(cx.within("the end of a replay", events).await??)
}

async fn e9_a_replay_gives_the_matching_past_and_ends(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    scoped.put("a", "1").await?;
    let middle = cursor_of(&scoped).await?;
    scoped.delete("a").await?;
    scoped.put("b", "2").await?;

    let (added, deleted) = ((EventKind::Added, "a"), (EventKind::Deleted, "a"));
    let all = replayed(cx, &scoped, "a", None).await?;
    ensure_eq!(outline(&all), [added, deleted], "the key's whole past");
    let later = replayed(cx, &scoped, "a", Some(&middle)).await?;
    ensure_eq!(outline(&later), [deleted], "its past after a cursor");
    let none = replayed(cx, &scoped, "c", None).await?;
    ensure_eq!(outline(&none), [], "the past of an unused key");
    Ok(())
}

async fn e9_a_replay_of_a_trimmed_history_gives_its_newest_events(cx: &Context) -> Verdict {
    let scoped = job(&open_with_history(cx, 50, 1 << 20).await?);
    let mut revisions = Vec::new();
    for _ in 0..200 {
        revisions.push(scoped.put("key", "").await?);
    }
    scoped.store().maintain(Maintenance::Routine).await?;
    let events = replayed(cx, &scoped, "", None).await?;
    let kept = Vec::from_iter(events.iter().map(Event::revision));
    let is_trimmed = (25..200).contains(&kept.len());
    ensure!(is_trimmed, "{} events of 200 were replayed", kept.len());
    ensure!(revisions.ends_with(&kept), "the replay has a gap");
    Ok(())
}

async fn e10_dropping_the_history_keeps_entries_and_cursors_that_are_up_to_date(
    cx: &Context,
) -> Verdict {
    let scoped = job(&cx.open().await?);
    let (store, start) = (scoped.store(), cursor_of(&scoped).await?);
    scoped.put("key", "secret").await?;
    scoped.put("key", "public").await?;
    let end = cursor_of(&scoped).await?;
    store.maintain(Maintenance::DropHistory).await?;

    let entry = entry_of(&scoped, "key").await?;
    ensure_eq!(&entry.value()[..], b"public", "the entry");
    let past = replayed(cx, &scoped, "", None).await?;
    ensure_eq!(outline(&past), [], "the events that are left");
    let revision = scoped.put("next", "").await?;
    let first = first_after(cx, store, scoped.scope().clone(), &start).await?;
    ensure!(
        first.is_none(),
        "a cursor before dropped events did not lag"
    );
    let first = first_after(cx, store, scoped.scope().clone(), &end).await?;
    let first = first.as_ref().map(Event::revision);
    ensure_eq!(
        first,
        Some(revision),
        "the event after an up-to-date cursor"
    );
    Ok(())
}
