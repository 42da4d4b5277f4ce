//! Where the history ends: by its bounds, and by what checkpoints have yet to read.

use super::census::size;
use super::span::Span;
use crate::bucket::Bucket;
use crate::jetstream::{Attempt, StreamState};
use crate::subject::{self, LEDGER};
use futures::future::try_join_all;
use kv_core::HistoryLimits;
use kv_core::backend::checkpoints;

/// Up to this many events, the horizon is placed by reading them, so that ledgers do not count.
const EXACT_EVENTS: u64 = 4096;
const LEDGER_ALLOWANCE: u64 = 64;
/// Saves of checkpoints are no events, but only so many can lie among those.
const MOST_SAVES: u64 = 1_000_000;

pub(super) struct Horizon {
    pub(super) sequence: u64,
    /// Whether a checkpoint keeps it from being higher.
    pub(super) is_held: bool,
}

/// The checkpoints, as far as they concern the history.
#[derive(Default)]
pub(super) struct Holds {
    sequences: Vec<u64>,
    /// How many of the stream's messages are their saves.
    saves: u64,
}

impl Holds {
    pub(super) async fn read(bucket: &Bucket) -> Attempt<Self> {
        let (filter, until) = (
            subject::prefix_filter(&checkpoints::scope(), ""),
            bucket.deadline(),
        );
        let subjects = bucket
            .stream
            .subjects(&filter, 0, until)
            .await?
            .state
            .subjects;
        let names = (subjects.keys()).filter_map(|full| full.strip_prefix(&bucket.stream.prefix));
        let reads: Vec<_> = names.map(|subject| bucket.last(subject, until)).collect();
        let (records, id) = (try_join_all(reads).await?, bucket.facts().id);
        let cursors = (records.iter().flatten()).filter_map(|it| checkpoints::cursor(&it.value));
        let positions = cursors.filter_map(|cursor| cursor.positions().first().copied());
        // One that stands between a message's two events needs that message.
        let sequences = (positions.filter(|position| position.epoch() == id))
            .map(|it| it.sequence().saturating_sub(u64::from(it.step() == 0)));
        Ok(Self {
            sequences: sequences.collect(),
            saves: subjects.values().sum::<u64>().min(MOST_SAVES),
        })
    }

    /// The highest horizon that leaves enough history, and at least `current`.
    pub(super) async fn place_horizon(
        &self,
        bucket: &Bucket,
        state: &StreamState,
        limits: HistoryLimits,
        current: u64,
    ) -> Attempt<Horizon> {
        let free = self.by_limits(bucket, state, limits, current).await?;
        let oldest = |from| {
            self.sequences
                .iter()
                .filter(|it| (from..free).contains(*it))
                .min()
        };
        let mut hold = oldest(current);
        if hold.is_some() {
            hold = oldest(
                self.by_limits(bucket, state, limits.held(), current)
                    .await?,
            );
        }
        Ok(Horizon {
            sequence: hold.copied().unwrap_or(free),
            is_held: hold.is_some(),
        })
    }

    async fn by_limits(
        &self,
        bucket: &Bucket,
        state: &StreamState,
        limits: HistoryLimits,
        current: u64,
    ) -> Attempt<u64> {
        let messages = limits
            .events()
            .saturating_add(LEDGER_ALLOWANCE + self.saves);
        let by_count = state.last_seq.saturating_sub(messages);
        let by_count = if by_count < state.first_seq {
            current
        } else {
            by_count.max(current)
        };
        if limits.events() > EXACT_EVENTS && state.bytes <= limits.bytes() {
            return Ok(by_count);
        }
        let saves = subject::prefix_filter(&checkpoints::scope(), "");
        let is_event =
            |subject: &str| subject != LEDGER && !subject.starts_with(saves.trim_end_matches('>'));
        let mut events = Vec::new();
        let mut span = Span::new(bucket, by_count + 1..=state.last_seq);
        while let Some(batch) = span.next().await? {
            let batch = batch.iter().filter(|message| is_event(&message.subject));
            events.extend(batch.map(|message| (message.record.sequence, size(message))));
        }
        let mut bytes = 0;
        for (count, (sequence, size)) in (0..).zip(events.into_iter().rev()) {
            if count >= limits.events() || bytes >= limits.bytes() {
                return Ok(sequence);
            }
            bytes += size;
        }
        Ok(by_count)
    }
}
