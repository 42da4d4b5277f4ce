//! What a grant or a ticket is stored as: `kv-lock/1 `, one line of JSON and, in an election, a
//! line feed and the payload.

mod background;
mod claim;
mod countdown;
mod stored;

pub(crate) use background::{Background, is_outage, persist};
pub(crate) use claim::{Claim, Vacancy};
pub(crate) use countdown::Countdown;
pub(crate) use stored::Stored;

use crate::Token;
use kv_core::{Entry, Error, ErrorKind, Result, Timestamp, Value};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const FORMAT: &[u8] = b"kv-lock/";
const VERSION: &[u8] = b"1 ";
/// At least what a record takes beside its owner label and payload.
const OVERHEAD_BYTES: usize = 200;

/// Tells one attempt to take a key from every other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Nonce(pub(crate) u64, pub(crate) u64);

impl Nonce {
    fn random() -> Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(|cause| {
            let message = format!("the system gives no random numbers: {cause}");
            Error::new(ErrorKind::Other, message)
        })?;
        let number = u128::from_ne_bytes(bytes);
        Ok(Self((number >> 64) as u64, number as u64))
    }
}

/// A holder, a waiter or a semaphore's limit, depending on the key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) nonce: Nonce,
    pub(crate) owner: String,
    /// How many holders the writer allows.
    pub(crate) limit: u32,
    /// Absent until the record is first rewritten: up to then the entry's revision is the token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) token: Option<Token>,
    /// When the record was created, in microseconds on the store's clock. Like the token, it is
    /// absent until the record is first rewritten.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) since: Option<u64>,
    /// For how many milliseconds after that a release leaves the lock taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) hold: Option<u64>,
    /// Whether the grant has ended, and its record only sits out the hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) released: bool,
    /// The ticket that a holder waited with, which outlives the wait by a moment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ticket: Option<i64>,
    /// Set on a ticket just before it is removed, if others may still be ahead of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) out_of_turn: bool,
    #[serde(skip)]
    pub(crate) payload: Option<Value>,
}

impl Record {
    pub(crate) fn new(owner: &str, limit: u32) -> Result<Self> {
        Ok(Self {
            nonce: Nonce::random()?,
            owner: owner.to_owned(),
            limit,
            token: None,
            since: None,
            hold: None,
            released: false,
            ticket: None,
            out_of_turn: false,
            payload: None,
        })
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(160);
        bytes.extend_from_slice(FORMAT);
        bytes.extend_from_slice(VERSION);
        serde_json::to_writer(&mut bytes, self).expect("numbers and text always have a JSON form");
        if let Some(payload) = &self.payload {
            bytes.push(b'\n');
            bytes.extend_from_slice(payload);
        }
        bytes
    }

    /// Checks that a record stays within `limit` bytes whatever is added to it, or it could be
    /// stored and then never renewed.
    pub(crate) fn check_size(owner: &str, payload: Option<&Value>, limit: usize) -> Result<()> {
        let quoted_owner = serde_json::to_string(owner).map_or(0, |json| json.len());
        let payload = payload.map_or(0, |payload| payload.len());
        let (bytes, room) = (quoted_owner + payload, limit.saturating_sub(OVERHEAD_BYTES));
        if bytes > room {
            return Err(Error::invalid(format!(
                "the lock's owner label and payload have {bytes} bytes; the limit is {room}"
            )));
        }
        Ok(())
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let versioned = bytes.strip_prefix(FORMAT).ok_or_else(damaged)?;
        let body = versioned.strip_prefix(VERSION).ok_or_else(|| {
            let message = "the lock was written by a newer version of kv-lock; upgrade to use it";
            Error::new(ErrorKind::Unsupported, message)
        })?;
        let (json, payload) = split_line(body);
        let record = serde_json::from_slice::<Self>(json).ok();
        let mut record = record.filter(|it| it.limit > 0).ok_or_else(damaged)?;
        record.payload = payload.map(Value::from);
        Ok(record)
    }

    /// The record in `entry`, with its token and time filled in.
    pub(crate) fn read(entry: &Entry) -> Result<Self> {
        let mut record = Self::decode(entry.value())?;
        if record.token.is_none() {
            record.token = Some(Token::created_at(entry.revision()));
            record.since = Some(entry.written_at().as_micros());
        }
        Ok(record)
    }

    fn into_released(self) -> Self {
        Self {
            hold: None,
            released: true,
            ..self
        }
    }

    pub(crate) fn since(&self) -> Option<Timestamp> {
        self.since.map(Timestamp::from_micros)
    }

    /// The record in `entry`, if the attempt with this nonce wrote it.
    pub(crate) fn read_own(entry: &Entry, nonce: Nonce) -> Option<Self> {
        Self::read(entry).ok().filter(|found| found.nonce == nonce)
    }
}

/// The TTL that `entry` was written with.
pub(crate) fn ttl_of(entry: &Entry) -> Duration {
    let deadline = entry.expires_at().unwrap_or(entry.written_at());
    deadline.saturating_duration_since(entry.written_at())
}

pub(crate) fn damaged() -> Error {
    let message = "the lock's stored record is damaged; breaking the lock removes it";
    Error::new(ErrorKind::Corrupt, message)
}

/// What precedes the first line feed and, if there is one, what follows it.
pub(crate) fn split_line(bytes: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    (parts.next().unwrap_or_default(), parts.next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overhead_covers_the_longest_form_of_every_field() {
        let any = Record {
            nonce: Nonce(u64::MAX, u64::MAX),
            token: Some(Token::new(1 << 53)),
            since: Some(Timestamp::from_micros(u64::MAX).as_micros()),
            ..Record::new("", crate::MAX_LIMIT).unwrap()
        };
        let ticket = Record {
            out_of_turn: true,
            ..any.clone()
        };
        let holder = Record {
            hold: Some(kv_core::limits::MAX_TTL.as_secs() * 1000),
            ticket: Some(i64::MIN),
            payload: Some(Value::default()),
            ..any
        };
        for longest in [ticket, holder.clone().into_released(), holder] {
            assert!(longest.encode().len() <= OVERHEAD_BYTES, "{longest:?}");
        }
    }
}
