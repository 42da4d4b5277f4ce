use crate::meter::{self, Operation};
use crate::{Entry, Revision, Timestamp, Ttl};
use std::borrow::Cow;

/// Everything about a write but its address.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Write<'a> {
    /// What must hold for the write to be made.
    pub condition: Condition,
    /// What becomes of the value.
    pub action: Action<'a>,
    /// What becomes of the deadline. A delete ignores it.
    pub ttl: TtlRule,
}

impl<'a> Write<'a> {
    /// A write without a condition.
    #[inline]
    pub fn new(action: Action<'a>, ttl: TtlRule) -> Self {
        Self {
            condition: Condition::Always,
            action,
            ttl,
        }
    }

    /// The same write, with a condition.
    #[inline]
    #[must_use]
    pub fn when(mut self, condition: Condition) -> Self {
        self.condition = condition;
        self
    }

    /// The same write, owning its value, to hand to another task.
    pub fn into_owned(self) -> Write<'static> {
        let action = match self.action {
            Action::Put(value) => Action::Put(Cow::Owned(value.into_owned())),
            Action::Delete => Action::Delete,
            Action::Add(amount) => Action::Add(amount),
            Action::Touch => Action::Touch,
            Action::None => Action::None,
        };
        Write {
            condition: self.condition,
            action,
            ttl: self.ttl,
        }
    }
}

/// What must hold for a write to be made. An overdue entry counts as absent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    /// Nothing.
    Always,
    /// The key is absent.
    Absent,
    /// The key exists, at this revision.
    Revision(Revision),
    /// The key is absent, or holds a [count](super::parse_count) that is no higher. Any other
    /// value is [`NotAnInteger`](crate::ErrorKind::NotAnInteger).
    AtMost(i64),
}

impl Condition {
    /// The key is as a read saw it: at this revision or, for `None`, absent.
    pub fn unchanged(seen: Option<Revision>) -> Self {
        seen.map_or(Self::Absent, Self::Revision)
    }
}

/// What a write does to the value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action<'a> {
    /// Replaces it.
    Put(Cow<'a, [u8]>),
    /// Removes the entry.
    Delete,
    /// Adds to it, as a [count](super::parse_count).
    Add(i64),
    /// Keeps it, under a new revision.
    Touch,
    /// Changes nothing, in a step that only checks or reads.
    None,
}

impl Action<'_> {
    #[inline]
    pub(crate) fn operation(&self) -> &'static Operation {
        match self {
            Self::Put(_) => &meter::PUT,
            Self::Delete => &meter::DELETE,
            Self::Add(_) => &meter::INCREMENT,
            Self::Touch => &meter::TOUCH,
            Self::None => &meter::TRANSACTION,
        }
    }

    /// The value that a put carries.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        match self {
            Self::Put(value) => Some(value),
            Self::Delete | Self::Add(_) | Self::Touch | Self::None => None,
        }
    }
}

/// What a write does to the deadline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TtlRule {
    /// Clears it.
    None,
    /// Sets it to exactly the time of the write plus this.
    After(Ttl),
    /// Keeps it. A new entry has none.
    Keep,
    /// `After` for a new entry, and `Keep` for an existing one.
    AfterIfNew(Ttl),
    /// Sets it to this time, which is above zero and below 2^53 µs. If that has passed, the write
    /// is still made, and the entry then expires.
    At(Timestamp),
}

/// What came of a [`Write`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// A put, delete or touch was made, at this revision.
    Applied(Revision),
    /// An increment was made, giving this count at this revision.
    Counted(i64, Revision),
    /// A delete or touch without a condition found no entry, and did nothing.
    Absent,
    /// The step only checks or reads, or the check of another step failed.
    Unchanged,
    /// The condition failed. This is what the key holds.
    Rejected(Option<Entry>),
}
