//! `kv sync` and `kv pull`, which make a prefix and a directory equal, one in each direction.

mod plan;
mod pull;
mod report;
mod rules;
mod staging;
mod sync;
mod tree;

pub(super) use pull::Pull;
pub(super) use sync::Sync;
