//! kv-memory beside dashmap and moka.

use super::at_other_sizes;
use super::memory_peers::{Timed, dashmap, filled, listening_moka, moka};
use super::workloads::{HOUR, KEYS, Work, expect_found, get, put};
use crate::data::{Data, VALUE_BYTES, run_in};
use crate::harness::{Row, Side, Sides, Unit, operations, resident_bytes};
use anyhow::{Context, Result};
use kv_core::ScopedStore;
use kv_core::backend::parse_count;
use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Instant;

pub(super) fn rows() -> Vec<Row> {
    let (bare, listening) = ("bare DashMap", "moka, with eviction listener");
    let gets = |id, work, bytes| Row::new(id, work, bare, async move || get_dashmap(bytes).await);
    let puts = |id, work, bytes| Row::new(id, work, bare, async move || put_dashmap(bytes).await);
    let threads = |id, work, two: Work, one: Work| {
        Row::new(id, work, "ours, one thread", async move || {
            let data = Data::new(KEYS);
            let run = data.fill(&kv_memory::open()).await?;
            Ok(Sides::new(two(run.clone(), data.clone()), one(run, data)))
        })
    };
    let (get_id, put_id) = ("memory-get-dashmap", "memory-put-dashmap");
    let (timed, rss) = (
        "moka, per-entry TTL",
        "memory for an entry with TTL, 1M keys",
    );
    let (two_puts, two_gets) = ("overwrite, two threads", "get, two threads");
    let mut rows = vec![
        gets(get_id.to_owned(), "get".to_owned(), VALUE_BYTES).target(0.8, 1.2),
        puts(put_id.to_owned(), "overwrite".to_owned(), VALUE_BYTES).target(0.5, 1.0),
        Row::new("memory-get-moka", "get, with TTL", timed, get_moka).target(3.5, 8.0),
        Row::new("memory-put-moka", "overwrite", listening, put_moka).target(4.0, 10.0),
        Row::new("memory-incr-moka", "increment", "moka upsert", count_moka).target(6.0, 15.0),
        (Row::new("memory-rss-moka", rss, "moka", rss_moka).target(1.2, 2.0))
            .unit(Unit::Bytes)
            .rounds(1),
        threads("memory-put-2-threads", two_puts, put::<2>, put::<1>).target(1.3, 1.9),
        Row::new(
            "memory-get-chained",
            "get, of a key that the last value decides",
            bare,
            chained_gets,
        ),
        threads("memory-get-2-threads", two_gets, get::<2>, get::<1>),
        Row::new(
            "memory-insert-moka",
            "new key with TTL",
            "moka",
            insert_moka,
        )
        .rounds(5),
    ];
    rows.extend(at_other_sizes(get_id, "get", gets));
    rows.extend(at_other_sizes(put_id, "overwrite", puts));
    rows
}

async fn get_dashmap(bytes: usize) -> Result<Sides> {
    let data = Data::with_values_of(bytes, KEYS);
    let ours = get::<1>(data.fill(&kv_memory::open()).await?, data.clone());
    let data = data.for_peer();
    let map = dashmap(&data);
    let peer = operations!(1, async move |number| {
        expect_found(&map.get(data.key(number)).map(|value| value.clone()))
    });
    Ok(Sides::new(ours, peer))
}

/// The processor overlaps the cache misses of independent gets, if each is short enough. These it
/// cannot overlap.
async fn chained_gets() -> Result<Sides> {
    let data = Data::new(KEYS);
    let (run, joined) = (data.fill(&kv_memory::open()).await?, data.for_peer());
    let (map, last) = (dashmap(&joined), AtomicU8::new(0));
    let ours = operations!(1, async move |number| {
        let key = data.key(number + u64::from(last.load(Relaxed)));
        last.store(
            run.get(key).await?.context("a key is missing")?.value()[0],
            Relaxed,
        );
        Ok(())
    });
    let last = AtomicU8::new(0);
    let peer = operations!(1, async move |number| {
        let key = joined.key(number + u64::from(last.load(Relaxed)));
        let value = map.get(key).map(|value| value.clone());
        last.store(value.context("a key is missing")?[0], Relaxed);
        Ok(())
    });
    Ok(Sides::new(ours, peer))
}

