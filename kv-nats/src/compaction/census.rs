//! The first pass of a round: which messages must stay.

use super::span::Span;
use crate::bucket::Bucket;
use crate::jetstream::{Attempt, Delivery, StreamState};
use crate::subject::LEDGER;
use kv_core::{HistoryLimits, Timestamp};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use tokio::time::Instant;

/// What the server stores with each message, besides its subject, headers and value.
const MESSAGE_OVERHEAD: u64 = 30;
/// Up to this many events, the horizon is placed by reading them, so that ledgers do not count.
const EXACT_EVENTS: u64 = 4096;
const LEDGER_ALLOWANCE: u64 = 64;

/// A subject's last message in the range.
pub(super) struct Keeper {
    pub(super) sequence: u64,
    pub(super) deadline: Option<Timestamp>,
    bytes: u32,
    has_value: bool,
}

pub(super) struct Census {
    /// What was read, which is less than what was asked for if time ran out.
    pub(super) range: RangeInclusive<u64>,
    /// In order. Every other message in the range can go.
    pub(super) keepers: Vec<Keeper>,
    pub(super) messages: u64,
    /// At least the size of what can go.
    pub(super) surplus_bytes: u64,
}

impl Census {
    pub(super) async fn take(
        bucket: &Bucket,
        range: RangeInclusive<u64>,
        keep_markers: bool,
        stop_at: Option<Instant>,
    ) -> Attempt<Self> {
        // Subjects are remembered by a hash of 128 bits, which is small and as good as unique.
        let hashers = [RandomState::new(), RandomState::new()];
        let mut last = HashMap::<[u64; 2], Keeper>::new();
        let (mut messages, mut bytes) = (0, 0);
        let mut span = Span::new(bucket, range.clone());
        while let Some(batch) = span.next().await? {
            for message in batch {
                let hash = hashers.each_ref().map(|it| it.hash_one(&message.subject));
                let keeper = Keeper {
                    sequence: message.record.sequence,
                    deadline: message.record.state.deadline(),
                    bytes: u32::try_from(size(&message) + MESSAGE_OVERHEAD).unwrap_or(u32::MAX),
                    has_value: message.record.state.has_value(),
                };
                messages += 1;
                bytes += u64::from(keeper.bytes);
                if keeper.has_value || keep_markers {
                    last.insert(hash, keeper);
                } else {
                    last.remove(&hash);
                }
            }
            if stop_at.is_some_and(|stop_at| Instant::now() >= stop_at) {
                break;
            }
        }
        let mut keepers: Vec<_> = last.into_values().collect();
        keepers.sort_unstable_by_key(|keeper| keeper.sequence);
        Ok(Self {
            range: *range.start()..=span.reached() - 1,
            surplus_bytes: bytes - keepers.iter().map(|it| u64::from(it.bytes)).sum::<u64>(),
            keepers,
            messages,
        })
    }

    pub(super) fn keeps(&self, sequence: u64) -> bool {
        (self
            .keepers
            .binary_search_by_key(&sequence, |it| it.sequence))
        .is_ok()
    }

    /// Leaves out everything before the first value that must stay, and gives that one's sequence.
    pub(super) fn skip_dead_start(&mut self) -> u64 {
        let markers = self.keepers.iter().take_while(|it| !it.has_value).count();
        self.keepers.drain(..markers);
        let end = *self.range.end();
        let start = self.keepers.first().map_or(end + 1, |it| it.sequence);
        self.range = start..=end;
        start
    }

    pub(super) fn overdue(&self, now: Timestamp) -> u64 {
        self.deadlines().filter(|deadline| *deadline <= now).count() as u64
    }

    /// When more than `count` entries that are still live `now` will be overdue.
    pub(super) fn when_overdue(&self, count: usize, now: Timestamp) -> Option<Timestamp> {
        let mut deadlines: Vec<_> = self.deadlines().filter(|it| *it > now).collect();
        (count < deadlines.len()).then(|| *deadlines.select_nth_unstable(count).1)
    }

    fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        self.keepers.iter().filter_map(|keeper| keeper.deadline)
    }
}

fn size(message: &Delivery) -> u64 {
    message.subject.len() as u64 + message.value_bytes
}

/// The highest horizon that leaves as much history as the limits ask for, and at least `current`.
pub(super) async fn place_horizon(
    bucket: &Bucket,
    state: &StreamState,
    limits: HistoryLimits,
    current: u64,
) -> Attempt<u64> {
    let leaving = |count: u64| state.last_seq.saturating_sub(count).max(current);
    let by_count = leaving(limits.events().saturating_add(LEDGER_ALLOWANCE));
    if limits.events() > EXACT_EVENTS && state.bytes <= limits.bytes() {
        return Ok(by_count);
    }
    let mut events = Vec::new();
    let mut span = Span::new(bucket, by_count + 1..=state.last_seq);
    while let Some(batch) = span.next().await? {
        let batch = batch.iter().filter(|message| message.subject != LEDGER);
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
