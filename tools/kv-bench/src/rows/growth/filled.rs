//! Large stores. Filling one takes longer than measuring it, so a backend's rows share theirs.

use crate::data::{Data, run_in};
use crate::deployment::{BackendKind, Deployment, Disk};
use crate::harness::{Side, operations};
use crate::rows::workloads::{Work, expect_found};
use anyhow::Result;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

pub(super) struct Shelf {
    backend: BackendKind,
    filled: RefCell<HashMap<u64, Arc<Filled>>>,
}

pub(super) struct Filled {
    deployment: Deployment,
    data: Data,
    /// With the history, as it was before any row wrote to the store.
    pub(super) bytes_per_entry: f64,
}

impl Shelf {
    pub(super) fn new(backend: BackendKind) -> Self {
        let filled = RefCell::default();
        Self { backend, filled }
    }

    pub(super) async fn filled(&self, count: u64) -> Result<Arc<Filled>> {
        if let Some(filled) = self.filled.borrow().get(&count) {
            return Ok(filled.clone());
        }
        let deployment = Deployment::start(self.backend, Disk::Unsynced)?;
        let (store, data) = (deployment.open().await?, Data::new(count));
        let empty = deployment.stored_bytes(&store).await?;
        data.fill(&store).await?;
        let filled = Arc::new(Filled {
            bytes_per_entry: (deployment.stored_bytes(&store).await? - empty) / count as f64,
            deployment,
            data,
        });
        self.filled.borrow_mut().insert(count, filled.clone());
        Ok(filled)
    }
}

impl Filled {
    pub(super) async fn side(&self, work: Work) -> Result<Side> {
        let run = run_in(&self.deployment.open().await?)?;
        Ok(work(run, self.data.clone()))
    }
}

pub(super) fn open_and_get(filled: Arc<Filled>) -> Side {
    operations!(1, async move |number| {
        let run = run_in(&filled.deployment.open().await?)?;
        expect_found(&run.get(filled.data.key(number)).await?)
    })
}
