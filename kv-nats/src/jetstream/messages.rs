//! Reading and writing single messages.

use super::fault::Refusal;
use super::{Attempt, Delivery, Fault, Stream, outcome_unknown, unavailable, unreadable};
use crate::link::{Silence, pause};
use crate::record::{Record, header, header_pairs};
use async_nats::{HeaderMap, Message, StatusCode, Subject};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use kv_core::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

/// Which message to read.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Lookup<'a> {
    /// The subject's newest.
    Last(&'a str),
    /// The subject's first, from this sequence on.
    From(&'a str, u64),
    At(u64),
}

/// Who may answer a read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Any server with a copy. It is faster, and stale if the copy is a replica or a mirror.
    Direct,
    Leader,
}

/// What came of a direct read.
#[allow(clippy::large_enum_variant, reason = "most reads find their message")]
pub(crate) enum Glimpse {
    Found(Delivery),
    /// Some copy of the stream has no such message. It may be a mirror.
    Missing,
    Unanswered,
}

/// What came of a write.
///
/// A leader that has yet to learn of its successor hears writes too. So on a replicated stream,
/// what one server has refused, another may have stored.
#[derive(Debug)]
pub(crate) enum Published {
    Stored(u64),
    /// A condition does not hold. The server may have named the sequence that it found instead.
    Conflict(Option<u64>),
    /// A server of a replicated stream refused it for now.
    Disputed(&'static str),
    /// The server is done with a batch and gave no answer, as when it runs out of room midway.
    Dropped,
    /// There is no answer, for this reason.
    Lost(&'static str),
}

/// A message as the leader gives it.
#[derive(Deserialize)]
struct Stored {
    subject: String,
    seq: u64,
    time: Timestamp,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

impl Stream {
    /// Asks any server with a copy, which sends the value as it is.
    pub(crate) async fn read_directly(&self, lookup: Lookup<'_>, until: Instant) -> Glimpse {
        let (subject, request) = match lookup {
            Lookup::Last(it) => ([&self.direct_prefix, it].concat().into(), Bytes::new()),
            _ => (self.direct_subject(), self.query(lookup).to_string().into()),
        };
        match self.link.request(&subject, None, request, until).await {
            Ok(reply) if reply.status == Some(StatusCode::NOT_FOUND) => Glimpse::Missing,
            Ok(reply) => (self.direct_delivery(reply)).map_or(Glimpse::Unanswered, Glimpse::Found),
            Err(_) => Glimpse::Unanswered,
        }
    }

    pub(super) fn direct_subject(&self) -> Subject {
        format!("{}.DIRECT.GET.{}", self.api, self.name).into()
    }

    pub(super) fn direct_delivery(&self, reply: Message) -> Option<Delivery> {
        if header(&reply, "Nats-Stream")? != self.name {
            return None;
        }
        let sequence = header(&reply, "Nats-Sequence")?.parse().ok()?;
        let time = header(&reply, "Nats-Time-Stamp")?.parse().ok()?;
        let headers = header_pairs(reply.headers.as_ref());
        let record = Record::new(sequence, time, headers, reply.payload.clone());
        Some(self.delivery(header(&reply, "Nats-Subject")?, record))
    }

    /// Asks whoever takes itself for the leader, which sends the value in Base64.
    pub(crate) async fn read_from_leader(
        &self,
        lookup: Lookup<'_>,
        until: Instant,
    ) -> Attempt<Option<Delivery>> {
        #[derive(Deserialize)]
        struct Reply {
            message: Stored,
        }

        let query = self.query(lookup);
        let stored = match self.call::<Reply>("STREAM.MSG.GET", &query, until).await {
            Err(Fault::Refused(refusal)) if refusal.is_no_message() => return Ok(None),
            reply => reply?.message,
        };
        let decode = |text| (BASE64_STANDARD.decode(text)).map_err(|_| unreadable("message"));
        let (headers, value) = (decode(stored.hdrs)?, decode(stored.data)?.into());
        let headers = String::from_utf8_lossy(&headers);
        let headers = headers.lines().filter_map(|line| line.split_once(':'));
        let headers = headers.map(|(name, text)| (name, text.trim()));
        let record = Record::new(stored.seq, stored.time, headers, value);
        Ok(Some(self.delivery(&stored.subject, record)))
    }

    fn query(&self, lookup: Lookup<'_>) -> Value {
        let full = |subject: &str| [&self.prefix, subject].concat();
        match lookup {
            Lookup::Last(subject) => json!({"last_by_subj": full(subject)}),
            // With the prefix, a read from the stream's start would visit every subject first.
            Lookup::From(">", from) => json!({"next_by_subj": ">", "seq": from}),
            Lookup::From(subject, from) => json!({"next_by_subj": full(subject), "seq": from}),
            Lookup::At(sequence) => json!({"seq": sequence}),
        }
    }

    fn delivery(&self, full_subject: &str, record: Record) -> Delivery {
        let subject = full_subject.strip_prefix(&self.prefix).unwrap_or_default();
        Delivery {
            subject: subject.to_owned(),
            value_bytes: record.value.len() as u64,
            pending: 0,
            record,
        }
    }

    /// Writes a message. It is sent again only after a refusal that says it was not stored.
    ///
    /// A failure is certain not to have stored it, unless its kind is `OutcomeUnknown`, or a
    /// replicated stream [is full](Published).
    pub(crate) async fn publish(
        &self,
        subject: &str,
        headers: impl Fn() -> Option<HeaderMap>,
        value: &Bytes,
        until: Instant,
    ) -> Attempt<Published> {
        let subject = [&self.publish_prefix, subject].concat().into();
        let mut attempt = 2;
        loop {
            let reply = self.link.request(&subject, headers(), value.clone(), until);
            let failure = match reply.await {
                Ok(reply) => match self.acknowledgement(&reply.payload) {
                    Err(fault) => fault,
                    published => return published,
                },
                Err(Silence::Lost(cause)) => return Ok(Published::Lost(cause)),
                Err(Silence::Deaf(cause)) => return Err(outcome_unknown(cause).into()),
                Err(Silence::Refused(error)) => return Err(error.into()),
                Err(Silence::NoResponders) => Box::pin(self.without_leader(until)).await,
            };
            attempt += 1;
            if !(failure.is_temporary() && pause(attempt, until).await) {
                return Err(failure);
            }
        }
    }

    /// Waits for a leader after nobody heard a write, or finds that the stream is gone.
    pub(super) async fn without_leader(&self, until: Instant) -> Fault {
        let leaderless = || unavailable("the bucket's stream accepts no writes now").into();
        self.info(until).await.err().unwrap_or_else(leaderless)
    }

    pub(super) fn acknowledgement(&self, reply: &[u8]) -> Attempt<Published> {
        #[derive(Deserialize)]
        struct Ack {
            #[serde(default)]
            seq: u64,
            error: Option<Refusal>,
        }

        match serde_json::from_slice(reply).map(|ack: Ack| (ack.error, ack.seq)) {
            Ok((None, sequence)) if sequence > 0 => Ok(Published::Stored(sequence)),
            Ok((Some(it), _)) if it.is_conflict() => Ok(Published::Conflict(it.found_sequence())),
            Ok((Some(it), _)) if it.is_temporary() && self.is_replicated() => Ok(
                Published::Disputed("a NATS server was overloaded, or no longer the leader"),
            ),
            Ok((Some(it), _)) if it.is_inconclusive() => {
                Err(outcome_unknown(kv_core::Error::from(it.into_fault())).into())
            }
            Ok((Some(it), _)) => Err(it.into_fault()),
            _ => Ok(Published::Lost("the reply was not an acknowledgement")),
        }
    }
}
