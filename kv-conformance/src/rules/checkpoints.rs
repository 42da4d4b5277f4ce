//! E8: checkpoints and the history.

use super::prelude::*;
use super::samples::noise;
use kv_events::{Checkpoint, Lag, Trigger};

pub(super) const RULES: &[Rule] = rules![
    e8_saving_a_checkpoint_makes_no_event_and_uses_no_history,
    e8_a_checkpoint_holds_events_back_until_it_moves,
    e8_a_checkpoint_that_is_too_many_events_behind_holds_nothing,
    e8_a_checkpoint_holds_bytes_back_within_its_bound,
    e8_a_skip_passes_the_oldest_event_of_any_scope_and_no_other,
    e8_lag_skip_and_reset_count_only_a_checkpoints_own_events,
    e8_a_checkpoint_without_a_filter_is_measured_and_reset_once_lost,
];

/// Whether the history still has what follows the cursor, once it has been trimmed.
async fn is_kept(cx: &Context, scoped: &ScopedStore, cursor: &Cursor) -> Verdict<bool> {
    scoped.store().maintain(Maintenance::Routine).await?;
    let first = first_after(cx, scoped.store(), scoped.scope().clone(), cursor);
    Ok(first.await?.is_some())
}

/// A checkpoint at the end of the history, saved by a handle that is gone.
async fn checkpoint_here(cx: &Context, scoped: &ScopedStore, name: &str) -> Verdict<Cursor> {
    let cursor = cursor_of(scoped).await?;
    let other = cx.open_with(cx.options("")?).await?;
    Checkpoint::new(&other, name)?.save(&cursor).await?;
    Ok(cursor)
}

async fn e8_saving_a_checkpoint_makes_no_event_and_uses_no_history(cx: &Context) -> Verdict {
    let scoped = job(&open_with_history(cx, 50, AMPLE).await?);
    let store = scoped.store();
    let mut watch = store.watch(everywhere()).await?;
    let start = cursor_of(&scoped).await?;
    scoped.put("key", "").await?;
    let (checkpoint, here) = (Checkpoint::new(store, "a")?, cursor_of(&scoped).await?);
    in_bulk((0..600).map(|_| checkpoint.save(&here))).await?;
    ensure_eq!(checkpoint.load().await?, Some(here), "the saved cursor");
    checkpoint.delete().await?;

    let events = events_so_far(cx, &scoped, &mut watch).await?;
    ensure_eq!(outline(&events), [(EventKind::Added, "key")], "the events");
    let kept = is_kept(cx, &scoped, &start).await?;
    ensure!(kept, "saving a checkpoint pushed an event out");
    Ok(())
}

async fn e8_a_checkpoint_holds_events_back_until_it_moves(cx: &Context) -> Verdict {
    let scoped = job(&open_with_history(cx, 100, AMPLE).await?);
    let store = scoped.store();
    let start = checkpoint_here(cx, &scoped, "slow").await?;
    checkpoint_here(cx, &scoped, "quick").await?;
    let keys = numbered("key", 900);
    for key in keys.chunks(300) {
        fill(&scoped, key).await?;
        checkpoint_here(cx, &scoped, "quick").await?;
    }
    ensure!(is_kept(cx, &scoped, &start).await?, "a checkpoint lagged");
    let mut watch = store.watch_from(scoped.scope().clone(), &start).await?;
    next_events(cx, &mut watch, keys.len()).await?;
    drop(watch);

    checkpoint_here(cx, &scoped, "slow").await?;
    scoped.put("key", "").await?;
    let kept = is_kept(cx, &scoped, &start).await?;
    ensure!(!kept, "the history stayed after the checkpoint moved on");
    Ok(())
}

async fn e8_a_checkpoint_that_is_too_many_events_behind_holds_nothing(cx: &Context) -> Verdict {
    let scoped = job(&open_with_history(cx, 50, AMPLE).await?);
    let start = checkpoint_here(cx, &scoped, "abandoned").await?;
    fill(&scoped, &numbered("early", 500)).await?;
    let later = cursor_of(&scoped).await?;
    fill(&scoped, &numbered("late", 400)).await?;
    let kept = is_kept(cx, &scoped, &start).await?;
    ensure!(!kept, "a checkpoint held 18 times the bound");
    let kept = is_kept(cx, &scoped, &later).await?;
    ensure!(!kept, "a checkpoint that has lagged still holds history");
    Ok(())
}

