//! What is particular to Redis, against real servers.

mod batching;
mod cluster;
mod connecting;
mod costs;
mod counters;
mod damage;
mod disruptions;
mod fixture;
mod history;
mod operating;
mod recovery;
mod refusals;
mod replication;
mod resending;
mod routing;
mod sentinel;
mod setup;
mod tls;
mod vetting;
mod watching;
