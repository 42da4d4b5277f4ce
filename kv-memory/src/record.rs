use crate::address::{Address, Slot};
use kv_core::backend::Current;
use kv_core::{Entry, Revision, Timestamp, Value};
use std::sync::Arc;

/// The revision, the time of the write, the deadline or 0, and then the slot and where the value
/// starts.
const HEADER_BYTES: usize = 4 * 8;
const CACHE_LINE_BYTES: usize = 64;

/// An entry and its address in one allocation: the header, the encoded scope, the key, the value.
///
/// A lookup waits mostly for memory. This way, comparing the address fetches the value too.
///
/// `Eq` and `Hash` only satisfy `DashMap`'s bounds: the table places a record by its [`Slot`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Record(Arc<[u8]>);

/// What each write sets, besides the value.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub(crate) revision: Revision,
    pub(crate) written_at: Timestamp,
    pub(crate) expires_at: Option<Timestamp>,
}

impl Stamp {
    pub(crate) fn of(entry: &Entry) -> Self {
        Self {
            revision: entry.revision(),
            written_at: entry.written_at(),
            expires_at: entry.expires_at(),
        }
    }

    fn header(self, slot: Slot, value_start: usize) -> [[u8; 8]; 4] {
        let deadline = self.expires_at.map_or(0, Timestamp::as_micros);
        [
            self.revision.get(),
            self.written_at.as_micros(),
            deadline,
            u64::from(slot.0) << 32 | value_start as u64,
        ]
        .map(u64::to_ne_bytes)
    }
}

impl Record {
    pub(crate) fn new(address: Address<'_>, stamp: Stamp, value: &[u8]) -> Self {
        let value_start = HEADER_BYTES + address.scope.len() + address.key.len();
        let header = stamp.header(address.slot, value_start);
        let parts = [header.as_flattened(), address.scope, address.key, value];
        Self(parts.concat().into())
    }

    /// It allocates nothing if the size stays, and no reader still holds the old value.
    #[inline]
    pub(crate) fn rewrite(&mut self, stamp: Stamp, value: &[u8]) {
        let start = self.value_start();
        let header = stamp.header(self.slot(), start);
        match Arc::get_mut(&mut self.0).filter(|it| it.len() == start + value.len()) {
            Some(bytes) => {
                bytes[..HEADER_BYTES].copy_from_slice(header.as_flattened());
                bytes[start..].copy_from_slice(value);
            }
            None => {
                let parts = [header.as_flattened(), self.address(), value];
                self.0 = parts.concat().into();
            }
        }
    }

    /// The encoded scope, and then the key.
    pub(crate) fn address(&self) -> &[u8] {
        &self.0[HEADER_BYTES..self.value_start()]
    }

    #[inline]
    pub(crate) fn is_at(&self, address: Address<'_>) -> bool {
        self.address().strip_prefix(address.scope) == Some(address.key)
    }

    pub(crate) fn slot(&self) -> Slot {
        Slot((self.field(3) >> 32) as u32)
    }

    /// Brings the record's start into the processor's cache, with all the misses side by side.
    #[inline]
    pub(crate) fn warm(&self) {
        let last = self.0.len() - 1;
        let lines = (0..6).map(|line| self.0[last.min(line * CACHE_LINE_BYTES)]);
        std::hint::black_box(lines.fold(0, |all, byte| all | byte));
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp {
            revision: Revision::new(self.field(0)),
            written_at: Timestamp::from_micros(self.field(1)),
            expires_at: (self.field(2) != 0).then(|| Timestamp::from_micros(self.field(2))),
        }
    }

    pub(crate) fn value(&self) -> &[u8] {
        &self.0[self.value_start()..]
    }

    /// The entry as a write meets it, unless it is overdue.
    pub(crate) fn live_at(&self, now: Timestamp) -> Option<Current<'_>> {
        let Stamp {
            revision,
            expires_at,
            ..
        } = self.stamp();
        let is_live = expires_at.is_none_or(|deadline| now < deadline);
        is_live.then(|| Current::new(self.value(), revision, expires_at))
    }

    /// The entry, whose value shares this allocation.
    #[inline]
    pub(crate) fn into_entry(self) -> Entry {
        let (stamp, start) = (self.stamp(), self.value_start());
        let value = Value::from_shared(self.0, start);
        Entry::new(value, stamp.revision, stamp.written_at, stamp.expires_at)
    }

    fn value_start(&self) -> usize {
        self.field(3) as u32 as usize
    }

    fn field(&self, index: usize) -> u64 {
        u64::from_ne_bytes(self.0.as_chunks().0[index])
    }
}
