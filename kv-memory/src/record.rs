use crate::contents::Contents;
use kv_core::backend::Current;
use kv_core::{Entry, Revision, Timestamp, Value};
use std::num::NonZero;

/// One entry, as a slot of the table holds it.
pub(crate) struct Record {
    revision: Revision,
    written_at: Timestamp,
    /// In microseconds. An `Option<Timestamp>` would take twice the room.
    deadline: Option<NonZero<u64>>,
    contents: Contents,
}

/// What each write sets, besides the value.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub(crate) revision: Revision,
    pub(crate) written_at: Timestamp,
    pub(crate) deadline: Option<Timestamp>,
}

impl Stamp {
    #[inline]
    fn packed_deadline(self) -> Option<NonZero<u64>> {
        NonZero::new(self.deadline?.as_micros())
    }
}

impl Record {
    pub(crate) fn new(scope: &[u8], key: &[u8], value: &[u8], stamp: Stamp) -> Self {
        Self {
            revision: stamp.revision,
            written_at: stamp.written_at,
            deadline: stamp.packed_deadline(),
            contents: Contents::new(scope, key, value),
        }
    }

    /// Sets the stamp and, if given, the value.
    #[inline]
    pub(crate) fn rewrite(&mut self, value: Option<&[u8]>, stamp: Stamp) {
        self.revision = stamp.revision;
        self.written_at = stamp.written_at;
        self.deadline = stamp.packed_deadline();
        if let Some(value) = value {
            self.contents.set_value(value);
        }
    }

    #[inline(always)]
    pub(crate) fn is_at(&self, scope: &[u8], key: &[u8]) -> bool {
        self.contents.is_at(scope, key)
    }

    #[inline]
    pub(crate) fn scope(&self) -> &[u8] {
        self.contents.scope()
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        self.contents.key()
    }

    #[inline]
    pub(crate) fn value(&self) -> &[u8] {
        self.contents.value()
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        Some(Timestamp::from_micros(self.deadline?.get()))
    }

    #[inline]
    pub(crate) fn as_current(&self) -> Current<'_> {
        Current::new(self.value(), self.revision, self.deadline())
    }

    #[inline(always)]
    pub(crate) fn to_value(&self) -> Value {
        self.contents.to_value()
    }

    #[inline(always)]
    pub(crate) fn to_entry(&self) -> Entry {
        Entry::new(
            self.to_value(),
            self.revision,
            self.written_at,
            self.deadline(),
        )
    }
}
