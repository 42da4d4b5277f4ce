//! Keeps a shard's log within its bounds, sparing what checkpoints have yet to read.

use crate::net::Effort;
use crate::scan;
use crate::scripts::TRIM;
use crate::shard::Shard;
use futures::TryStreamExt;
use futures::future::join;
use kv_core::backend::{Detail, Scan, checkpoints};
use kv_core::{HistoryLimits, Result};
use std::sync::{Arc, Weak};

/// How closely the log is cut to its bounds.
#[derive(Clone, Copy)]
pub(crate) enum Precision {
    /// To a sixteenth of a bound, without reading it.
    Segment,
    Entry,
}

/// Trims in a task of its own, unless one is at it already, and waits for that.
pub(crate) async fn in_background(shard: &Arc<Shard>) {
    let Ok(alone) = shard.trimming.clone().try_lock_owned() else {
        return;
    };
    let shard = shard.clone();
    let trimming = tokio::spawn(async move {
        if let Err(error) = to_bounds(&shard, Precision::Segment).await {
            tracing::debug!(%error, "cannot trim the history");
        }
        drop(alone);
    });
    let _ = trimming.await;
}

/// Gives the number of events that were removed.
pub(crate) async fn to_bounds(shard: &Shard, precision: Precision) -> Result<u64> {
    // The outer bound needs no checkpoints, so it holds even if this process ends while it reads them.
    let all = ["all".to_owned()];
    let (outer, holds) = join(sparing(shard, Precision::Segment, &all), holds(shard)).await;
    Ok(outer? + sparing(shard, precision, &holds?).await?)
}

async fn sparing(shard: &Shard, precision: Precision, holds: &[String]) -> Result<u64> {
    let goal = match precision {
        Precision::Segment => "segments",
        Precision::Entry => "entries",
    };
    let (times, mut removed) = (HistoryLimits::new(1, 1).held(), 0);
    loop {
        let arguments = (goal, times.events(), times.bytes(), holds);
        let step = shard.run(&TRIM, arguments, shard.effort()).await;
        let (events, has_more): (u64, bool) = step?.parse()?;
        removed += events;
        if !has_more {
            return Ok(removed);
        }
    }
}

/// Gives up part of the history, whatever holds it, and says how many events that was.
pub(crate) async fn for_room(shard: &Shard, effort: Effort) -> Result<u64> {
    give_up(shard, "room", effort).await
}

/// Gives up the whole history, and says how many events that was.
pub(crate) async fn everything(shard: &Shard) -> Result<u64> {
    give_up(shard, "everything", shard.effort()).await
}

/// One step towards a goal that spares no checkpoint.
async fn give_up(shard: &Shard, goal: &str, effort: Effort) -> Result<u64> {
    let (events, _): (u64, bool) = shard.run(&TRIM, (goal, 1, 1), effort).await?.parse()?;
    Ok(events)
}

/// The revisions at which checkpoints stand in this shard, in rising order.
async fn holds(shard: &Shard) -> Result<Vec<String>> {
    let Some(holder) = shard.settings.checkpoints.get().and_then(Weak::upgrade) else {
        return Ok(vec!["all".to_owned()]);
    };
    let all = Scan::of_scope(checkpoints::scope(), "", Detail::Values);
    let stored: Vec<_> = scan::shard(holder, Arc::new(all)).try_collect().await?;
    let (epoch, cursors) = (shard.known().epoch, stored.iter());
    let mut holds: Vec<_> = cursors
        .filter_map(|item| {
            checkpoints::cursor(item.value())?
                .positions()
                .get(shard.index)
                .copied()
        })
        .filter(|position| Some(position.epoch()) == epoch)
        .map(|position| position.sequence())
        .collect();
    holds.sort_unstable();
    Ok(holds.iter().map(u64::to_string).collect())
}
