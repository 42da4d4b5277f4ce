//! How long one request takes on each durable backend, when it is the only one.

use super::growth::watchers;
use super::workloads::{get, put};
use crate::data::Keys;
use crate::deployment::{BackendKind, Deployment};
use crate::harness::{Row, Side, Sides};
use anyhow::Result;
use kv_core::{ScopedStore, Store};
use kv_sqlite::{Builder, Synchronous};

const KEYS: u64 = 10_000;

pub(super) fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for backend in Deployment::DURABLE {
        let id = |name| format!("p99-{backend}-{name}");
        for (name, side) in [("get", get::<1> as fn(_, _) -> _), ("put", put::<1>)] {
            rows.push(Row::latency(id(name), name, async move || {
                let deployment = Deployment::start(backend)?;
                let side = on_keys(deployment.open().await?, side).await?;
                Ok(Sides::tail_and_median(side).keeping(deployment))
            }));
        }
        let event = "put, until its event reaches another handle";
        rows.push(Row::latency(id("event"), event, async move || {
            let deployment = Deployment::start(backend)?;
            let side = watchers(&deployment.open().await?, &deployment.open().await?, 1).await?;
            Ok(Sides::tail_and_median(side).keeping(deployment))
        }));
        if backend == BackendKind::Sqlite {
            let work = "put, with `synchronous=full`";
            rows.push(Row::latency(id("put-full"), work, flushed_put));
        }
    }
    rows
}

async fn on_keys(store: Store, side: fn(ScopedStore, Keys) -> Side) -> Result<Side> {
    let (scoped, keys) = (store.cluster(), Keys::new(KEYS));
    keys.fill(&scoped).await?;
    Ok(side(scoped, keys))
}

async fn flushed_put() -> Result<Sides> {
    let folder = tempfile::tempdir()?;
    let store = Builder::from_path(folder.path().join("store.db")).synchronous(Synchronous::Full);
    let side = on_keys(store.open().await?, put::<1>).await?;
    Ok(Sides::tail_and_median(side).keeping(folder))
}
