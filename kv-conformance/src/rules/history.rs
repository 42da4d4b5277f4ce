//! E5 to E7: cursors, bounded history, and snapshot-then-follow.

use super::prelude::*;
use super::samples::noise;
use futures::{StreamExt, TryStreamExt};
use kv_events::{Follow, Followed, Trigger};
use std::collections::BTreeMap;

pub(super) const RULES: &[Rule] = rules![
    e5_another_handle_resumes_from_the_saved_cursor_of_any_event,
    e5_one_cursor_covers_many_scopes,
    e5_a_cursor_outlives_every_handle_or_has_lagged,
    e5_a_quiet_watch_reports_progress_that_outlasts_the_history,
    e5_a_checkpoint_carries_a_trigger_over_to_another_handle,
    e6_history_is_bounded_by_count_and_spares_live_entries,
    e6_history_is_bounded_by_bytes_and_blocks_no_write,
    e6_the_bounds_are_stored_in_the_bucket,
    e6_a_handle_with_default_bounds_spares_a_longer_history,
    e6_a_cursor_from_another_or_a_wiped_store_has_lagged,
    e6_a_slow_watcher_catches_up_within_the_history,
    e6_a_watcher_that_falls_out_of_the_history_is_told,
    e7_a_snapshot_and_its_events_leave_no_gap,
    e7_following_starts_over_after_a_lag_and_says_so,
];

fn saved_and_restored(cursor: &Cursor) -> Verdict<Cursor> {
    Ok(cursor.to_string().parse()?)
}

async fn e5_another_handle_resumes_from_the_saved_cursor_of_any_event(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let filter = || Filter::new(scoped.scope().clone());
    let start = saved_and_restored(&cursor_of(&scoped).await?)?;
    fill(&scoped, &["a", "b", "c"]).await?;
    scoped.put("a", "again").await?;
    scoped.delete("b").await?;
    for _ in 0..2 {
        // Its Expired and the next Added may share a revision.
        put_overdue(&scoped, "c", "brief").await?;
        scoped.put("c", "back").await?;
    }
    let end = scoped.put(MARKER, "").await?;

    let other = cx.open().await?;
    let resume = async |cursor: &Cursor| {
        let mut watch = other.watch_from(filter(), cursor).await?;
        events_before(cx, &mut watch, scoped.scope(), end).await
    };
    let all = resume(&start).await?;
    ensure_eq!(all.len(), 11, "the number of events after the first cursor");
    for (seen, event) in (1..).zip(&all) {
        let rest = resume(&saved_and_restored(event.cursor())?).await?;
        let [rest, wanted] =
            [&rest, &all[seen..]].map(|it| Vec::from_iter(it.iter().map(contents)));
        ensure_eq!(rest, wanted, "the events after {event:?}");
    }
    Ok(())
}

async fn e5_one_cursor_covers_many_scopes(cx: &Context) -> Verdict {
    let (writer, reader) = (cx.open().await?, cx.open().await?);
    let mut watch = writer.watch(Filter::all()).await?;
    let scopes = numbered("run", 12).into_iter().map(Scope::execution);
    let scopes = scopes.collect::<Result<Vec<_>>>()?;
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    let mut got = BTreeMap::<_, Vec<_>>::new();
    // Each round leaves events unread, which the next watch must pick up.
    for reads in [7, 0, 13, 15, 25] {
        for scope in &scopes {
            let revision = writer.scope(scope.clone()).put("key", "").await?;
            wanted.entry(scope.clone()).or_default().push(revision);
        }
        for event in next_events(cx, &mut watch, reads).await? {
            let revisions = got.entry(event.scope().clone()).or_default();
            revisions.push(event.revision());
        }
        let cursor = saved_and_restored(watch.cursor())?;
        watch = reader.watch_from(Filter::all(), &cursor).await?;
    }
    ensure_eq!(got, wanted, "the revisions seen in each scope");
    Ok(())
}

