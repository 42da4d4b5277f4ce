//! Reading and writing single messages.

use super::fault::Refusal;
use super::{Attempt, Fault, Stream, outcome_unknown, unavailable, unreadable};
use crate::link::{Silence, pause};
use crate::record::{Record, header_pairs};
use async_nats::{HeaderMap, Message, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use kv_core::Timestamp;
use serde::Deserialize;
use serde_json::json;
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

/// What came of a write.
#[derive(Debug)]
pub(crate) enum Published {
    Stored(u64),
    /// The key's last message is not the expected one.
    Conflict,
    /// A server of a replicated stream refused it for now, or as a conflict. A leader that has yet
    /// to learn of its successor hears writes too, so the successor may have stored it.
    Disputed(&'static str),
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
    pub(crate) async fn read(
        &self,
        lookup: Lookup<'_>,
        route: Route,
        until: Instant,
    ) -> Attempt<Option<Record>> {
        if let (Route::Direct, Lookup::Last(subject)) = (route, lookup) {
            let subject = [&self.direct_prefix, subject].concat().into();
            // Whatever goes wrong here, the leader has the last word.
            if let Ok(reply) = self.link.request(&subject, None, Bytes::new(), until).await {
                if reply.status == Some(StatusCode::NOT_FOUND) {
                    return Ok(None);
                } else if let Some(record) = self.direct_record(reply) {
                    return Ok(Some(record));
                }
            }
        }
        Box::pin(self.read_from_leader(lookup, until)).await
    }

    pub(super) fn direct_record(&self, reply: Message) -> Option<Record> {
        let headers = || header_pairs(reply.headers.as_ref());
        let header = |wanted| headers().find_map(|(name, text)| (name == wanted).then_some(text));
        if header("Nats-Stream")? != self.name {
            return None;
        }
        let sequence = header("Nats-Sequence")?.parse().ok()?;
        let time = header("Nats-Time-Stamp")?.parse().ok()?;
        Some(Record::new(sequence, time, headers(), reply.payload))
    }

    async fn read_from_leader(
        &self,
        lookup: Lookup<'_>,
        until: Instant,
    ) -> Attempt<Option<Record>> {
        let Some(stored) = self.stored(lookup, until).await? else {
            return Ok(None);
        };
        let decode = |text| (BASE64_STANDARD.decode(text)).map_err(|_| unreadable("message"));
        let (headers, value) = (decode(stored.hdrs)?, decode(stored.data)?.into());
        let headers = String::from_utf8_lossy(&headers);
        let headers = headers.lines().filter_map(|line| line.split_once(':'));
        let headers = headers.map(|(name, text)| (name, text.trim()));
        Ok(Some(Record::new(stored.seq, stored.time, headers, value)))
    }

    pub(crate) async fn subject_at(
        &self,
        sequence: u64,
        until: Instant,
    ) -> Attempt<Option<String>> {
        let stored = self.stored(Lookup::At(sequence), until).await?;
        Ok(stored.and_then(|it| Some(it.subject.strip_prefix(&self.prefix)?.to_owned())))
    }

    async fn stored(&self, lookup: Lookup<'_>, until: Instant) -> Attempt<Option<Stored>> {
        #[derive(Deserialize)]
        struct Reply {
            message: Stored,
        }

        let full = |subject: &str| [&self.prefix, subject].concat();
        let request = match lookup {
            Lookup::Last(subject) => json!({"last_by_subj": full(subject)}),
            Lookup::From(subject, from) => json!({"next_by_subj": full(subject), "seq": from}),
            Lookup::At(sequence) => json!({"seq": sequence}),
        };
        match self.call::<Reply>("STREAM.MSG.GET", &request, until).await {
            Err(Fault::Refused(refusal)) if refusal.is_no_message() => Ok(None),
            reply => Ok(Some(reply?.message)),
        }
    }

    /// Writes a message. It is sent again only after a refusal that says it was not stored.
    ///
    /// A failure is certain not to have stored it, unless its kind is `OutcomeUnknown`.
    pub(crate) async fn publish(
        &self,
        subject: &str,
        headers: impl Fn() -> Option<HeaderMap>,
        value: &Bytes,
        until: Instant,
    ) -> Attempt<Published> {
        #[derive(Deserialize)]
        struct Ack {
            #[serde(default)]
            seq: u64,
            error: Option<Refusal>,
        }

        let subject = [&self.publish_prefix, subject].concat().into();
        let mut attempt = 2;
        loop {
            let reply = self.link.request(&subject, headers(), value.clone(), until);
            let failure = match reply.await {
                Ok(reply) => match serde_json::from_slice(&reply.payload) {
                    Ok(Ack { error: None, seq }) if seq > 0 => return Ok(Published::Stored(seq)),
                    Ok(Ack {
                        error: Some(it), ..
                    }) => match it {
                        _ if self.is_replicated() && it.is_conflict() => {
                            let cause = "one NATS server reported a conflict, which none confirmed";
                            return Ok(Published::Disputed(cause));
                        }
                        _ if self.is_replicated() && it.is_temporary() => {
                            let cause = "a NATS server was overloaded, or no longer the leader";
                            return Ok(Published::Disputed(cause));
                        }
                        _ if it.is_conflict() => return Ok(Published::Conflict),
                        _ if it.is_temporary() => it.into_fault(),
                        _ if it.is_inconclusive() => {
                            let cause = kv_core::Error::from(it.into_fault());
                            return Err(outcome_unknown(cause).into());
                        }
                        _ => return Err(it.into_fault()),
                    },
                    _ => return Ok(Published::Lost("the reply was not an acknowledgement")),
                },
                Err(Silence::Lost(cause)) => return Ok(Published::Lost(cause)),
                Err(Silence::Refused(error)) => return Err(error.into()),
                Err(Silence::NoResponders) => {
                    // This waits for a leader, or finds that the stream is gone.
                    Box::pin(self.info(until)).await?;
                    unavailable("the bucket's stream accepts no writes now").into()
                }
            };
            attempt += 1;
            if !pause(attempt, until).await {
                return Err(failure);
            }
        }
    }
}
