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
    /// No other kind fits.
    Other,
    /// The bucket does not exist, and the handle was [not to create it](crate::Access).
    NotFound,
    /// Someone else has taken over, as a second subscriber does a checkpoint. To try again would
    /// take it back.
    Superseded,
}

impl ErrorKind {
    /// The name in snake case, as metrics and HTTP replies give it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidInput => "invalid_input",
            Self::NotAnInteger => "not_an_integer",
            Self::Overflow => "overflow",
            Self::Decode => "decode",
            Self::Conflict => "conflict",
            Self::Unavailable => "unavailable",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::Lagged => "lagged",
            Self::PermissionDenied => "permission_denied",
            Self::ReadOnly => "read_only",
            Self::Full => "full",
            Self::Unsupported => "unsupported",
            Self::Corrupt => "corrupt",
            Self::NotFound => "not_found",
            Self::Superseded => "superseded",
            Self::Other => "other",
        }
    }
}

/// A failed operation: a [kind](Self::kind) to act on and a message for people.
///
/// The message is complete by itself, and never holds a password, token or seed.
#[derive(Clone)]
pub struct Error(Arc<Detail>);

#[derive(Debug, Clone)]
struct Detail {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

// The source is only ever read, so a panic cannot leave it half changed.
impl std::panic::RefUnwindSafe for Detail {}

impl Error {
    /// An error of the given kind. The message should name the cause and, if there is one, the fix.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Detail {
            kind,
            message: message.into(),
            source: None,
        }))
    }

    /// The same error, with the driver's or the system's own as its
    /// [source](std::error::Error::source). That must hold no secret either.
    #[must_use]
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).source = Some(Arc::new(source));
        self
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
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        Arc::make_mut(&mut self.0).message = format!("{context}: {self}");
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same request may succeed later.
    ///
    /// That includes [`ErrorKind::OutcomeUnknown`], after which a write must not be
    /// repeated blindly: see [`Self::is_safe_to_retry`].
    pub fn is_transient(&self) -> bool {
        self.is_safe_to_retry() || self.kind() == ErrorKind::OutcomeUnknown
    }

    /// Whether the request may succeed later, and repeating it cannot apply a write twice.
    pub fn is_safe_to_retry(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::Conflict)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

/// Someone's text as a message should show it: in quotes, escaped, and cut short if it is long.
///
/// ```
/// assert_eq!(kv_core::quote("a\nb"), r#""a\nb""#);
/// assert!(kv_core::quote(&"x".repeat(1 << 20)).len() < 300);
/// ```
pub fn quote(text: &str) -> String {
    const SHOWN_CHARACTERS: usize = 200;
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{:?}… ({} bytes)", &text[..end], text.len()),
        None => format!("{text:?}"),
    }
}