async fn e8_a_checkpoint_holds_bytes_back_within_its_bound(cx: &Context) -> Verdict {
    const BOUND: usize = 100_000;
    let scoped = job(&open_with_history(cx, AMPLE, BOUND as u64).await?);
    let start = checkpoint_here(cx, &scoped, "slow").await?;
    let write = async |tenths: std::ops::Range<u64>| {
        for seed in tenths {
            let value = noise(seed, BOUND / 10);
            scoped.put(&seed.to_string(), value).await?;
        }
        is_kept(cx, &scoped, &start).await
    };
    ensure!(
        write(0..30).await?,
        "a checkpoint lagged at thrice the bound"
    );
    ensure!(!write(30..70).await?, "a checkpoint held 7 times the bound");
    Ok(())
}

/// How many events a checkpoint is behind, unless they are lost.
async fn behind(cx: &Context, checkpoint: &Checkpoint) -> Verdict<Option<u64>> {
    let status = cx.within("a status", checkpoint.status()).await??;
    match status.map(|status| status.lag) {
        Some(Lag::Behind { events, .. }) => Ok(Some(events)),
        Some(Lag::Lost) => Ok(None),
        None => fail!("the checkpoint is missing"),
    }
}

async fn e8_lag_skip_and_reset_count_only_a_checkpoints_own_events(cx: &Context) -> Verdict {
    let (scoped, operator) = (job(&cx.open().await?), cx.open().await?);
    let filter = Filter::new(scoped.scope().clone()).prefix("job ");
    let trigger = Trigger::new(scoped.store(), filter).checkpoint("mailer");
    drop(trigger.subscribe().await?);
    for key in ["other", "job 1", "other", "job 2", "job 3", "other"] {
        scoped.put(key, "").await?;
    }
    let listed = Checkpoint::list(&operator.read_only()).await?;
    let names = Vec::from_iter(listed.iter().map(Checkpoint::name));
    ensure_eq!(names, ["mailer"], "the checkpoints");
    ensure_eq!(behind(cx, &listed[0]).await?, Some(3), "the lag");

    let checkpoint = Checkpoint::new(&operator, "mailer")?;
    let skipped = cx.within("a skip", checkpoint.skip()).await??;
    ensure_eq!(outline(&skipped), [(EventKind::Added, "job 1")], "skipped");
    ensure_eq!(behind(cx, &checkpoint).await?, Some(2), "the lag then");
    let next = async || -> Verdict<String> {
        let mut events = trigger.subscribe().await?;
        Ok(cx.within("an event", events.recv()).await??.key().into())
    };
    ensure_eq!(next().await?, "job 2", "the event after a skip");

    checkpoint.reset().await?;
    scoped.put("other", "").await?;
    ensure_eq!(behind(cx, &checkpoint).await?, Some(0), "after a reset");
    let skipped = cx.within("a skip", checkpoint.skip()).await??;
    ensure_eq!(skipped, [], "what an up-to-date checkpoint skipped");
    scoped.put("job 4", "").await?;
    ensure_eq!(next().await?, "job 4", "the event after a reset");
    Ok(())
}

async fn e8_a_checkpoint_without_a_filter_is_measured_and_reset_once_lost(cx: &Context) -> Verdict {
    let scoped = job(&open_with_history(cx, 10, AMPLE).await?);
    checkpoint_here(cx, &scoped, "bare").await?;
    let checkpoint = Checkpoint::new(scoped.store(), "bare")?;
    fill(&scoped, &["a", "b"]).await?;
    ensure_eq!(behind(cx, &checkpoint).await?, Some(2), "the lag");

    fill(&scoped, &numbered("flood", 300)).await?;
    scoped.store().maintain(Maintenance::Routine).await?;
    ensure_eq!(behind(cx, &checkpoint).await?, None, "after a flood");
    let skipped = cx.within("a skip", checkpoint.skip()).await?;
    refused(skipped, ErrorKind::Lagged, "skipping a lost event")?;
    checkpoint.reset().await?;
    ensure_eq!(behind(cx, &checkpoint).await?, Some(0), "after a reset");
    Ok(())
}

async fn e8_a_skip_passes_the_oldest_event_of_any_scope_and_no_other(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let checkpoint = Checkpoint::new(&store, "all")?;
    let start = store.watch(Filter::all()).await?.cursor().clone();
    checkpoint.save_for(&Filter::all(), &start).await?;
    let scopes = [
        Scope::workflow("a")?,
        Scope::cluster(),
        Scope::execution("b")?,
        Scope::cluster(),
    ];
    for scope in &scopes {
        store.scope(scope.clone()).put("key", "").await?;
        // So that no two events share a time.
        outlast(ms(1)).await;
    }
    for scope in &scopes {
        let skipped = cx.within("a skip", checkpoint.skip()).await??;
        ensure_eq!(
            Vec::from_iter(skipped.iter().map(Event::scope)),
            [scope],
            "what was skipped"
        );
    }
    Ok(())
}
