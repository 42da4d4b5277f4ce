use crate::address::Address;
use crate::edit::Edit;
use crate::history::History;
use crate::record::Record;
use crate::sorted::SortedSet;
use kv_core::backend::Publisher;
use kv_core::{Error, ErrorKind, HistoryLimits, Result, Revision, Timestamp, Value};
use std::ops::Bound;

/// About what an entry costs beyond its scope, key and value: its slot, spare slots and the index.
const ENTRY_OVERHEAD: usize = 240;

/// When an entry is due, and the hash that finds it. Together they are as good as unique, and
/// smaller than its address.
pub(crate) type Due = (Timestamp, u64);

/// Everything that needs one order across keys. Its lock is taken inside a shard's, never around
/// one, and reads never take it.
pub(crate) struct Ledger {
    pub(crate) history: History,
    publisher: Publisher,
    addresses: SortedSet<Address>,
    deadlines: SortedSet<Due>,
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
            addresses: SortedSet::new(),
            deadlines: SortedSet::new(),
            bytes: 0,
            max_bytes,
        }
    }

    /// Refuses an edit that would pass the cap.
    #[inline]
    pub(crate) fn admit(&self, edit: &Edit<'_>) -> Result<()> {
        match self.max_bytes {
            Some(cap) if self.bytes_after(edit) > cap => Err(full(self.bytes, cap)),
            _ => Ok(()),
        }
    }

    /// Books an edit to the key that has this hash, under the next revision. `large` is the edit's
    /// [large value](Edit::large_value).
    #[inline]
    pub(crate) fn book(&mut self, hash: u64, edit: &Edit<'_>, large: Option<Value>) -> Revision {
        if edit.old.is_some() != edit.new.is_some() {
            self.reindex(edit);
        }
        let (from, to) = (
            edit.old.and_then(Record::deadline),
            edit.new.and(edit.facts.deadline),
        );
        if from != to {
            self.reschedule(hash, from, to);
        }
        self.bytes = self.bytes_after(edit);

        let position = self.history.next();
        let revision = Revision::new(position.sequence());
        let whole = large.and_then(|new| edit.to_change(new, revision));
        let change = || {
            whole
                .clone()
                .or_else(|| edit.to_change(edit.new_bytes().into(), revision))
        };
        self.publisher.publish(|| {
            let mut page = kv_core::backend::LogPage::new(self.history.head());
            change().into_iter().for_each(|it| page.push(position, it));
            page
        });
        match whole {
            Some(change) => self.history.push_whole(change),
            None => self.history.push_copy(edit),
        }
        revision
    }

    #[inline]
    fn bytes_after(&self, edit: &Edit<'_>) -> usize {
        let fixed = edit.scope.len() + edit.key.len() + ENTRY_OVERHEAD;
        let cost = |value: Option<&[u8]>| value.map_or(0, |value| fixed + value.len());
        self.bytes + cost(edit.new) - cost(edit.old.map(Record::value))
    }

    fn reindex(&mut self, edit: &Edit<'_>) {
        let address = Address::new(edit.scope, edit.key.as_bytes());
        match edit.new {
            Some(_) => self.addresses.insert(address),
            None => self.addresses.remove(address),
        }
    }

    fn reschedule(&mut self, hash: u64, from: Option<Timestamp>, to: Option<Timestamp>) {
        if let Some(deadline) = from {
            self.deadlines.remove((deadline, hash));
        }
        if let Some(deadline) = to {
            self.deadlines.insert((deadline, hash));
        }
    }

    /// The deadlines, earliest first.
    pub(crate) fn deadlines(&mut self) -> impl Iterator<Item = Due> + '_ {
        self.deadlines.iter_from(Bound::Unbounded).copied()
    }

    pub(crate) fn deadline_count(&self) -> usize {
        self.deadlines.len()
    }

    /// Up to `count` addresses from `start` on and before `end`.
    pub(crate) fn addresses(
        &mut self,
        start: Bound<&Address>,
        end: &Address,
        count: usize,
    ) -> Vec<Address> {
        let range = self.addresses.iter_from(start).take_while(|it| *it < end);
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
        self.addresses = SortedSet::new();
        self.deadlines = SortedSet::new();
        self.bytes = 0;
        self.publisher
            .publish(|| kv_core::backend::LogPage::new(self.history.head()));
    }
}

#[cold]
fn full(bytes: usize, cap: usize) -> Error {
    let message = format!(
        "the store is full: it holds {bytes} bytes, and the write would pass its cap of {cap}"
    );
    Error::new(ErrorKind::Full, message)
}
