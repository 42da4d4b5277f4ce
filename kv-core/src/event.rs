use crate::backend::Change;
use crate::{Cursor, Entry, Error, Result, Revision, Scope, Timestamp, Value};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// What a write did to its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum EventKind {
    /// The key was absent and now has a value.
    Added,
    /// The key had a value and was written or touched.
    Updated,
    /// The key was deleted.
    Deleted,
    /// The key reached its deadline.
    Expired,
}

impl EventKind {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Added, Self::Updated, Self::Deleted, Self::Expired];

    /// The kind's name, in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
            Self::Expired => "expired",
        }
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for EventKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let named = |kind: &Self| kind.as_str().eq_ignore_ascii_case(name.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a kind of event: use added, updated, deleted or expired",
                crate::quote(name)
            ))
        })
    }
}

crate::serde_text::serde_as_text!(EventKind);

/// What a key held before an event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OldValue {
    /// The key was absent.
    Absent,
    /// The key held this.
    Known(Value),
    /// The store no longer has it. Only a NATS bucket that another tool created with shallow
    /// history gives this.
    Unknown,
}

impl OldValue {
    /// The value, if there was one and it is known.
    pub fn known(&self) -> Option<&Value> {
        match self {
            Self::Known(value) => Some(value),
            Self::Absent | Self::Unknown => None,
        }
    }
}

impl From<Option<Value>> for OldValue {
    fn from(value: Option<Value>) -> Self {
        value.map_or(Self::Absent, Self::Known)
    }
}

/// One change to one key, as a watch reports it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    change: Arc<Change>,
    cursor: Cursor,
    ends_commit: bool,
}

impl Event {
    /// Builds an event, for a backend to return.
    pub fn new(change: impl Into<Arc<Change>>, cursor: Cursor) -> Self {
        Self {
            change: change.into(),
            cursor,
            ends_commit: true,
        }
    }

    /// Sets [`Self::ends_commit`], for a backend.
    #[must_use]
    pub fn with_ends_commit(mut self, ends_commit: bool) -> Self {
        self.ends_commit = ends_commit;
        self
    }

    /// Whether this is the last event that its watch gives of one commit. If not, the next follows
    /// at once, and this one's cursor lies inside a transaction.
    pub fn ends_commit(&self) -> bool {
        self.ends_commit
    }

    /// What happened.
    pub fn kind(&self) -> EventKind {
        self.change.kind
    }

    /// The key's scope.
    pub fn scope(&self) -> &Scope {
        &self.change.scope
    }

    /// The full key.
    pub fn key(&self) -> &str {
        &self.change.key
    }

    /// The new value. Deleted and expired keys have none: see [`Self::old_value`].
    pub fn value(&self) -> Option<&Value> {
        self.change.value.as_ref()
    }

    /// What the key holds after the event. A deleted or expired key holds nothing.
    pub fn entry(&self) -> Option<Entry> {
        let value = self.value()?.clone();
        Some(Entry::new(
            value,
            self.revision(),
            self.time(),
            self.expires_at(),
        ))
    }

    /// What the key held before.
    pub fn old_value(&self) -> &OldValue {
        &self.change.old_value
    }

    /// The revision of the write. An `Expired` may share it with the `Added` that follows.
    pub fn revision(&self) -> Revision {
        self.change.revision
    }

    /// When the store recorded the change.
    pub fn time(&self) -> Timestamp {
        self.change.time
    }

    /// The new deadline or, for an expired key, the one that passed. A deleted key has none.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.change.expires_at
    }

    /// Where to resume so as to get the events after this one.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }
}
