//! Barriers need room like any write, and they alone can use it up.

use crate::compaction::{self, Ledger};
use crate::jetstream::{Attempt, Fault};
use crate::link::sparing;
use crate::shard::Shard;
use crate::streams::Streams;
use crate::subject::BARRIER;
use tokio::time::{Instant, timeout_at};

/// Runs a caller's read, and makes room for its barrier.
pub(crate) async fn read_with_room<T, Read: Future<Output = Attempt<T>>>(
    streams: &Streams,
    until: Instant,
    read: impl Fn() -> Read,
) -> Attempt<T> {
    let refusal = match read().await {
        Err(fault) if fault.is_full() => fault,
        outcome => return outcome,
    };
    Box::pin(retry_with_room(streams, read, refusal, until)).await
}

/// Repeats a request that found no room. Cutting the history leaves the barriers that follow its
/// last event, so those go last: a cursor from before their gap gives `Lagged`.
///
/// A handle that is only to look removes nothing.
pub(crate) async fn retry_with_room<T, Request: Future<Output = Attempt<T>>>(
    streams: &Streams,
    request: impl Fn() -> Request,
    refusal: Fault,
    until: Instant,
) -> Attempt<T> {
    if !streams.cluster.settings.may_configure() {
        return Err(refusal);
    }
    let refusal = match compaction::retry_with_room(streams, &request, refusal, until).await {
        Err(fault) if fault.is_full() => fault,
        outcome => return outcome,
    };
    let until = sparing(2, until);
    let (mut may_have_room, mut gaps) = (false, Vec::new());
    for shard in streams.shards() {
        if let Ok(Some((newest, dropped))) = shard.drop_barriers(until).await {
            may_have_room = true;
            gaps.extend((dropped > 0).then(|| (shard, newest - 1)));
        }
    }
    if !may_have_room {
        return Err(refusal);
    }
    let outcome = request().await;
    // No replay gets across a gap, so the history must start after it. That takes room too, on
    // which the request has the first claim.
    for (shard, end) in gaps {
        let _ = timeout_at(until, Ledger::raise(shard, end)).await;
    }
    outcome
}

impl Shard {
    /// Leaves only the newest, which reads under way may be looking for. It gives that one's
    /// sequence and how many went, unless the stream is another tool's, or has none.
    async fn drop_barriers(&self, until: Instant) -> Attempt<Option<(u64, u64)>> {
        let facts = self.facts();
        if !facts.is_replicated() || facts.label.is_none() {
            return Ok(None);
        }
        let Some(newest) = self.last(BARRIER, until).await? else {
            return Ok(None);
        };
        let dropped = self.stream.purge(Some(BARRIER), newest.sequence, until);
        Ok(Some((newest.sequence, dropped.await?)))
    }
}
