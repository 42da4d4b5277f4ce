//! kv-memory at ten times the size.

use super::growth::{before_their_deadline, p99_under_limit, reconcile, tenfold, watchers};
use super::memory::{HOUR, bytes_per_entry, insert, open, open_filled};
use super::workloads::{get, list, put};
use crate::data::{Keys, VALUE, key};
use crate::harness::{Row, Side, Unit, quantile};
use anyhow::{Context, Result};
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
        .unit(Unit::Bytes)
        .rounds(1),
        tenfold(
            "growth-memory-scopes",
            "1M scopes of three keys, written and expired",
            "100k scopes",
            MILLION,
            async |count| Ok(short_lived_scopes(count)),
        )
        .rounds(1),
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

/// A new store at the moment when all that `write` put in it expires, and how long that took to put.
async fn at_their_deadline(
    count: u64,
    write: impl AsyncFn(&Store, u64, Timestamp) -> Result<()>,
) -> Result<(Store, Duration)> {
    let written = before_their_deadline(count, async |count, allowed| {
        let (store, started) = (open()?, Instant::now());
        let deadline = store.info().await?.now.saturating_add(allowed);
        for number in 0..count {
            write(&store, number, deadline).await?;
        }
        Ok(((store, deadline), started.elapsed()))
    });
    let ((store, deadline), writing) = written.await?;
    tokio::time::sleep(deadline.saturating_duration_since(store.info().await?.now)).await;
    Ok((store, writing))
}

/// Scopes a second, not counting the wait for their common deadline.
fn short_lived_scopes(count: u64) -> Side {
    Side::figure(async move || {
        let expiring = at_their_deadline(count, async |store, id, deadline| {
            let run = store.scope(Scope::execution(id.to_string())?);
            for key in ["input", "cursor", "result"] {
                run.put(key, VALUE).expires_at(deadline).await?;
            }
            Ok(())
        });
        let (store, writing) = expiring.await?;
        let started = Instant::now();
        while entries(&store).await? > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(count as f64 / (writing + started.elapsed()).as_secs_f64())
    })
}

/// The gets share one thread with the sweeper, and each counts its wait for a turn.
async fn gets_during_mass_expiry() -> Result<f64> {
    let keys = Keys::new(MILLION);
    let expiring = at_their_deadline(MILLION, async |store, number, deadline| {
        let (scoped, key) = (store.cluster(), key(number));
        scoped.put(&key, VALUE).expires_at(deadline).await?;
        Ok(())
    });
    let (store, _) = expiring.await?;
    let scoped = store.cluster();

    let mut latencies = Vec::new();
    while entries(&store).await? > 0 {
        let started = Instant::now();
        tokio::task::yield_now().await;
        scoped.get(keys.pick(latencies.len() as u64)).await?;
        latencies.push(started.elapsed().as_secs_f64());
    }
    Ok(quantile(&latencies, 0.99))
}
