//! Whether messages that are missing from a stream have cost a watch any event.

use super::stream_log::StreamLog;
use crate::jetstream::{Attempt, Fault, Lookup, unavailable};
use crate::streams::Part;
use kv_core::{Error, Timestamp};
use std::ops::Range;

/// What one reader knows that helps to judge its next gap.
#[derive(Default)]
pub(super) struct Gaps {
    /// The time of the last message that it got.
    pub(super) last_time: Option<Timestamp>,
    /// See [`Inheritance::explains`](crate::conversion::Inheritance::explains).
    last_copy: Option<u64>,
}

impl Gaps {
    /// `next_time` is that of the message after the gap, if there is one.
    pub(super) async fn is_harmless(
        &mut self,
        log: &StreamLog,
        gap: Range<u64>,
        next_time: Option<Timestamp>,
    ) -> Attempt<bool> {
        let (shard, facts) = (&log.shard, log.shard.facts());
        if !facts.is_capped() {
            return self.was_moved(log, gap).await;
        }
        // NATS 2.9 moves every consumer forward when anyone purges a subject.
        if facts.server < [2, 10, 0] || next_time.is_none() {
            let next = shard.read(Lookup::From(">", gap.start), shard.deadline());
            if next.await?.is_some_and(|next| next.sequence < gap.end) {
                return Ok(false);
            }
        }
        // Each missing message was overwritten, and its key's latest is still to come. That is,
        // unless a limit of age or size took it, and those take the oldest first.
        let is_young = (facts.max_age().zip(self.last_time).zip(next_time))
            .is_some_and(|((age, last), next)| next < last.saturating_add(age));
        Ok(facts.keeps_only_latest()
            || (is_young && !facts.evicts())
            || shard.refresh(shard.deadline()).await?.1.state.first_seq < gap.start)
    }

    /// Whether it held only other scopes' messages, which a conversion has moved.
    async fn was_moved(&mut self, log: &StreamLog, gap: Range<u64>) -> Attempt<bool> {
        let streams = &log.streams;
        if log.part != Part::Cluster {
            return Ok(false);
        }
        match streams.holding(Part::Scopes, log.shard.deadline()).await {
            Err(Fault::Failed(error)) if !error.is_transient() => return Ok(false),
            found => found?,
        };
        let Some((own, inheritance)) =
            (streams.own()).and_then(|own| Some((own, own.inheritance.as_ref()?)))
        else {
            return Ok(false);
        };
        let explained = inheritance.explains(&own.shard, own.birth, gap, self.last_copy);
        self.last_copy = explained.await?;
        Ok(self.last_copy.is_some())
    }
}

/// Asks the leader whether a message that a feed passed over is really gone.
pub(super) async fn explain(log: &StreamLog, sequence: u64) -> Fault {
    let shard = &log.shard;
    let cause = match shard.read(Lookup::At(sequence), shard.deadline()).await {
        Err(fault) => return fault,
        Ok(Some(_)) => return unavailable("the NATS consumer is behind its stream").into(),
        Ok(None) if shard.facts().is_deep() => {
            "an event was compacted or purged before it was read"
        }
        Ok(None) => "the bucket's limit of age or size removed an event before it was read",
    };
    Error::lagged(cause).into()
}
