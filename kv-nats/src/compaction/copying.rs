//! Copies old live entries to the stream's end, so that the markers behind them can be cut off.
//!
//! A dead key's marker cannot go from the middle of the stream: a crash can undo the removal of its
//! value and keep that of the marker. So one old entry would keep every later marker for ever.

use super::census::{Census, Keeper};
use super::horizon::Bounds;
use super::ledger::LEAST_SURPLUS;
use super::sweep::Sweep;
use crate::jetstream::Attempt;
use crate::record::{Life, State};
use futures::{StreamExt, TryStreamExt, stream};
use kv_core::Timestamp;
use std::collections::HashSet;

const COPIES_AT_ONCE: usize = 32;
/// Stock clients see a copy as a put, so it takes as many markers as the history has events to be
/// worth any, within these bounds.
const FEW_MARKERS: u64 = 64;
const MANY_MARKERS: u64 = 10_000;

impl Sweep<'_> {
    /// Copies the entries that are in the way, and takes those out of the census whose copies are
    /// on disk. `only_cuts` says that old values cannot be removed from among them either.
    pub(super) async fn copy_forward(
        &self,
        census: &mut Census,
        limits: Bounds,
        only_cuts: bool,
    ) -> Attempt<()> {
        let least = match self.shard.facts().can_drop_markers() {
            true => MANY_MARKERS,
            false => limits.events.clamp(FEW_MARKERS, MANY_MARKERS),
        };
        let obstacles = stream::iter(match only_cuts {
            true => census.obstacles_to_surplus(self.now),
            false => census.obstacles(least, self.now),
        });
        let copies = obstacles.map(async |sequence| {
            let copied = self.copy(sequence).await;
            copied.map(|flushed| flushed.map(|flushed| (sequence, flushed)))
        });
        let mut copies = copies.buffered(COPIES_AT_ONCE).boxed();
        let mut released = HashSet::new();
        while let Some(copy) = copies.try_next().await? {
            match copy {
                Some((sequence, flushed)) if flushed <= self.now => drop(released.insert(sequence)),
                Some((_, flushed)) => census.flushed = census.flushed.max(Some(flushed)),
                None => {}
            }
            if self.is_out_of_time() {
                break;
            }
        }
        (census.keepers).retain(|keeper| !released.contains(&keeper.sequence));
        Ok(())
    }

    /// Gives the time by which the message's copy is on disk, unless it can have none.
    async fn copy(&self, sequence: u64) -> Attempt<Option<Timestamp>> {
        let (shard, until) = (self.shard, self.shard.deadline());
        let Some(subject) = shard.subject_at(sequence, until).await? else {
            return Ok(None);
        };
        let Some(last) = shard.last(&subject, until).await? else {
            return Ok(None);
        };
        let life = match last.state {
            _ if last.sequence != sequence => {
                let is_its_copy = last.copy_of() == Some(sequence);
                return Ok(is_its_copy.then(|| shard.flushed_by(last.time)));
            }
            State::Value(deadline) => Life::until(deadline),
            _ => return Ok(None),
        };
        self.check_stream().await?;
        let swap = shard.swap(
            &subject,
            sequence,
            last.as_original(),
            life,
            &last.value,
            until,
        );
        match swap.await {
            Ok(stored) => Ok(stored.map(|_| shard.flushed_by(self.now))),
            Err(fault) if fault.bars_writing() => Ok(None),
            Err(fault) => Err(fault),
        }
    }
}

impl Census {
    /// The oldest live entries, as far as they keep markers of over twice their size from being cut
    /// off. There are none unless that frees at least `least` markers.
    fn obstacles(&self, least: u64, now: Timestamp) -> Vec<u64> {
        let (mut obstacles, mut markers, mut gain) = (Vec::new(), 0, 0);
        let (mut best_gain, mut best_count) = (0, 0);
        for keeper in self.keepers.iter().skip_while(|it| !it.has_value) {
            if !keeper.has_value {
                markers += 1;
                gain += i64::from(keeper.bytes);
            } else if keeper.deadline.is_none_or(|deadline| deadline > now) {
                obstacles.push(keeper.sequence);
                gain -= i64::from(keeper.bytes) * 2;
            }
            if markers >= least && gain > best_gain {
                (best_gain, best_count) = (gain, obstacles.len());
            }
        }
        obstacles.truncate(best_count);
        obstacles
    }

    /// The oldest live entries, as far as they keep anything dead of over twice their size from
    /// being cut off.
    fn obstacles_to_surplus(&self, now: Timestamp) -> Vec<u64> {
        let is_live = |it: &&Keeper| it.has_value && it.deadline.is_none_or(|end| end > now);
        let mut live = Vec::from_iter(self.keepers.iter().filter(is_live));
        let start = live.first().map_or(0, |it| it.offset);
        let (mut copied, mut best) = (0, (0, 0));
        for (count, keeper) in (1..).zip(&live) {
            let end = live.get(count).map_or(self.bytes, |next| next.offset);
            copied += u64::from(keeper.bytes);
            let gain = (end - start).saturating_sub(copied * 3);
            if gain > best.0 {
                best = (gain, count);
            }
        }
        live.drain(..best.1).map(|it| it.sequence).collect()
    }

    /// Whether much of what stays is markers behind values that were worth copying, and were not:
    /// those are overdue, or were replaced after the horizon.
    pub(super) fn waits_for_history(&self) -> bool {
        let much = (self.keepers.len() as u64 / 4).max(LEAST_SURPLUS);
        self.flushed.is_none() && !self.obstacles(much, Timestamp::from_micros(0)).is_empty()
    }
}
