//! Locks, semaphores, elections and rate limits that behave the same on every [`kv_core`] store.
//!
//! ```
//! use kv_lock::Lock;
//!
//! # #[tokio::main] async fn main() -> kv_core::Result<()> {
//! let store = kv_memory::open();
//! let export = Lock::new(&store, "nightly-export")?;
//!
//! // Waits its turn, renews while the work runs, and releases whatever comes of it.
//! let rival = export.run(async |token| {
//!     println!("exporting with fencing token {token}");
//!     export.try_acquire().await
//! });
//! assert!(rival.await??.is_none());
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Hold a lock while this process works | [`Lock::run`], or [`Lock::acquire`], which gives a [`Guard`] |
//! | Hold one across processes | [`Lock::check`], which gives a [`Lease`] |
//! | Admit several holders | [`Lock::limit`] |
//! | Choose a leader, and follow who it is | [`Election`] |
//! | Keep a paused holder from writing | [`Fenced`] |
//! | Admit so many calls in a window | [`RateLimit`] |
//! | Look and repair | [`Lock::status`], [`list`], [`list_all`], [`Lock::force_release`] |
//!
//! Everything here needs a Tokio runtime with its timer on.

mod breaking;
mod election;
mod fence;
mod grant;
mod lock;
mod meter;
mod name;
mod queue;
mod rate_limit;
mod record;
mod status;

pub use election::{Election, Leader, Leadership, Observer};
pub use fence::{Fenced, Fencing, reset_stamp};
pub use grant::check::{Check, Idle, RunMode};
pub use grant::guard::Guard;
pub use grant::lease::{Lease, Release, Renewal};
pub use grant::monitor::{Loss, Monitor};
pub use grant::token::Token;
pub use kv_core::backend::Cause;
pub use lock::{DEFAULT_TTL, Lock, MAX_LIMIT, MAX_TICKET_TTL};
pub use name::{DEFAULT_NAMESPACE, LockName, MAX_ID_BYTES, MAX_NAMESPACE_BYTES, is_lock_scope};
pub use rate_limit::{Admission, RateLimit};
pub use status::{Holder, Status, list, list_all};
