//! SQLite, Redis and NATS at ten times the size.

use super::growth::{before_their_deadline, p99_under_limit, reconcile, tenfold, watchers};
use super::sqlite::SPANS_CHECKPOINTS;
use super::workloads::{get, list, put};
use crate::data::{Keys, VALUE, in_bulk, key};
use crate::deployment::{BackendKind, Deployment};
use crate::harness::{Row, Side, Unit, quantile};
use anyhow::{Context, Result, ensure};
use kv_core::{EventKind, Filter, Scope, ScopedStore, Store, Timestamp, Watch};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

/// How far the growth cases go on SQLite, Redis and NATS.
#[derive(Debug, Clone, Copy)]
pub enum Scale {
    /// As much as each backend can do in a few seconds.
    Quick,
    /// As far as in memory, which takes minutes.
    Full,
}

/// The larger size of each case.
struct Sizes {
    keys: u64,
    scopes: u64,
    expiring: u64,
    reconciled: u64,
}

impl Sizes {
    fn on(backend: BackendKind, scale: Scale) -> Self {
        match (scale, backend) {
            (Scale::Full, _) => Self {
                keys: 1_000_000,
                scopes: 1_000_000,
                expiring: 1_000_000,
                reconciled: 100_000,
            },
            (Scale::Quick, BackendKind::Nats) => Self {
                keys: 200_000,
                scopes: 5_000,
                expiring: 20_000,
                reconciled: 20_000,
            },
            (Scale::Quick, _) => Self {
                keys: 1_000_000,
                scopes: 30_000,
                expiring: 100_000,
                reconciled: 100_000,
            },
        }
    }
}

pub(super) fn rows(scale: Scale) -> Vec<Row> {
    let rows = Deployment::DURABLE.map(|backend| rows_on(backend, Sizes::on(backend, scale)));
    rows.into_iter().flatten().collect()
}

fn rows_on(backend: BackendKind, sizes: Sizes) -> Vec<Row> {
    let case = Case(backend);
    let shelf = Rc::new(Shelf {
        backend,
        filled: RefCell::default(),
    });
    let on_keys = |name, work, side: fn(ScopedStore, Keys) -> Side| {
        let shelf = shelf.clone();
        case.row(name, work, "keys", sizes.keys, async move |count| {
            let filled = shelf.filled(count).await?;
            let scoped = filled.deployment.open().await?.cluster();
            Ok(side(scoped, filled.keys.clone()))
        })
    };
    let on_filled = |name, work, side: fn(Rc<Filled>) -> Side| {
        let shelf = shelf.clone();
        case.row(name, work, "keys", sizes.keys, async move |count| {
            Ok(side(shelf.filled(count).await?))
        })
    };
    let scopes = async move |count| Ok(Side::figure(async move || scopes(backend, count).await));
    let watching = async move |count| {
        let deployment = Deployment::start(backend)?;
        let store = deployment.open().await?;
        Ok(watchers(&store, &store, count).await?.keeping(deployment))
    };
    let reconciling = async move |count| {
        Ok(Side::figure(async move || {
            let deployment = Deployment::start(backend)?;
            reconcile(deployment.open().await?.cluster(), count).await
        }))
    };
    let short_lived = "three keys written and expired in each";
    vec![
        on_keys("get", "get, c64", get::<64>),
        on_keys("put", "overwrite, c64", put::<64>).round(SPANS_CHECKPOINTS),
        on_keys("list", "list 100", list),
        on_filled("open", "open and get", open_and_get),
        on_filled("bytes", "storage per entry, with history", bytes_per_entry)
            .unit(Unit::Bytes)
            .rounds(1),
        case.row("scopes", short_lived, "scopes", sizes.scopes, scopes)
            .rounds(1),
        case.row("watchers", "put and its event", "watchers", 1000, watching),
        case.row(
            "reconcile",
            "reconcile",
            "entries",
            sizes.reconciled,
            reconciling,
        )
        .rounds(1),
        p99_under_limit(
            case.id("expiry-p99"),
            format!("p99 of a get while {} keys expire", short(sizes.expiring)),
            async move || gets_during_mass_expiry(backend, sizes.expiring).await,
        )
        .rounds(1),
    ]
}

/// Names one backend's rows, with their sizes.
#[derive(Clone, Copy)]
struct Case(BackendKind);

impl Case {
    fn id(self, name: &str) -> String {
        format!("growth-{}-{name}", self.0)
    }

    fn row(
        self,
        name: &str,
        work: &str,
        things: &str,
        size: u64,
        side: impl AsyncFn(u64) -> Result<Side> + 'static,
    ) -> Row {
        let work = format!("{} {things}: {work}", short(size));
        let peer = format!("{} {things}", short(size / 10));
        tenfold(self.id(name), work, peer, size, side)
    }
}

fn short(count: u64) -> String {
    match count {
        _ if count.is_multiple_of(1_000_000) => format!("{}M", count / 1_000_000),
        _ if count.is_multiple_of(1000) => format!("{}k", count / 1000),
        _ => count.to_string(),
    }
}

/// Filling a large store takes longer than measuring it, so a backend's rows share theirs.
struct Shelf {
    backend: BackendKind,
    filled: RefCell<HashMap<u64, Rc<Filled>>>,
}

