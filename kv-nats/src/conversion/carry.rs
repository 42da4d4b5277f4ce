//! Copies the scopes' messages in order, with their history, so that old cursors can go on.

use super::Inheritance;
use super::stragglers::is_cover;
use crate::compaction::Ledger;
use crate::jetstream::{Attempt, Lookup, Published};
use crate::label::{Birth, Label};
use crate::record::{Moved, Record, State};
use crate::restarts::LOST_RUN;
use crate::shard::Shard;
use crate::span::Span;
use crate::subject::{self, BOOT, CONVERSION, SCOPED, STEP};
use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use kv_core::Revision;
use std::collections::HashMap;

const WRITES_AT_ONCE: usize = 64;

/// Each method gives false if the copy has a message that this did not store.
pub(super) struct Carrier<'a> {
    source: &'a Shard,
    target: &'a Shard,
    birth: Birth,
    /// The target's last sequence.
    end: u64,
    /// The source has been copied up to here.
    through: u64,
    /// The copy has every event that follows this sequence of the source.
    whole_after: u64,
    /// How far the server's count of the target's messages is below their sequences.
    miscount: u64,
}

struct Parcel {
    subject: String,
    headers: HeaderMap,
    value: Bytes,
}

impl<'a> Carrier<'a> {
    /// Goes on from the copy's last message, unless the copy is sealed.
    pub(super) async fn resume(
        source: &'a Shard,
        target: &'a Shard,
        birth: Birth,
    ) -> Attempt<Option<Self>> {
        let until = target.deadline();
        // In this order, a seal that comes meanwhile makes every write of ours fail.
        let end = target.refresh(until).await?.1.state.last_seq;
        if Inheritance::read(target, until).await?.is_some() {
            return Ok(None);
        }
        let last = target.read(Lookup::At(end), until).await?;
        let moved = last.and_then(|last| last.moved);
        Ok(Some(Self {
            source,
            target,
            birth,
            end,
            miscount: 0,
            through: moved.map_or(0, |it| it.source),
            whole_after: moved.map_or(0, |it| it.whole_after),
        }))
    }

    /// NATS 2.9 counts from zero after the purge that moved the stream's start, until it restarts.
    /// With the wrong count, every write fails.
    pub(super) fn count_from_birth(&mut self) {
        self.miscount = self.birth.first - 1;
    }

    pub(super) fn end(&self) -> u64 {
        self.end
    }

    /// Copies what the source has by now.
    pub(super) async fn catch_up(&mut self) -> Attempt<bool> {
        let source = self.source;
        let (facts, info) = source.refresh(source.deadline()).await?;
        self.through = self.through.min(info.state.last_seq);
        let mut span = Span::new(source, self.through + 1..=info.state.last_seq).with_values();
        while let Some(mut batch) = span.next().await? {
            source.void_tears(&mut batch).await?;
            let mut parcels = Vec::new();
            for message in batch {
                let sequence = message.record.sequence;
                if sequence > self.through + 1 && !facts.keeps_only_latest() {
                    self.whole_after = self.whole_after.max(sequence - 1);
                }
                self.through = sequence;
                // An earlier conversion, which a power cut undid, may have left covers.
                if subject::is_scoped(&message.subject) && !is_cover(&message.record) {
                    parcels.push(self.parcel(message.subject, message.record));
                }
            }
            if !self.store(parcels).await? {
                return Ok(false);
            }
        }
        self.through = info.state.last_seq;
        Ok(true)
    }

    /// Copies the rest, mends what differs, and seals the copy.
    pub(super) async fn finish(&mut self) -> Attempt<bool> {
        let (mut differences, mut has_progressed) = (None, true);
        while differences
            .as_ref()
            .is_none_or(|it: &Vec<_>| !it.is_empty())
        {
            let before = self.end;
            if !self.catch_up().await? {
                return Ok(false);
            }
            // A difference that no late write explains was left by compaction or a purge.
            if let Some(subjects) = differences.filter(|_| !has_progressed && self.end == before)
                && !self.mend(subjects).await?
            {
                return Ok(false);
            }
            has_progressed = self.end != before;
            differences = Some(self.differences().await?);
        }
        self.carry_wait().await?;
        let (target, until) = (self.target, self.target.deadline());
        let horizon = Ledger::read(self.source, until).await?.horizon;
        let is_cut_short = target.refresh(until).await?.1.state.first_seq > self.birth.first;
        let whole_after = match is_cut_short {
            true => self.through,
            false => self.whole_after.max(horizon).min(self.through),
        };
        let seal = Inheritance::new(
            self.through,
            whole_after,
            self.end,
            target.now(until).await?,
        );
        let seal = Parcel {
            subject: CONVERSION.to_owned(),
            headers: HeaderMap::new(),
            value: seal.to_bytes(),
        };
        self.store(vec![seal]).await
    }

