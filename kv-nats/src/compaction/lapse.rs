//! Tells watches that overdue entries were removed without their events.
//!
//! That happens when no message can be stored, so the debt is first noted in the stream's label,
//! which takes no room. Any handle pays it, should the one that noted it end.

use super::Ledger;
use crate::jetstream::{Attempt, Published};
use crate::record::Life;
use crate::shard::Shard;
use crate::subject::LAPSE;
use bytes::Bytes;
use kv_core::Timestamp;
use std::sync::atomic::Ordering::Relaxed;

/// Notes that entries which are overdue `now` are about to go.
pub(super) async fn owe(shard: &Shard, now: Timestamp) -> Attempt<()> {
    let lapse = Some(now.as_micros());
    shard.relabel(shard.deadline(), |it| it.lapse = lapse).await
}

/// Makes every watch lag, if that is owed and this handle can write.
pub(super) async fn own_up(shard: &Shard) -> Attempt<()> {
    let Some(owed) = shard.facts().label.and_then(|label| label.lapse) else {
        return Ok(());
    };
    match pay(shard, owed).await {
        Err(fault) if fault.bars_writing() => Ok(()),
        paid => paid,
    }
}

async fn pay(shard: &Shard, owed: u64) -> Attempt<()> {
    // A handle that may not change the label must not end its watches again and again.
    if shard.lapse_paid.load(Relaxed) == owed {
        return Ok(());
    }
    let (headers, empty) = (|| Life::Ended.headers(), Bytes::new());
    let sent = shard.send(LAPSE, Life::Ended, headers, &empty, shard.deadline());
    let Published::Stored(sequence) = sent.await? else {
        return Ok(());
    };
    Ledger::raise(shard, sequence).await?;
    shard.lapse_paid.store(owed, Relaxed);
    if shard.settings.may_configure() {
        let cleared = shard.relabel(shard.deadline(), |label| {
            label.lapse.take_if(|it| *it == owed);
        });
        cleared.await?;
    }
    Ok(())
}