async fn put_dashmap(bytes: usize) -> Result<Sides> {
    let data = Data::with_values_of(bytes, KEYS);
    let ours = put::<1>(data.fill(&kv_memory::open()).await?, data.clone());
    let data = data.for_peer();
    let map = dashmap(&data);
    let peer = operations!(1, async move |number| {
        let mut stored = map.get_mut(data.key(number)).context("a key is missing")?;
        let stored = Arc::get_mut(&mut stored).context("the value is shared")?;
        stored.copy_from_slice(data.value(number));
        Ok(())
    });
    Ok(Sides::new(ours, peer))
}

pub(super) async fn filled_for_an_hour(data: &Data) -> Result<ScopedStore> {
    let run = run_in(&kv_memory::open())?;
    for (key, value) in data.entries() {
        run.put(key, value).ttl(HOUR).await?;
    }
    Ok(run)
}

async fn get_moka() -> Result<Sides> {
    let data = Data::new(KEYS);
    let ours = get::<1>(filled_for_an_hour(&data).await?, data.clone());
    let data = data.for_peer();
    let cache = filled(moka(), &data, Some(HOUR));
    let peer = operations!(1, async move |number| {
        expect_found(&cache.get(data.key(number)))
    });
    Ok(Sides::new(ours, peer))
}

async fn put_moka() -> Result<Sides> {
    let data = Data::new(KEYS);
    let ours = put::<1>(data.fill(&kv_memory::open()).await?, data.clone());
    let data = data.for_peer();
    let cache = filled(listening_moka(), &data, None);
    let peer = operations!(1, async move |number| {
        let value = Timed::new(data.value(number), None);
        cache.insert(data.key(number).to_owned(), value);
        Ok(())
    });
    Ok(Sides::new(ours, peer))
}

async fn count_moka() -> Result<Sides> {
    let (data, run) = (Data::new(KEYS), run_in(&kv_memory::open())?);
    let (joined, cache) = (data.for_peer(), listening_moka());
    let ours = operations!(1, async move |number| {
        black_box(run.increment(data.key(number)).await?);
        Ok(())
    });
    let peer = operations!(1, async move |number| {
        let entry = cache.entry_by_ref(joined.key(number));
        black_box(entry.and_upsert_with(|old| {
            let count = old.and_then(|old| parse_count(&old.value().value));
            Timed::new((count.unwrap_or(0) + 1).to_string().as_bytes(), None)
        }));
        Ok(())
    });
    Ok(Sides::new(ours, peer))
}

/// Keys a second, added in random order to what `empty` makes. Each round has a process of its own,
/// or it would pay for tidying the heap that the last one freed.
fn insertion<Map>(
    empty: impl Fn() -> Result<(Map, Data)> + 'static,
    insert: impl AsyncFn(&Map, &str, &[u8]) -> Result<()> + 'static,
) -> Side {
    Side::figure_in_child(async move || {
        let (map, data) = &*ManuallyDrop::new(empty()?);
        let started = Instant::now();
        for number in 0..data.count() {
            insert(map, data.key(number), data.value(number)).await?;
        }
        Ok(data.count() as f64 / started.elapsed().as_secs_f64())
    })
}

async fn insert_moka() -> Result<Sides> {
    let empty = || Ok((run_in(&kv_memory::open())?, Data::new(KEYS)));
    let ours = insertion(empty, async |run, key, value| {
        Ok(run.put(key, value).ttl(HOUR).await.map(drop)?)
    });
    let empty = || Ok((listening_moka(), Data::new(KEYS).for_peer()));
    let peer = insertion(empty, async |cache, key, value| {
        cache.insert(key.to_owned(), Timed::new(value, Some(HOUR)));
        Ok(())
    });
    Ok(Sides::new(ours, peer))
}

/// How much the process grows for each entry that `fill` makes.
pub(super) fn bytes_per_entry<Kept>(
    data: impl Fn() -> Data + Copy + Send + 'static,
    fill: impl AsyncFn(&Data) -> Result<Kept> + 'static,
) -> Side {
    Side::figure_in_child(async move || {
        // Made on a thread of its own, so that the store cannot reuse the memory that this frees.
        let data = tokio::task::spawn_blocking(data).await?;
        let before = resident_bytes()?;
        let _kept = ManuallyDrop::new(fill(&data).await?);
        Ok((resident_bytes()? - before) / data.count() as f64)
    })
}

async fn rss_moka() -> Result<Sides> {
    let data = || Data::new(1_000_000);
    let peer = async |data: &Data| Ok(filled(moka(), data, Some(HOUR)));
    Ok(Sides::new(
        bytes_per_entry(data, filled_for_an_hour),
        bytes_per_entry(move || data().for_peer(), peer),
    ))
}