    /// Makes the copy begin with a restart, if format 1 may be waiting out one, or a jump of the
    /// clock. This comes last, since the bucket can go on for long after the copy was created.
    async fn carry_wait(&self) -> Attempt<()> {
        let (source, until) = (self.source, self.source.deadline());
        let may_be_waiting = source.clock.steps.disruptions().next().is_some()
            || source.last(BOOT, until).await?.is_some()
            || source.last(STEP, until).await?.is_some();
        if !may_be_waiting || self.birth.boot == LOST_RUN {
            return Ok(());
        }
        let change = |label: &mut Label| {
            if let Some(birth) = &mut label.birth {
                birth.boot = LOST_RUN;
            }
        };
        self.target.relabel(until, change).await
    }

    /// The subjects whose entries are not the same on both sides.
    async fn differences(&self) -> Attempt<Vec<String>> {
        let mut copied = entries(self.target).await?;
        let mut originals = entries(self.source).await?;
        originals.retain(|subject, revision| copied.remove(subject) != Some(*revision));
        Ok(originals.into_keys().chain(copied.into_keys()).collect())
    }

    /// These messages are out of order, so no older cursor can go on.
    async fn mend(&mut self, subjects: Vec<String>) -> Attempt<bool> {
        self.whole_after = self.through;
        for subject in subjects {
            let until = self.source.deadline();
            let last = self.source.last(&subject, until).await?;
            let record = match last.filter(|it| !is_cover(it)) {
                Some(last) => last,
                None => {
                    let time = self.source.estimate(until).await?;
                    Record {
                        time,
                        ..Record::blank(self.through, State::Marker, Bytes::new())
                    }
                }
            };
            if !self.store(vec![self.parcel(subject, record)]).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn parcel(&self, subject: String, record: Record) -> Parcel {
        let record = record.aging(self.source.facts().max_age());
        let moved = Moved {
            source: self.through,
            whole_after: self.whole_after,
            origin: record.origin(),
        };
        Parcel {
            subject,
            headers: moved.headers(record.state),
            value: record.value,
        }
    }

    async fn store(&mut self, parcels: Vec<Parcel>) -> Attempt<bool> {
        let (target, count) = (self.target, self.end.saturating_sub(self.miscount));
        let writes = stream::iter(parcels.into_iter().zip(count..)).map(|(it, end)| async move {
            let mut headers = it.headers;
            headers.insert(NATS_EXPECTED_LAST_SEQUENCE, end.to_string());
            let (headers, until) = (|| Some(headers.clone()), target.deadline());
            let stream = &target.stream;
            stream.publish(&it.subject, headers, &it.value, until).await
        });
        let mut writes = writes.buffered(WRITES_AT_ONCE).boxed();
        while let Some(published) = writes.try_next().await? {
            match published {
                Published::Stored(sequence) => self.end = sequence,
                _ => return Ok(false),
            }
        }
        Ok(true)
    }
}

/// The revision of each subject that has a value.
async fn entries(shard: &Shard) -> Attempt<HashMap<String, Revision>> {
    let mut entries = HashMap::new();
    let mut span = Span::all_under(shard, SCOPED, 0).await?.with_values();
    while let Some(mut batch) = span.next().await? {
        shard.void_tears(&mut batch).await?;
        for message in batch.into_iter().filter(|it| !is_cover(&it.record)) {
            match message.record.state.has_value() {
                true => entries.insert(message.subject, message.record.origin().revision),
                false => entries.remove(&message.subject),
            };
        }
    }
    Ok(entries)
}
