use crate::record::Record;
use dashmap::DashMap;
use foldhash::fast::RandomState;
use kv_core::{Entry, Revision, Scope};
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};

/// The hash of an address. Two addresses may share one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Slot(u64);

/// The entries, overdue ones included. Anyone may read; only the ledger's holder writes.
#[derive(Default)]
pub(crate) struct Table {
    /// A record holds its own address, and is replaced as a whole, so it cannot be the map's key.
    records: DashMap<Slot, SmallVec<[Record; 1]>, RandomState>,
    is_mid_commit: AtomicBool,
}

impl Table {
    pub(crate) fn slot(&self, scope: &Scope, key: &str) -> Slot {
        let mut hasher = self.records.hasher().build_hasher();
        hasher.write(scope.encoded());
        hasher.write(key.as_bytes());
        Slot(hasher.finish())
    }

    pub(crate) fn get(&self, scope: &Scope, key: &str) -> Option<Entry> {
        let records = self.records.get(&self.slot(scope, key))?;
        let found = records.iter().find(|it| it.is_at(scope, key));
        found.map(Record::to_entry)
    }

    pub(crate) fn record(&self, slot: Slot, revision: Revision) -> Option<Record> {
        let records = self.records.get(&slot)?;
        records
            .iter()
            .find(|it| it.stamp().revision == revision)
            .cloned()
    }

    /// Lends the key's record, if it has one. No reader sees it meanwhile.
    pub(crate) fn with_record<T>(
        &self,
        slot: Slot,
        scope: &Scope,
        key: &str,
        change: impl FnOnce(&mut Record) -> Option<T>,
    ) -> Option<T> {
        let mut records = self.records.get_mut(&slot)?;
        change(records.iter_mut().find(|it| it.is_at(scope, key))?)
    }

    /// Removes the record that has the revision `old`, and adds `new`, in one step.
    pub(crate) fn replace(&self, slot: Slot, old: Option<Revision>, new: Option<Record>) {
        let mut records = self.records.entry(slot).or_default();
        records.retain(|it| Some(it.stamp().revision) != old);
        records.extend(new);
        if records.is_empty() {
            drop(records);
            self.records.remove(&slot);
        }
    }

    /// Whether what was just read may belong to a commit whose other keys are still to come.
    pub(crate) fn is_mid_commit(&self) -> bool {
        self.is_mid_commit.load(Ordering::Acquire)
    }

    pub(crate) fn set_mid_commit(&self, is_mid_commit: bool) {
        self.is_mid_commit.store(is_mid_commit, Ordering::Release);
    }

    pub(crate) fn shrink(&self) {
        self.records.shrink_to_fit();
    }

    pub(crate) fn clear(&self) {
        self.records.clear();
        self.shrink();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Stamp;
    use kv_core::Timestamp;

    #[test]
    fn addresses_that_share_a_slot_stay_apart() {
        let (table, scope) = (Table::default(), Scope::cluster());
        let slot = table.slot(&scope, "a");
        let write = |key: &str, old: Option<u64>, new: Option<u64>| {
            let stamp = |revision| Stamp {
                revision: Revision::new(revision),
                written_at: Timestamp::from_micros(1),
                expires_at: None,
            };
            let new = new.map(|it| Record::new(&scope, key, stamp(it), b""));
            table.replace(slot, old.map(Revision::new), new);
            table.get(&scope, "a").map(|it| it.revision().get())
        };
        assert_eq!(write("b", None, Some(1)), None);
        assert_eq!(write("a", None, Some(2)), Some(2));
        assert_eq!(write("b", Some(1), Some(3)), Some(2));
        assert_eq!(write("a", Some(2), None), None);
        assert!(
            table
                .record(slot, Revision::new(3))
                .is_some_and(|it| it.is_at(&scope, "b"))
        );
        write("b", Some(3), None);
        assert!(table.records.is_empty());
    }
}
