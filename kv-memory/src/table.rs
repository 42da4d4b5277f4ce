use crate::address::{Address, Slot};
use crate::record::Record;
use dashmap::{DashMap, RawRwLock, RwLockWriteGuard, SharedValue};
use foldhash::fast::RandomState;
use kv_core::{Revision, Scope};
use parking_lot::lock_api::MappedRwLockWriteGuard;
use std::sync::atomic::{AtomicBool, Ordering};

/// A shard that grows reads each of its records again while its readers wait, so there are many.
const SHARDS: usize = 64;

/// The entries, overdue ones included. Anyone may read; only what the ledger has entered is written.
pub(crate) struct Table {
    /// A record holds its own address and changes in place, so it is reached through the map's
    /// shards. A place then takes 16 bytes, where a key and a value would take 40.
    records: DashMap<Record, (), RandomState>,
    is_mid_commit: AtomicBool,
}

/// What a shard holds for a record.
type Place = (Record, SharedValue<()>);

pub(crate) type RecordMut<'a> = MappedRwLockWriteGuard<'a, RawRwLock, Record>;

/// What to do if someone else has the shard.
#[derive(Clone, Copy)]
pub(crate) enum IfBusy {
    Wait,
    GiveUp,
}

impl Table {
    pub(crate) fn new() -> Self {
        Self {
            records: DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS),
            is_mid_commit: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn address<'a>(&self, scope: &'a Scope, key: &'a str) -> Address<'a> {
        Address::new(scope, key, self.records.hasher())
    }

    #[inline]
    pub(crate) fn get(&self, address: Address<'_>) -> Option<Record> {
        self.find(address.slot, |it| it.is_at(address))
    }

    /// Waits for the cache misses of a write before the ledger is locked. They are half of its
    /// time, which other writers can then use.
    pub(crate) fn warm(&self, slot: Slot) {
        let shard = self.records.shards()[self.shard_of(slot)].read();
        shard.get(slot.spread(), |(record, _)| {
            record.warm();
            record.slot() == slot
        });
    }

    pub(crate) fn record(&self, slot: Slot, revision: Revision) -> Option<Record> {
        self.find(slot, |it| it.stamp().revision == revision)
    }

    /// The key's record, if it has one. Nobody else sees its shard meanwhile.
    #[inline]
    pub(crate) fn record_mut(
        &self,
        address: Address<'_>,
        if_busy: IfBusy,
    ) -> Option<RecordMut<'_>> {
        let shard = &self.records.shards()[self.shard_of(address.slot)];
        let shard = match if_busy {
            IfBusy::Wait => shard.write(),
            IfBusy::GiveUp => shard.try_write()?,
        };
        let record = RwLockWriteGuard::try_map(shard, |shard| {
            let place = shard.get_mut(address.slot.spread(), |(record, _)| {
                record.warm();
                record.is_at(address)
            });
            Some(&mut place?.0)
        });
        record.ok()
    }

    /// Removes the record that has the revision `old`, and adds `new`, in one step.
    pub(crate) fn replace(&self, slot: Slot, old: Option<Revision>, new: Option<Record>) {
        let mut shard = self.records.shards()[self.shard_of(slot)].write();
        if let Some(old) = old {
            shard.remove_entry(slot.spread(), |it| it.0.stamp().revision == old);
        }
        if let Some(new) = new {
            shard.insert(slot.spread(), (new, SharedValue::new(())), rehash);
        }
    }

    /// Whether what was just read may belong to a commit whose other keys are still to come.
    #[inline]
    pub(crate) fn is_mid_commit(&self) -> bool {
        self.is_mid_commit.load(Ordering::Acquire)
    }

    pub(crate) fn set_mid_commit(&self, is_mid_commit: bool) {
        self.is_mid_commit.store(is_mid_commit, Ordering::Release);
    }

    pub(crate) fn shrink(&self) {
        for shard in self.records.shards() {
            shard.write().shrink_to(0, rehash);
        }
    }

    pub(crate) fn clear(&self) {
        for shard in self.records.shards() {
            *shard.write() = Default::default();
        }
    }

    #[inline]
    fn find(&self, slot: Slot, is_wanted: impl Fn(&Record) -> bool) -> Option<Record> {
        let shard = self.records.shards()[self.shard_of(slot)].read();
        Some(shard.get(slot.spread(), |it| is_wanted(&it.0))?.0.clone())
    }

    /// A shard uses the hash's lowest bits and its highest seven.
    #[inline]
    fn shard_of(&self, slot: Slot) -> usize {
        (slot.spread() >> 48) as usize % SHARDS
    }
}

fn rehash((record, _): &Place) -> u64 {
    record.slot().spread()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Stamp;
    use kv_core::Timestamp;

    #[test]
    fn addresses_that_share_a_slot_stay_apart() {
        let (table, scope) = (Table::new(), Scope::cluster());
        let slot = table.address(&scope, "a").slot;
        let at = |key| Address {
            slot,
            ..table.address(&scope, key)
        };
        let write = |key, old: Option<u64>, new: Option<u64>| {
            let stamp = |revision| Stamp {
                revision: Revision::new(revision),
                written_at: Timestamp::from_micros(1),
                expires_at: None,
            };
            let new = new.map(|it| Record::new(at(key), stamp(it), b""));
            table.replace(slot, old.map(Revision::new), new);
            table.get(at("a")).map(|it| it.stamp().revision.get())
        };
        assert_eq!(write("b", None, Some(1)), None);
        assert_eq!(write("a", None, Some(2)), Some(2));
        assert_eq!(write("b", Some(1), Some(3)), Some(2));
        assert_eq!(write("a", Some(2), None), None);
        assert!(
            table
                .record(slot, Revision::new(3))
                .is_some_and(|it| it.is_at(at("b")))
        );
        write("b", Some(3), None);
        assert!(table.record(slot, Revision::new(3)).is_none());
    }
}
