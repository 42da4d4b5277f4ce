//! What is particular to SQLite. The contract itself is checked by the conformance suite.

mod child;
mod damage;
mod files;
mod fixture;
mod housekeeping;
mod locking;
mod processes;
mod scratch;
