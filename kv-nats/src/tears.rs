//! Transactions that the server stored only in part.
//!
//! Without replicas, a batch tears when storage runs out or the power is cut. So each of its writes
//! names the sequence of the last, the closer, and is void if a stranger lies between the two. The
//! closer may have been compacted away; the stranger never is before the tear has been mended.

use crate::jetstream::{Attempt, Delivery, Lookup, unavailable};
use crate::link::Generation;
use crate::record::{Cover, Life, Membership, Met, Record, State};
use crate::shard::Shard;
use crate::subject::COMMIT;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

const REMEMBERED_COMMITS: u64 = 8192;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Whole,
    Torn,
    /// It ends the stream without its closer. It does not count, but a server that restarts may
    /// yet complete it, until something else is stored.
    Stalled,
}

/// The batches that were found whole. A power cut could tear one, and would break the connection.
///
/// An id's remainder picks its place, so the table has its full size from the first batch on.
#[derive(Default)]
pub(crate) struct WholeBatches(Mutex<(Generation, Vec<u64>)>);

impl Shard {
    /// What a key's newest message says or, if that is void, the one that it was to replace.
    pub(crate) async fn see_through(
        &self,
        newest: Option<Record>,
        until: Instant,
    ) -> Attempt<Option<Record>> {
        let newest = newest.map(|it| it.aging(self.facts().max_age()));
        let Some(newest) = newest else {
            return Ok(None);
        };
        let Some(batch) = newest.unproven_batch() else {
            return Ok(Some(newest));
        };
        let verdict = Box::pin(self.verdict(&newest, until)).await?;
        if verdict == Verdict::Whole {
            return Ok(Some(newest));
        }
        let cover = Some(Cover {
            sequence: newest.sequence,
            stalled_batch: (verdict == Verdict::Stalled).then_some(batch.id),
        });
        let replaced = match newest.stamp.and_then(|stamp| stamp.met.sequence()) {
            None => Record::blank(newest.sequence, State::Marker, Bytes::new()),
            Some(sequence) => (Box::pin(self.read(Lookup::At(sequence), until)).await?)
                .ok_or_else(|| unavailable("the key was compacted while it was read"))?,
        };
        Ok(Some(Record { cover, ..replaced }))
    }

    /// A subject's first message that counts, from a sequence on.
    pub(crate) async fn first_whole(
        &self,
        subject: &str,
        mut from: u64,
        until: Instant,
    ) -> Attempt<Option<Record>> {
        while let Some(found) = self.read(Lookup::From(subject, from), until).await? {
            if self.verdict(&found, until).await? == Verdict::Whole {
                return Ok(Some(found));
            }
            from = found.sequence + 1;
        }
        Ok(None)
    }

    /// Whether a message counts.
    pub(crate) async fn verdict(&self, record: &Record, until: Instant) -> Attempt<Verdict> {
        let Some(batch) = record.unproven_batch() else {
            return Ok(Verdict::Whole);
        };
        let generation = self.generation();
        if self.whole_batches.contains(generation, batch.id) {
            return Ok(Verdict::Whole);
        }
        let verdict = self.examine(record.sequence, batch, until).await?;
        if verdict == Verdict::Whole {
            self.whole_batches.insert(generation, batch.id);
        }
        Ok(verdict)
    }

    /// Looks for the last message that is left between a write and its closer.
    async fn examine(&self, write: u64, batch: Membership, until: Instant) -> Attempt<Verdict> {
        // The stream's last sequence before the search, once that is needed.
        let mut end = None;
        let mut last_ours = write;
        loop {
            let (mut from, mut high, mut is_passed) = (batch.closer, batch.closer, false);
            while last_ours < high {
                match self.read(Lookup::From(">", from), until).await? {
                    Some(found) if found.sequence > batch.closer => {
                        (high, is_passed) = (from - 1, true);
                    }
                    Some(found) if found.batch != Some(batch) => return Ok(Verdict::Torn),
                    Some(found) if found.sequence == batch.closer => return Ok(Verdict::Whole),
                    Some(found) => last_ours = found.sequence,
                    None => high = from - 1,
                }
                from = (last_ours + 1).midpoint(high + 1);
            }
            match end {
                // Replicas store nothing of a batch until they have agreed on all of it.
                _ if is_passed || self.facts().is_replicated() => return Ok(Verdict::Whole),
                Some(end) if end >= batch.closer => return Ok(Verdict::Whole),
                Some(end) if end > last_ours => return Ok(Verdict::Torn),
                Some(_) => return Ok(Verdict::Stalled),
                None => end = Some(self.refresh(until).await?.1.state.last_seq),
            }
        }
    }

    /// The verdict on each of some messages, given in order with none that is stored left out.
    async fn verdicts(&self, messages: &[Delivery]) -> Attempt<Vec<Verdict>> {
        let mut verdicts = Vec::with_capacity(messages.len());
        for run in messages.chunk_by(|a, b| a.record.batch == b.record.batch) {
            let next = messages.get(verdicts.len() + run.len());
            let last = run.last().map(|it| &it.record);
            let verdict = match (last, last.and_then(Record::unproven_batch), next) {
                (_, Some(batch), Some(next)) if next.record.sequence <= batch.closer => {
                    Verdict::Torn
                }
                (Some(last), Some(_), None) => self.verdict(last, self.deadline()).await?,
                _ => Verdict::Whole,
            };
            verdicts.extend(run.iter().map(|_| verdict));
        }
        Ok(verdicts)
    }

    /// Makes sure that the batch does not stay [stalled](Verdict::Stalled), by writing after it.
    pub(crate) async fn write_past(&self, batch: u64, until: Instant) -> Attempt<()> {
        match self.stalled_at(batch, until).await? {
            Some(_) => self.write_barrier(until).await.map(drop),
            None => Ok(()),
        }
    }

