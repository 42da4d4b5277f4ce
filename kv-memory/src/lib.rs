//! A [`Store`] in this process's memory, with the whole contract: scopes, TTLs, counters,
//! transactions, resumable events and reconcile.
//!
//! ```
//! use kv_core::Scope;
//! use std::time::Duration;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> kv_core::Result<()> {
//! let store = kv_memory::open();
//! let run = store.scope(Scope::execution("4711")?);
//! run.put("cursor", "page-3").ttl(Duration::from_secs(60)).await?;
//! assert!(run.get("cursor").await?.is_some());
//!
//! // Under `#[tokio::test(start_paused = true)]` this minute takes no time.
//! tokio::time::sleep(Duration::from_secs(60)).await;
//! assert!(run.get("cursor").await?.is_none());
//! # Ok(()) }
//! ```
//!
//! Each [`open`] makes a new, empty store. Clone the handle to share it.

mod address;
mod backend;
mod bucket;
mod builder;
mod clock;
mod history;
mod ledger;
mod overwrite;
mod record;
mod table;

pub use builder::Builder;
use kv_core::Store;

/// Opens a new, empty store with the default settings.
pub fn open() -> Store {
    Builder::new().open()
}
