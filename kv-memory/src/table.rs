use crate::record::Record;
use dashmap::{DashMap, RwLock, RwLockWriteGuard, SharedValue};
use foldhash::fast::RandomState;
use std::hash::{BuildHasher, Hash, Hasher};
use std::thread::available_parallelism;

/// Small shards keep the pause short when one of them is resized.
const MIN_SHARDS: usize = 64;
/// A shard with less room than this is not worth shrinking.
const MIN_SHRINK: usize = 16;

type Slots = hashbrown::raw::RawTable<(Record, SharedValue<()>)>;

/// The records by address. Going through dashmap's shards lets a record be its own key, and be
/// found by a borrowed scope and key.
pub(crate) struct Table(DashMap<Record, (), RandomState>);

/// Where to look for a record.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(crate) scope: &'a [u8],
    pub(crate) key: &'a [u8],
    pub(crate) hash: u64,
}

impl Place<'_> {
    #[inline(always)]
    fn holds(&self, record: &Record) -> bool {
        record.is_at(self.scope, self.key)
    }
}

impl Table {
    pub(crate) fn new() -> Self {
        let cores = available_parallelism().map_or(1, usize::from);
        let shards = MIN_SHARDS.max(4 * cores).next_power_of_two();
        Self(DashMap::with_hasher_and_shard_amount(
            RandomState::default(),
            shards,
        ))
    }

    #[inline(always)]
    pub(crate) fn place<'a>(&self, scope: &'a [u8], key: &'a [u8]) -> Place<'a> {
        let mut hasher = self.0.hasher().build_hasher();
        hash_address(scope, key, &mut hasher);
        let hash = hasher.finish();
        Place { scope, key, hash }
    }

    #[inline(always)]
    pub(crate) fn read<T>(&self, place: Place<'_>, look: impl FnOnce(Option<&Record>) -> T) -> T {
        let slots = self.shard(place.hash).read();
        // The first candidate is nearly always right, and is cheaper to check outside the search.
        look(match slots.get(place.hash, |_| true) {
            Some((record, _)) if place.holds(record) => Some(record),
            Some(_) => search(&slots, place.scope, place.key, place.hash),
            None => None,
        })
    }

    #[inline]
    pub(crate) fn lock(&self, hash: u64) -> Shard<'_> {
        Shard {
            slots: self.shard(hash).write(),
            hasher: self.0.hasher(),
        }
    }

    /// Empties the table, and calls `meanwhile` before any write gets through.
    pub(crate) fn clear(&self, meanwhile: impl FnOnce()) {
        let mut shards: Vec<_> = self.0.shards().iter().map(|shard| shard.write()).collect();
        for slots in &mut shards {
            **slots = Default::default();
        }
        meanwhile();
    }

    #[inline(always)]
    fn shard(&self, hash: u64) -> &RwLock<Slots> {
        let shards = self.0.shards();
        &shards[shard_of(hash, shards.len())]
    }
}

/// Gives the last shard twice the share of the first. Equal shards would all double at the same
/// moment, and the store's memory with them.
#[inline(always)]
fn shard_of(hash: u64, shards: usize) -> usize {
    const ONE: u64 = 1 << 16;
    // A shard's own table uses the lowest bits and the highest seven.
    let point = (hash >> 41) % ONE;
    // x(4 - x)/3 rises from 0 to 1, and ends half as steep as it starts.
    let curved = point * (4 * ONE - point) / 3;
    (curved * shards as u64 / (ONE * ONE)) as usize
}

#[cold]
#[inline(never)]
fn search<'a>(slots: &'a Slots, scope: &[u8], key: &[u8], hash: u64) -> Option<&'a Record> {
    let found = slots.get(hash, |(record, _)| record.is_at(scope, key));
    found.map(|(record, _)| record)
}

/// One shard, locked for writing.
pub(crate) struct Shard<'a> {
    slots: RwLockWriteGuard<'a, Slots>,
    hasher: &'a RandomState,
}

impl Shard<'_> {
    #[inline]
    pub(crate) fn find(&mut self, place: Place<'_>) -> Option<&mut Record> {
        let slot = self
            .slots
            .get_mut(place.hash, |(record, _)| place.holds(record));
        slot.map(|(record, _)| record)
    }

    #[inline]
    pub(crate) fn insert(&mut self, hash: u64, record: Record) {
        let rehash = |(record, _): &(Record, _)| self.hasher.hash_one(record);
        self.slots
            .insert(hash, (record, SharedValue::new(())), rehash);
    }

    pub(crate) fn remove(&mut self, place: Place<'_>) -> Option<Record> {
        self.remove_if(place.hash, |record| place.holds(record))
    }

    /// Removes a record that has this hash, if `wanted` accepts it.
    pub(crate) fn remove_if(
        &mut self,
        hash: u64,
        wanted: impl Fn(&Record) -> bool,
    ) -> Option<Record> {
        let rehash = |(record, _): &(Record, _)| self.hasher.hash_one(record);
        let (record, _) = self
            .slots
            .remove_entry(hash, |slot| wanted(&slot.0) && rehash(slot) == hash)?;
        let (length, room) = (self.slots.len(), self.slots.buckets());
        if room > MIN_SHRINK && length < room / 8 {
            self.slots.shrink_to(2 * length, rehash);
        }
        Some(record)
    }
}

#[inline]
fn hash_address(scope: &[u8], key: &[u8], hasher: &mut impl Hasher) {
    hasher.write(scope);
    hasher.write(key);
}

impl Hash for Record {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hash_address(self.scope(), self.key(), hasher);
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.is_at(other.scope(), other.key())
    }
}

impl Eq for Record {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_hash_has_a_shard_and_the_last_takes_twice_the_first() {
        for shards in [64, 256] {
            let mut shares = vec![0.0; shards];
            for point in 0..1 << 16 {
                shares[shard_of(point << 41, shards)] += 1.0;
            }
            let ratio = shares[shards - 1] / shares[0];
            assert!((1.9..2.1).contains(&ratio), "{ratio}");
            assert_eq!(shard_of(u64::MAX, shards), shards - 1);
        }
    }
}
