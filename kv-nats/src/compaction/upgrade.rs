//! Takes over a bucket that another tool created.

use super::Ledger;
use crate::jetstream::Attempt;
use crate::label::{FORMAT, Label};
use crate::streams::{Part, Streams};
use kv_core::{Error, ErrorKind};

/// The ledger and our headers must fit in a message.
const LEAST_MESSAGE_BYTES: i64 = 512;

/// Deepens the bucket's history and marks it as ours to compact. It is false if it already was.
pub(super) async fn take_over(streams: &Streams) -> Attempt<bool> {
    let shard = &streams.cluster;
    let (facts, _) = shard.refresh(shard.deadline()).await?;
    if facts.label.is_some() && facts.is_deep() {
        return Ok(false);
    }
    let obstacle = if facts.max_age().is_some() {
        Some("max_age, which its entries may rely on")
    } else if facts.evicts() {
        Some("size limit, at which it discards the oldest entries")
    } else if (1..LEAST_MESSAGE_BYTES).contains(&facts.config.max_msg_size) {
        Some("max_value_size, which leaves no room for bookkeeping")
    } else {
        None
    };
    if let Some(obstacle) = obstacle {
        let message = format!("the bucket was not upgraded: first remove its {obstacle}");
        return Err(Error::new(ErrorKind::Unsupported, message).into());
    }
    let history = shard
        .settings
        .wanted_history
        .or(facts.label.map(|it| it.history));
    let scopes = streams.holding(Part::Scopes, shard.deadline()).await?;
    let is_in_place = scopes.is_some_and(|holder| holder.stream.part == Part::Cluster);
    let label = Label {
        format: facts.format.unwrap_or(if is_in_place { 1 } else { FORMAT }),
        id: facts.id,
        history: history.unwrap_or_default(),
        adopted: true,
        birth: None,
        lapse: None,
    };
    let relabel = |_: &_, config: &mut _| label.apply_to(config);
    let info = shard.reconfigure(shard.deadline(), relabel).await?;
    // What came before has gaps, and old values are missing from it.
    Ledger::raise(shard, info.state.last_seq).await?;
    Ok(true)
}
