//! A durable [`kv_core::Store`] in one SQLite file, which the processes of one machine can share.
//! It needs no server.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! let store = kv_sqlite::open("sqlite:state.db").await?;
//! store.cluster().put("greeting", "hello").await?;
//! drop(store);
//!
//! let reopened = kv_sqlite::open("sqlite:state.db").await?;
//! assert_eq!(reopened.cluster().get("greeting").await?.unwrap().value(), "hello");
//! # Ok(()) }
//! ```
//!
//! An acknowledged write survives the death of any process and, unless you choose
//! [`Synchronous::Normal`], a power loss. Concurrent writes on one handle share a commit, so open
//! a store once and clone it. Dropping the last clone waits for the file to close.

mod backend;
mod batch;
mod bucket_row;
mod builder;
mod chunk;
mod clock;
mod column;
mod companions;
mod entries;
mod failure;
mod file;
mod flusher;
mod history;
mod ledger;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod locks;
mod log;
mod mounts;
mod opening;
mod pace;
mod reads;
mod room;
mod schema;
mod session;
mod shared;
mod shrink;
mod synchronous;
mod trim;
mod url;
mod worker;

pub use builder::Builder;
pub use mounts::is_on_network;
/// The driver, in the version that [`Builder::from_connection`] takes.
pub use rusqlite;
pub use synchronous::Synchronous;

/// Opens the default bucket at `sqlite:PATH`, creating the file if it is missing. [`Builder`] takes
/// settings.
pub async fn open(url: impl AsRef<str>) -> kv_core::Result<kv_core::Store> {
    Builder::new(url).open().await
}
