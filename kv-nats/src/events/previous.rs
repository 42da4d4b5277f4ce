//! Finds out what a key held before a message.

use super::interests::Interest;
use super::stream_log::StreamLog;
use crate::jetstream::{Attempt, Lookup, REPEAT_AFTER, unavailable};
use crate::record::{Met, Record, State};
use crate::shard::Shard;
use crate::tears::Verdict;
use bytes::Bytes;
use kv_core::{OldValue, Scope, Timestamp};
use std::collections::HashMap;
use tokio::time::Instant;

const RECENT_SUBJECTS: usize = 200_000;
const RECENT_VALUE_BYTES: usize = 8 << 20;

/// A message, perhaps without its value.
#[derive(Debug, Clone)]
pub(super) struct Seen {
    pub(super) sequence: u64,
    pub(super) state: State,
    value: Option<Bytes>,
}

impl Seen {
    pub(super) fn without_value(record: &Record) -> Self {
        Self {
            sequence: record.sequence,
            state: record.state,
            value: None,
        }
    }

    fn of(record: &Record) -> Self {
        Self {
            // A copy, since the original keeps the driver's whole read buffer alive.
            value: Some(Bytes::copy_from_slice(&record.value)),
            ..Self::without_value(record)
        }
    }
}

/// The last message of each watched subject that a reader has passed, within bounds.
pub(super) struct Recent {
    subjects: HashMap<String, Seen>,
    value_bytes: usize,
    /// No watched message after this sequence was forgotten.
    complete_after: u64,
    /// Messages before this sequence were gone before they were read.
    gap_before: u64,
}

impl Recent {
    pub(super) fn new(complete_after: u64) -> Self {
        Self {
            subjects: HashMap::new(),
            value_bytes: 0,
            complete_after,
            gap_before: 0,
        }
    }

    pub(super) fn note_gap(&mut self, before: u64) {
        self.gap_before = before;
    }

    pub(super) fn forget(&mut self, subject: &str) -> Option<Seen> {
        let seen = self.subjects.remove(subject)?;
        self.value_bytes -= seen.value.as_ref().map_or(0, Bytes::len);
        Some(seen)
    }

    /// Remembers a message, and poses the question of what it replaced.
    pub(super) fn inquire(
        &mut self,
        subject: String,
        scope: Scope,
        key: String,
        record: Record,
    ) -> Inquiry {
        let (mut previous, complete_after) = (self.forget(&subject), self.complete_after);
        let named = record.stamp.and_then(|stamp| stamp.met.sequence());
        // The gap may have held a later value. If the stream still has this one, it did not.
        if let Some(previous) = &mut previous
            && previous.sequence < self.gap_before
            && named != Some(previous.sequence)
        {
            previous.value = None;
        }
        if self.subjects.len() >= RECENT_SUBJECTS {
            *self = Self::new(record.sequence - 1);
        } else if self.value_bytes > RECENT_VALUE_BYTES {
            self.subjects
                .values_mut()
                .for_each(|seen| seen.value = None);
            self.value_bytes = 0;
        }
        self.value_bytes += record.value.len();
        self.subjects.insert(subject.clone(), Seen::of(&record));
        Inquiry {
            subject,
            scope,
            key,
            record,
            previous,
            complete_after,
        }
    }
}

pub(super) struct Inquiry {
    subject: String,
    pub(super) scope: Scope,
    pub(super) key: String,
    pub(super) record: Record,
    previous: Option<Seen>,
    complete_after: u64,
}

pub(super) enum Before {
    Absent,
    Live(OldValue),
    Overdue(OldValue, Timestamp),
}

pub(super) struct Answer {
    pub(super) before: Before,
    /// Whether it rests on some message not being in the stream.
    pub(super) searched: bool,
}

enum Predecessor {
    Found(Seen),
    None,
    Unknown,
}

