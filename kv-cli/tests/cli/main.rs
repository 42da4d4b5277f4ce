//! Tests of the built `kv` program, run as a user would, on files and real servers.

mod harness;
mod keys;
mod locks;
mod lock_run;
mod manual;
mod flows;
mod sync;
mod terminal;
mod transfer;
mod usage;
mod watch;
