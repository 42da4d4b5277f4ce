//! The second pass of a round: removes what the census did not keep, and expires what is overdue.
//!
//! A subject's messages go oldest first, each once the one before is gone. So whenever this is cut
//! short, a value that is left still has its marker.

use super::census::{Census, unflushed_copy};
use super::round::Occasion;
use crate::jetstream::{Attempt, Lookup, unavailable};
use crate::shard::Shard;
use crate::span::Span;
use futures::{StreamExt, TryStreamExt, stream};
use kv_core::{ErrorKind, Reclaimed, StoreId, Timestamp};
use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

const WINDOW_MESSAGES: usize = 16_384;
/// While a write waits for room, reading ahead must not use up its time.
const HURRIED_WINDOW: usize = 1024;
/// Removing one message is cheap. A purge removes many, but loads whole blocks of the stream.
const PURGE_FROM: usize = 16;
/// A purge among millions takes longer than a request may. Several small ones would take longer
/// still: each costs seconds there, however little it removes.
const PURGE_MICROS_PER_MESSAGE: u64 = 20;
const REMOVALS_AT_ONCE: usize = 64;

/// How surplus messages may be removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Removal {
    Never,
    /// One by one, or by a purge where a subject has many.
    Cheapest,
    Purge,
    /// The census began in the middle, so a subject may have messages that it did not see.
    PurgeUnseen,
}

pub(super) struct Sweep<'a> {
    pub(super) shard: &'a Shard,
    pub(super) id: StoreId,
    pub(super) now: Timestamp,
    pub(super) occasion: Occasion,
    pub(super) stop_at: Option<Instant>,
}

/// One subject's messages in one window.
#[derive(Default)]
struct Trail {
    surplus: Vec<u64>,
    keeper: Option<(u64, Option<Timestamp>)>,
}

