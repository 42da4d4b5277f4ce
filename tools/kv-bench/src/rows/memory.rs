//! kv-memory beside dashmap and moka.

use super::memory_peers::{Timed, dashmap, filled, listening_moka, moka};
use super::workloads::{expect_found, get, put, value};
use crate::data::{Keys, VALUE};
use crate::harness::{Row, Side, Sides, Unit, resident_bytes};
use anyhow::{Context, Result};
use bytes::Bytes;
use kv_core::backend::parse_count;
use kv_core::{Scope, ScopedStore, Store};
use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

const KEYS: u64 = 100_000;
pub(super) const HOUR: Duration = Duration::from_secs(3600);

pub(super) fn rows() -> Vec<Row> {
    vec![
        Row::new(
            "memory-get-dashmap",
            "get, 100k keys",
            "bare DashMap",
            async || get_dashmap(Scope::cluster()).await,
        )
        .target(0.8, 1.2),
        Row::new(
            "memory-put-dashmap",
            "overwrite",
            "bare DashMap",
            async || put_dashmap(Scope::cluster()).await,
        )
        .target(0.6, 1.0),
        Row::new(
            "memory-get-moka",
            "get, with TTL",
            "moka, per-entry TTL",
            get_moka,
        )
        .target(4.0, 8.0),
        Row::new(
            "memory-put-moka",
            "overwrite",
            "moka, with eviction listener",
            put_moka,
        )
        .target(4.0, 8.0),
        Row::new(
            "memory-incr-moka",
            "increment",
            "moka upsert",
            increment_moka,
        )
        .target(6.0, 12.0),
        Row::new(
            "memory-insert-moka",
            "new key with TTL",
            "moka",
            insert_moka,
        )
        .target(2.0, 4.0),
        Row::new(
            "memory-rss-moka",
            "RSS of an entry with TTL, 1M keys",
            "moka",
            rss_moka,
        )
        .target(1.8, 2.7)
        .unit(Unit::Bytes)
        .rounds(1),
        Row::new(
            "memory-get-large",
            "get, in a scope with a UUID",
            "bare DashMap",
            async || get_dashmap(long_scope()?).await,
        ),
        Row::new(
            "memory-put-large",
            "overwrite, in a scope with a UUID",
            "bare DashMap",
            async || put_dashmap(long_scope()?).await,
        ),
        Row::new(
            "memory-get-2-threads",
            "get, two threads",
            "ours, one thread",
            get_in_threads,
        ),
        Row::new(
            "memory-put-2-threads",
            "overwrite, two threads",
            "ours, one thread",
            put_in_threads,
        ),
    ]
}

/// A store as `#[tokio::main]` gets it. One that is opened on the harness's current-thread runtime
/// would read the precise clock for every TTL, in case a test pauses it.
pub(super) fn open() -> Result<Store> {
    let opening = std::thread::spawn(kv_memory::open);
    opening.join().ok().context("the thread panicked")
}

pub(super) async fn open_filled(keys: &Keys, ttl: Option<Duration>) -> Result<ScopedStore> {
    fill(open()?.cluster(), keys, ttl).await
}

/// The peer's keys do not grow by the id.
fn long_scope() -> Result<Scope> {
    Ok(Scope::execution("0b9d6f5e-3c1a-4e7b-9a52-6d8f0c4e2a71")?)
}

async fn fill(scoped: ScopedStore, keys: &Keys, ttl: Option<Duration>) -> Result<ScopedStore> {
    for key in keys.sorted() {
        match ttl {
            Some(ttl) => scoped.put(&key, VALUE).ttl(ttl).await?,
            None => scoped.put(&key, VALUE).await?,
        };
    }
    Ok(scoped)
}

async fn get_dashmap(scope: Scope) -> Result<Sides> {
    let keys = Keys::new(KEYS);
    let (ours, map) = (
        get::<1>(fill(open()?.scope(scope), &keys, None).await?, keys.clone()),
        dashmap(&keys),
    );
    let peer = Side::operations(1, async move |number| {
        expect_found(&map.get(keys.pick(number)).map(|value| value.clone()))
    });
    Ok(Sides::new(ours, peer))
}

async fn put_dashmap(scope: Scope) -> Result<Sides> {
    let keys = Keys::new(KEYS);
    let (ours, map) = (
        put::<1>(fill(open()?.scope(scope), &keys, None).await?, keys.clone()),
        dashmap(&keys),
    );
    let peer = Side::operations(1, async move |number| {
        map.insert(
            keys.pick(number).to_owned(),
            Bytes::copy_from_slice(&value(number)),
        );
        Ok(())
    });
    Ok(Sides::new(ours, peer))
}

