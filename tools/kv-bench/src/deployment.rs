//! Somewhere to open a store of each backend.

use anyhow::{Context, Result};
pub use kv_connect::BackendKind;
use kv_core::Store;
use kv_testbed::{Nats, Redis};
use tempfile::TempDir;

/// A server that leaves the disk alone, so that a row times the software.
pub(crate) fn unsynced_redis() -> Result<Redis> {
    Redis::builder().stock().start()
}

pub(crate) fn unsynced_url(server: &Redis) -> String {
    format!("{}?durability=none", server.url())
}

pub(crate) async fn open_unsynced(server: &Redis) -> Result<Store> {
    Ok(kv_connect::open(unsynced_url(server)).await?)
}

/// A fresh place for a store. Dropping it stops its server and removes its files.
#[derive(Debug)]
pub enum Deployment {
    /// This process.
    Memory,
    /// A folder for the file.
    Sqlite(TempDir),
    /// One server.
    Redis(Box<Redis>),
    /// One server.
    Nats(Box<Nats>),
}

impl Deployment {
    /// The backends that keep their data outside this process.
    pub const DURABLE: [BackendKind; 3] =
        [BackendKind::Sqlite, BackendKind::Redis, BackendKind::Nats];

    /// Starts whatever the backend needs.
    pub fn start(backend: BackendKind) -> Result<Self> {
        Ok(match backend {
            BackendKind::Memory => Self::Memory,
            BackendKind::Sqlite => Self::Sqlite(tempfile::tempdir()?),
            BackendKind::Redis => Self::Redis(unsynced_redis()?.into()),
            BackendKind::Nats => Self::Nats(Nats::start()?.into()),
            _ => anyhow::bail!("the benchmarks cannot start {backend}"),
        })
    }

    /// Opens a handle that syncs nothing, as the peers do not.
    pub async fn open(&self) -> Result<Store> {
        let url = match self {
            Self::Memory => "memory:".to_owned(),
            Self::Sqlite(folder) => {
                let path = folder.path().join("store.db");
                format!("sqlite:{}?synchronous=normal", path.display())
            }
            Self::Redis(server) => unsynced_url(server),
            Self::Nats(server) => server.url(),
        };
        Ok(kv_connect::open(url).await?)
    }

    /// The size of SQLite's file, of Redis's memory or of NATS's stream.
    pub async fn stored_bytes(&self, store: &Store) -> Result<f64> {
        let detail = async |name| anyhow::Ok(store.info().await?.details.remove(name));
        let bytes = match self {
            Self::Memory => None,
            Self::Sqlite(_) => detail("file_bytes").await?,
            Self::Nats(_) => detail("bytes").await?,
            Self::Redis(server) => {
                let memory = server.command(&["INFO", "memory"])?;
                memory.field("used_memory").map(str::to_owned)
            }
        };
        Ok(bytes.context("the backend gives no size")?.parse()?)
    }
}
