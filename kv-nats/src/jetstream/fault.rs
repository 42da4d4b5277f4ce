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

    /// A compare-and-swap failed. Replicated streams have a second code, for a write in flight,
    /// and a broken chain has a third.
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self.err_code, 10071 | 10164 | 10070)
    }

    /// The sequence that a failed compare-and-swap met, if the server names it.
    pub(crate) fn found_sequence(&self) -> Option<u64> {
        let (_, sequence) = self.description.split_once("wrong last sequence: ")?;
        sequence.parse().ok()
    }

    pub(crate) fn is_no_message(&self) -> bool {
        let text = &self.description;
        let gone = text.contains("not found") || text.contains("no message found");
        matches!(self.err_code, 10037 | 10043) || (self.err_code == 10057 && gone)
    }

    pub(crate) fn is_name_taken(&self) -> bool {
        self.err_code == 10058
    }

    pub(crate) fn is_overlap(&self) -> bool {
        self.err_code == 10065
    }

    pub(crate) fn needs_a_cluster(&self) -> bool {
        self.err_code == 10074
    }

    pub(crate) fn needs_max_bytes(&self) -> bool {
        self.err_code == 10113
    }

    /// The cluster has too few servers for a new stream, or the account no tier for so many.
    pub(crate) fn is_about_placement(&self) -> bool {
        matches!(self.err_code, 10005 | 10120) && !self.is_temporary()
    }

    pub(super) fn is_past_max_consumers(&self) -> bool {
        self.err_code == 10026
    }

    pub(super) fn is_past_inactive_threshold(&self) -> bool {
        self.err_code == 10153
    }

    pub(crate) fn needs_allow_atomic(&self) -> bool {
        self.err_code == 10174
    }

    pub(crate) fn is_too_large(&self) -> bool {
        self.err_code == 10054
    }

    /// The request was turned away unprocessed, and may be sent again. That includes a batch that
    /// lost a message (10176), and one of too many (10210).
    pub(crate) fn is_temporary(&self) -> bool {
        matches!(self.err_code, 10008 | 10009 | 10118 | 10176 | 10210)
            || self.code == 429
            || self.description.contains("not leader")
            || (self.err_code == 10005 && self.description.contains("peer offline"))
    }

    fn is_full(&self) -> bool {
        matches!(self.err_code, 10002 | 10023 | 10027 | 10028 | 10047)
            || (self.err_code == 10077 && self.description.starts_with("maximum"))
    }

    fn meaning(&self) -> (ErrorKind, &'static str) {
        match self.err_code {
            10002 => (
                ErrorKind::Full,
                "the NATS account is full (raise its max_file or max_mem)",
            ),
            10027 => (
                ErrorKind::Full,
                "the NATS account is full (raise its max_streams)",
            ),
            10077 if self.is_full() => (
                ErrorKind::Full,
                "the bucket is full (raise its max_bytes or max_msgs)",
            ),
            _ if self.is_full() => (
                ErrorKind::Full,
                "the NATS server is full (raise its max_file_store or max_memory_store)",
            ),
            10039 | 10076 => (ErrorKind::Unsupported, "JetStream is switched off"),
            10074 => (ErrorKind::InvalidInput, "replicas need a NATS cluster"),
            10109 => (ErrorKind::ReadOnly, "the bucket is sealed"),
            10026 => (
                ErrorKind::Unsupported,
                "raise the stream's or the account's max_consumers",
            ),
            10113 => (
                ErrorKind::Unsupported,
                "give a new bucket its size, with max_bytes=BYTES in the URL",
            ),
            10174 => (
                ErrorKind::Unavailable,
                "someone has switched off the bucket's allow_atomic",
            ),
            _ if self.is_temporary() || self.code >= 500 => {
                (ErrorKind::Unavailable, "NATS cannot serve this now")
            }
            _ => (ErrorKind::Other, "NATS refused the request"),
        }
    }

    /// Whether a write that got this answer may have been stored all the same.
    pub(crate) fn is_inconclusive(&self) -> bool {
        self.code >= 500 && !self.is_temporary() && !self.is_full()
    }
}

impl Fault {
    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::NoBucket => ErrorKind::Corrupt,
            Self::Refused(refusal) => refusal.meaning().0,
            Self::Failed(error) => error.kind(),
        }
    }

    /// Whether the account, the server or the bucket has no room.
    pub(crate) fn is_full(&self) -> bool {
        self.kind() == ErrorKind::Full
    }

    /// Whether nothing was written, and another try may succeed.
    pub(crate) fn is_temporary(&self) -> bool {
        self.kind() == ErrorKind::Unavailable
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.is_temporary() || self.kind() == ErrorKind::OutcomeUnknown
    }

    /// Whether this handle is unable to store even a marker, however often it tries.
    pub(crate) fn bars_writing(&self) -> bool {
        use ErrorKind::{Full, InvalidInput, PermissionDenied, ReadOnly};
        matches!(
            self.kind(),
            ReadOnly | PermissionDenied | Full | InvalidInput
        )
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
        let (kind, lead) = refusal.meaning();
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