async fn e5_a_cursor_outlives_every_handle_or_has_lagged(cx: &Context) -> Verdict {
    let open = async || Verdict::Ok(job(&cx.open_with(cx.options("")?).await?));
    let first = open().await?;
    let cursor = saved_and_restored(&cursor_of(&first).await?)?;
    let written = first.put("key", "").await?;
    drop(first);

    let second = open().await?;
    second.put("later", "").await?;
    let resumed = first_after(cx, second.store(), second.scope().clone(), &cursor).await?;
    let resumed = resumed.as_ref().map(|it| (it.key(), it.revision()));
    let wanted = cx.is_durable().then_some(("key", written));
    ensure_eq!(resumed, wanted, "the first event after reopening");
    Ok(())
}

async fn e5_a_quiet_watch_reports_progress_that_outlasts_the_history(cx: &Context) -> Verdict {
    let store = open_with_history(cx, 100, AMPLE).await?;
    let scoped = job(&store);
    let filter = || Filter::new(scoped.scope().clone()).key("quiet");
    let mut updates = store.watch(filter()).await?.with_progress();
    let first = updates.cursor().clone();
    let first_has_lagged = async || {
        fill(&scoped, &numbered("noise", 40)).await?;
        let update = cx.within("progress", updates.try_next()).await??;
        let progressed = matches!(update, Some(Update::Progress(_)));
        ensure!(progressed, "a quiet watch gave {update:?}");
        store.maintain(Maintenance::Routine).await?;

        let written = scoped.put("quiet", "").await?;
        let resumed = first_after(cx, &store, filter(), updates.cursor()).await?;
        let resumed = resumed.map(|event| event.revision());
        ensure_eq!(resumed, Some(written), "the event after the progress");
        while let Some(Update::Progress(_)) = updates.next().await.transpose()? {}
        Ok(first_after(cx, &store, filter(), &first).await?.is_none())
    };
    cx.eventually("the first cursor to age out", first_has_lagged)
        .await
}

async fn e5_a_checkpoint_carries_a_trigger_over_to_another_handle(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let subscribe = async || {
        let store = cx.open_with(cx.options("")?).await?;
        let trigger = Trigger::new(&store, Filter::all()).checkpoint("reader");
        Verdict::Ok(trigger.subscribe().await?)
    };
    drop(subscribe().await?);
    let keys = numbered("key", 3);
    for key in &keys {
        scoped.put(key, "").await?;
    }
    for key in &keys {
        let mut events = subscribe().await?;
        let event = cx.within("an event", events.recv()).await??;
        ensure_eq!(event.key(), key, "the first event after the checkpoint");
        events.commit().await?;
    }
    Ok(())
}

/// Fails unless a cursor from before `writes` has lagged after them, and one from just after works.
async fn ensure_ages_out(
    cx: &Context,
    scoped: &ScopedStore,
    writes: impl Future<Output = Verdict>,
) -> Verdict {
    let (store, scope) = (scoped.store(), scoped.scope());
    let old = cursor_of(scoped).await?;
    writes.await?;
    let recent = cursor_of(scoped).await?;
    let written = scoped.put("recent", "").await?;
    fill(scoped, &numbered("recent", 10)).await?;
    store.maintain(Maintenance::Routine).await?;

    let resumed = first_after(cx, store, scope.clone(), &old).await?;
    let resumed = resumed.as_ref().map(Event::key);
    ensure_eq!(resumed, None, "the event after a cursor past the bound");
    let resumed = first_after(cx, store, scope.clone(), &recent).await?;
    let resumed = resumed.map(|event| event.revision());
    ensure_eq!(resumed, Some(written), "the event after a recent cursor");
    Ok(())
}

async fn e6_history_is_bounded_by_count_and_spares_live_entries(cx: &Context) -> Verdict {
    let scoped = job(&open_with_history(cx, 50, AMPLE).await?);
    fill(&scoped, &["old/deleted", "old/live"]).await?;
    scoped.delete("old/deleted").await?;
    scoped.put("old/due", "").ttl(HOUR).await?;
    let before = scoped.list("old/").to_vec().await?;
    let keys = numbered("key", 500);
    ensure_ages_out(cx, &scoped, fill(&scoped, &keys)).await?;
    ensure_eq!(scoped.list("old/").to_vec().await?, before, "old entries");
    ensure_eq!(keys_of(&scoped, "key").await?, keys, "the keys");
    Ok(())
}