impl Inquiry {
    pub(super) async fn answer(&self, log: &StreamLog) -> Attempt<Answer> {
        let shard = &log.shard;
        let (mut previous, mut searched) = (self.previous.clone(), false);
        // A message that was copied from another stream names that one's sequences.
        let is_plausible = |met: &Met| match (met.sequence(), &previous) {
            // A writer meets nothing where the server has aged a value out, which left no event.
            (None, Some(previous)) => !matches!(self.judge(previous), Met::Overdue { .. }),
            (None, None) => true,
            (Some(named), Some(previous)) => named == previous.sequence,
            (Some(named), None) => named < self.record.sequence,
        };
        let stamped = self.record.stamp.map(|stamp| stamp.met);
        let met = match (stamped.filter(is_plausible), &previous) {
            (Some(met), _) => met,
            (None, Some(previous)) => self.judge(previous),
            (None, None) if self.is_known_new(log) => Met::Nothing,
            (None, None) => {
                searched = true;
                match Box::pin(self.find_predecessor(log)).await? {
                    Predecessor::Found(found) => self.judge(previous.insert(found)),
                    Predecessor::None => Met::Nothing,
                    Predecessor::Unknown => {
                        let before = Before::Live(OldValue::Unknown);
                        return Ok(Answer { before, searched });
                    }
                }
            }
        };
        let (sequence, passed) = match met {
            Met::Nothing => {
                return Ok(Answer {
                    before: Before::Absent,
                    searched,
                });
            }
            Met::Live { sequence } | Met::Original { sequence, .. } => (sequence, None),
            Met::Overdue { sequence, deadline } => (sequence, Some(deadline)),
        };
        let remembered = previous.filter(|it| it.sequence == sequence);
        let expired = || {
            let expired = log.deadlines.expired.lock();
            expired.value(shard.generation(), &self.subject, sequence, passed?)
        };
        let value = match remembered.and_then(|it| it.value).or_else(expired) {
            Some(value) => Some(value),
            None => {
                let stored = Box::pin(self.first_from(shard, sequence)).await?;
                let stored = stored.filter(|record| record.sequence == sequence);
                stored.map(|record| record.value)
            }
        };
        searched |= value.is_none();
        let old = value.map_or(OldValue::Unknown, |value| OldValue::Known(value.into()));
        let before = match passed {
            Some(deadline) => Before::Overdue(old, deadline),
            None => Before::Live(old),
        };
        Ok(Answer { before, searched })
    }

    fn is_known_new(&self, log: &StreamLog) -> bool {
        let shows_new = |interest: &Interest| {
            let survey = interest.survey(log.part);
            (survey.shows_new(log, &self.subject, self.record.sequence)).then_some(())
        };
        self.record.state.has_value()
            && (log.interests.find(&self.scope, &self.key, shows_new)).is_some()
    }

    /// The subject's first message from a sequence that is no later than ours.
    async fn first_from(&self, shard: &Shard, sequence: u64) -> Attempt<Option<Record>> {
        let read = || shard.first_whole(&self.subject, sequence, shard.deadline());
        let found = read().await?;
        if found.is_some() || !shard.facts().clustered {
            return Ok(found);
        }
        // Ours may have come from a replica that stored it before the leader did.
        let (_, info) = shard.refresh(shard.deadline()).await?;
        if info.state.last_seq < self.record.sequence {
            return Err(unavailable("the NATS leader has yet to store an event").into());
        }
        read().await
    }

    /// What a writer that did not look would have met.
    fn judge(&self, previous: &Seen) -> Met {
        let (sequence, now) = (previous.sequence, self.record.time);
        match previous.state.deadline() {
            _ if !previous.state.has_value() => Met::Nothing,
            Some(deadline) if deadline <= now => Met::Overdue { sequence, deadline },
            _ => Met::Live { sequence },
        }
    }

