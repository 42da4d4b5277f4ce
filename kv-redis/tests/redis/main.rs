//! What is particular to Redis, against real servers.

mod batching;
mod cluster;
mod connecting;
mod counters;
mod damage;
mod fixture;
mod history;
mod recovery;
mod refusals;
mod resending;
mod sentinel;
mod setup;
mod watching;
