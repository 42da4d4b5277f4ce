//! Tests of the built `kv` program, run as a user would, on files and real servers.

mod flows;
mod harness;
mod keys;
mod lock_run;
mod locks;
mod manual;
mod sync;
mod terminal;
mod transfer;
mod usage;
mod watch;
