//! What one message of the stream says: its headers, read and written.

use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::{HeaderMap, HeaderName, Message};
use bytes::Bytes;
use kv_core::{Entry, Error, ErrorKind, Result, Revision, Timestamp, Ttl};
use std::num::ParseIntError;
use std::time::Duration;

const OPERATION: &str = "KV-Operation";
const SERVER_MARKER: &str = "Nats-Marker-Reason";
const TTL: &str = "KV-TTL-Ms";
const DEADLINE: &str = "KV-Deadline-Us";
const WRITE: &str = "KV-Write";
pub(crate) const SERVER_TTL: &str = "Nats-TTL";
const COPY: &str = "KV-Copy";
const MOVED: &str = "KV-Moved";
const COMMIT: &str = "KV-Commit";
const FOLLOWS: &str = "Nats-Expected-Last-Subject-Sequence";
const WATCHED: &str = "Nats-Expected-Last-Subject-Sequence-Subject";
/// No stream gets this far.
const IMPOSSIBLE_SEQUENCE: u64 = 1 << 62;

/// A stored message.
#[derive(Debug, Clone)]
pub(crate) struct Record {
    pub(crate) sequence: u64,
    pub(crate) time: Timestamp,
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

impl Moved {
    pub(crate) fn headers(self, state: State) -> HeaderMap {
        let life = match state {
            State::Value(Some(deadline)) => Life::Until(deadline),
            State::Value(None) | State::Damaged => Life::Forever,
            State::Marker | State::Purged | State::AgedOut => Life::Ended,
        };
        let mut headers = life.headers().unwrap_or_default();
        if state == State::Damaged {
            headers.insert(HeaderName::from_static(DEADLINE), "damaged");
        }
        let (revision, time) = (self.origin.revision, self.origin.time.as_micros());
        let text = format!("{} {} {revision} {time}", self.source, self.whole_after);
        headers.insert(HeaderName::from_static(MOVED), text);
        headers
    }

    fn parse(text: &str) -> Option<Self> {
        let (source, rest) = text.split_once(' ')?;
        let (whole_after, origin) = rest.split_once(' ')?;
        Some(Self {
            source: source.parse().ok()?,
            whole_after: whole_after.parse().ok()?,
            origin: parse_origin(origin)?,
        })
    }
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
    fn ending(deadline: Result<Timestamp, ParseIntError>) -> Self {
        deadline.map_or(Self::Damaged, |deadline| Self::Value(Some(deadline)))
    }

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

    /// The headers of a write without a condition.
    pub(crate) fn headers(self) -> Option<HeaderMap> {
        let (name, value) = match self {
            Self::Forever => return None,
            Self::For(ttl) => (TTL, ttl.as_millis().to_string()),
            Self::Until(deadline) => (DEADLINE, deadline.as_micros().to_string()),
            Self::Ended => (OPERATION, "DEL".to_owned()),
        };
        let mut headers = HeaderMap::new();
        headers.insert(HeaderName::from_static(name), value);
        Some(headers)
    }

    /// The headers of a write that must directly follow the key's message `after`, or be its
    /// first if that is zero.
    pub(crate) fn swap_headers(self, after: u64, stamp: Stamp) -> HeaderMap {
        let mut headers = self.headers().unwrap_or_default();
        stamp.add_to(&mut headers);
        headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, after.to_string());
        headers
    }
}

impl Stamp {
    pub(crate) fn add_to(self, headers: &mut HeaderMap) {
        let id = self.id;
        let text = match self.met {
            Met::Nothing => format!("{id:x}"),
            Met::Live { sequence } | Met::Original { sequence, .. } => format!("{id:x} {sequence}"),
            Met::Overdue { sequence, deadline } => {
                format!("{id:x} {sequence} {}", deadline.as_micros())
            }
        };
        headers.insert(HeaderName::from_static(WRITE), text);
        if let Met::Original { origin, .. } = self.met {
            let text = format!("{} {}", origin.revision.get(), origin.time.as_micros());
            headers.insert(HeaderName::from_static(COPY), text);
        }
    }
}

/// Marks a write as `distance` messages before its batch's last, and perhaps sets its time.
pub(crate) fn add_membership(headers: &mut HeaderMap, distance: u64, time: Option<Timestamp>) {
    let text = match time {
        Some(time) => format!("{distance} {}", time.as_micros()),
        None => distance.to_string(),
    };
    headers.insert(HeaderName::from_static(COMMIT), text);
}

/// The headers of a marker that is stored only if `after` is the last message of another subject.
pub(crate) fn watching_headers(full_subject: &str, after: u64) -> HeaderMap {
    let mut headers = Life::Ended.headers().unwrap_or_default();
    headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, after.to_string());
    headers.insert(HeaderName::from_static(WATCHED), full_subject);
    headers
}

/// The headers of a message that is never stored, since it expects a sequence that none has.
pub(crate) fn impossible_headers(expectation: HeaderName) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(expectation, IMPOSSIBLE_SEQUENCE.to_string());
    headers
}

