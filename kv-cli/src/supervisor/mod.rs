//! Runs a command so that none of its processes outlives a lock.
//!
//! ```text
//! kv lock run ─┬─ guardian   hears each new deadline on a pipe, and ends the command's process
//!              │             group when the last one nears or the pipe closes
//!              └─ gate       leads that group; stays stopped until the guardian knows of it and
//!                            the terminal is lent, and then becomes the command
//! ```
//!
//! The guardian is a process of its own so that it still acts when this one is killed or stopped.

mod gate;
mod group;
mod guardian;
mod job;
mod role;
mod terminal;

pub(crate) use job::{Ending, Job};
pub(crate) use role::Role;
