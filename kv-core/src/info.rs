use crate::{HistoryLimits, Timestamp};
use std::collections::BTreeMap;

/// What a store says about itself.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The kind of backend, such as `redis`.
    pub backend: String,
    /// The time on the clock that decides expiry.
    pub now: Timestamp,
    /// The server's version, if it has one and tells it.
    pub server_version: Option<String>,
    /// The version of the stored layout, if the backend stores anything.
    pub format_version: Option<u32>,
    /// The bounds on event history that the bucket holds, if it is ours to trim.
    pub history: Option<HistoryLimits>,
    /// The server's own limit on a value, if it tells one. The store's
    /// [own](crate::Options::max_value_bytes) applies too.
    pub max_value_bytes: Option<usize>,
    /// Ways in which this deployment can lose data or grow without bound.
    pub warnings: Vec<String>,
    /// Further facts for people, by name. The names differ between backends.
    pub details: BTreeMap<String, String>,
}

impl Info {
    /// A report with only the backend's name and time, for the backend to fill in.
    pub fn new(backend: impl Into<String>, now: Timestamp) -> Self {
        Self {
            backend: backend.into(),
            now,
            server_version: None,
            format_version: None,
            history: None,
            max_value_bytes: None,
            warnings: Vec::new(),
            details: BTreeMap::new(),
        }
    }
}

/// How far [`Store::maintain`](crate::Store::maintain) may go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Maintenance {
    /// Remove overdue entries, and history past its bounds.
    #[default]
    Routine,
    /// Also take over a bucket that another tool created, changing its settings to ours.
    Upgrade,
    /// Also remove every event, and so all past values. A cursor or checkpoint that had events
    /// left to read gives [`Lagged`](crate::ErrorKind::Lagged).
    DropHistory,
}

/// What [`Store::maintain`](crate::Store::maintain) did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reclaimed {
    /// How many overdue entries it removed.
    pub expired: u64,
    /// How many old events it removed.
    pub events: u64,
    /// Whether it changed the bucket's settings.
    pub upgraded: bool,
}
