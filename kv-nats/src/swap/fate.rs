//! What the stream proves about a swap that is in doubt.
//!
//! Any server's word that a message exists is good. Its word that there is none may be old.

use super::{Doubt, Guard, Swap};
use crate::compaction::Ledger;
use crate::jetstream::{Attempt, Lookup};
use crate::record::{Record, State};
use crate::tears::Verdict;
use futures::future::try_join_all;
use tokio::time::Instant;

pub(super) enum Fate {
    /// Its last change has this sequence.
    Stored(u64),
    /// It was not applied, and no copy of it can be.
    Beaten,
    /// There is no sign of it, nor of a rival.
    Open,
    /// What would tell is gone.
    Unknown,
}

impl Swap<'_> {
    pub(super) async fn fate(&self, until: Instant) -> Attempt<Fate> {
        if self.may_tear() {
            self.shard.write_past(self.id, until).await?;
        }
        let successors = self.successors(until).await?;
        if self.is(Doubt::Lost) {
            // The answers must come from the same stream as the write went to.
            self.shard.refresh(until).await?;
        }
        let (of_changes, of_checks) = successors.split_at(self.changes.len());
        if let Some(ours) = of_changes.iter().flatten().find(|it| self.is_ours(it)) {
            return Ok(match self.shard.verdict(ours, until).await? {
                Verdict::Whole => Fate::Stored(ours.batch.map_or(ours.sequence, |it| it.closer)),
                Verdict::Torn => Fate::Beaten,
                Verdict::Stalled => Fate::Unknown,
            });
        } else if self.is(Doubt::Dropped) {
            return Ok(Fate::Beaten);
        } else if self.is(Doubt::Lost) && !self.can_repeat() {
            return Ok(Fate::Unknown);
        }
        let mut fate = Fate::Open;
        for (change, next) in self.changes.iter().zip(of_changes) {
            let Some(next) = next else { continue };
            if self.follows_directly(&change.guard, next, until).await? {
                return Ok(Fate::Beaten);
            }
            fate = Fate::Unknown;
        }
        if matches!(fate, Fate::Open)
            && (of_checks.iter().any(Option::is_some) || self.has_emptied_key(until).await?)
        {
            return self.fate_without_a_chance(until).await;
        }
        Ok(fate)
    }

    /// A condition has failed for good. So unless the swap was stored before that, it never is.
    async fn fate_without_a_chance(&self, until: Instant) -> Attempt<Fate> {
        let Some(Guard { subject, after }) = self.changes.first().map(|it| &it.guard) else {
            return Ok(Fate::Beaten);
        };
        let last = self.shard.snapshot(&[subject], until).await?.pop();
        Ok(match last.flatten().map(|it| it.newest_sequence()) {
            Some(sequence) if sequence > *after => Fate::Open,
            Some(_) => Fate::Beaten,
            None if self.is_history_whole(until).await? => Fate::Beaten,
            None => Fate::Unknown,
        })
    }

    /// For each guard, the message after the one that it expects.
    async fn successors(&self, until: Instant) -> Attempt<Vec<Option<Record>>> {
        let lookups = (self.guards()).map(|it| Lookup::From(it.subject, it.after + 1));
        try_join_all(Vec::from_iter(lookups.map(|it| self.shard.read(it, until)))).await
    }

    fn is_ours(&self, record: &Record) -> bool {
        record.stamp.is_some_and(|stamp| stamp.id == self.id)
    }

    /// Whether no message, and so none of ours, was ever between the expected one and `next`.
    async fn follows_directly(
        &self,
        guard: &Guard<'_>,
        next: &Record,
        until: Instant,
    ) -> Attempt<bool> {
        if let Some(expected) = next.follows {
            return Ok(expected == guard.after);
        }
        // Old messages go first, so if the expected one is still there, none after it has gone.
        let expected = Lookup::At(guard.after);
        if guard.after > 0 && self.shard.read(expected, until).await?.is_some() {
            return Ok(true);
        }
        let keeps_all = !self.shard.facts().is_capped() && next.state != State::Purged;
        Ok(keeps_all && self.is_history_whole(until).await?)
    }

    /// Whether neither compaction nor the stream's limits can have taken a message of this swap's.
    async fn is_history_whole(&self, until: Instant) -> Attempt<bool> {
        let facts = self.shard.facts();
        let outlasts_us = (facts.max_age()).is_none_or(|age| age > self.shard.settings.timeout);
        let horizon = Ledger::read(self.shard, until).await?.horizon;
        Ok(outlasts_us && !facts.evicts() && horizon <= self.before)
    }

    /// Whether a key has lost all its messages. A replaced leader may never have had them, so the
    /// same answer must show that its server got as far as the expected one.
    async fn has_emptied_key(&self, until: Instant) -> Attempt<bool> {
        let guards = Vec::from_iter(self.guards().filter(|guard| guard.after > 0));
        let infos = (guards.iter()).map(|it| self.shard.stream.subjects(it.subject, 0, until));
        let infos = try_join_all(Vec::from_iter(infos)).await?;
        let mut states = guards.iter().zip(infos.iter().map(|it| &it.state));
        Ok(states.any(|(guard, it)| it.last_seq >= guard.after && it.subjects.is_empty()))
    }

    /// Puts right the keys of a swap that tore, so that stock clients see them right too.
    pub(crate) async fn mend(&self, until: Instant) -> Attempt<()> {
        if !self.may_tear() || self.doubt.is_none() {
            return Ok(());
        }
        let successors = self.successors(until).await?;
        let mut has_room = true;
        for (change, next) in self.changes.iter().zip(successors) {
            let Some(torn) = next.filter(|it| self.is_ours(it)) else {
                continue;
            };
            if self.shard.verdict(&torn, until).await? != Verdict::Torn {
                break;
            }
            if has_room {
                match self.shard.restore(change.guard.subject, until).await {
                    Err(fault) if fault.is_full() => has_room = false,
                    restored => restored?,
                }
            }
            if !has_room && self.shard.facts().can_remove_singly() {
                self.shard.stream.remove(torn.sequence, until).await?;
            }
        }
        Ok(())
    }
}
