use super::{Touch, WriteRequest};
use crate::backend::{Action, TtlRule, Write};
use crate::{ScopedStore, Timestamp};
use std::time::Duration;

/// A [touch](ScopedStore::touch) that has yet to say what becomes of the deadline.
///
/// It has no default, since a touch that was meant to refresh a key must not make it permanent.
#[derive(Debug)]
#[must_use = "a touch needs a TTL setter, and does nothing unless it is awaited"]
pub struct TouchBuilder<'a>(Touch<'a>);

impl<'a> TouchBuilder<'a> {
    pub(crate) fn new(scoped: &'a ScopedStore, key: &'a str) -> Self {
        let write = Write::new(Action::Touch, TtlRule::Keep);
        Self(WriteRequest::new(scoped, key, write))
    }

    /// See [`WriteRequest::ttl`].
    pub fn ttl(self, ttl: Duration) -> Touch<'a> {
        self.0.ttl(ttl)
    }

    /// See [`WriteRequest::expires_at`].
    pub fn expires_at(self, deadline: Timestamp) -> Touch<'a> {
        self.0.expires_at(deadline)
    }

    /// Clears the deadline.
    pub fn no_ttl(self) -> Touch<'a> {
        self.0.no_ttl()
    }

    /// Keeps the deadline, and so makes only a new revision and an event.
    pub fn keep_ttl(self) -> Touch<'a> {
        self.0
    }
}
