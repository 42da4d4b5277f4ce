//! The model's own words for requests and answers. It shares no logic with kv-core's.

use kv_core::{Entry, ErrorKind, Item, KeyInfo, Revision, Scope, Value};
use std::time::Duration;

/// A TTL that is waited out before the next request.
pub(super) const BRIEF: Duration = Duration::from_millis(2);

#[derive(Debug, Clone)]
pub(super) enum Request {
    Get(Scope, String),
    Put(Scope, String, Value, Expiry, Only),
    Increment(Scope, String, i64, Expiry),
    Touch(Scope, String, Expiry, Option<Revision>),
    Delete(Scope, String, Option<Revision>),
    List(Scope, String),
    ListAllKeys(String),
    Clear(Scope, String),
    Reconcile(Scope, Plan),
    Maintain,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Expiry {
    None,
    Keep,
    After(Duration),
    AfterIfNew(Duration),
    /// Microseconds since 1970, either long past or far ahead.
    At(u64),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Only {
    Always,
    IfAbsent,
    IfRevision(Revision),
}

#[derive(Debug, Clone)]
pub(super) struct Plan {
    pub(super) prefix: String,
    pub(super) entries: Vec<(String, Value)>,
    pub(super) prune: bool,
    pub(super) allow_empty: bool,
    pub(super) dry_run: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    Found(Option<Entry>),
    Written(Revision),
    Rejected(Option<Entry>),
    Counted(i64, Revision),
    Existed(bool),
    Listed(Vec<Item>),
    ListedKeys(Vec<KeyInfo>),
    Cleared(u64),
    Reconciled {
        put: Vec<String>,
        deleted: Vec<String>,
        unchanged: usize,
    },
    Maintained,
    Refused(ErrorKind),
}

impl Request {
    /// Whether the request may leave an entry with the [`BRIEF`] TTL.
    pub(super) fn is_brief(&self) -> bool {
        let (Self::Put(.., expiry, _) | Self::Increment(.., expiry) | Self::Touch(.., expiry, _)) =
            self
        else {
            return false;
        };
        matches!(*expiry, Expiry::After(BRIEF) | Expiry::AfterIfNew(BRIEF))
    }

    /// The address and the revision of a write that is conditional on one.
    pub(super) fn revision_mut(&mut self) -> Option<(&Scope, &str, &mut Revision)> {
        match self {
            Self::Put(scope, key, .., Only::IfRevision(revision))
            | Self::Touch(scope, key, _, Some(revision))
            | Self::Delete(scope, key, Some(revision)) => Some((scope, key, revision)),
            _ => None,
        }
    }
}