struct Filled {
    deployment: Deployment,
    keys: Keys,
    /// As it was before any row wrote to the store.
    bytes_per_entry: f64,
}

impl Shelf {
    async fn filled(&self, count: u64) -> Result<Rc<Filled>> {
        if let Some(filled) = self.filled.borrow().get(&count) {
            return Ok(filled.clone());
        }
        let (deployment, keys) = (Deployment::start(self.backend)?, Keys::new(count));
        let store = deployment.open().await?;
        let empty = deployment.stored_bytes(&store).await?;
        keys.fill(&store.cluster()).await?;
        let filled = Rc::new(Filled {
            bytes_per_entry: (deployment.stored_bytes(&store).await? - empty) / count as f64,
            deployment,
            keys,
        });
        self.filled.borrow_mut().insert(count, filled.clone());
        Ok(filled)
    }
}

fn open_and_get(filled: Rc<Filled>) -> Side {
    Side::operations(1, async move |number| {
        let scoped = filled.deployment.open().await?.cluster();
        let found = scoped.get(filled.keys.pick(number)).await?;
        found.map(drop).context("a key is missing")
    })
}

fn bytes_per_entry(filled: Rc<Filled>) -> Side {
    Side::figure(async move || Ok(filled.bytes_per_entry))
}

/// A new store whose keys all have one deadline, which has not passed.
struct Doomed {
    store: Store,
    due: Instant,
    expiries: Watch,
    _deployment: Deployment,
}

impl Doomed {
    /// Also gives how long the writes took.
    async fn write(
        backend: BackendKind,
        count: u64,
        write: impl AsyncFn(&Store, u64, Timestamp) -> Result<()>,
    ) -> Result<(Self, Duration)> {
        let attempt = async |count, allowed| {
            let deployment = Deployment::start(backend)?;
            let store = deployment.open().await?;
            let expiries = store
                .watch(Filter::all().kinds([EventKind::Expired]))
                .await?;
            let started = Instant::now();
            let deadline = store.info().await?.now.saturating_add(allowed);
            let due = Instant::now() + allowed;
            in_watched_bursts(&store, count, async |it| write(&store, it, deadline).await).await?;
            let doomed = Self {
                store,
                due,
                expiries,
                _deployment: deployment,
            };
            Ok((doomed, started.elapsed()))
        };
        before_their_deadline(count, attempt).await
    }

    async fn wait(&self) {
        sleep(self.due.saturating_duration_since(Instant::now())).await;
    }

    async fn hear_expiries(&mut self, count: u64) -> Result<()> {
        for heard in 0..count {
            let next = timeout(Duration::from_secs(30), self.expiries.recv()).await;
            next.with_context(|| format!("only {heard} of {count} expiries were reported"))??;
        }
        Ok(())
    }
}

/// Lets the store's watches catch up after each burst, since one that falls behind by more than the
/// history lags.
async fn in_watched_bursts(
    store: &Store,
    count: u64,
    write: impl AsyncFn(u64) -> Result<()>,
) -> Result<()> {
    const BURST: u64 = 20_000;
    let mut marks = store.watch(Filter::all().key("mark")).await?;
    for start in (0..count).step_by(BURST as usize) {
        in_bulk(start..count.min(start + BURST), &write).await?;
        store.cluster().put("mark", VALUE).await?;
        marks.recv().await?;
    }
    Ok(())
}

/// Scopes a second, not counting the wait for their common deadline.
async fn scopes(backend: BackendKind, count: u64) -> Result<f64> {
    let doomed = Doomed::write(backend, count, async |store, id, deadline| {
        let run = store.scope(Scope::execution(id.to_string())?);
        for key in ["input", "cursor", "result"] {
            run.put(key, VALUE).expires_at(deadline).await?;
        }
        Ok(())
    });
    let (mut doomed, writing) = doomed.await?;
    doomed.wait().await;
    doomed.hear_expiries(3 * count).await?;
    let busy = writing + doomed.due.elapsed();
    Ok(count as f64 / busy.as_secs_f64())
}

/// One task reads the expiring keys until a watch, on the same thread, has heard of them all.
async fn gets_during_mass_expiry(backend: BackendKind, count: u64) -> Result<f64> {
    let keys = Keys::new(count);
    let doomed = Doomed::write(backend, count, async |store, number, deadline| {
        let scoped = store.cluster();
        let put = scoped.put(keys.pick(number), VALUE);
        Ok(put.expires_at(deadline).await.map(drop)?)
    });
    let (mut doomed, _) = doomed.await?;
    doomed.wait().await;

    let (scoped, mut latencies) = (doomed.store.cluster(), Vec::new());
    let mut read = async || loop {
        // In another order than they were written in, and so are swept in.
        let (wanted, started) = (key(latencies.len() as u64 % count), Instant::now());
        ensure!(scoped.get(&wanted).await?.is_none(), "a key did not expire");
        latencies.push(started.elapsed().as_secs_f64());
    };
    tokio::select! {
        heard = doomed.hear_expiries(count) => heard?,
        failed = read() => return failed,
    }
    Ok(quantile(&latencies, 0.99))
}
