use crate::address::Address;
use crate::history::{History, Logged};
use crate::record::Record;
use kv_core::backend::Publisher;
use kv_core::{Error, ErrorKind, HistoryLimits, Result, Revision, Timestamp};
use std::collections::BTreeSet;
use std::ops::Bound;

/// About what an entry costs beyond its scope, key and value: header, table slot and index.
const ENTRY_OVERHEAD: usize = 160;

/// When an entry is due, and the hash that finds it. Together they are as good as unique, and
/// smaller than its address.
pub(crate) type Due = (Timestamp, u64);

/// Everything that needs one order across keys. Its lock is taken inside a shard's, never around
/// one, and reads never take it.
pub(crate) struct Ledger {
    pub(crate) history: History,
    publisher: Publisher,
    addresses: BTreeSet<Address>,
    deadlines: BTreeSet<Due>,
    bytes: usize,
    max_bytes: Option<usize>,
}

impl Ledger {
    pub(crate) fn new(
        limits: HistoryLimits,
        max_bytes: Option<usize>,
        publisher: Publisher,
    ) -> Self {
        Self {
            history: History::new(limits),
            publisher,
            addresses: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            bytes: 0,
            max_bytes,
        }
    }

    #[inline]
    pub(crate) fn next_revision(&self) -> Revision {
        Revision::new(self.history.next().sequence())
    }

    /// Refuses to replace `old` with `new` if that would pass the cap.
    #[inline]
    pub(crate) fn admit(&self, new: &Record, old: Option<&Record>) -> Result<()> {
        match self.max_bytes {
            Some(cap) if self.bytes - cost(old) + cost(Some(new)) > cap => {
                Err(full(self.bytes, cap))
            }
            _ => Ok(()),
        }
    }

    /// Books a change to the key that has this hash, under the next revision.
    #[inline]
    pub(crate) fn record(&mut self, hash: u64, key: &str, event: Logged) -> Revision {
        let (old, new) = (event.before(), event.after());
        match (old, new) {
            (None, Some(new)) => self.index(new),
            (Some(old), None) => self.unindex(old),
            _ => {}
        }
        let deadlines = (
            old.and_then(Record::deadline),
            new.and_then(Record::deadline),
        );
        if deadlines.0 != deadlines.1 {
            self.reschedule(hash, deadlines.0, deadlines.1);
        }
        self.bytes = self.bytes - cost(old) + cost(new);

        let (position, revision) = (self.history.next(), self.next_revision());
        let scope = event.subject().scope();
        let change = || event.to_change(revision);
        self.publisher
            .publish(position, scope, key, event.kind(), change);
        self.history.push(event);
        revision
    }

    fn index(&mut self, record: &Record) {
        self.addresses.insert(Address::new(record.address()));
    }

    fn unindex(&mut self, record: &Record) {
        self.addresses.remove(&Address::new(record.address()));
    }

    fn reschedule(&mut self, hash: u64, from: Option<Timestamp>, to: Option<Timestamp>) {
        if let Some(deadline) = from {
            self.deadlines.remove(&(deadline, hash));
        }
        self.deadlines.extend(to.map(|deadline| (deadline, hash)));
    }

    /// The deadlines, earliest first.
    pub(crate) fn deadlines(&self) -> impl ExactSizeIterator<Item = Due> + '_ {
        self.deadlines.iter().copied()
    }

    /// Up to `count` addresses from `start` on and before `end`.
    pub(crate) fn addresses(
        &self,
        start: Bound<&Address>,
        end: &Address,
        count: usize,
    ) -> Vec<Address> {
        let range = self.addresses.range((start, Bound::Excluded(end)));
        range.take(count).cloned().collect()
    }

    pub(crate) fn entries(&self) -> usize {
        self.addresses.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn wipe(&mut self) {
        self.history.wipe();
        self.addresses.clear();
        self.deadlines.clear();
        self.bytes = 0;
        self.publisher.interrupt();
    }
}

#[inline]
fn cost(record: Option<&Record>) -> usize {
    record.map_or(0, |record| record.size() + ENTRY_OVERHEAD)
}

#[cold]
fn full(bytes: usize, cap: usize) -> Error {
    let message = format!(
        "the store is full: it holds {bytes} bytes, and the write would pass its cap of {cap}"
    );
    Error::new(ErrorKind::Full, message)
}
