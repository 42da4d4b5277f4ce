//! Shared state for workflows and workers: scopes, TTLs, counters, transactions, resumable
//! events and reconcile, with one behaviour on every backend.
//!
//! A backend crate opens a [`Store`]. [`Store::scope`] gives a [`ScopedStore`], which reads and
//! writes keys. Every request is a future with setters, and does nothing until it is awaited.
//!
//! ```
//! use kv_core::{Conditional, Scope};
//! use std::time::Duration;
//!
//! # #[tokio::main] async fn main() -> kv_core::Result<()> {
//! let store = kv_memory::open();
//! let run = store.scope(Scope::execution("4711")?);
//!
//! let revision = run.put("cursor", "page-3").ttl(Duration::from_secs(60)).await?;
//! assert_eq!(run.increment("seen").await?, 1);
//!
//! // A failed condition is a result, and carries the entry that was in the way.
//! assert!(run.put("cursor", "page-4").if_revision(revision).await?.is_applied());
//! match run.put("cursor", "page-1").if_absent().await? {
//!     Conditional::Rejected(Some(current)) => assert_eq!(current.value(), "page-4"),
//!     other => panic!("the key exists, yet got {other:?}"),
//! }
//! # Ok(()) }
//! ```
//!
//! To write a backend of your own, start at [`backend`].

pub mod backend;
pub mod limits;
pub mod request;

mod bucket;
mod connection;
mod cursor;
mod entry;
mod error;
mod event;
mod filter;
mod info;
mod json;
mod listing;
mod meter;
mod options;
mod reconcile;
mod replay;
mod scope;
mod scope_set;
mod scoped_store;
mod serde_text;
mod store;
mod time;
mod transacted;
mod update;
mod value;
mod wait;
mod watch;

pub use bucket::Bucket;
pub use connection::{Connection, ConnectionState};
pub use cursor::{Cursor, StoreId};
pub use entry::{Conditional, Entry, Item, KeyInfo, Revision};
pub use error::{Error, ErrorKind, Result, quote};
pub use event::{Event, EventKind, OldValue};
pub use filter::Filter;
pub use info::{Info, Maintenance, Reclaimed};
pub use json::Typed;
pub use listing::Listing;
pub use options::{Access, HistoryLimits, Options};
pub use reconcile::{Reconcile, ReconcileError, Reconciled};
pub use scope::{Scope, ScopeKind};
pub use scope_set::ScopeSet;
pub use scoped_store::ScopedStore;
pub use store::Store;
pub use time::{Timestamp, Ttl, parse_duration};
pub use transacted::{Applied, Rejected, Transacted, Written};
pub use value::{IntoValue, Value};
pub use watch::{Update, Updates, Watch};