impl Record {
    pub(crate) fn new<'a>(
        sequence: u64,
        time: Timestamp,
        headers: impl Iterator<Item = (&'a str, &'a str)>,
        value: Bytes,
    ) -> Self {
        let (mut removal, mut state, mut stamp) = (None, State::Value(None), None);
        let (mut origin, mut moved, mut follows, mut commit) = (None, None, None, None);
        let (mut ttl, mut server_ttl) = (None, None);
        for (name, text) in headers {
            match (name, text) {
                (SERVER_MARKER, "MaxAge") => removal = Some(State::AgedOut),
                (SERVER_MARKER, _) => removal = Some(State::Purged),
                (OPERATION, "PURGE") => removal = removal.or(Some(State::Purged)),
                (OPERATION, "DEL") => removal = removal.or(Some(State::Marker)),
                (TTL, _) => ttl = Some(text.parse().map(Duration::from_millis)),
                (SERVER_TTL, _) => server_ttl = parse_server_ttl(text).map(Ok),
                (DEADLINE, _) => state = State::ending(text.parse().map(Timestamp::from_micros)),
                (FOLLOWS, _) => follows = text.parse().ok(),
                (COMMIT, _) => commit = parse_membership(text),
                (WRITE, _) => stamp = parse_stamp(text),
                (COPY, _) => origin = parse_origin(text),
                (MOVED, _) => moved = Moved::parse(text),
                _ => {}
            }
        }
        if let (Some(Stamp { met, .. }), Some(origin), None) = (&mut stamp, origin, removal)
            && let Met::Live { sequence: replaced } = *met
            && (origin.revision.get()..sequence).contains(&replaced)
        {
            *met = Met::Original {
                sequence: replaced,
                origin,
            };
        }
        let time = commit.and_then(|(_, time)| time).unwrap_or(time);
        if let Some(ttl) = ttl.or(server_ttl.filter(|_| state == State::Value(None))) {
            state = State::ending(ttl.map(|ttl| time.saturating_add(ttl)));
        }
        let batch = stamp.zip(commit).map(|(stamp, (distance, _))| Membership {
            id: stamp.id,
            closer: sequence.saturating_add(distance.into()),
        });
        Self {
            sequence,
            time: moved.map_or(time, |it| it.origin.time),
            state: removal.unwrap_or(state),
            value,
            stamp,
            moved,
            follows,
            batch,
            cover: None,
        }
    }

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

/// Each header's name and last value.
pub(crate) fn header_pairs(headers: Option<&HeaderMap>) -> impl Iterator<Item = (&str, &str)> {
    let headers = headers.into_iter().flat_map(HeaderMap::iter);
    headers.filter_map(|(name, values)| Some((name.as_ref(), values.last()?.as_str())))
}

pub(crate) fn header<'a>(message: &'a Message, wanted: &str) -> Option<&'a str> {
    header_pairs(message.headers.as_ref()).find_map(|(name, text)| (name == wanted).then_some(text))
}

/// Seconds, or a duration such as `1m30s`. Zero and `never` are no TTL.
fn parse_server_ttl(text: &str) -> Option<Duration> {
    let seconds = text.parse().ok().map(Duration::from_secs);
    let ttl = seconds.or_else(|| humantime::parse_duration(text).ok())?;
    // The server keeps whole seconds.
    (ttl.as_secs() > 0).then(|| Duration::from_secs(ttl.as_secs()))
}

fn parse_membership(text: &str) -> Option<(u16, Option<Timestamp>)> {
    let mut words = text.split(' ');
    let distance = words.next()?.parse().ok()?;
    let micros = words.next().map(str::parse).transpose().ok()?;
    Some((distance, micros.map(Timestamp::from_micros)))
}

fn parse_stamp(text: &str) -> Option<Stamp> {
    let mut words = text.split(' ');
    let id = u64::from_str_radix(words.next()?, 16).ok()?;
    let mut number = || words.next().map(str::parse).transpose().ok();
    let met = match (number()?, number()?) {
        (None, _) => Met::Nothing,
        (Some(sequence), None) => Met::Live { sequence },
        (Some(sequence), Some(micros)) => Met::Overdue {
            sequence,
            deadline: Timestamp::from_micros(micros),
        },
    };
    Some(Stamp { id, met })
}

fn parse_origin(text: &str) -> Option<Origin> {
    let (revision, micros) = text.split_once(' ')?;
    Some(Origin {
        revision: Revision::new(revision.parse().ok()?),
        time: Timestamp::from_micros(micros.parse().ok()?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn headers_come_back(id: u64, sequence in 1..u64::MAX, number in 1..1_u64 << 40, case in 0..15_usize) {
            let (time, deadline) = (Timestamp::from_micros(7), Timestamp::from_micros(number));
            let ttl = Duration::from_millis(number);
            let (life, state) = [
                (Life::Forever, State::Value(None)),
                (Life::For(Ttl::new(ttl).unwrap()), State::Value(Some(time.saturating_add(ttl)))),
                (Life::Until(deadline), State::Value(Some(deadline))),
                (Life::Ended, State::Marker),
            ][case % 4];
            let origin = Origin { revision: Revision::new(number.min(sequence)), time: deadline };
            let met = [
                Met::Nothing,
                Met::Live { sequence },
                Met::Overdue { sequence, deadline },
                Met::Original { sequence, origin },
            ];
            let stamp = Stamp { id, met: met[case / 4] };
            let headers = life.swap_headers(sequence, stamp);
            let record = Record::new(u64::MAX, time, header_pairs(Some(&headers)), Bytes::new());
            prop_assert_eq!((record.state, record.stamp), (state, Some(stamp)));
        }

        #[test]
        fn a_damaged_deadline_is_an_error(text in "[0-9]{0,25}[^0-9+].{0,5}", ttl: bool) {
            let headers = [(if ttl { TTL } else { DEADLINE }, &*text), (WRITE, &*text)];
            let record = Record::new(1, Timestamp::from_micros(7), headers.into_iter(), Bytes::new());
            prop_assert_eq!(record.entry().unwrap_err().kind(), ErrorKind::Corrupt);
        }
    }
}