async fn e6_history_is_bounded_by_bytes_and_blocks_no_write(cx: &Context) -> Verdict {
    const BOUND: usize = 50_000;
    let scoped = job(&open_with_history(cx, AMPLE, BOUND as u64).await?);
    let larger_than_the_history = noise(1, 2 * BOUND);
    let writes = async {
        scoped.put("large", &larger_than_the_history).await?;
        for seed in 0..50 {
            scoped.put("key", noise(seed, BOUND / 5)).await?;
        }
        Ok(())
    };
    ensure_ages_out(cx, &scoped, writes).await?;
    let large = entry_of(&scoped, "large").await?;
    ensure_eq!(large.value(), &larger_than_the_history, "a large value");
    Ok(())
}

async fn e6_the_bounds_are_stored_in_the_bucket(cx: &Context) -> Verdict {
    let creator = open_with_history(cx, 50, AMPLE).await?;
    let plain = cx.open().await?;
    for store in [&plain, &creator] {
        let wanted = Some(HistoryLimits::new(50, AMPLE));
        ensure_eq!(store.info().await?.history, wanted, "the bounds");
    }
    let scoped = job(&plain);
    ensure_ages_out(cx, &scoped, fill(&scoped, &numbered("key", 500))).await
}

async fn e6_a_handle_with_default_bounds_spares_a_longer_history(cx: &Context) -> Verdict {
    let creator = job(&open_with_history(cx, AMPLE, AMPLE).await?);
    let cursor = cursor_of(&creator).await?;
    let plain = job(&cx.open().await?);
    let first = plain.put("first", "").await?;
    let value = noise(1, limits::DEFAULT_MAX_VALUE_BYTES);
    for _ in 0..HistoryLimits::default().bytes() * 5 / 4 / value.len() as u64 {
        plain.put("key", &value).await?;
    }
    plain.store().maintain(Maintenance::Routine).await?;
    let resumed = first_after(cx, creator.store(), creator.scope().clone(), &cursor).await?;
    let resumed = resumed.map(|event| event.revision());
    ensure_eq!(resumed, Some(first), "the oldest event");
    Ok(())
}

async fn e6_a_cursor_from_another_or_a_wiped_store_has_lagged(cx: &Context) -> Verdict {
    let options = cx.options("-wiped")?;
    let wiped = cx.open_with(options.clone()).await?;
    let wiped_id = wiped.id();
    fill(&job(&wiped), &["a", "b"]).await?;
    let cursor = cursor_of(&job(&wiped)).await?;
    let mut watch = job(&cx.open_with(options.clone()).await?).watch("").await?;
    cx.destroy(wiped).await?;
    // The other handle may bring the bucket back.
    cx.remove_at_the_end(&options);
    let ended = cx
        .within("a watch to notice the wipe", watch.recv())
        .await?;
    ensure!(ended.is_err(), "a watch on a wiped store gave {ended:?}");
    drop(watch);

    for store in [cx.open().await?, cx.open_with(options).await?] {
        let scoped = job(&store);
        ensure_eq!(scoped.list("").to_vec().await?, [], "a new store's entries");
        // The cursor's place now exists here too.
        fill(&scoped, &numbered("key", 10)).await?;
        ensure!(store.id() != wiped_id, "a new store has the old one's id");
        let resumed = first_after(cx, &store, scoped.scope().clone(), &cursor).await?;
        ensure_eq!(resumed, None, "the event after a foreign cursor");
    }
    Ok(())
}

/// Sizes of backlog, in MiB. No watch may hold on to the largest.
const BACKLOGS: [usize; 4] = [6, 16, 48, 128];

/// Writes values that add up to `mebibytes`, and gives their revisions in order.
async fn flood(scoped: &ScopedStore, mebibytes: usize) -> Verdict<Vec<Revision>> {
    let value = noise(1, 128 << 10);
    let mut revisions = Vec::new();
    for key in numbered("flood", 8).iter().cycle().take(8 * mebibytes) {
        revisions.push(scoped.put(key, &value).await?);
    }
    scoped.store().maintain(Maintenance::Routine).await?;
    Ok(revisions)
}

async fn e6_a_slow_watcher_catches_up_within_the_history(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let mut watch = scoped.watch("").await?;
    let written = flood(&scoped, BACKLOGS[0]).await?;
    let events = events_so_far(cx, &scoped, &mut watch).await?;
    let revisions: Vec<_> = events.iter().map(Event::revision).collect();
    ensure_eq!(revisions, written, "the revisions of the events");
    Ok(())
}