    async fn find_predecessor(&self, log: &StreamLog) -> Attempt<Predecessor> {
        let (shard, facts) = (&log.shard, log.shard.facts());
        let found = self.search(shard).await?;
        // Stock tools remove what precedes a marker, so it may have ended a value that is gone.
        let has_value = self.record.state.has_value();
        match found {
            Predecessor::Found(_) => return Ok(found),
            Predecessor::None if facts.is_deep() && has_value => return Ok(found),
            _ => {}
        }
        if let Some(counted) = self.consult_survey(log) {
            return Ok(counted);
        }
        // A subject that is below its limit has never lost a message to it.
        let limit = u64::try_from(facts.config.max_msgs_per_subject).unwrap_or(0);
        let only_by_count = facts.max_age().is_none() && !facts.evicts() && has_value;
        if matches!(found, Predecessor::None) && only_by_count && limit > 1 {
            let info = shard
                .stream
                .subjects(&self.subject, 0, shard.deadline())
                .await?;
            if info.state.subjects.values().all(|count| *count < limit) {
                return Ok(Predecessor::None);
            }
        }
        Ok(Predecessor::Unknown)
    }

    /// A message before ours, which is the last unless a replica that is behind gave it.
    async fn likely_predecessor(&self, shard: &Shard) -> Attempt<Option<Record>> {
        let before = self.record.sequence - 1;
        if !shard.facts().can_read_in_batches() {
            return Ok(None);
        }
        let (subjects, patience) = ([&*self.subject], Instant::now() + REPEAT_AFTER);
        let batch = shard.stream.last_of_each(&subjects, Some(before), patience);
        let found = batch.await.and_then(|mut it| it.pop()).map(|it| it.record);
        let Some(found) = found.filter(|it| it.sequence <= before) else {
            return Ok(None);
        };
        let verdict = shard.verdict(&found, shard.deadline()).await?;
        Ok((verdict == Verdict::Whole).then_some(found))
    }

    /// The leader finds messages only forwards, so this closes in on the one before ours.
    async fn search(&self, shard: &Shard) -> Attempt<Predecessor> {
        let ours = self.record.sequence;
        let mut best: Option<Record> = None;
        // The predecessor is `best`, or in this range.
        let (mut low, mut high) = (1, ours);
        let mut step = 0;
        while low < high {
            // Most keys have one old message or none, so the very next is worth a look.
            let from = if step < 2 || step % 3 == 0 {
                low
            } else {
                low.midpoint(high)
            };
            step += 1;
            match self.first_from(shard, from).await? {
                Some(mut record) if record.sequence < ours => {
                    if best.is_none() {
                        record = self.likely_predecessor(shard).await?.unwrap_or(record);
                    }
                    low = record.sequence + 1;
                    best = Some(record);
                }
                Some(record) if record.sequence == ours => high = from,
                _ => return Ok(Predecessor::Unknown),
            }
        }
        let Some(best) = best else {
            return Ok(Predecessor::None);
        };
        // Old messages go first, so if this one is still there, none after it went meanwhile.
        let still_there = || shard.read(Lookup::At(best.sequence), shard.deadline());
        if !shard.facts().is_deep() && still_there().await?.is_none() {
            return Ok(Predecessor::Unknown);
        }
        Ok(Predecessor::Found(Seen::of(
            &best.aging(shard.facts().max_age()),
        )))
    }

    /// The reader has seen nothing of this subject, so a survey that it has read on from holds.
    fn consult_survey(&self, log: &StreamLog) -> Option<Predecessor> {
        let ours = self.record.sequence;
        log.interests.find(&self.scope, &self.key, |interest| {
            let roll = interest.survey(log.part).roll()?;
            if !(self.complete_after..ours).contains(&roll.sequence) {
                return None;
            }
            match roll.last.as_ref()?.get(&self.subject) {
                Some(seen) => (seen.sequence < ours).then(|| Predecessor::Found(seen.clone())),
                None => Some(Predecessor::None),
            }
        })
    }
}
