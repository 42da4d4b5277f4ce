use std::fmt;
use std::time::Duration;

use kv_core::{Entry, Revision, Scope};
use serde::{Deserialize, Serialize};

use crate::Moment;

/// A key in a scope.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    /// The scope.
    pub scope: Scope,
    /// The key.
    pub key: String,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.key, self.scope)
    }
}

/// What a client asks of one key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// A read.
    Get,
    /// A write of a value that no other request carries.
    Put(String, Condition, Lifetime),
    /// A delete, perhaps only at a revision.
    Delete(Option<Revision>),
    /// A change of the deadline, perhaps only at a revision.
    Touch(Option<Revision>, Lifetime),
    /// An increment by one.
    Increment(Lifetime),
}

/// What must hold for a write to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// Nothing.
    Always,
    /// The key is absent.
    Absent,
    /// The key is at this revision.
    At(Revision),
}

/// What a write does to the deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    /// Clears it.
    Forever,
    /// Keeps it.
    Keep,
    /// Sets it.
    For(Duration),
    /// Sets it for a new entry, and otherwise keeps it.
    IfNew(Duration),
}

/// An entry as a client saw it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    /// The value.
    pub value: String,
    /// The revision.
    pub revision: Revision,
    /// Whether it has a deadline.
    pub expires: bool,
}

impl From<Entry> for Seen {
    fn from(entry: Entry) -> Self {
        Self {
            value: String::from_utf8_lossy(entry.value()).into_owned(),
            revision: entry.revision(),
            expires: entry.expires_at().is_some(),
        }
    }
}

/// What came of a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Response {
    /// A read found this.
    Found(Seen),
    /// A read, or a delete or touch without a condition, found nothing.
    Absent,
    /// A write was made at this revision.
    Written(Revision),
    /// A delete without a condition removed an entry.
    Deleted,
    /// An increment gave this count at this revision.
    Counted(i64, Revision),
    /// The condition failed, because the key held this.
    Rejected(Option<Seen>),
    /// An error said that the request was certainly not applied.
    Refused(String),
    /// The request may be applied, at any time after the call, or never.
    Unknown(String),
}

/// A request with its response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    /// The key.
    pub address: Address,
    /// What was asked.
    pub request: Request,
    /// What came of it.
    pub response: Response,
    /// A moment before it was sent.
    pub called: Moment,
    /// A moment after it took effect: [`Moment::NEVER`] if the outcome is unknown.
    pub returned: Moment,
}

impl Request {
    pub(crate) fn condition(&self) -> Condition {
        match self {
            Self::Put(_, condition, _) => *condition,
            Self::Delete(Some(revision)) | Self::Touch(Some(revision), _) => {
                Condition::At(*revision)
            }
            _ => Condition::Always,
        }
    }
}

impl Response {
    /// The revision of an acknowledged write, if the response tells it.
    pub(crate) fn revision(&self) -> Option<Revision> {
        match self {
            Self::Written(revision) | Self::Counted(_, revision) => Some(*revision),
            _ => None,
        }
    }

    /// The entry that the response shows.
    pub(crate) fn seen(&self) -> Option<&Seen> {
        match self {
            Self::Found(seen) | Self::Rejected(Some(seen)) => Some(seen),
            _ => None,
        }
    }

    pub(crate) fn is_acknowledged_write(&self) -> bool {
        matches!(self, Self::Written(_) | Self::Deleted | Self::Counted(..))
    }

    pub(crate) fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown(_))
    }

    pub(crate) fn is_answer(&self) -> bool {
        !matches!(self, Self::Unknown(_) | Self::Refused(_))
    }
}

impl Operation {
    /// Whether this is a write that was, or may have been, applied.
    pub(crate) fn may_have_written(&self) -> bool {
        self.response.is_acknowledged_write()
            || (self.response.is_unknown() && self.request != Request::Get)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (request, response) = (&self.request, &self.response);
        write!(f, "{}: {request:?} gave {response:?} ", self.address)?;
        match self.returned {
            Moment::NEVER => write!(f, "[{}..]", self.called.0),
            returned => write!(f, "[{}..{}]", self.called.0, returned.0),
        }
    }
}
