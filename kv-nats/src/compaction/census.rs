//! The first pass of a round: which messages must stay.

use crate::facts::Facts;
use crate::jetstream::{Attempt, Delivery, Lookup};
use crate::record::Record;
use crate::shard::Shard;
use crate::span::Span;
use kv_core::Timestamp;
use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::ops::RangeInclusive;
use tokio::time::Instant;

/// What the server stores with each message, besides its subject, headers and value.
const MESSAGE_OVERHEAD: u64 = 30;
/// About the size of the headers of a marker that we wrote.
const MARKER_HEADERS: u64 = 140;
/// A census with more keepers, which fill about 14 MB, is not kept for the next round.
const MOST_KEPT: usize = 250_000;

/// Subjects are remembered by a hash of 128 bits, which is small and as good as unique.
type SubjectHash = [u64; 2];

/// A subject's last message in the range.
pub(super) struct Keeper {
    subject: SubjectHash,
    pub(super) sequence: u64,
    pub(super) deadline: Option<Timestamp>,
    /// The size of all messages before it.
    pub(super) offset: u64,
    pub(super) bytes: u32,
    pub(super) has_value: bool,
    /// Whether its subject has earlier messages.
    has_past: bool,
    /// Whether it is certain that no earlier message of its subject was removed, but by a cut.
    hides_nothing: bool,
}

/// A keeper that is found by its subject.
struct BySubject(Keeper);

impl Borrow<SubjectHash> for BySubject {
    fn borrow(&self) -> &SubjectHash {
        &self.0.subject
    }
}

impl Hash for BySubject {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.subject.hash(state);
    }
}

impl PartialEq for BySubject {
    fn eq(&self, other: &Self) -> bool {
        self.0.subject == other.0.subject
    }
}

impl Eq for BySubject {}

/// What a census is taken for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Expiry,
    /// What shows that a transaction tore may go too, so the tear is mended first.
    Removal,
}

pub(super) struct Census {
    /// What was read, which is less than what was asked for if time ran out.
    pub(super) range: RangeInclusive<u64>,
    pub(super) is_cut_short: bool,
    /// In order. Every other message in the range can go.
    pub(super) keepers: Vec<Keeper>,
    pub(super) messages: u64,
    pub(super) bytes: u64,
    /// The sequence of the last of them, and the server's stamp on it.
    newest: Option<(u64, Timestamp)>,
    /// Whether any message between them is missing.
    has_holes: bool,
    hashers: [RandomState; 2],
    /// At least the size of what can go.
    pub(super) surplus_bytes: u64,
    /// When the copies will be on disk whose originals are kept until then.
    pub(super) flushed: Option<Timestamp>,
}

impl Census {
    /// One that has yet to read the message at `start`, which is not zero.
    pub(super) fn starting_at(start: u64) -> Self {
        Self {
            range: start..=start.saturating_sub(1),
            is_cut_short: false,
            keepers: Vec::new(),
            messages: 0,
            bytes: 0,
            newest: None,
            has_holes: false,
            hashers: [RandomState::new(), RandomState::new()],
            surplus_bytes: 0,
            flushed: None,
        }
    }

    /// Reads on to the message at `end`.
    pub(super) async fn extend(
        mut self,
        shard: &Shard,
        end: u64,
        purpose: Purpose,
        now: Timestamp,
        stop_at: Option<Instant>,
    ) -> Attempt<Self> {
        let mut last = HashSet::with_capacity(self.keepers.len());
        let mut originals = HashMap::new();
        for keeper in std::mem::take(&mut self.keepers) {
            // Only a copy shares its subject with another keeper.
            let original = last.replace(BySubject(keeper));
            originals.extend(original.map(|it| (it.0.subject, it.0)));
        }
        let mut span = Span::new(shard, self.range.end() + 1..=end);
        while let Some(mut batch) = span.next().await? {
            match purpose {
                Purpose::Expiry => shard.void_tears(&mut batch).await.map(drop)?,
                Purpose::Removal => shard.mend_tears(&mut batch).await?,
            }
            for message in batch {
                let subject = (self.hashers.each_ref()).map(|it| it.hash_one(&message.subject));
                let follows = |(newest, _)| newest + 1 == message.record.sequence;
                self.has_holes |= !self.newest.is_none_or(follows);
                let keeper = Keeper {
                    subject,
                    sequence: message.record.sequence,
                    deadline: message.record.state.deadline(),
                    bytes: u32::try_from(size(&message) + MESSAGE_OVERHEAD).unwrap_or(u32::MAX),
                    has_value: message.record.state.has_value(),
                    offset: self.bytes,
                    has_past: last.contains(&subject),
                    hides_nothing: !self.has_holes || message.record.follows == Some(0),
                };
                self.newest = Some((keeper.sequence, message.record.stored));
                self.messages += 1;
                self.bytes += u64::from(keeper.bytes);
                let replaced = last.replace(BySubject(keeper));
                match replaced.zip(unflushed_copy(shard, &message.record, now)) {
                    Some((original, time)) => {
                        originals.insert(subject, original.0);
                        self.flushed = self.flushed.max(Some(time));
                    }
                    None if originals.is_empty() => {}
                    None => drop(originals.remove(&subject)),
                }
            }
            if stop_at.is_some_and(|stop_at| Instant::now() >= stop_at) {
                break;
            }
        }
        let last = last.into_iter().map(|it| it.0);
        self.keepers = last.chain(originals.into_values()).collect();
        self.keepers.sort_unstable_by_key(|keeper| keeper.sequence);
        self.range = *self.range.start()..=span.reached() - 1;
        self.is_cut_short = !span.is_done();
        self.surplus_bytes = self.bytes - self.kept_bytes();
        Ok(self)
    }

