//! What is said about one key.

use super::value::{Shown, ShownOld};
use super::{Integer, Numbers};
use kv_core::{Conditional, Entry, Event, Item, KeyInfo, Revision, Value};
use serde::Serialize;

/// What a read found.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Read {
    key: String,
    found: bool,
    #[serde(flatten)]
    value: Shown,
    revision: Option<Integer>,
    expires_at: Option<String>,
}

impl Read {
    /// `key` held `entry`.
    pub fn new(key: &str, entry: Option<&Entry>, numbers: Numbers) -> Self {
        Self {
            key: key.to_owned(),
            found: entry.is_some(),
            value: Shown::new(entry.map(Entry::value)),
            revision: entry.map(|it| numbers.revision(it.revision())),
            expires_at: entry.and_then(Entry::expires_at).map(|it| it.to_string()),
        }
    }
}

/// What came of a put. If it was not applied, the revision and value are the current ones.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Put {
    key: String,
    applied: bool,
    revision: Option<Integer>,
    #[serde(flatten)]
    #[cfg_attr(feature = "openapi", schema(ignore))]
    current: Option<Shown>,
}

impl Put {
    /// A put of `key` had this result.
    pub fn new(key: &str, result: &Conditional, numbers: Numbers) -> Self {
        let (revision, current) = match result {
            Conditional::Applied(revision) => (Some(*revision), None),
            Conditional::Rejected(entry) => {
                let value = Shown::new(entry.as_ref().map(Entry::value));
                (entry.as_ref().map(Entry::revision), Some(value))
            }
        };
        Self {
            key: key.to_owned(),
            applied: result.is_applied(),
            revision: revision.map(|it| numbers.revision(it)),
            current,
        }
    }
}

/// What came of a delete.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Deleted {
    key: String,
    deleted: bool,
}

impl Deleted {
    /// `key` was deleted, or was not.
    pub fn new(key: &str, deleted: bool) -> Self {
        let key = key.to_owned();
        Self { key, deleted }
    }
}

/// What came of an increment.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Counted {
    key: String,
    count: Integer,
    revision: Integer,
}

impl Counted {
    /// `key` now holds `count`.
    pub fn new(key: &str, count: i64, revision: Revision, numbers: Numbers) -> Self {
        Self {
            key: key.to_owned(),
            count: numbers.of(count),
            revision: numbers.revision(revision),
        }
    }
}

/// What came of a touch.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Touched {
    key: String,
    found: bool,
}

impl Touched {
    /// `key` was found and touched, or was not.
    pub fn new(key: &str, found: bool) -> Self {
        let key = key.to_owned();
        Self { key, found }
    }
}

/// One key of a listing. It has `value` or `value_base64` if values were asked for.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Listed {
    scope: String,
    key: String,
    revision: Integer,
    expires_at: Option<String>,
    #[serde(flatten)]
    #[cfg_attr(feature = "openapi", schema(ignore))]
    value: Option<Shown>,
}

impl Listed {
    /// A listed key, with its value if that was asked for.
    pub fn new(listed: &KeyInfo, value: Option<&Value>, numbers: Numbers) -> Self {
        Self {
            scope: listed.scope().to_string(),
            key: listed.key().to_owned(),
            revision: numbers.revision(listed.revision()),
            expires_at: listed.expires_at().map(|it| it.to_string()),
            value: value.is_some().then(|| Shown::new(value)),
        }
    }
}

/// An event: `added`, `updated`, `deleted` or `expired`.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Changed {
    kind: &'static str,
    scope: String,
    key: String,
    #[serde(flatten)]
    value: Shown,
    #[serde(flatten)]
    old_value: ShownOld,
    revision: Integer,
    cursor: Option<String>,
    ends_commit: Option<bool>,
}

impl Changed {
    /// The event.
    pub fn new(event: &Event, numbers: Numbers) -> Self {
        Self {
            kind: event.kind().as_str(),
            scope: event.scope().to_string(),
            key: event.key().to_owned(),
            value: Shown::new(event.value()),
            old_value: ShownOld::new(event.old_value().known()),
            revision: numbers.revision(event.revision()),
            cursor: Some(event.cursor().to_string()),
            ends_commit: Some(event.ends_commit()),
        }
    }

    /// An entry of a snapshot, with the kind `current`.
    pub fn current(item: &Item, numbers: Numbers) -> Self {
        Self {
            kind: "current",
            scope: item.scope().to_string(),
            key: item.key().to_owned(),
            value: Shown::new(Some(item.value())),
            old_value: ShownOld::new(None),
            revision: numbers.revision(item.entry().revision()),
            // Resuming from the middle of a snapshot would skip the rest of it.
            cursor: None,
            ends_commit: None,
        }
    }
}
