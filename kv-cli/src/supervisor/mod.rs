//! Runs a command so that none of its processes outlives a lock.
//!
//! ```text
//! kv lock run        the wrapper: holds the lock, and stands for the command towards its caller
//! └─ guardian        hears each new deadline, and ends the tree below it in time
//!    └─ command      leads a process group of its own
//! ```
//!
//! The guardian is a process of its own so that it still acts when the wrapper is killed or
//! stopped. Both adopt orphans, so whichever of them survives has the whole tree below it.

mod channel;
pub(crate) mod guardian;
mod job;
mod reach;
mod terminal;
mod tether;
mod tree;

pub(crate) use job::{Ending, Job};
pub(crate) use reach::require_within_reach;
