//! What is particular to NATS, against real servers.

mod compaction;
mod connecting;
mod copies;
mod crashes;
mod damage;
mod fixture;
mod foreign;
mod interop;
mod listing;
mod losses;
mod old_server;
mod permissions;
mod refusals;
mod replicas;
mod resending;
mod setup;
mod streams;
mod two_leaders;
mod watching;