impl Sweep<'_> {
    /// Gives the sequence before which everything is done.
    pub(super) async fn run(
        &self,
        census: &Census,
        removal: Removal,
        done: &mut Reclaimed,
    ) -> Attempt<u64> {
        let range = match removal {
            Removal::Never if !self.expires() => None,
            Removal::Never => census.overdue_range(self.now),
            _ => Some(census.range.clone()),
        };
        let finished = census.range.end() + 1;
        let Some(range) = range else {
            return Ok(finished);
        };
        let window = match self.occasion {
            Occasion::Full(_, Some(_)) => HURRIED_WINDOW,
            _ => WINDOW_MESSAGES,
        };
        let mut span = Span::new(self.shard, range.clone());
        while !span.is_done() {
            let start = span.reached();
            let (mut trails, mut count) = (HashMap::<String, Trail>::new(), 0);
            while count < window
                && let Some(batch) = span.next().await?
            {
                count += batch.len();
                for message in batch {
                    let (record, trail) =
                        (message.record, trails.entry(message.subject).or_default());
                    if census.keeps(record.sequence) {
                        let is_settled = unflushed_copy(self.shard, &record, self.now).is_none();
                        trail.keeper =
                            is_settled.then(|| (record.sequence, record.state.deadline()));
                    } else if removal != Removal::Never {
                        trail.surplus.push(record.sequence);
                    }
                }
            }
            // In stream order, so that the server works through one block at a time.
            let mut trails: Vec<_> = trails.into_iter().collect();
            trails.sort_unstable_by_key(|(_, trail)| {
                let keeper = trail.keeper.map(|(sequence, _)| sequence);
                trail.surplus.first().copied().or(keeper)
            });
            let steps =
                stream::iter(trails).map(|(subject, trail)| self.clear(subject, trail, removal));
            let mut steps = steps.buffer_unordered(REMOVALS_AT_ONCE);
            while let Some((removed, expired)) = steps.try_next().await? {
                done.events += removed;
                done.expired += u64::from(expired);
                let has_progressed = done.events + done.expired > 0 || start > *range.start();
                if has_progressed && self.is_out_of_time() {
                    return Ok(start);
                }
            }
        }
        Ok(finished)
    }

    /// Markers would take the very room that is being made.
    fn expires(&self) -> bool {
        !matches!(self.occasion, Occasion::Full(..))
    }

    pub(super) fn is_out_of_time(&self) -> bool {
        self.stop_at.is_some_and(|it| Instant::now() >= it)
    }

    async fn clear(&self, subject: String, trail: Trail, removal: Removal) -> Attempt<(u64, bool)> {
        let shard = self.shard;
        let mut removed = 0;
        let mut purge_before = trail.surplus.last().map(|last| last + 1);
        if removal == Removal::Cheapest && trail.surplus.len() < PURGE_FROM {
            for sequence in trail.surplus {
                self.check_stream().await?;
                removed += u64::from(shard.stream.remove(sequence, shard.deadline()).await?);
            }
            purge_before = None;
        } else if let (Removal::PurgeUnseen, None, Some((keeper, _))) =
            (removal, purge_before, trail.keeper)
        {
            let first = shard
                .read(Lookup::From(&subject, 1), shard.deadline())
                .await?;
            purge_before = first
                .filter(|first| first.sequence < keeper)
                .map(|_| keeper);
        }
        if let Some(sequence) = purge_before {
            removed += self.purge(Some(&subject), sequence).await?;
        }
        let expired = match trail.keeper {
            Some((sequence, Some(deadline))) if deadline <= self.now && self.expires() => {
                if self.occasion == Occasion::Background {
                    shard.let_watches_catch_up().await;
                }
                self.check_stream().await?;
                match shard
                    .expire(&subject, sequence, deadline, shard.deadline())
                    .await
                {
                    // Going on is what makes room for the marker.
                    Err(error) if error.kind() == ErrorKind::Full && removal != Removal::Never => {
                        false
                    }
                    expired => expired?,
                }
            }
            _ => false,
        };
        Ok((removed, expired))
    }

    /// Removes all that precedes the first value which must stay, and leaves it out of the census.
    pub(super) async fn cut_dead_start(&self, census: &mut Census) -> Attempt<u64> {
        let cut = self.cut(census.skip_dead_start()).await?;
        // A cut needs a message to stop at, and in a full stream none may follow the dead ones.
        if cut == 0
            && let Some(newest) = census.skip_to_newest()
        {
            return self.cut(newest).await;
        }
        Ok(cut)
    }

    /// Removes every message before `start`, which is one request and is crash-safe.
    ///
    /// It does nothing if that message is gone: in a gap, NATS 2.9 can take the next one too.
    async fn cut(&self, start: u64) -> Attempt<u64> {
        // With nothing to remove, no permission is needed.
        if start == self.shard.facts().state.first_seq {
            return Ok(0);
        }
        match self
            .shard
            .read(Lookup::At(start), self.shard.deadline())
            .await?
        {
            Some(_) => self.purge(None, start).await,
            None => Ok(0),
        }
    }

    async fn purge(&self, subject: Option<&str>, before: u64) -> Attempt<u64> {
        let turn = self.shard.purging.lock().await;
        self.check_stream().await?;
        let extra = match self.occasion {
            Occasion::Opening(_) | Occasion::Full(_, Some(_)) => 0,
            _ => (self.shard.facts().state.messages).saturating_mul(PURGE_MICROS_PER_MESSAGE),
        };
        let usual = self.shard.deadline();
        let until = usual + Duration::from_micros(extra);
        let mut purge = pin!(self.shard.stream.purge(subject, before, until));
        if let Ok(purged) = timeout_at(usual, &mut purge).await {
            return purged;
        }
        // The request may be lost, and a write that needs room must not wait for it.
        drop(turn);
        purge.await
    }

    /// In a stream that was created anew, the same sequences would be someone's live entries.
    pub(super) async fn check_stream(&self) -> Attempt<()> {
        self.shard.keep_current(self.shard.deadline()).await?;
        if self.shard.facts().id == self.id {
            return Ok(());
        }
        Err(unavailable("the bucket was created anew during its maintenance").into())
    }
}
