//! The same operations on every backend, for criterion to put side by side.

use crate::data::{Keys, VALUE, key};
use crate::deployment::{BackendKind, Deployment};
use crate::harness::{Row, Side, Sides};
use anyhow::{Result, ensure};
use kv_core::ScopedStore;
use std::hint::black_box;
use std::time::Duration;

const KEYS: u64 = 10_000;

/// What to do to a scope that holds these keys.
#[derive(Debug, Clone, Copy)]
pub struct Workload {
    /// Its name in reports.
    pub name: &'static str,
    side: fn(ScopedStore, Keys) -> Side,
}

/// Every workload.
pub const ALL: [Workload; 7] = [
    Workload::new("get-c1", get::<1>),
    Workload::new("get-c64", get::<64>),
    Workload::new("put-c1", put::<1>),
    Workload::new("put-c64", put::<64>),
    Workload::new("put-ttl-c64", put_with_ttl),
    Workload::new("increment-hot-c64", increment),
    Workload::new("list-100", list),
];

impl Workload {
    const fn new(name: &'static str, side: fn(ScopedStore, Keys) -> Side) -> Self {
        Self { name, side }
    }

    /// A row whose own side is this workload on a backend. It has no peer to speak of.
    pub fn on(self, backend: BackendKind) -> Row {
        Row::new(backend.to_string(), self.name, "", async move || {
            let deployment = Deployment::start(backend)?;
            let (scoped, keys) = (deployment.open().await?.cluster(), Keys::new(KEYS));
            keys.fill(&scoped).await?;
            Ok(Sides::new((self.side)(scoped, keys), Side::limit(1.0)).keeping(deployment))
        })
    }
}

/// Reads keys that exist.
pub fn get<const TASKS: u64>(scoped: ScopedStore, keys: Keys) -> Side {
    Side::operations(TASKS, async move |number| {
        expect_found(&scoped.get(keys.pick(number)).await?)
    })
}

/// Uses what a get gave, without the copy that passing it by value would add to the figure.
#[inline(always)]
pub(super) fn expect_found<T>(found: &Option<T>) -> Result<()> {
    ensure!(black_box(found).is_some(), "a key is missing");
    Ok(())
}

/// Overwrites keys.
pub fn put<const TASKS: u64>(scoped: ScopedStore, keys: Keys) -> Side {
    Side::operations(TASKS, async move |number| {
        scoped.put(keys.pick(number), &value(number)).await?;
        Ok(())
    })
}

/// A value that differs from the last, since a store may skip the work of writing the same bytes.
#[inline]
pub fn value(number: u64) -> [u8; 32] {
    let mut value = *VALUE;
    value[..8].copy_from_slice(&number.to_le_bytes());
    value
}

fn put_with_ttl(scoped: ScopedStore, keys: Keys) -> Side {
    Side::operations(64, async move |number| {
        let put = scoped.put(keys.pick(number), VALUE);
        put.ttl(Duration::from_secs(3600)).await?;
        Ok(())
    })
}

/// Increments one key from 64 tasks.
pub fn increment(scoped: ScopedStore, _keys: Keys) -> Side {
    Side::operations(64, async move |_| {
        black_box(scoped.increment("counter").await?);
        Ok(())
    })
}

/// Lists 100 keys with their values.
pub fn list(scoped: ScopedStore, keys: Keys) -> Side {
    Side::operations(1, async move |number| {
        let first = key(number * 100 % keys.count());
        let listed = scoped.list(&first[..first.len() - 2]).to_vec().await?;
        ensure!(listed.len() == 100, "{} keys were listed", listed.len());
        Ok(())
    })
}
