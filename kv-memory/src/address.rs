use kv_core::Scope;
use std::hash::{BuildHasher, Hasher};

/// The hash of an address. Two addresses may share one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slot(pub(crate) u32);

impl Slot {
    /// The hash as a table wants it, with all its bits in use.
    #[inline]
    pub(crate) fn spread(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// An encoded scope and a key, ready to be looked up.
#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    pub(crate) scope: &'a [u8],
    pub(crate) key: &'a [u8],
    pub(crate) slot: Slot,
}

impl<'a> Address<'a> {
    #[inline]
    pub(crate) fn new(scope: &'a Scope, key: &'a str, hashes: &impl BuildHasher) -> Self {
        let (scope, key, mut hasher) = (scope.encoded(), key.as_bytes(), hashes.build_hasher());
        hasher.write(scope);
        hasher.write(key);
        let hash = hasher.finish();
        let slot = Slot((hash ^ (hash >> 32)) as u32);
        Self { scope, key, slot }
    }
}
