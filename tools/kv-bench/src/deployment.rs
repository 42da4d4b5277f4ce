//! Somewhere to open a store of each backend.

use anyhow::{Context, Result, bail};
pub use kv_connect::BackendKind;
use kv_core::Store;
use kv_testbed::{Nats, Redis};
use tempfile::TempDir;

/// Every backend that needs no other behind it.
pub const BACKENDS: [BackendKind; 4] = [
    BackendKind::Memory,
    BackendKind::Sqlite,
    BackendKind::Redis,
    BackendKind::Nats,
];

/// Whether a write waits for the disk, on both sides of a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Disk {
    /// It does, as by default. NATS keeps its own default either way.
    Synced,
    /// It does not, so that the row times the software.
    Unsynced,
}

impl Disk {
    /// The testbed's own durable servers keep their files in memory, where a sync costs nothing.
    pub(crate) fn redis(self) -> Result<Redis> {
        let stock = Redis::builder().stock();
        match self {
            Self::Synced => stock.config("appendonly yes\nappendfsync always").start(),
            Self::Unsynced => stock.start(),
        }
    }

    pub(crate) fn redis_url(self, server: &Redis) -> String {
        match self {
            Self::Synced => server.url(),
            Self::Unsynced => format!("{}?durability=none", server.url()),
        }
    }
}

/// A fresh place for a store. Dropping it stops its server and removes its files.
#[derive(Debug)]
pub struct Deployment {
    url: String,
    place: Place,
}

#[derive(Debug)]
enum Place {
    Memory(Store),
    Sqlite { _folder: TempDir },
    Redis(Box<Redis>),
    Nats { _server: Box<Nats> },
}

impl Deployment {
    /// Starts whatever the backend needs.
    pub fn start(backend: BackendKind, disk: Disk) -> Result<Self> {
        let (url, place) = match backend {
            BackendKind::Memory => (String::new(), Place::Memory(kv_memory::open())),
            BackendKind::Sqlite => {
                let _folder = tempfile::tempdir()?;
                let mut url = format!("sqlite:{}/store.db", _folder.path().display());
                if disk == Disk::Unsynced {
                    url += "?synchronous=normal";
                }
                (url, Place::Sqlite { _folder })
            }
            BackendKind::Redis => {
                let server = disk.redis()?;
                (disk.redis_url(&server), Place::Redis(server.into()))
            }
            BackendKind::Nats => {
                let _server = Box::new(Nats::start()?);
                (_server.url(), Place::Nats { _server })
            }
            _ => bail!("the benchmarks cannot start {backend}"),
        };
        Ok(Self { url, place })
    }

    /// Opens a handle.
    pub async fn open(&self) -> Result<Store> {
        match &self.place {
            Place::Memory(store) => Ok(store.clone()),
            _ => Ok(kv_connect::open(&self.url).await?),
        }
    }

    /// The size of memory's entries, of SQLite's file, of Redis's memory or of NATS's stream of scopes.
    pub async fn stored_bytes(&self, store: &Store) -> Result<f64> {
        let detail = async |name| anyhow::Ok(store.info().await?.details.remove(name));
        let bytes = match &self.place {
            Place::Memory(_) => detail("bytes").await?,
            // The stream does not exist before its first write.
            Place::Nats { .. } => detail("scopes_bytes").await?.or(Some("0".to_owned())),
            Place::Sqlite { .. } => detail("file_bytes").await?,
            Place::Redis(server) => {
                let memory = server.command(&["INFO", "memory"])?;
                memory.field("used_memory").map(str::to_owned)
            }
        };
        Ok(bytes.context("the backend gives no size")?.parse()?)
    }
}
