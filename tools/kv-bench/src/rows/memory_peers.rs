//! dashmap and moka at their best, with the hasher that kv-memory uses.

use crate::data::Data;
use foldhash::fast::RandomState;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A get shares the value, and a put can overwrite it in place.
pub(super) type DashMap = dashmap::DashMap<Box<str>, Arc<[u8]>, RandomState>;
pub(super) type Moka = moka::sync::Cache<String, Timed, RandomState>;

pub(super) fn dashmap(data: &Data) -> DashMap {
    let entries = data
        .entries()
        .map(|(key, value)| (key.into(), value.into()));
    entries.collect()
}

/// A value with its own TTL.
#[derive(Clone)]
pub(super) struct Timed {
    pub(super) value: Arc<[u8]>,
    ttl: Option<Duration>,
}

impl Timed {
    pub(super) fn new(value: &[u8], ttl: Option<Duration>) -> Self {
        let value = value.into();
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

pub(super) fn filled(cache: Moka, data: &Data, ttl: Option<Duration>) -> Moka {
    for (key, value) in data.entries() {
        cache.insert(key.to_owned(), Timed::new(value, ttl));
    }
    cache.run_pending_tasks();
    cache
}
