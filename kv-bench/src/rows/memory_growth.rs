//! kv-memory at ten times the size.

use super::growth::{p99_under_limit, reconcile, tenfold, watchers};
use super::memory::{HOUR, bytes_per_entry, insert, open, open_filled};
use super::workloads::{get, list, put};
use crate::data::{Keys, VALUE};
use crate::harness::{Row, Side, Unit, quantile};
use anyhow::{Context, Result, ensure};
use kv_core::{Scope, ScopedStore, Store, Timestamp};
use std::time::{Duration, Instant};

const MILLION: u64 = 1_000_000;

pub(super) fn rows() -> Vec<Row> {
    let on_keys = |id, work, side: fn(ScopedStore, Keys) -> Side| {
        tenfold(id, work, "100k keys", MILLION, async move |count| {
            let keys = Keys::new(count);
            Ok(side(open_filled(&keys, None).await?, keys))
        })
    };
    let rss = async |count| {
        Ok(bytes_per_entry(count, async |keys| {
            open_filled(keys, Some(HOUR)).await
        }))
    };
    vec![
        on_keys("growth-memory-get", "get, 1M keys", get::<1>),
        on_keys("growth-memory-put", "overwrite, 1M keys", put::<1>),
        on_keys("growth-memory-list", "list 100 of 1M keys", list),
        tenfold(
            "growth-memory-insert",
            "new key with TTL, up to 1M",
            "up to 100k",
            MILLION,
            async |count| Ok(insert(count)),
        ),
        tenfold(
            "growth-memory-rss",
            "RSS of an entry, 1M keys",
            "100k keys",
            MILLION,
            rss,
        )
        .unit(Unit::Bytes),
        tenfold(
            "growth-memory-scopes",
            "1M scopes of three keys, written and expired",
            "100k scopes",
            MILLION,
            async |count| Ok(short_lived_scopes(count)),
        ),
        tenfold(
            "growth-memory-watchers",
            "put and its event, 1,000 watchers",
            "100 watchers",
            1000,
            async |count| {
                let store = open()?;
                watchers(&store, &store, count).await
            },
        ),
        tenfold(
            "growth-memory-reconcile",
            "reconcile, 100k entries",
            "10k entries",
            100_000,
            async |count| {
                Ok(Side::figure(async move || {
                    reconcile(open()?.cluster(), count).await
                }))
            },
        ),
        p99_under_limit(
            "growth-memory-expiry-p99",
            "p99 of a get while 1M keys expire",
            gets_during_mass_expiry,
        ),
    ]
}

async fn entries(store: &Store) -> Result<u64> {
    let info = store.info().await?;
    Ok(info
        .details
        .get("entries")
        .context("no count of entries")?
        .parse()?)
}

/// A deadline that leaves time to write this many keys before it.
async fn deadline_for(store: &Store, keys: u64) -> Result<Timestamp> {
    Ok(store
        .info()
        .await?
        .now
        .saturating_add(Duration::from_micros(3 * keys)))
}

async fn sleep_until(store: &Store, deadline: Timestamp) -> Result<()> {
    let left = deadline.saturating_duration_since(store.info().await?.now);
    ensure!(
        !left.is_zero(),
        "the keys took too long to write; is the machine busy?"
    );
    tokio::time::sleep(left).await;
    Ok(())
}

/// Scopes a second, not counting the wait for their common deadline.
fn short_lived_scopes(count: u64) -> Side {
    Side::figure(async move || {
        let (store, started) = (open()?, Instant::now());
        let deadline = deadline_for(&store, 3 * count).await?;
        for id in 0..count {
            let run = store.scope(Scope::execution(id.to_string())?);
            for key in ["input", "cursor", "result"] {
                run.put(key, VALUE).expires_at(deadline).await?;
            }
        }
        let writing = started.elapsed();
        sleep_until(&store, deadline).await?;
        let started = Instant::now();
        while entries(&store).await? > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(count as f64 / (writing + started.elapsed()).as_secs_f64())
    })
}

/// The gets share one thread with the sweeper, and each counts its wait for a turn.
async fn gets_during_mass_expiry() -> Result<f64> {
    let (store, keys) = (open()?, Keys::new(MILLION));
    let scoped = store.cluster();
    let deadline = deadline_for(&store, MILLION).await?;
    for key in keys.sorted() {
        scoped.put(&key, VALUE).expires_at(deadline).await?;
    }
    sleep_until(&store, deadline).await?;

    let mut latencies = Vec::new();
    while entries(&store).await? > 0 {
        let started = Instant::now();
        tokio::task::yield_now().await;
        scoped.get(keys.pick(latencies.len() as u64)).await?;
        latencies.push(started.elapsed().as_secs_f64());
    }
    Ok(quantile(&latencies, 0.99))
}
