//! Tests of the built `kv` program, run as a user would, on files and real servers.

mod flows;
mod harness;
mod keys;
mod lock_outages;
mod lock_run;
mod lock_signals;
mod lock_tree;
mod locks;
mod manual;
mod operating;
mod options;
mod pull;
mod restore;
mod serve;
mod sqlite;
mod sync;
mod terminal;
mod transfer;
mod txn;
mod usage;
mod watch;
