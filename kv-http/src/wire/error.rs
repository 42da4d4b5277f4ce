use kv_core::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

const KINDS: [ErrorKind; 15] = [
    ErrorKind::InvalidInput,
    ErrorKind::NotAnInteger,
    ErrorKind::Overflow,
    ErrorKind::Decode,
    ErrorKind::Conflict,
    ErrorKind::Unavailable,
    ErrorKind::OutcomeUnknown,
    ErrorKind::Lagged,
    ErrorKind::PermissionDenied,
    ErrorKind::ReadOnly,
    ErrorKind::Full,
    ErrorKind::Unsupported,
    ErrorKind::Corrupt,
    ErrorKind::NotFound,
    ErrorKind::Superseded,
];

/// The body of a reply that reports an error.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Failed {
    /// The error.
    pub error: Fault,
}

/// An error.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Fault {
    /// What to act on, such as `invalid_input`, `unavailable` or `outcome_unknown`.
    pub kind: String,
    /// The cause and the fix, for people.
    pub message: String,
}

impl From<&Error> for Failed {
    fn from(error: &Error) -> Self {
        let kind = error.kind().as_str().to_owned();
        let message = error.to_string();
        let error = Fault { kind, message };
        Self { error }
    }
}

impl From<Failed> for Error {
    fn from(Failed { error }: Failed) -> Self {
        let named = KINDS.into_iter().find(|kind| kind.as_str() == error.kind);
        Self::new(named.unwrap_or(ErrorKind::Other), error.message)
    }
}
