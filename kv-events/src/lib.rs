//! React to changes in a [`Store`](kv_core::Store), on any backend.
//!
//! | To | Use |
//! |---|---|
//! | Get matching events as a stream, or run a handler for each | [`Trigger`] |
//! | Carry on after a restart where the last process stopped | [`Trigger::checkpoint`] |
//! | See how far behind a checkpoint is, or move it | [`Checkpoint`] |
//! | Keep a copy of some keys in memory | [`Mirror`] |
//! | Get the current entries, and then every change to them | [`Follow`] |
//!
//! ```
//! use kv_core::{EventKind, Filter, Scope, ScopeKind};
//! use kv_events::Trigger;
//!
//! # #[tokio::main] async fn main() -> kv_core::Result<()> {
//! let store = kv_memory::open();
//! let orders = Filter::new(ScopeKind::Workflow).prefix("order.").kinds([EventKind::Added]);
//! let trigger = Trigger::new(&store, orders).checkpoint("mailer");
//! drop(trigger.subscribe().await?);
//!
//! // Nobody is listening now, but the checkpoint marks the place.
//! store.scope(Scope::workflow("shop")?).put("order.17", "2 lamps").await?;
//!
//! let mut events = trigger.subscribe().await?;
//! assert_eq!(events.recv().await?.key(), "order.17");
//! events.commit().await?;
//! # Ok(()) }
//! ```

mod checkpoint;
mod events;
mod follow;
mod handling;
mod mirror;
mod pacing;
mod snapshot;
mod trigger;

pub use checkpoint::{Checkpoint, CheckpointStatus, Lag};
pub use events::Events;
pub use follow::{Follow, Followed};
pub use handling::Recovery;
pub use mirror::{Mirror, View};
pub use trigger::Trigger;
