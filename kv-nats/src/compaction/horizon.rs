//! Where the history ends: by its bounds, and by what checkpoints have yet to read.

use super::census::size;
use crate::events;
use crate::facts::Facts;
use crate::jetstream::{Attempt, Fault, StreamState};
use crate::shard::Shard;
use crate::span::Span;
use crate::streams::{Part, Streams};
use crate::subject;
use futures::future::try_join_all;
use kv_core::backend::checkpoints;
use kv_core::{ErrorKind, HistoryLimits};

/// Up to this many events, the horizon is placed by reading them, so that nothing else counts.
const EXACT_EVENTS: u64 = 4096;
/// Our own records are no events either. So many can lie among those, or ten for each.
const MOST_BOOKKEEPING: u64 = 10_000;
/// Saves of checkpoints are no events, but only so many can lie among those.
const MOST_SAVES: u64 = 1_000_000;

/// How much history a round leaves. Unlike a bucket's own limits, it can be none.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bounds {
    pub(super) events: u64,
    pub(super) bytes: u64,
}

impl Bounds {
    pub(super) const NONE: Self = Self {
        events: 0,
        bytes: 0,
    };

    /// Weighing the history means reading it.
    pub(super) fn unweighed(self) -> Self {
        Self {
            bytes: u64::MAX,
            ..self
        }
    }
}

impl From<HistoryLimits> for Bounds {
    fn from(limits: HistoryLimits) -> Self {
        Self {
            events: limits.events(),
            bytes: limits.bytes(),
        }
    }
}

pub(super) struct Horizon {
    pub(super) sequence: u64,
    /// Whether a checkpoint keeps it from being higher.
    pub(super) is_held: bool,
}

/// What makes the history longer than its events.
#[derive(Default)]
pub(super) struct Holds {
    sequences: Vec<u64>,
    /// How many of the stream's messages are their saves.
    saves: u64,
    /// How many are for our own records, such as the barriers of reads.
    bookkeeping: u64,
}

impl Holds {
    pub(super) async fn read(streams: &Streams, shard: &Shard) -> Attempt<Self> {
        let info = shard
            .stream
            .subjects(subject::BOOKKEEPING, 0, shard.deadline());
        Ok(Self {
            bookkeeping: info.await?.state.subjects.values().sum(),
            ..Self::of_checkpoints(streams, shard).await?
        })
    }

    async fn of_checkpoints(streams: &Streams, shard: &Shard) -> Attempt<Self> {
        let (part, until) = (shard.stream.part, shard.deadline());
        let holder = match streams.holding(Part::Scopes, until).await {
            Ok(Some(holder)) => holder,
            Ok(None) => return Ok(Self::default()),
            // Whoever may use only the stock bucket must still keep that bounded.
            Err(Fault::Failed(error)) if error.kind() == ErrorKind::PermissionDenied => {
                return Ok(Self::default());
            }
            Err(fault) => return Err(fault),
        };
        let filter = subject::prefix_filter(&checkpoints::scope(), "");
        let subjects = holder
            .stream
            .subjects(&filter, 0, until)
            .await?
            .state
            .subjects;
        let names = (subjects.keys()).filter_map(|full| full.strip_prefix(&holder.stream.prefix));
        let reads: Vec<_> = names.map(|subject| holder.last(subject, until)).collect();
        let records = try_join_all(reads).await?;
        let cursors = (records.iter().flatten()).filter_map(|it| checkpoints::cursor(&it.value));

        let has_scopes = holder.stream.part == part;
        let own = streams.own().filter(|_| part == Part::Scopes);
        let (epoch, mut sequences) = (shard.facts().epoch(), Vec::new());
        for cursor in cursors.collect::<Vec<_>>() {
            // In a cursor of format 1, the one position is both the first and the last.
            let cluster = cursor.positions().first().filter(|_| part == Part::Cluster);
            let scopes = cursor.positions().last().filter(|_| has_scopes);
            for position in [cluster, scopes].into_iter().flatten() {
                if position.epoch() == epoch {
                    sequences.extend(events::last_read(own, *position).await?);
                }
            }
        }
        let saves = subjects.values().filter(|_| has_scopes).sum::<u64>();
        Ok(Self {
            sequences,
            saves: saves.min(MOST_SAVES),
            bookkeeping: 0,
        })
    }

    /// The highest horizon that leaves enough history, and at least `current`.
    pub(super) async fn place_horizon(
        &self,
        shard: &Shard,
        facts: &Facts,
        limits: Bounds,
        held: Bounds,
        current: u64,
    ) -> Attempt<Horizon> {
        let state = &facts.state;
        let free = self.by_limits(shard, state, limits, current).await?;
        let oldest = |from| {
            self.sequences
                .iter()
                .filter(|it| (from..free).contains(*it))
                .min()
        };
        let mut hold = oldest(current);
        if hold.is_some() {
            hold = oldest(self.by_limits(shard, state, held, current).await?);
        }
        Ok(Horizon {
            sequence: hold.copied().unwrap_or(free),
            is_held: hold.is_some(),
        })
    }

    async fn by_limits(
        &self,
        shard: &Shard,
        state: &StreamState,
        limits: Bounds,
        current: u64,
    ) -> Attempt<u64> {
        let most = limits.events.saturating_mul(10).max(MOST_BOOKKEEPING);
        let others = self.bookkeeping.min(most) + self.saves;
        let messages = limits.events.saturating_add(others);
        let by_count = state.last_seq.saturating_sub(messages);
        let by_count = if by_count < state.first_seq {
            current
        } else {
            by_count.max(current)
        };
        if limits.events > EXACT_EVENTS && state.bytes <= limits.bytes {
            return Ok(by_count);
        }
        let saves = subject::prefix_filter(&checkpoints::scope(), "");
        let is_event = |subject: &str| {
            !subject::is_bookkeeping(subject) && !subject.starts_with(saves.trim_end_matches('>'))
        };
        let mut events = Vec::new();
        let mut span = Span::new(shard, by_count + 1..=state.last_seq);
        while let Some(batch) = span.next().await? {
            let batch = batch.iter().filter(|message| is_event(&message.subject));
            events.extend(batch.map(|message| (message.record.sequence, size(message))));
        }
        let mut bytes = 0;
        for (count, (sequence, size)) in (0..).zip(events.into_iter().rev()) {
            if count >= limits.events || bytes >= limits.bytes {
                return Ok(sequence);
            }
            bytes += size;
        }
        Ok(by_count)
    }
}
