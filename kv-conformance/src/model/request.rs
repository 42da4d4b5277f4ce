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
    Page(Scope, Paging),
    ListAllKeys(String),
    Transact(Scope, Vec<Part>),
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
pub(super) struct Paging {
    pub(super) prefix: String,
    pub(super) after: Option<String>,
    pub(super) limit: usize,
    pub(super) reverse: bool,
}

/// What a transaction does at one key.
#[derive(Debug, Clone)]
pub(super) struct Part {
    pub(super) key: String,
    pub(super) only: Only,
    pub(super) reads: bool,
    pub(super) change: Option<(Change, Expiry)>,
}

#[derive(Debug, Clone)]
pub(super) enum Change {
    Put(Value),
    Increment(i64),
    Touch,
    Delete,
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
    Transacted {
        reads: Vec<(String, Option<Entry>)>,
        /// Each write's revision and count.
        writes: Vec<(Option<Revision>, Option<i64>)>,
    },
    /// The keys whose checks failed, in order.
    Failed(Vec<(String, Option<Entry>)>),
    Maintained,
    Refused(ErrorKind),
}

impl Request {
    /// Whether the request may leave an entry with the [`BRIEF`] TTL.
    pub(super) fn is_brief(&self) -> bool {
        let is_brief =
            |it: &Expiry| matches!(*it, Expiry::After(BRIEF) | Expiry::AfterIfNew(BRIEF));
        match self {
            Self::Put(.., expiry, _) | Self::Increment(.., expiry) | Self::Touch(.., expiry, _) => {
                is_brief(expiry)
            }
            Self::Transact(_, parts) => {
                (parts.iter().flat_map(|it| &it.change)).any(|it| is_brief(&it.1))
            }
            _ => false,
        }
    }

    /// The address and the revision of each condition that names one.
    pub(super) fn revisions_mut(&mut self) -> Vec<(&Scope, &str, &mut Revision)> {
        match self {
            Self::Put(scope, key, .., Only::IfRevision(revision))
            | Self::Touch(scope, key, _, Some(revision))
            | Self::Delete(scope, key, Some(revision)) => vec![(scope, key, revision)],
            Self::Transact(scope, parts) => (parts.iter_mut())
                .filter_map(|Part { key, only, .. }| match only {
                    Only::IfRevision(revision) => Some((&*scope, key.as_str(), revision)),
                    Only::Always | Only::IfAbsent => None,
                })
                .collect(),
            _ => Vec::new(),
        }
    }
}
