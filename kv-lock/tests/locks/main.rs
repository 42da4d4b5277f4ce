//! kv-lock on the memory store, mostly on a paused clock and behind a faulty link, which lets a
//! test name the very millisecond and request at which something goes wrong. kv-conformance checks
//! the same rules on every backend.

mod api;
mod cancellation;
mod election;
mod examples;
mod formats;
mod guard;
mod hand_over;
mod hold;
mod link;
mod lost_replies;
#[cfg(feature = "metrics")]
mod meter;
mod mishaps;
mod queue;
mod rate_limit;
mod recovery;
mod run;
mod semaphore;
mod simulation;
mod steps;
