//! What one message of the stream says.

mod headers;

pub(crate) use headers::{
    SERVER_TTL, add_membership, header, header_pairs, impossible_headers, watching_headers,
};

use bytes::Bytes;
use kv_core::{Entry, Error, ErrorKind, Result, Revision, Timestamp, Ttl};
use std::time::Duration;

/// A stored message.
#[derive(Debug, Clone)]
pub(crate) struct Record {
    pub(crate) sequence: u64,
    /// When it was written, which a transaction or a conversion may have said in a header.
    pub(crate) time: Timestamp,
    /// The server's own stamp on it.
    pub(crate) stored: Timestamp,
    pub(crate) state: State,
    pub(crate) value: Bytes,
    /// Only our own compare-and-swap writes have one.
    pub(crate) stamp: Option<Stamp>,
    pub(crate) moved: Option<Moved>,
    /// The message that any client's compare-and-swap expected before it.
    pub(crate) follows: Option<u64>,
    pub(crate) batch: Option<Membership>,
    /// Set on what a key holds if its newest message is void.
    pub(crate) cover: Option<Cover>,
}

/// Marks a write of a transaction of several keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Membership {
    /// That of every [`Stamp`] in the batch.
    pub(crate) id: u64,
    /// The sequence of the batch's last write.
    pub(crate) closer: u64,
}

/// A [torn](crate::tears) write that follows a message.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cover {
    pub(crate) sequence: u64,
    /// Its batch, if that may yet be completed.
    pub(crate) stalled_batch: Option<u64>,
}

/// Marks a message that a conversion from format 1 copied out of the stock bucket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Moved {
    /// Its sequence there.
    pub(crate) source: u64,
    /// No event between this sequence there and its own was missed.
    pub(crate) whole_after: u64,
    pub(crate) origin: Origin,
}

/// What a key is, as of one message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// It has a value, until the deadline if there is one.
    Value(Option<Timestamp>),
    /// It was deleted, or has expired.
    Marker,
    /// It was deleted along with its earlier messages.
    Purged,
    /// The server removed it because of its age.
    AgedOut,
    /// It has a value, but its deadline cannot be read.
    Damaged,
}

impl State {
    pub(crate) fn has_value(self) -> bool {
        matches!(self, Self::Value(_) | Self::Damaged)
    }

    pub(crate) fn deadline(self) -> Option<Timestamp> {
        match self {
            Self::Value(deadline) => deadline,
            _ => None,
        }
    }
}

/// Names a write, so that its author can find it after a lost reply, and says what it replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) id: u64,
    pub(crate) met: Met,
}

/// What a write found in its key. Events follow the writer's verdict on expiry, not the message's
/// timestamp: a write that was decided just before a deadline can land just after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Met {
    Nothing,
    Live {
        sequence: u64,
    },
    Overdue {
        sequence: u64,
        deadline: Timestamp,
    },
    /// The live entry that this message is a copy of. A copy is no write, and has no event.
    Original {
        sequence: u64,
        origin: Origin,
    },
}

/// The write that gave an entry its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) revision: Revision,
    pub(crate) time: Timestamp,
}

impl Met {
    pub(crate) fn sequence(self) -> Option<u64> {
        match self {
            Self::Nothing => None,
            Self::Live { sequence }
            | Self::Overdue { sequence, .. }
            | Self::Original { sequence, .. } => Some(sequence),
        }
    }
}

/// What a new message makes of its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Life {
    Forever,
    /// Counted from the message's own timestamp, so that no client's clock matters.
    For(Ttl),
    Until(Timestamp),
    Ended,
}

impl Life {
    pub(crate) fn until(deadline: Option<Timestamp>) -> Self {
        deadline.map_or(Self::Forever, Self::Until)
    }
}

impl Record {
    /// With the deadline that a bucket's `max_age` gives it, if that is the sooner.
    pub(crate) fn aging(mut self, max_age: Option<Duration>) -> Self {
        if let (State::Value(deadline), Some(age)) = (&mut self.state, max_age) {
            let removal = self.time.saturating_add(age);
            *deadline = Some(deadline.map_or(removal, |own| own.min(removal)));
        }
        self
    }

    /// A message of which no more is known.
    pub(crate) fn blank(sequence: u64, state: State, value: Bytes) -> Self {
        let plain = Self::new(
            sequence,
            Timestamp::from_micros(0),
            std::iter::empty(),
            value,
        );
        Self { state, ..plain }
    }

    /// The sequence that a swap of this message's key must expect.
    pub(crate) fn newest_sequence(&self) -> u64 {
        self.cover.map_or(self.sequence, |cover| cover.sequence)
    }

    pub(crate) fn stalled_batch(&self) -> Option<u64> {
        self.cover?.stalled_batch
    }

    /// Its batch, if more of that must follow for it to count.
    pub(crate) fn unproven_batch(&self) -> Option<Membership> {
        self.batch.filter(|batch| batch.closer > self.sequence)
    }

    /// What a copy of this message meets.
    pub(crate) fn as_original(&self) -> Met {
        Met::Original {
            sequence: self.sequence,
            origin: self.origin(),
        }
    }

    /// The sequence of the message that this is a copy of.
    pub(crate) fn copy_of(&self) -> Option<u64> {
        match self.stamp?.met {
            Met::Original { sequence, .. } => Some(sequence),
            _ => None,
        }
    }

    /// Whether this only repeats an entry, and so is no event.
    pub(crate) fn is_copy(&self) -> bool {
        let was_one = |moved: Moved| moved.origin.revision.get() != moved.source;
        self.copy_of().is_some() || self.moved.is_some_and(was_one)
    }

    pub(crate) fn origin(&self) -> Origin {
        match (self.stamp.map(|stamp| stamp.met), self.moved) {
            (Some(Met::Original { origin, .. }), _) | (_, Some(Moved { origin, .. })) => origin,
            _ => Origin {
                revision: Revision::new(self.sequence),
                time: self.time,
            },
        }
    }

    /// The entry that this holds, overdue or not.
    pub(crate) fn entry(&self) -> Result<Option<Entry>> {
        if self.state != State::Damaged {
            return Ok(self.readable_part());
        }
        let sequence = self.sequence;
        let message = format!(
            "the deadline in message {sequence} is not a number: overwrite or delete its key"
        );
        Err(Error::new(ErrorKind::Corrupt, message))
    }

    /// Like [`Self::entry`], but a damaged deadline is left out.
    pub(crate) fn readable_part(&self) -> Option<Entry> {
        self.state.has_value().then(|| {
            let Origin { revision, time } = self.origin();
            Entry::new(
                self.value.clone().into(),
                revision,
                time,
                self.state.deadline(),
            )
        })
    }
}
