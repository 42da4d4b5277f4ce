//! Every backend at ten times the size.

mod expiry;
mod filled;
mod single;

use super::memory::{bytes_per_entry, filled_for_an_hour};
use super::nats::driver_gets;
use super::sqlite::SPANS_CHECKPOINTS;
use super::workloads::{Work, get, list, put, watchers};
use crate::data::Data;
use crate::deployment::{BACKENDS, BackendKind, Deployment, Disk};
use crate::harness::{Row, Side, Sides, Unit};
use anyhow::Result;
use filled::{Shelf, open_and_get};
use kv_core::Store;
use std::rc::Rc;
use tokio::sync::OnceCell;

/// How far the cases go.
#[derive(Debug, Clone, Copy)]
pub enum Scale {
    /// A twentieth of the full size, which takes seconds.
    Quick,
    /// A million keys, scopes and expiries, which takes minutes.
    Full,
}

pub(super) fn rows(scale: Scale) -> Vec<Row> {
    let cases = BACKENDS.map(|backend| Cases { backend, scale });
    let rows = cases.map(|it| [it.on_keys(), it.on_expiry(), it.on_crowds()].concat());
    rows.concat()
}

/// One backend's rows.
#[derive(Clone, Copy)]
struct Cases {
    backend: BackendKind,
    scale: Scale,
}

impl Cases {
    fn on_keys(self) -> Vec<Row> {
        let (shelf, keys) = (Rc::new(Shelf::new(self.backend)), (1_000_000, "keys"));
        let on_filled = |name, work, side: Work| {
            let shelf = shelf.clone();
            self.tenfold(name, work, keys, async move |count| {
                shelf.filled(count).await?.side(side).await
            })
        };
        let mut rows = vec![
            on_filled("get", "get, c64", get::<64>),
            on_filled("put", "overwrite, c64", put::<64>).round(SPANS_CHECKPOINTS),
            on_filled("list", "list 100", list),
        ];
        if self.backend == BackendKind::Nats {
            rows.push(self.tenfold("driver-get", "async-nats kv.get, c64", keys, driver_gets));
        }
        let storage = if self.backend == BackendKind::Memory {
            self.tenfold("bytes", "memory per entry", keys, async |count| {
                Ok(bytes_per_entry(
                    move || Data::new(count),
                    filled_for_an_hour,
                ))
            })
        } else {
            let opened = shelf.clone();
            rows.push(
                self.tenfold("open", "open and get", keys, async move |count| {
                    Ok(open_and_get(opened.filled(count).await?))
                }),
            );
            self.tenfold("bytes", "storage per entry", keys, async move |count| {
                Ok(Side::fixed(shelf.filled(count).await?.bytes_per_entry))
            })
        };
        rows.push(storage.unit(Unit::Bytes).rounds(1));
        rows
    }

    fn on_expiry(self) -> Vec<Row> {
        let (backend, count) = (self.backend, self.sized(1_000_000));
        // The run at the larger size serves two rows.
        let largest = Rc::new(OnceCell::new());
        let scopes = async move |size| match size == count {
            true => (largest
                .get_or_try_init(|| expiry::scopes(backend, size))
                .await)
                .copied(),
            false => expiry::scopes(backend, size).await,
        };
        let (again, work) = (scopes.clone(), "three keys written and expired in each");
        let rate = self.tenfold("scopes", work, (1_000_000, "scopes"), async move |size| {
            Ok(Side::fixed(scopes(size).await?.per_second))
        });
        let work = format!("{} scopes: storage once all have expired", short(count));
        let left = Row::new(self.id("scopes-left"), work, "before", async move || {
            let run = again(count).await?;
            let left = Side::fixed(run.bytes_left);
            Ok(Sides::new(left, Side::fixed(run.bytes_before)))
        });
        let work = format!("p99 of a get while {} keys expire at once", short(count));
        let gets = Row::new(self.id("expiry-p99"), work, "a limit", async move || {
            let p99 = Side::fixed(expiry::p99_of_gets(backend, count).await?);
            Ok(Sides::new(p99, Side::fixed(0.005)))
        });
        // In memory nothing may be left, which is checked and gives no ratio.
        let left = (backend != BackendKind::Memory).then(|| left.unit(Unit::Bytes));
        let rows = [Some(rate), left, Some(gets.unit(Unit::Seconds))];
        let rows = rows.into_iter().flatten();
        rows.map(|row| row.growth(backend).rounds(1)).collect()
    }

    fn on_crowds(self) -> Vec<Row> {
        let watching = async move |count| {
            let deployment = Deployment::start(self.backend, Disk::Unsynced)?;
            let store = deployment.open().await?;
            Ok(watchers(&store, &store, count).await?.keeping(deployment))
        };
        let burst = "written under a live watch";
        vec![
            self.tenfold(
                "watchers",
                "put and its event",
                (1000, "watchers"),
                watching,
            ),
            self.once("burst", burst, (400_000, "new keys"), single::burst),
            self.once(
                "reconcile",
                "reconcile",
                (100_000, "entries"),
                single::reconcile,
            ),
            self.once(
                "semaphore",
                "fill a semaphore",
                (10_000, "holders"),
                single::semaphore,
            ),
            (self.once("waiters", "hand-over", (200, "waiters"), single::hand_over))
                .unit(Unit::Seconds),
        ]
    }

    /// A row that measures one run on a new store at each size.
    fn once(
        self,
        name: &str,
        work: &str,
        size: (u64, &str),
        measure: impl AsyncFn(Store, u64) -> Result<f64> + 'static,
    ) -> Row {
        let row = self.tenfold(name, work, size, async move |count| {
            let deployment = Deployment::start(self.backend, Disk::Unsynced)?;
            Ok(Side::fixed(measure(deployment.open().await?, count).await?))
        });
        row.rounds(1)
    }

    /// A row that compares `side` at this size with itself at a tenth of it.
    fn tenfold(
        self,
        name: &str,
        work: &str,
        (size, things): (u64, &str),
        side: impl AsyncFn(u64) -> Result<Side> + 'static,
    ) -> Row {
        let size = self.sized(size);
        let work = format!("{} {things}: {work}", short(size));
        let peer = format!("{} {things}", short(size / 10));
        let set_up = async move || Ok(Sides::new(side(size).await?, side(size / 10).await?));
        let row = Row::new(self.id(name), work, peer, set_up);
        row.growth(self.backend).rounds(3)
    }

    fn sized(self, full: u64) -> u64 {
        match self.scale {
            Scale::Quick => full / 20,
            Scale::Full => full,
        }
    }

    fn id(self, name: &str) -> String {
        format!("growth-{}-{name}", self.backend)
    }
}

fn short(count: u64) -> String {
    match count {
        _ if count.is_multiple_of(1_000_000) => format!("{}M", count / 1_000_000),
        _ if count.is_multiple_of(1000) => format!("{}k", count / 1000),
        _ => count.to_string(),
    }
}
