use dashmap::DashMap;
use kv_core::{Entry, Scope};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// An entry's [encoded](Scope::encoded) scope, and then its key.
pub(crate) type Address = Arc<[u8]>;

/// An address to look up, which is rarely long enough to allocate.
pub(crate) fn address(scope: &Scope, key: &str) -> SmallVec<[u8; 128]> {
    let mut address = SmallVec::from_slice(scope.encoded());
    address.extend_from_slice(key.as_bytes());
    address
}

/// The entries, overdue ones included. Anyone may read; only the ledger's holder writes.
#[derive(Default)]
pub(crate) struct Table {
    entries: DashMap<Address, Entry, foldhash::fast::RandomState>,
    is_mid_commit: AtomicBool,
}

impl Table {
    pub(crate) fn get(&self, address: &[u8]) -> Option<Entry> {
        self.entries.get(address).map(|entry| entry.clone())
    }

    /// Whether what was just read may belong to a commit whose other keys are still to come.
    pub(crate) fn is_mid_commit(&self) -> bool {
        self.is_mid_commit.load(Ordering::Acquire)
    }

    pub(crate) fn set_mid_commit(&self, is_mid_commit: bool) {
        self.is_mid_commit.store(is_mid_commit, Ordering::Release);
    }

    pub(crate) fn insert(&self, address: Address, entry: Entry) {
        self.entries.insert(address, entry);
    }

    /// Unlike an insert, this needs no new copy of the address.
    pub(crate) fn replace(&self, address: &[u8], entry: Entry) {
        if let Some(mut stored) = self.entries.get_mut(address) {
            *stored = entry;
        }
    }

    pub(crate) fn remove(&self, address: &[u8]) {
        self.entries.remove(address);
    }

    pub(crate) fn shrink(&self) {
        self.entries.shrink_to_fit();
    }

    pub(crate) fn clear(&self) {
        self.entries.clear();
        self.shrink();
    }
}