    /// This census of what a round has left, if the next can read on from it. The round has cut
    /// off all before the first keeper, and left `surplus` messages among the rest.
    pub(super) fn into_remainder(mut self, surplus: u64) -> Option<Self> {
        if self.flushed.is_some() || self.keepers.len() > MOST_KEPT {
            return None;
        }
        let (cut, mut kept) = (self.keepers.first()?.offset, 0);
        for keeper in &mut self.keepers {
            keeper.offset = if surplus > 0 {
                keeper.offset - cut
            } else {
                kept
            };
            keeper.has_past &= surplus > 0;
            kept += u64::from(keeper.bytes);
        }
        self.bytes = if surplus > 0 { self.bytes - cut } else { kept };
        self.messages = self.keepers.len() as u64 + surplus;
        self.keepers.shrink_to_fit();
        Some(self)
    }

    /// Whether a [remainder](Self::into_remainder) is still true of a stream with this horizon.
    ///
    /// Another round may have run. And a server that has lost writes gives their sequences to
    /// others, so that what they replaced is live again.
    pub(super) async fn still_holds(&self, shard: &Shard, horizon: u64) -> Attempt<bool> {
        let first = shard.facts().state.first_seq;
        let Some((newest, stored)) = self.newest.filter(|_| self.range == (first..=horizon)) else {
            return Ok(false);
        };
        let there = shard.read(Lookup::At(newest), shard.deadline()).await?;
        Ok(there.is_some_and(|it| it.stored == stored))
    }

    /// At most the room that its messages take in the stream, since headers are left out.
    pub(super) fn stored_bytes(&self, shard: &Shard) -> u64 {
        self.bytes + self.messages * shard.stream.prefix.len() as u64
    }

    fn kept_bytes(&self) -> u64 {
        self.keepers.iter().map(|it| u64::from(it.bytes)).sum()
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

    /// If nothing must stay, leaves only the last message in the range, and gives its sequence.
    pub(super) fn skip_to_newest(&mut self) -> Option<u64> {
        let (newest, _) = self.newest.filter(|_| self.keepers.is_empty())?;
        self.range = newest..=*self.range.end();
        Some(newest)
    }

    pub(super) fn drop_markers(&mut self) {
        let markers = self.keepers.extract_if(.., |it| !it.has_value);
        self.surplus_bytes += markers.map(|it| u64::from(it.bytes)).sum::<u64>();
    }

    /// Makes surplus of the overdue entries that can go without a marker, and counts them. The
    /// census must be of the stream from its start, and not a remainder.
    ///
    /// A crash can undo the removal of a key's earlier value and keep that of its last. So these are
    /// only the ones that the cut will take, and those that provably replaced nothing.
    pub(super) fn forget_overdue(&mut self, facts: &Facts, now: Timestamp) -> u64 {
        let is_overdue = |it: &Keeper| it.deadline.is_some_and(|deadline| deadline <= now);
        let first_live = (self.keepers.iter()).find(|it| it.has_value && !is_overdue(it));
        let cut = first_live.map_or(u64::MAX, |it| it.sequence);
        let can_go = |it: &Keeper| {
            let is_alone = facts.is_native() && it.hides_nothing && !it.has_past;
            it.sequence < cut || is_alone || facts.can_drop_markers()
        };
        let overdue = (self.keepers).extract_if(.., |it| is_overdue(it) && can_go(it));
        overdue.fold(0, |count, keeper| {
            self.surplus_bytes += u64::from(keeper.bytes);
            count + 1
        })
    }

    pub(super) fn markers(&self) -> u64 {
        self.keepers.iter().filter(|it| !it.has_value).count() as u64
    }

    pub(super) fn marker_bytes(&self) -> u64 {
        let markers = self.keepers.iter().filter(|it| !it.has_value);
        markers.map(|it| u64::from(it.bytes) + MARKER_HEADERS).sum()
    }

    /// How many subjects have surplus messages before their last.
    pub(super) fn overwritten(&self) -> u64 {
        self.keepers.iter().filter(|it| it.has_past).count() as u64
    }

    /// From the first overdue entry to the last.
    pub(super) fn overdue_range(&self, now: Timestamp) -> Option<RangeInclusive<u64>> {
        let is_overdue = |it: &&Keeper| it.deadline.is_some_and(|deadline| deadline <= now);
        let first = self.keepers.iter().find(is_overdue)?;
        Some(first.sequence..=self.keepers.iter().rfind(is_overdue)?.sequence)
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

/// When a copy will be on disk, if that is still to come. Until then its original must stay.
pub(super) fn unflushed_copy(shard: &Shard, record: &Record, now: Timestamp) -> Option<Timestamp> {
    let flushed = record.copy_of().map(|_| shard.flushed_by(record.time));
    flushed.filter(|flushed| *flushed > now)
}

pub(super) fn size(message: &Delivery) -> u64 {
    message.subject.len() as u64 + message.value_bytes
}
