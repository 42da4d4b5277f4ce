//! What is stored, byte by byte. `lua/layout.lua` holds the same for the scripts.

mod entry;
mod fields;
mod keys;
mod lineage;
mod record;
mod state;
mod stream;

pub(crate) use entry::LogEntry;
pub(crate) use fields::{Fields, strings};
pub(crate) use keys::{Keys, address, shard_of};
pub(crate) use lineage::Lineage;
pub(crate) use record::Record;
pub(crate) use state::{STATE_FIELD, State, VERSION};
pub(crate) use stream::StreamEntry;

use kv_core::{Error, ErrorKind};

/// The error for stored bytes that this crate cannot have written.
pub(crate) fn damaged(what: impl std::fmt::Display) -> Error {
    let message = format!("{what} is damaged, or was written by another program");
    Error::new(ErrorKind::Corrupt, message)
}

#[cfg(test)]
mod tests;