async fn get_moka() -> Result<Sides> {
    let keys = Keys::new(KEYS);
    let ours = get::<1>(open_filled(&keys, Some(HOUR)).await?, keys.clone());
    let cache = filled(moka(), &keys, Some(HOUR));
    let peer = Side::operations(1, async move |number| {
        expect_found(&cache.get(keys.pick(number)))
    });
    Ok(Sides::new(ours, peer))
}

async fn put_moka() -> Result<Sides> {
    let keys = Keys::new(KEYS);
    let ours = put::<1>(open_filled(&keys, None).await?, keys.clone());
    let cache = filled(listening_moka(), &keys, None);
    let peer = Side::operations(1, async move |number| {
        cache.insert(
            keys.pick(number).to_owned(),
            Timed::new(&value(number), None),
        );
        Ok(())
    });
    Ok(Sides::new(ours, peer))
}

async fn increment_moka() -> Result<Sides> {
    let (keys, scoped, cache) = (Keys::new(KEYS), open()?.cluster(), listening_moka());
    let our_keys = keys.clone();
    let ours = Side::operations(1, async move |number| {
        black_box(scoped.increment(our_keys.pick(number)).await?);
        Ok(())
    });
    let peer = Side::operations(1, async move |number| {
        black_box(
            cache
                .entry_by_ref(keys.pick(number))
                .and_upsert_with(|old| {
                    let count = old.and_then(|old| parse_count(&old.value().value));
                    Timed::new((count.unwrap_or(0) + 1).to_string().as_bytes(), None)
                }),
        );
        Ok(())
    });
    Ok(Sides::new(ours, peer))
}

/// Keys a second, added in random order to what `empty` makes. Each round has a process of its own,
/// or it would pay for tidying the heap that the last one freed.
fn insertion<Map>(
    count: u64,
    empty: impl Fn() -> Result<Map> + 'static,
    insert: impl AsyncFn(&Map, &str) -> Result<()> + 'static,
) -> Side {
    Side::figure_in_child(async move || {
        let (keys, store) = (Keys::new(count), ManuallyDrop::new(empty()?));
        let started = Instant::now();
        for number in 0..count {
            insert(&store, keys.pick(number)).await?;
        }
        Ok(count as f64 / started.elapsed().as_secs_f64())
    })
}

pub(super) fn insert(count: u64) -> Side {
    let empty = || Ok(open()?.cluster());
    insertion(count, empty, async |scoped, key| {
        scoped.put(key, VALUE).ttl(HOUR).await?;
        Ok(())
    })
}

async fn insert_moka() -> Result<Sides> {
    let empty = || Ok(listening_moka());
    let peer = insertion(KEYS, empty, async |cache, key| {
        cache.insert(key.to_owned(), Timed::new(VALUE, Some(HOUR)));
        Ok(())
    });
    Ok(Sides::new(insert(KEYS), peer))
}

/// How much the process grows for each entry that `fill` makes.
pub(super) fn bytes_per_entry<Kept>(
    count: u64,
    fill: impl AsyncFn(&Keys) -> Result<Kept> + 'static,
) -> Side {
    Side::figure_in_child(async move || {
        // Made on a thread of its own, so that the store cannot reuse the memory that this frees.
        let keys = std::thread::spawn(move || Keys::new(count))
            .join()
            .ok()
            .context("the thread panicked")?;
        let before = resident_bytes()?;
        let _kept = fill(&keys).await?;
        Ok((resident_bytes()? - before) / count as f64)
    })
}

async fn rss_moka() -> Result<Sides> {
    let ours = bytes_per_entry(1_000_000, async |keys| open_filled(keys, Some(HOUR)).await);
    let peer = bytes_per_entry(1_000_000, async |keys| Ok(filled(moka(), keys, Some(HOUR))));
    Ok(Sides::new(ours, peer))
}

async fn in_threads(
    operation: impl AsyncFn(&ScopedStore, &str) -> Result<()> + Copy + Sync + 'static,
) -> Result<Sides> {
    let keys = Keys::new(KEYS);
    let scoped = open_filled(&keys, None).await?;
    let side = |threads| {
        let (scoped, keys) = (scoped.clone(), keys.clone());
        Side::threads(threads, async move |number| {
            operation(&scoped, keys.pick(number)).await
        })
    };
    Ok(Sides::new(side(2), side(1)))
}

async fn get_in_threads() -> Result<Sides> {
    in_threads(async |scoped, key| expect_found(&scoped.get(key).await?)).await
}

async fn put_in_threads() -> Result<Sides> {
    in_threads(async |scoped, key| Ok(scoped.put(key, VALUE).await.map(drop)?)).await
}
