//! Reads and commits that share a request, and nothing else.

use super::{Address, Commit, CommitReply, Found};
use crate::wire::Fault;
use serde::{Deserialize, Serialize};

/// Operations on up to 100 keys in all. They run at once, and each succeeds or fails by itself.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// The operations.
    pub operations: Vec<Operation>,
}

/// One operation of a batch.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Reads a key.
    Read(Address),
    /// Carries out a transaction.
    Commit(Commit),
}

impl Operation {
    /// How many of a batch's keys it takes.
    pub fn keys(&self) -> usize {
        match self {
            Self::Read(_) => 1,
            Self::Commit(commit) => commit.keys().max(1),
        }
    }
}

/// What came of a batch.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct BatchReply {
    /// One for each operation, in order.
    pub results: Vec<Operated>,
}

/// What came of one operation.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Operated {
    /// A read's result.
    Read(Found),
    /// A commit's result.
    Commit(CommitReply),
    /// It failed.
    Error(Fault),
}