async fn e6_a_watcher_that_falls_out_of_the_history_is_told(cx: &Context) -> Verdict {
    let scoped = job(&open_with_history(cx, 5, AMPLE).await?);
    let mut watch = scoped.watch("").await?;
    for mebibytes in BACKLOGS {
        for written in flood(&scoped, mebibytes).await? {
            match cx.within("an event or Lagged", watch.recv()).await? {
                Err(error) if error.kind() == ErrorKind::Lagged => return Ok(()),
                event => ensure_eq!(event?.revision(), written, "the next revision"),
            }
        }
    }
    fail!("a watch that nobody polled buffered every backlog of {BACKLOGS:?} MiB")
}

/// A copy of a scope that [`Follow`] keeps up to date.
#[derive(Default)]
struct Mirror {
    revisions: BTreeMap<String, Revision>,
    ready: bool,
    restarts: usize,
}

impl Mirror {
    /// Writes a marker and follows up to it. The copy must then equal the scope.
    async fn catch_up(&mut self, cx: &Context, it: &ScopedStore, follow: &mut Follow) -> Verdict {
        while !self.ready {
            self.apply(cx.within("the snapshot", follow.recv()).await??)?;
        }
        let end = it.put(MARKER, "").await?;
        while !self.ready || self.revisions.get(MARKER) != Some(&end) {
            self.apply(cx.within("the marker", follow.recv()).await??)?;
        }
        let listed = it
            .keys("")
            .map_ok(|it| (it.key().to_owned(), it.revision()));
        let listed: BTreeMap<_, _> = listed.try_collect().await?;
        ensure_eq!(self.revisions, listed, "the followed copy");
        Ok(())
    }

    fn apply(&mut self, followed: Followed) -> Verdict {
        match followed {
            Followed::Current(item) => {
                let (_, key, entry) = item.into_parts();
                self.revisions.insert(key, entry.revision());
            }
            Followed::Event(event) => {
                let known = match event.value() {
                    Some(_) => self.revisions.insert(event.key().into(), event.revision()),
                    None => self.revisions.remove(event.key()),
                };
                ensure!(known < Some(event.revision()), "{event:?} goes back");
            }
            Followed::Restarted => {
                self.revisions.clear();
                self.ready = false;
                self.restarts += 1;
            }
            Followed::Ready => self.ready = true,
            _ => {}
        }
        Ok(())
    }
}

async fn e7_a_snapshot_and_its_events_leave_no_gap(cx: &Context) -> Verdict {
    let (reader, writer) = (cx.open().await?, job(&cx.open().await?));
    let keys = numbered("key", 600);
    fill(&writer, &keys).await?;
    let mut follow = Follow::start(&reader, writer.scope().clone()).await?;
    let mut mirror = Mirror::default();
    // Keys change before the snapshot, and then on both sides of the point that it has reached.
    for turn in 0..25 {
        writer.put(&keys[turn * 97 % keys.len()], "new").await?;
        writer.delete(&keys[turn * 131 % keys.len()]).await?;
        writer.put(&format!("key{:05}+", 599 - turn), "").await?;
        for _ in 0..20 {
            mirror.apply(cx.within("the snapshot", follow.recv()).await??)?;
        }
    }
    mirror.catch_up(cx, &writer, &mut follow).await?;
    ensure_eq!(mirror.restarts, 0, "the number of restarts");
    Ok(())
}

async fn e7_following_starts_over_after_a_lag_and_says_so(cx: &Context) -> Verdict {
    let store = open_with_history(cx, 5, AMPLE).await?;
    let scoped = job(&store);
    fill(&scoped, &["deleted", "kept"]).await?;
    let mut follow = Follow::start(&store, scoped.scope().clone()).await?;
    let mut mirror = Mirror::default();
    mirror.catch_up(cx, &scoped, &mut follow).await?;
    for mebibytes in BACKLOGS {
        flood(&scoped, mebibytes).await?;
        scoped.delete("deleted").await?;
        mirror.catch_up(cx, &scoped, &mut follow).await?;
        if mirror.restarts > 0 {
            return Ok(());
        }
    }
    fail!("no backlog of {BACKLOGS:?} MiB made the follower start over")
}
