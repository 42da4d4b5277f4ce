use crate::backend::Outcome;
use crate::{Entry, Revision};

/// The result of a [transaction](crate::ScopedStore::transaction).
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "the transaction may have been rejected"]
pub enum Transacted {
    /// Every check held, and every write was made.
    Applied(Applied),
    /// A check failed, and nothing was written.
    Rejected(Rejected),
}

impl Transacted {
    /// Whether the writes were made.
    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Applied(_))
    }

    /// What was read and written, if the writes were made.
    pub fn applied(self) -> Option<Applied> {
        match self {
            Self::Applied(applied) => Some(applied),
            Self::Rejected(_) => None,
        }
    }
}

/// What a transaction read and wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Applied {
    /// Each key that was read and what it held before the writes, in the order asked.
    pub reads: Vec<(String, Option<Entry>)>,
    /// Each write, in the order asked.
    pub writes: Vec<Written>,
}

impl Applied {
    pub(crate) fn new(reads: Vec<(String, Option<Entry>)>, writes: Vec<Written>) -> Self {
        Self { reads, writes }
    }

    /// The entry that a read of `key` found.
    pub fn read(&self, key: &str) -> Option<&Entry> {
        let (_, entry) = self.reads.iter().find(|(read, _)| read == key)?;
        entry.as_ref()
    }

    /// The revision at which `key` was written.
    pub fn revision(&self, key: &str) -> Option<Revision> {
        self.writes.iter().find(|it| it.key == key)?.revision
    }

    /// The count that an increment of `key` gave.
    pub fn count(&self, key: &str) -> Option<i64> {
        self.writes.iter().find(|it| it.key == key)?.count
    }
}

/// One write of a transaction.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// The key.
    pub key: String,
    /// The write's revision. A delete or touch of an absent key has none.
    pub revision: Option<Revision>,
    /// An increment's new count.
    pub count: Option<i64>,
}

impl Written {
    pub(crate) fn new(key: String, outcome: &Outcome) -> Self {
        let (revision, count) = match *outcome {
            Outcome::Applied(revision) => (Some(revision), None),
            Outcome::Counted(count, revision) => (Some(revision), Some(count)),
            Outcome::Absent | Outcome::Unchanged | Outcome::Rejected(_) => (None, None),
        };
        Self {
            key,
            revision,
            count,
        }
    }
}

/// Why a transaction was not applied.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejected {
    /// Each key whose check failed, and what it holds.
    pub failed: Vec<(String, Option<Entry>)>,
}

impl Rejected {
    pub(crate) fn new(failed: Vec<(String, Option<Entry>)>) -> Self {
        Self { failed }
    }
}
