//! dashmap and moka as people set them up, with the hasher that kv-memory uses.

use crate::data::{Keys, VALUE};
use bytes::Bytes;
use foldhash::fast::RandomState;
use std::hint::black_box;
use std::time::{Duration, Instant};

pub(super) type DashMap = dashmap::DashMap<String, Bytes, RandomState>;
pub(super) type Moka = moka::sync::Cache<String, Timed, RandomState>;

pub(super) fn dashmap(keys: &Keys) -> DashMap {
    let entry = |key| (key, Bytes::copy_from_slice(VALUE));
    keys.sorted().map(entry).collect()
}

/// A value with its own TTL.
#[derive(Clone)]
pub(super) struct Timed {
    pub(super) value: Bytes,
    ttl: Option<Duration>,
}

impl Timed {
    pub(super) fn new(value: &[u8], ttl: Option<Duration>) -> Self {
        let value = Bytes::copy_from_slice(value);
        Self { value, ttl }
    }
}

struct PerEntry;

impl moka::Expiry<String, Timed> for PerEntry {
    fn expire_after_create(&self, _: &String, entry: &Timed, _: Instant) -> Option<Duration> {
        entry.ttl
    }

    fn expire_after_update(
        &self,
        _: &String,
        entry: &Timed,
        _: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        entry.ttl
    }
}

/// An empty cache with per-entry TTLs.
pub(super) fn moka() -> Moka {
    let builder = moka::sync::Cache::builder().expire_after(PerEntry);
    builder.build_with_hasher(RandomState::default())
}

/// The same with a listener, which is the nearest that moka has to events with old values.
pub(super) fn listening_moka() -> Moka {
    let builder = moka::sync::Cache::builder().expire_after(PerEntry);
    let builder = builder.eviction_listener(|key, old, cause| drop(black_box((key, old, cause))));
    builder.build_with_hasher(RandomState::default())
}

pub(super) fn filled(cache: Moka, keys: &Keys, ttl: Option<Duration>) -> Moka {
    for key in keys.sorted() {
        cache.insert(key, Timed::new(VALUE, ttl));
    }
    cache.run_pending_tasks();
    cache
}
