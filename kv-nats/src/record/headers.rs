//! A message's headers, read and written.

use super::{Life, Membership, Met, Moved, Origin, Record, Stamp, State};
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::{HeaderMap, HeaderName, Message};
use bytes::Bytes;
use kv_core::{Revision, Timestamp};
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

impl Record {
    pub(crate) fn new<'a>(
        sequence: u64,
        stored: Timestamp,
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
        let time = commit.and_then(|(_, time)| time).unwrap_or(stored);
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
            stored,
            state: removal.unwrap_or(state),
            value,
            stamp,
            moved,
            follows,
            batch,
            cover: None,
        }
    }
}

impl State {
    fn ending(deadline: Result<Timestamp, ParseIntError>) -> Self {
        deadline.map_or(Self::Damaged, |deadline| Self::Value(Some(deadline)))
    }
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

impl Life {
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
    use kv_core::{ErrorKind, Ttl};
    use proptest::prelude::*;

    #[test]
    fn a_stock_clients_ttl_is_a_deadline_in_whole_seconds() {
        let cases = [("90", Some(90)), ("1m30s", Some(90)), ("1.5s", Some(1))];
        for (text, seconds) in cases.into_iter().chain([("never", None), ("0", None)]) {
            let (headers, time) = ([(SERVER_TTL, text)], Timestamp::from_micros(0));
            let record = Record::new(1, time, headers.into_iter(), Bytes::new());
            let deadline = seconds.map(|it| Timestamp::from_micros(it * 1_000_000));
            assert_eq!(record.state, State::Value(deadline), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(500))]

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
