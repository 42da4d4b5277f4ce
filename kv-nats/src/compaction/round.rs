//! One round: raise the horizon, take a census, sweep, and record how far that got.

use super::census::{Census, Purpose};
use super::horizon::{Bounds, Holds, Horizon};
use super::ledger::LEAST_SURPLUS;
use super::room::Sacrifice;
use super::sweep::{Removal, Sweep};
use super::{Ledger, TICK, lapse};
use crate::facts::Facts;
use crate::jetstream::Attempt;
use crate::shard::Shard;
use crate::streams::Streams;
use kv_core::{ErrorKind, Reclaimed, Timestamp};
use std::time::Duration;
use tokio::time::Instant;

/// The most that is spent on each pass of a round while a store is being opened.
const HURRIED_PASS: Duration = Duration::from_secs(1);
/// A claim lapses by itself, in case its process has ended.
pub(super) const LONGEST_CLAIM: Duration = Duration::from_secs(60);
/// A purge of one subject goes through the whole stream, so more than these are avoided.
const FEW_PURGES: u64 = 2000;
/// History that costs too much is given up once the stream has been quiet for this long, by when
/// live watches have read it.
const QUIET: Duration = Duration::from_secs(30);

/// Who runs a round, which decides how long it may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Asked,
    Background,
    /// Until the deadline of the call that opens a store.
    Opening(Instant),
    /// Until the deadline of a write that found no room, if one is waiting.
    Full(Sacrifice, Option<Instant>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    /// Someone else started a round first.
    Forestalled,
    /// After a mass expiry, the old values of the last events lie before all the markers. So the
    /// history keeps more than its bound in bytes from being cut off.
    HistoryCostsTooMuch,
}

pub(super) struct Round<'a> {
    pub(super) streams: &'a Streams,
    pub(super) shard: &'a Shard,
    pub(super) facts: &'a Facts,
    pub(super) limits: Bounds,
    /// How far checkpoints may stretch the limits.
    pub(super) held: Bounds,
    pub(super) occasion: Occasion,
}

/// How far the second pass got.
struct Cleared {
    /// The sequence before which the work is done.
    reached: u64,
    /// How many messages that could go are left after the first keeper, if that is known.
    surplus: Option<u64>,
}