    /// The same, but without room it removes the batch's newest message, from which a restart would
    /// go on, and gives its sequence. That leaves a gap, at which watches lag.
    pub(crate) async fn cut_short(&self, batch: u64, until: Instant) -> Attempt<Option<u64>> {
        match self.write_past(batch, until).await {
            // The refusal came after the batch was dealt with, so it is not merely under way.
            Err(fault) if fault.is_full() && self.facts().can_remove_singly() => {
                let newest = self.stalled_at(batch, until).await?;
                if let Some(sequence) = newest {
                    self.stream.remove(sequence, until).await?;
                }
                Ok(newest)
            }
            written => written.map(|()| None),
        }
    }

    async fn stalled_at(&self, batch: u64, until: Instant) -> Attempt<Option<u64>> {
        let end = self.refresh(until).await?.1.state.last_seq;
        let last = self.read(Lookup::From(">", end), until).await?;
        let is_ours = |it: &Record| it.stamp.is_some_and(|stamp| stamp.id == batch);
        let is_closer = |it: &Record| it.batch.is_some_and(|batch| batch.closer == it.sequence);
        let last = last.filter(|it| is_ours(it) && !is_closer(it));
        Ok(last.map(|it| it.sequence))
    }

    /// If a torn write is the key's newest message, stores a copy of what the key really holds.
    pub(crate) async fn restore(&self, subject: &str, until: Instant) -> Attempt<()> {
        let Some(entry) = self.last(subject, until).await? else {
            return Ok(());
        };
        let Some(cover) = entry.cover.filter(|it| it.stalled_batch.is_none()) else {
            return Ok(());
        };
        let (met, life) = match entry.state.has_value() {
            true => (entry.as_original(), Life::until(entry.state.deadline())),
            false => (Met::Nothing, Life::Ended),
        };
        let restored = self.swap(subject, cover.sequence, met, life, &entry.value, until);
        restored.await.map(drop)
    }

    /// Turns the torn writes among some messages into no key's, and cuts them off at a stalled
    /// batch. It is false if it did that.
    pub(crate) async fn void_tears(&self, messages: &mut Vec<Delivery>) -> Attempt<bool> {
        let verdicts = self.verdicts(messages).await?;
        for (message, _) in (messages.iter_mut().zip(&verdicts)).filter(|it| *it.1 == Verdict::Torn)
        {
            message.subject = COMMIT.to_owned();
            message.record.batch = None;
        }
        let Some(stalled) = verdicts.iter().position(|it| *it == Verdict::Stalled) else {
            return Ok(true);
        };
        if let Some(batch) = messages.drain(stalled..).find_map(|it| it.record.batch) {
            // Whoever can do this spares the rest a wait for the next write.
            let _ = self.write_past(batch.id, self.deadline()).await;
        }
        Ok(false)
    }

    /// Mends the tears among messages that are about to be compacted, and takes those writes out.
    pub(crate) async fn mend_tears(&self, messages: &mut Vec<Delivery>) -> Attempt<()> {
        let mut verdicts = self.verdicts(messages).await?;
        if verdicts.last() == Some(&Verdict::Stalled)
            && let Some(batch) = messages.last().and_then(|it| it.record.batch)
        {
            let removed = self.cut_short(batch.id, self.deadline()).await?;
            messages.retain(|it| Some(it.record.sequence) != removed);
            verdicts = self.verdicts(messages).await?;
        }
        for (message, verdict) in messages.iter().zip(&verdicts) {
            let until = self.deadline();
            match verdict {
                Verdict::Whole => {}
                Verdict::Stalled => return Err(unavailable("a transaction is under way").into()),
                Verdict::Torn if self.facts().can_remove_singly() => {
                    self.keep_current(until).await?;
                    self.stream.remove(message.record.sequence, until).await?;
                }
                Verdict::Torn => self.restore(&message.subject, until).await?,
            }
        }
        let mut verdicts = verdicts.into_iter();
        messages.retain(|_| verdicts.next() == Some(Verdict::Whole));
        Ok(())
    }
}

impl WholeBatches {
    fn contains(&self, generation: Generation, batch: u64) -> bool {
        let known = self.0.lock();
        known.0 == generation && known.1.get(Self::place(batch)) == Some(&batch)
    }

    pub(crate) fn insert(&self, generation: Generation, batch: u64) {
        let mut known = self.0.lock();
        if known.0 != generation || known.1.is_empty() {
            // None of these is in its own place.
            *known = (generation, Vec::from_iter(1..=REMEMBERED_COMMITS));
        }
        known.1[Self::place(batch)] = batch;
    }

    fn place(batch: u64) -> usize {
        (batch % REMEMBERED_COMMITS) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_found_whole_on_this_connection_is_remembered_in_a_table_of_one_size() {
        let (whole, ids) = (WholeBatches::default(), 0..3 * REMEMBERED_COMMITS);
        let known = |generation| {
            let known = ids.clone().filter(|id| whole.contains(generation, *id));
            Vec::from_iter(known)
        };
        assert_eq!(known((0, 0)), [0; 0]);
        whole.insert((0, 0), 7);
        assert_eq!((known((0, 0)), known((0, 1))), (vec![7], vec![]));
        let size = whole.0.lock().1.capacity();
        ids.clone().for_each(|id| whole.insert((0, 0), id));
        assert_eq!(whole.0.lock().1.capacity(), size);
        assert!(
            known((0, 0))
                .into_iter()
                .eq(2 * REMEMBERED_COMMITS..ids.end)
        );
        whole.insert((0, 1), 9);
        assert_eq!(known((0, 1)), [9]);
    }
}
