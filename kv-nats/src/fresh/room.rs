//! Barriers need room like any write, and they alone can use it up.

use crate::compaction;
use crate::jetstream::{Attempt, Fault};
use crate::shard::Shard;
use crate::streams::Streams;
use crate::subject::BARRIER;
use tokio::time::Instant;

/// Runs a caller's read, and makes room for its barrier unless the handle is only to look.
pub(crate) async fn read_with_room<T, Read: Future<Output = Attempt<T>>>(
    streams: &Streams,
    until: Instant,
    read: impl Fn() -> Read,
) -> Attempt<T> {
    let refusal = match read().await {
        Err(fault) if fault.is_full() && streams.cluster.settings.may_configure() => fault,
        outcome => return outcome,
    };
    Box::pin(retry_with_room(streams, read, refusal, until)).await
}

/// Repeats a request that found no room. Cutting the history leaves the barriers that follow its
/// last event, so those go last: a cursor from before their gap gives `Lagged`.
pub(crate) async fn retry_with_room<T, Request: Future<Output = Attempt<T>>>(
    streams: &Streams,
    request: impl Fn() -> Request,
    refusal: Fault,
    until: Instant,
) -> Attempt<T> {
    let refusal = match compaction::retry_with_room(streams, &request, refusal, until).await {
        Err(fault) if fault.is_full() => fault,
        outcome => return outcome,
    };
    // The rest of the time is the request's.
    let until = until - until.saturating_duration_since(Instant::now()) / 2;
    let mut may_have_room = false;
    for shard in streams.shards() {
        may_have_room |= shard.drop_barriers(until).await.unwrap_or(false);
    }
    match may_have_room {
        true => request().await,
        false => Err(refusal),
    }
}

impl Shard {
    /// Leaves only the newest, which reads under way may be looking for. It is false if the stream
    /// is another tool's, or has none.
    async fn drop_barriers(&self, until: Instant) -> Attempt<bool> {
        let facts = self.facts();
        if !facts.is_replicated() || facts.label.is_none() {
            return Ok(false);
        }
        let Some(newest) = self.last(BARRIER, until).await? else {
            return Ok(false);
        };
        self.stream
            .purge(Some(BARRIER), newest.sequence, until)
            .await?;
        Ok(true)
    }
}
