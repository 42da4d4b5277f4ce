//! What is particular to NATS, against real servers.

mod compaction;
mod connecting;
mod conversion;
mod copies;
mod crashes;
mod damage;
mod fixture;
mod foreign;
mod format_1;
mod growth;
mod interop;
mod limits;
mod listing;
mod losses;
mod old_server;
mod permissions;
mod refusals;
mod replicas;
mod resending;
mod setup;
mod stock_tools;
mod stragglers;
mod streams;
mod transactions;
mod two_leaders;
mod watching;
