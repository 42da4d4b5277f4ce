//! Somewhere to open a store of each backend.

use anyhow::Result;
use kv_core::Store;
use kv_testbed::{Nats, Redis};
use tempfile::TempDir;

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
    pub const DURABLE: [&str; 3] = ["sqlite", "redis", "nats"];

    /// Starts the backend with this name.
    pub fn start(backend: &str) -> Result<Self> {
        Ok(match backend {
            "memory" => Self::Memory,
            "sqlite" => Self::Sqlite(tempfile::tempdir()?),
            "redis" => Self::Redis(Redis::start()?.into()),
            "nats" => Self::Nats(Nats::start()?.into()),
            _ => anyhow::bail!("no backend is called {backend:?}"),
        })
    }

    /// Opens a handle with the default settings.
    pub async fn open(&self) -> Result<Store> {
        let url = match self {
            Self::Memory => "memory:".to_owned(),
            Self::Sqlite(folder) => format!("sqlite:{}", folder.path().join("store.db").display()),
            Self::Redis(server) => server.url(),
            Self::Nats(server) => server.url(),
        };
        Ok(kv_connect::open(url).await?)
    }
}
