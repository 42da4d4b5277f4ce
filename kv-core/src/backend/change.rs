use crate::{
    Cursor, Entry, EventKind, OldValue, Result, Revision, Scope, Timestamp, Update, Value,
};
use futures::Stream;
use futures::stream::BoxStream;
use std::fmt;

/// An [`Event`](crate::Event) without its cursor, which differs from watch to watch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    pub(crate) kind: EventKind,
    pub(crate) scope: Scope,
    pub(crate) key: String,
    pub(crate) value: Option<Value>,
    pub(crate) old_value: OldValue,
    pub(crate) revision: Revision,
    pub(crate) time: Timestamp,
    pub(crate) expires_at: Option<Timestamp>,
}

impl Change {
    /// The key now holds `entry`: `Added` if the old value is absent, and otherwise `Updated`.
    pub fn written(scope: Scope, key: impl Into<String>, entry: Entry, old: OldValue) -> Self {
        Self {
            kind: match old {
                OldValue::Absent => EventKind::Added,
                OldValue::Known(_) | OldValue::Unknown => EventKind::Updated,
            },
            scope,
            key: key.into(),
            old_value: old,
            revision: entry.revision(),
            time: entry.written_at(),
            expires_at: entry.expires_at(),
            value: Some(entry.into_value()),
        }
    }

    /// The key was removed: `Expired` if `passed_deadline` is given, and otherwise `Deleted`.
    ///
    /// The revision and time are those of the removal, not of the removed entry.
    pub fn removed(
        scope: Scope,
        key: impl Into<String>,
        revision: Revision,
        time: Timestamp,
        old: OldValue,
        passed_deadline: Option<Timestamp>,
    ) -> Self {
        Self {
            kind: passed_deadline.map_or(EventKind::Deleted, |_| EventKind::Expired),
            scope,
            key: key.into(),
            value: None,
            old_value: old,
            revision,
            time,
            expires_at: passed_deadline,
        }
    }

    /// What happened.
    pub fn kind(&self) -> EventKind {
        self.kind
    }

    /// The key's scope.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The full key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The bytes of key, value and old value together.
    pub fn size(&self) -> usize {
        let values = self.value.iter().chain(self.old_value.known());
        self.key.len() + values.map(|value| value.len()).sum::<usize>()
    }
}

/// A backend's side of a watch.
pub struct Subscription {
    start: Cursor,
    updates: BoxStream<'static, Result<Update>>,
}

impl Subscription {
    /// `updates` gives the matching events after `start`, and never ends but with an error. While
    /// only other events happen, it reports progress at least once a second.
    pub fn new(
        start: Cursor,
        updates: impl Stream<Item = Result<Update>> + Send + 'static,
    ) -> Self {
        let updates = Box::pin(updates);
        Self { start, updates }
    }

    /// The starting cursor and the stream.
    pub fn into_parts(self) -> (Cursor, BoxStream<'static, Result<Update>>) {
        (self.start, self.updates)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Subscription");
        fields.field("start", &self.start).finish_non_exhaustive()
    }
}
