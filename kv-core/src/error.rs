use std::fmt;
use std::sync::Arc;

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a caller can act on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or setting is malformed or past a limit. Nothing was changed.
    InvalidInput,
    /// An increment met a value that is not an integer. The entry is unchanged.
    NotAnInteger,
    /// An increment would leave the range of `i64`. The entry is unchanged.
    Overflow,
    /// A value is not the text or JSON that was asked for.
    Decode,
    /// Someone else wrote a key in the middle of a job of several steps, such as a reconcile.
    Conflict,
    /// The store could not serve the request, which was certainly not applied. In a job of several
    /// steps, such as a clear, that holds for the step that failed.
    Unavailable,
    /// A write got no sure answer. It may or may not have been applied.
    OutcomeUnknown,
    /// The events after a cursor are gone, or the cursor belongs to another store.
    Lagged,
    /// The credentials were refused, or do not allow the request.
    PermissionDenied,
    /// The store accepts no writes: a replica, or a read-only file.
    ReadOnly,
    /// The store has no room for the write.
    Full,
    /// The server, its settings or the stored format are not ones that this version can use.
    Unsupported,
    /// Stored data is damaged, or something else is stored in its place.
    Corrupt,
    /// None of the above.
    Other,
}

/// A failed operation: a [kind](Self::kind) to act on and a message for people.
///
/// The message is complete by itself, and never holds a password, token or seed.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Detail>);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Detail {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of the given kind. The message should name the cause and, if there is one, the fix.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Detail { kind, message }))
    }

    /// An [`ErrorKind::InvalidInput`] error.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// An [`ErrorKind::Lagged`] error that gives `cause` as the reason.
    pub fn lagged(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Lagged, format!("the watch lagged: {cause}"))
    }

    /// The same error, with `context` in front of its message.
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self::new(self.kind(), format!("{context}: {self}"))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same request may succeed later.
    ///
    /// That includes [`ErrorKind::OutcomeUnknown`], after which an unconditional write must not be
    /// repeated blindly: see [`Self::is_safe_to_retry`].
    pub fn is_transient(&self) -> bool {
        self.is_safe_to_retry() || self.kind() == ErrorKind::OutcomeUnknown
    }

    /// Whether the request may succeed later, and repeating it cannot apply a write twice.
    pub fn is_safe_to_retry(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::Conflict)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}
