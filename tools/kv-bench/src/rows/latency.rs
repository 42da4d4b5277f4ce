//! How long one request takes on each backend that has a disk, with its defaults.

use super::workloads::{Work, get, on_new_store, put, watchers};
use crate::data::Data;
use crate::deployment::{BACKENDS, Deployment, Disk};
use crate::harness::{Row, Sides};

const KEYS: u64 = 10_000;

pub(super) fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for &backend in &BACKENDS[1..] {
        let id = |name| format!("p99-{backend}-{name}");
        for (name, work) in [("get", get::<1> as Work), ("put", put::<1>)] {
            rows.push(Row::latency(id(name), name, async move || {
                let side = on_new_store(backend, Disk::Synced, Data::new(KEYS), work).await?;
                Ok(Sides::tail_and_median(side))
            }));
        }
        let event = "put, until its event reaches another handle";
        rows.push(Row::latency(id("event"), event, async move || {
            let deployment = Deployment::start(backend, Disk::Synced)?;
            let side = watchers(&deployment.open().await?, &deployment.open().await?, 1).await?;
            Ok(Sides::tail_and_median(side).keeping(deployment))
        }));
    }
    rows
}
