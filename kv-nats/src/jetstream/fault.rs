//! JetStream's refusals, and what each means for the caller.

use kv_core::{Error, ErrorKind};
use serde::Deserialize;

/// A failed request.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The stream does not exist, or is not the one that was opened, so nothing was written.
    NoBucket,
    /// The server said no.
    Refused(Refusal),
    Failed(Error),
}

pub(crate) type Attempt<T> = Result<T, Fault>;

/// The `error` of an API reply.
#[derive(Debug, Deserialize)]
pub(crate) struct Refusal {
    #[serde(default)]
    code: u16,
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

impl Refusal {
    pub(crate) fn into_fault(self) -> Fault {
        match self.err_code {
            10059 => Fault::NoBucket,
            _ => Fault::Refused(self),
        }
    }

    /// A compare-and-swap failed. Replicated streams have a second code, for a write in flight.
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self.err_code, 10071 | 10164)
    }

    pub(crate) fn is_no_message(&self) -> bool {
        let text = &self.description;
        let gone = text.contains("not found") || text.contains("no message found");
        matches!(self.err_code, 10037 | 10043) || (self.err_code == 10057 && gone)
    }

    pub(crate) fn is_name_taken(&self) -> bool {
        self.err_code == 10058
    }

    pub(crate) fn is_too_large(&self) -> bool {
        self.err_code == 10054
    }

    /// The request was turned away unprocessed, and may be sent again.
    pub(crate) fn is_temporary(&self) -> bool {
        matches!(self.err_code, 10008 | 10009 | 10118)
            || self.code == 429
            || self.description.contains("not leader")
            || (self.err_code == 10005 && self.description.contains("peer offline"))
    }

    fn is_full(&self) -> bool {
        matches!(self.err_code, 10002 | 10023 | 10027 | 10028 | 10047)
            || (self.err_code == 10077 && self.description.starts_with("maximum"))
    }

    /// Whether a write that got this answer may have been stored all the same.
    pub(crate) fn is_inconclusive(&self) -> bool {
        self.code >= 500 && !self.is_temporary() && !self.is_full()
    }
}

impl Fault {
    /// Whether the account, the server or the bucket has no room.
    pub(crate) fn is_full(&self) -> bool {
        match self {
            Self::NoBucket => false,
            Self::Refused(refusal) => refusal.is_full(),
            Self::Failed(error) => error.kind() == ErrorKind::Full,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let refusal = match fault {
            Fault::Failed(error) => return error,
            Fault::NoBucket => {
                let message = "the bucket was removed, replaced or set back since it was opened: \
                               open the store again to go on with what NATS has now";
                return Self::new(ErrorKind::Corrupt, message);
            }
            Fault::Refused(refusal) => refusal,
        };
        let (kind, lead) = match refusal.err_code {
            _ if refusal.is_full() => (ErrorKind::Full, "the NATS account or bucket is full"),
            10039 | 10076 => (ErrorKind::Unsupported, "JetStream is switched off"),
            10074 => (ErrorKind::InvalidInput, "replicas need a NATS cluster"),
            10109 => (ErrorKind::ReadOnly, "the bucket is sealed"),
            // Too many consumers: those of ended watches go within seconds.
            10026 => (ErrorKind::Unavailable, "NATS cannot serve this now"),
            _ if refusal.is_temporary() || refusal.code >= 500 => {
                (ErrorKind::Unavailable, "NATS cannot serve this now")
            }
            _ => (ErrorKind::Other, "NATS refused the request"),
        };
        let (description, code) = (refusal.description, refusal.err_code);
        Self::new(kind, format!("{lead}: {description} (error {code})"))
    }
}

pub(crate) fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

pub(crate) fn outcome_unknown(cause: impl std::fmt::Display) -> Error {
    let message = format!("{cause}; the write may or may not have been applied");
    Error::new(ErrorKind::OutcomeUnknown, message)
}

pub(crate) fn unreadable(what: &str) -> Error {
    let message = format!("cannot read the {what} that the NATS server sent");
    Error::new(ErrorKind::Unsupported, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_that_cannot_be_placed_is_worth_a_retry_only_while_a_server_is_offline() {
        let refused = |cause| {
            let refusal = Refusal {
                code: 400,
                err_code: 10005,
                description: format!("no suitable peers for placement, {cause}"),
            };
            Error::from(refusal.into_fault()).kind()
        };
        assert_eq!(refused("peer offline"), ErrorKind::Unavailable);
        assert_eq!(refused("insufficient storage"), ErrorKind::Other);
    }
}
