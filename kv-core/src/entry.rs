use crate::{Scope, Timestamp, Value};
use serde::{Deserialize, Serialize};
use std::fmt;

/// Identifies one write. Within a scope revisions only rise, though not by one at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Revision(u64);

impl Revision {
    /// The revision with the given number.
    #[inline]
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a key holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    value: Value,
    revision: Revision,
    written_at: Timestamp,
    expires_at: Option<Timestamp>,
}

impl Entry {
    /// Builds an entry, for a backend to return.
    #[inline]
    pub fn new(
        value: Value,
        revision: Revision,
        written_at: Timestamp,
        expires_at: Option<Timestamp>,
    ) -> Self {
        Self {
            value,
            revision,
            written_at,
            expires_at,
        }
    }

    /// The value.
    #[inline]
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// The value, owned.
    pub fn into_value(self) -> Value {
        self.value
    }

    /// The revision of the last write.
    #[inline]
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// When the last write happened.
    pub fn written_at(&self) -> Timestamp {
        self.written_at
    }

    /// The moment from which the entry is absent, if it has a TTL.
    #[inline]
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires_at
    }

    /// Whether the deadline has come at `now`.
    pub fn is_expired_at(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|deadline| deadline <= now)
    }
}

/// An entry with its address, as a listing gives it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    scope: Scope,
    key: String,
    entry: Entry,
}

impl Item {
    /// Builds an item, for a backend to return.
    pub fn new(scope: Scope, key: impl Into<String>, entry: Entry) -> Self {
        let key = key.into();
        Self { scope, key, entry }
    }

    /// The scope.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The full key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The value, revision and times.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// The value.
    pub fn value(&self) -> &Value {
        &self.entry.value
    }

    /// The scope, key and entry, owned.
    pub fn into_parts(self) -> (Scope, String, Entry) {
        (self.scope, self.key, self.entry)
    }
}

/// An entry's address, revision and times, as a listing without values gives them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyInfo(Item);

impl KeyInfo {
    /// The scope.
    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    /// The full key.
    pub fn key(&self) -> &str {
        &self.0.key
    }

    /// The full key, owned.
    pub fn into_key(self) -> String {
        self.0.key
    }

    /// The revision of the last write.
    pub fn revision(&self) -> Revision {
        self.0.entry.revision
    }

    /// When the last write happened.
    pub fn written_at(&self) -> Timestamp {
        self.0.entry.written_at
    }

    /// The moment from which the entry is absent, if it has a TTL.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.0.entry.expires_at
    }
}

impl From<Item> for KeyInfo {
    fn from(mut item: Item) -> Self {
        item.entry.value = Value::default();
        Self(item)
    }
}

/// The result of a write with a condition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "the write may have been rejected"]
pub enum Conditional {
    /// The condition held, and the write was made at this revision.
    Applied(Revision),
    /// The condition failed and nothing was written. This is what the key held, if anything.
    Rejected(Option<Entry>),
}

impl Conditional {
    /// Whether the write was made.
    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Applied(_))
    }

    /// The write's revision, if it was made.
    pub fn applied(self) -> Option<Revision> {
        match self {
            Self::Applied(revision) => Some(revision),
            Self::Rejected(_) => None,
        }
    }
}