impl Round<'_> {
    pub(super) async fn run(&self, ledger: Ledger, done: &mut Reclaimed) -> Attempt<Outcome> {
        self.run_after(&mut None, ledger, done).await
    }

    /// Reads on from the census that the last round left, and leaves its own in that one's place.
    /// So a handle that keeps writing reads each message once.
    pub(super) async fn run_after(
        &self,
        remainder: &mut Option<Census>,
        mut ledger: Ledger,
        done: &mut Reclaimed,
    ) -> Attempt<Outcome> {
        let shard = self.shard;
        let expired_before = done.expired;
        let as_read = ledger.clone();
        let now = shard.now(shard.deadline()).await?;
        let start = match (self.occasion, ledger.resume) {
            (Occasion::Opening(_), Some(resume)) => resume,
            _ => 1,
        };
        let holds = Holds::read(self.streams, shard).await?;
        let (mut horizon, is_weighed) = self.first_horizon(&holds, ledger.horizon).await?;
        ledger.horizon = horizon.sequence;
        ledger.placed = self.facts.state.last_seq;
        if ledger.horizon == 0 {
            // Otherwise what is not history would call for one idle round after another.
            if matches!(self.occasion, Occasion::Background | Occasion::Opening(_)) {
                ledger.bytes = self.facts.state.bytes;
                ledger.write(shard, shard.deadline()).await?;
            }
            return Ok(Outcome::Done);
        }
        if ledger.horizon != as_read.horizon || self.occasion != Occasion::Asked {
            ledger.busy_until = Some(now.saturating_add(self.pass_time() * 2));
            ledger.resume = Some(start);
            if !self.claim(&mut ledger).await? {
                return Ok(Outcome::Forestalled);
            }
        }

        let is_hurried = matches!(
            self.occasion,
            Occasion::Opening(_) | Occasion::Full(_, Some(_))
        );
        let stop_at = is_hurried.then(|| Instant::now() + self.pass_time());
        let started = Instant::now();
        let census = match remainder.take() {
            Some(census) if census.still_holds(shard, as_read.horizon).await? => census,
            _ => Census::starting_at(start),
        };
        let read_on =
            |census: Census, end| census.extend(shard, end, Purpose::Removal, now, stop_at);
        let mut census = read_on(census, ledger.horizon).await?;
        let history_bytes = (self.facts.state.bytes).saturating_sub(census.stored_bytes(shard));
        if !is_weighed && history_bytes > self.limits.bytes {
            horizon = self.place_horizon(&holds, ledger.horizon).await?;
            if horizon.sequence > ledger.horizon {
                ledger.horizon = horizon.sequence;
                if !ledger.write(shard, shard.deadline()).await? {
                    return Ok(Outcome::Forestalled);
                }
                census = read_on(census, ledger.horizon).await?;
            }
        }
        let as_claimed = ledger.clone();
        let sweep = self.sweep(now, started.elapsed());
        let Cleared { reached, surplus } = self.clear(&sweep, &mut census, done).await?;

        ledger.resume = (reached <= ledger.horizon).then_some(reached);
        (ledger.busy_until, ledger.denied_since) = (None, None);
        let waits = self.facts.is_deep() && census.waits_for_history();
        let costs_too_much = waits && !horizon.is_held && census.marker_bytes() > self.limits.bytes;
        if self.occasion != Occasion::Asked || ledger != as_claimed || census.flushed.is_some() {
            let expired = done.expired - expired_before;
            ledger.due = next_due(&census, expired, costs_too_much, now);
            self.record(ledger, &census, waits, horizon.is_held, done)
                .await?;
        }
        *remainder = surplus.and_then(|surplus| census.into_remainder(surplus));
        let quiet = (self.facts.state.last_time()).map(|last| last.saturating_add(QUIET));
        let is_quiet = self.occasion == Occasion::Asked || quiet.is_some_and(|quiet| quiet <= now);
        Ok(match costs_too_much && is_quiet {
            true => Outcome::HistoryCostsTooMuch,
            false => Outcome::Done,
        })
    }

    /// Gives the horizon to start with, and whether the history's size went into it.
    async fn first_horizon(&self, holds: &Holds, current: u64) -> Attempt<(Horizon, bool)> {
        // The census will show whether the history can be too heavy, so it is not weighed yet.
        if self.occasion == Occasion::Background {
            let (limits, held) = (self.limits.unweighed(), self.held.unweighed());
            let placing = holds.place_horizon(self.shard, self.facts, limits, held, current);
            let by_count = placing.await?;
            if by_count.sequence > current {
                return Ok((by_count, false));
            }
        }
        Ok((self.place_horizon(holds, current).await?, true))
    }

    /// It is false if someone else started a round first.
    async fn claim(&self, ledger: &mut Ledger) -> Attempt<bool> {
        match ledger.write(self.shard, self.shard.deadline()).await {
            // Only compaction can make room, so here the horizon is recorded afterwards.
            Err(fault) if fault.is_full() => Ok(true),
            written => written,
        }
    }

    fn sweep(&self, now: Timestamp, census_time: Duration) -> Sweep<'_> {
        // However long the census took, most of a round goes to the work that it was taken for.
        let allowed = match self.occasion {
            Occasion::Asked | Occasion::Full(_, None) => None,
            Occasion::Background => Some(self.pass_time().max(census_time * 4)),
            Occasion::Opening(_) | Occasion::Full(..) => Some(self.pass_time()),
        };
        Sweep {
            shard: self.shard,
            id: self.facts.id,
            now,
            occasion: self.occasion,
            stop_at: allowed.map(|allowed| Instant::now() + allowed),
        }
    }

    /// Stores what the round has left, and by which sequence the next is due if it `waits` for the
    /// history to move on.
    async fn record(
        &self,
        mut ledger: Ledger,
        census: &Census,
        waits: bool,
        is_held: bool,
        done: &Reclaimed,
    ) -> Attempt<()> {
        let shard = self.shard;
        // Neither what was written meanwhile nor an estimate may raise the mark.
        let left = shard.refresh(shard.deadline()).await?.1.state;
        ledger.bytes =
            (left.bytes).min(self.facts.state.bytes.saturating_sub(census.surplus_bytes));
        let history = self.limits.events.saturating_add(LEAST_SURPLUS);
        // The markers that this round wrote may already have moved the history far enough.
        let moved_on = ledger.horizon + census.keepers.len() as u64 / 4 + LEAST_SURPLUS;
        let from = match is_held {
            true => left.last_seq,
            false => left.last_seq.min(moved_on),
        };
        ledger.due_sequence = waits.then(|| from.saturating_add(history));
        match ledger.write(shard, shard.deadline()).await {
            // With nothing removed, the horizon need not move.
            Err(fault) if fault.is_full() && done.events == 0 => Ok(()),
            // Without room for a claim, the old ledger may itself have been removed.
            Ok(false) if matches!(self.occasion, Occasion::Full(..)) => {
                Ledger::raise(shard, ledger.horizon).await
            }
            written => written.map(drop),
        }
    }

    async fn place_horizon(&self, holds: &Holds, current: u64) -> Attempt<Horizon> {
        (holds.place_horizon(self.shard, self.facts, self.limits, self.held, current)).await
    }

    async fn clear(
        &self,
        sweep: &Sweep<'_>,
        census: &mut Census,
        done: &mut Reclaimed,
    ) -> Attempt<Cleared> {
        let is_whole = *census.range.start() <= self.facts.state.first_seq.max(1);
        let has_room = !matches!(self.occasion, Occasion::Full(..));
        // The next sacrifice would have even less time, and find the same.
        let is_futile = census.is_cut_short && census.surplus_bytes == 0;
        if matches!(self.occasion, Occasion::Full(it, _) if it == Sacrifice::Expiries || is_futile)
        {
            let forgotten = census.forget_overdue(self.facts, sweep.now);
            if forgotten > 0 {
                lapse::owe(self.shard, sweep.now).await?;
            }
            done.expired += forgotten;
        }
        let is_needed = self.held.events == 0 || !has_room;
        // A purge for each of many keys would take the square of the stream's length.
        let only_cuts = !is_needed
            && self.facts.is_deep()
            && !self.facts.can_remove_singly()
            && census.overwritten() > FEW_PURGES;
        if is_whole && has_room && self.facts.is_deep() && census.flushed.is_none() {
            sweep.copy_forward(census, self.limits, only_cuts).await?;
        }
        let is_thorough = matches!(self.occasion, Occasion::Asked | Occasion::Full(..));
        // A purge for each marker is slow, and needless where a cut is to come.
        if self.facts.can_drop_markers()
            && (is_thorough || census.flushed.is_none())
            && (!has_room || census.markers() <= FEW_PURGES)
        {
            census.drop_markers();
        }
        if !is_whole {
            return Ok(Cleared {
                reached: sweep.run(census, Removal::PurgeUnseen, done).await?,
                surplus: None,
            });
        }
        let (cut, denial) = match sweep.cut_dead_start(census).await {
            Err(fault) if fault.kind() == ErrorKind::PermissionDenied => (0, Some(fault)),
            cut => (cut?, None),
        };
        done.events += cut;

        let kept = census.keepers.len() as u64;
        let surplus = census.messages.saturating_sub(cut + kept);
        let is_tolerable = surplus <= kept * 2
            && census.surplus_bytes / census.messages.max(1) * surplus <= self.limits.bytes;
        // A denial ends in refused writes, so it counts only if the surplus cannot be left.
        if let Some(fault) = denial.filter(|_| !is_tolerable || is_needed || is_thorough) {
            return Err(fault);
        }
        let is_cheap = self.facts.can_remove_singly() || surplus <= FEW_PURGES;
        let is_wanted = !is_tolerable || is_needed || (is_thorough && is_cheap);
        let removal = if surplus == 0 || !is_wanted || only_cuts {
            Removal::Never
        } else if self.facts.can_remove_singly() {
            Removal::Cheapest
        } else {
            Removal::Purge
        };
        let reached = sweep.run(census, removal, done).await?;
        let surplus = match removal {
            Removal::Never => Some(surplus),
            _ => (reached > *census.range.end()).then_some(0),
        };
        Ok(Cleared { reached, surplus })
    }

    fn pass_time(&self) -> Duration {
        let by_size = Duration::from_micros(self.facts.state.messages.saturating_mul(50));
        let third = |until: Instant| until.saturating_duration_since(Instant::now()) / 3;
        match self.occasion {
            Occasion::Opening(until) => HURRIED_PASS.min(third(until)),
            Occasion::Full(_, Some(until)) => third(until).min(LONGEST_CLAIM / 2),
            _ => by_size.clamp(TICK, LONGEST_CLAIM / 2),
        }
    }
}

/// When another round will be worthwhile without any write, after one that `expired` so many.
fn next_due(
    census: &Census,
    expired: u64,
    costs_too_much: bool,
    now: Timestamp,
) -> Option<Timestamp> {
    let worthwhile = (census.keepers.len() / 4).max(64);
    let overdue = census.when_overdue(worthwhile, now);
    // The entries that this round expired are surplus for the next.
    let again = (expired > worthwhile as u64).then_some(now);
    let when_quiet = costs_too_much.then(|| now.saturating_add(QUIET * 2));
    let reasons = [overdue, census.flushed, again, when_quiet];
    reasons.into_iter().flatten().min()
}
