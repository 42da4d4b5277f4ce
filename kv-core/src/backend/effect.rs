use super::{Action, Condition, Outcome, TtlRule, Write};
use crate::{Entry, Error, ErrorKind, Result, Revision, Timestamp};

/// The live entry that a write meets.
#[derive(Debug, Clone, Copy)]
pub struct Current<'a> {
    value: &'a [u8],
    revision: Revision,
    expires_at: Option<Timestamp>,
}

impl<'a> Current<'a> {
    /// Describes an entry that is not overdue.
    #[inline]
    pub fn new(value: &'a [u8], revision: Revision, expires_at: Option<Timestamp>) -> Self {
        Self {
            value,
            revision,
            expires_at,
        }
    }
}

impl<'a> From<&'a Entry> for Current<'a> {
    fn from(entry: &'a Entry) -> Self {
        Self::new(entry.value(), entry.revision(), entry.expires_at())
    }
}

/// What a backend must do to carry out a [`Write`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect<'a> {
    /// Change nothing, and answer [`Outcome::Rejected`].
    Reject,
    /// Change nothing, and answer [`Outcome::Absent`].
    Nothing,
    /// Change nothing, and answer [`Outcome::Unchanged`].
    Unchanged,
    /// Remove the entry under a new revision, and answer [`Outcome::Applied`].
    Remove,
    /// Store this under a new revision, and answer [`NewValue::outcome`].
    Store {
        /// The value to store.
        value: NewValue<'a>,
        /// The deadline to store.
        expires_at: Option<Timestamp>,
    },
}

/// The value that a write leaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NewValue<'a> {
    /// These bytes.
    Bytes(&'a [u8]),
    /// This count, as decimal text.
    Count(i64),
}

impl NewValue<'_> {
    /// Lends the bytes to store, without allocating.
    #[inline]
    pub fn with_bytes<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let mut digits = itoa::Buffer::new();
        read(match self {
            Self::Bytes(bytes) => bytes,
            Self::Count(count) => digits.format(count).as_bytes(),
        })
    }

    /// The answer to give once the value is stored at `revision`.
    #[inline]
    pub fn outcome(self, revision: Revision) -> Outcome {
        match self {
            Self::Bytes(_) => Outcome::Applied(revision),
            Self::Count(count) => Outcome::Counted(count, revision),
        }
    }
}

impl Write<'_> {
    /// Decides what this write, made at `now`, does to a key that holds `current`.
    ///
    /// Pass `None` for an overdue entry, after removing it with an `Expired` event. An error means
    /// that the entry must stay as it is.
    #[inline]
    pub fn effect<'a>(
        &'a self,
        current: Option<Current<'a>>,
        now: Timestamp,
    ) -> Result<Effect<'a>> {
        let holds = match self.condition {
            Condition::Always => true,
            Condition::Absent => current.is_none(),
            Condition::Revision(wanted) => current.is_some_and(|entry| entry.revision == wanted),
            Condition::AtMost(most) => match current {
                Some(entry) => count_in(entry.value, "check the fence")? <= most,
                None => true,
            },
        };
        if !holds {
            return Ok(Effect::Reject);
        }
        let value = match (&self.action, current) {
            (Action::None, _) => return Ok(Effect::Unchanged),
            (Action::Delete | Action::Touch, None) => return Ok(Effect::Nothing),
            (Action::Delete, Some(_)) => return Ok(Effect::Remove),
            (Action::Touch, Some(entry)) => NewValue::Bytes(entry.value),
            (Action::Put(value), _) => NewValue::Bytes(value),
            (Action::Add(amount), None) => NewValue::Count(*amount),
            (Action::Add(amount), Some(entry)) => NewValue::Count(add(entry.value, *amount)?),
        };
        let expires_at = match (self.ttl, current) {
            (TtlRule::None, _) | (TtlRule::Keep, None) => None,
            (TtlRule::Keep | TtlRule::AfterIfNew(_), Some(entry)) => entry.expires_at,
            (TtlRule::After(ttl), _) | (TtlRule::AfterIfNew(ttl), None) => {
                Some(now.saturating_add(ttl.as_duration()))
            }
            (TtlRule::At(deadline), _) => Some(deadline),
        };
        Ok(Effect::Store { value, expires_at })
    }
}

#[inline]
fn count_in(value: &[u8], purpose: &str) -> Result<i64> {
    parse_count(value).ok_or_else(|| {
        let message =
            format!("cannot {purpose}: the value is not a 64-bit integer in plain decimal");
        Error::new(ErrorKind::NotAnInteger, message)
    })
}

#[inline]
fn add(value: &[u8], amount: i64) -> Result<i64> {
    let count = count_in(value, "increment")?;
    count.checked_add(amount).ok_or_else(|| {
        let message = "cannot increment: the count would overflow a 64-bit integer";
        Error::new(ErrorKind::Overflow, message)
    })
}

/// Reads a counter: an `i64` exactly as Rust prints it, so not `+1`, `01`, `-0` or `1\n`.
#[inline]
pub fn parse_count(value: &[u8]) -> Option<i64> {
    let (sign, digits) = match value {
        [b'0'] => return Some(0),
        [b'1'..=b'9', ..] => (1, value),
        [b'-', b'1'..=b'9', ..] => (-1, &value[1..]),
        _ => return None,
    };
    digits.iter().try_fold(0_i64, |count, byte| {
        let digit = byte.is_ascii_digit().then(|| i64::from(byte - b'0'))?;
        count.checked_mul(10)?.checked_add(sign * digit)
    })
}
