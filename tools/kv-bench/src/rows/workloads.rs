//! Our side of the rows: the same operations on any backend.

use crate::data::{Data, prefix};
use crate::deployment::{BackendKind, Deployment, Disk};
use crate::harness::{Row, Side, Sides, operations};
use anyhow::{Result, ensure};
use kv_core::{Scope, ScopedStore, Store};
use std::hint::black_box;
use std::time::Duration;
use tokio::sync::Mutex;

/// How many keys a store holds, unless a row says otherwise.
pub(super) const KEYS: u64 = 100_000;
pub(super) const HOUR: Duration = Duration::from_secs(3600);

/// What to do to a scope that holds this data.
pub(super) type Work = fn(ScopedStore, Data) -> Side;

/// Some work for criterion to do on every backend.
#[derive(Debug, Clone, Copy)]
pub struct Workload {
    /// Its name in reports.
    pub name: &'static str,
    work: Work,
}

/// Every workload.
pub const ALL: [Workload; 8] = [
    Workload::new("get-c1", get::<1>),
    Workload::new("get-c64", get::<64>),
    Workload::new("put-c1", put::<1>),
    Workload::new("put-c64", put::<64>),
    Workload::new("put-ttl-c64", put_with_ttl),
    Workload::new("transaction-c64", transaction),
    Workload::new("increment-hot-c64", |run, _| increment(vec![run])),
    Workload::new("list-100", list),
];

impl Workload {
    const fn new(name: &'static str, work: Work) -> Self {
        Self { name, work }
    }

    /// A row whose own side is this workload on a backend. It has no peer to speak of.
    pub fn on(self, backend: BackendKind) -> Row {
        Row::new(backend.to_string(), self.name, "", async move || {
            let ours = on_new_store(backend, Disk::Unsynced, Data::new(KEYS), self.work);
            Ok(Sides::new(ours.await?, Side::fixed(1.0)))
        })
    }
}

pub(super) async fn on_new_store(
    backend: BackendKind,
    disk: Disk,
    data: Data,
    work: Work,
) -> Result<Side> {
    let deployment = Deployment::start(backend, disk)?;
    let run = data.fill(&deployment.open().await?).await?;
    Ok(work(run, data).keeping(deployment))
}

pub(super) fn get<const TASKS: u64>(run: ScopedStore, data: Data) -> Side {
    operations!(TASKS, async move |number| {
        expect_found(&run.get(data.key(number)).await?)
    })
}

/// Uses what a get gave, without the copy that passing it by value would add to the figure.
#[inline(always)]
pub(super) fn expect_found<T>(found: &Option<T>) -> Result<()> {
    ensure!(black_box(found).is_some(), "a key is missing");
    Ok(())
}

pub(super) fn expect_hundred(listed: usize) -> Result<()> {
    ensure!(listed == 100, "{listed} keys were listed");
    Ok(())
}

pub(super) fn put<const TASKS: u64>(run: ScopedStore, data: Data) -> Side {
    operations!(TASKS, async move |number| {
        run.put(data.key(number), data.value(number)).await?;
        Ok(())
    })
}

fn put_with_ttl(run: ScopedStore, data: Data) -> Side {
    operations!(64, async move |number| {
        let put = run.put(data.key(number), data.value(number));
        put.ttl(HOUR).await?;
        Ok(())
    })
}

/// The key that a transaction checks to be absent, and the two that it writes. No two transactions
/// that run together share a key.
pub(super) fn transaction_keys(data: &Data, number: u64) -> (String, [&str; 2]) {
    let written = [2 * number, 2 * number + 1].map(|it| data.key(it));
    (format!("{}.off", written[0]), written)
}

pub(super) fn transaction(run: ScopedStore, data: Data) -> Side {
    operations!(64, async move |number| {
        let ((checked, [one, other]), value) =
            (transaction_keys(&data, number), data.value(number));
        let transaction = run.transaction().check_absent(checked);
        let done = transaction.put(one, value).put(other, value).await?;
        ensure!(done.is_applied(), "a transaction was rejected");
        Ok(())
    })
}

/// Increments one key from 64 tasks, through each of these handles in turn.
pub(super) fn increment(handles: Vec<ScopedStore>) -> Side {
    operations!(64, async move |number| {
        let run = &handles[number as usize % handles.len()];
        black_box(run.increment("counter").await?);
        Ok(())
    })
}

/// Lists the 100 keys under a prefix, with their values.
pub(super) fn list(run: ScopedStore, data: Data) -> Side {
    operations!(1, async move |number| {
        let listing = run.list(&prefix(number * 100 % data.count()));
        expect_hundred(listing.to_vec().await?.len())
    })
}

/// Puts a key in one of this many watched scopes, and waits for its event.
pub(super) async fn watchers(writer: &Store, watcher: &Store, count: u64) -> Result<Side> {
    let (mut watched, data) = (Vec::new(), Data::new(1));
    for number in 0..count {
        let scope = numbered_run(number)?;
        let (mut watch, run) = (watcher.watch(scope.clone()).await?, writer.scope(scope));
        // A key's first event can cost more, and a larger side would have more of them.
        run.put(data.key(0), data.value(0)).await?;
        watch.recv().await?;
        watched.push((Mutex::new(watch), run));
    }
    Ok(operations!(1, async move |number| {
        let (watch, run) = &watched[(number % count) as usize];
        let revision = run.put(data.key(0), data.value(number)).await?;
        let event = watch.lock().await.recv().await?;
        ensure!(event.revision() == revision, "another write's event came");
        Ok(())
    }))
}

/// One of many execution scopes. Their ids have a UUID's length, and come in no order.
pub(super) fn numbered_run(number: u64) -> Result<Scope> {
    let scattered = fastrand::Rng::with_seed(number).u32(..);
    Ok(Scope::execution(format!(
        "{scattered:08x}-3c1a-4e7b-9a52-{number:012x}"
    ))?)
}
