use std::fmt;
use std::panic::Location;

/// How a rule, or a step of one, came out.
pub(crate) type Verdict<T = ()> = Result<T, Failure>;

/// Values of a megabyte are compared, and nobody reads that much.
const SHOWN_CHARS: usize = 1200;

/// Why a backend failed a [`Rule`](crate::Rule), and which line of the suite noticed.
// Not an `Error` itself, so that `?` can turn every error into one.
#[derive(Debug, Clone)]
pub struct Failure {
    message: String,
    location: &'static Location<'static>,
}

impl Failure {
    #[track_caller]
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            location: Location::caller(),
        }
    }

    /// The same failure, with `context` in front of its message.
    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }
}

impl<E: std::error::Error> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::new(format!("unexpected error: {error:?}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  at {}", self.message, self.location)
    }
}

/// Shows both sides of a failed comparison, from shortly before their first difference.
pub(crate) fn contrast(got: &dyn fmt::Debug, wanted: &dyn fmt::Debug) -> String {
    let (got, wanted) = (format!("{got:?}"), format!("{wanted:?}"));
    let alike = got.chars().zip(wanted.chars()).take_while(|(a, b)| a == b);
    let skipped = alike.count().saturating_sub(SHOWN_CHARS / 2);
    let excerpt = |text: &str| {
        let mut rest = text.chars().skip(skipped);
        let shown: String = rest.by_ref().take(SHOWN_CHARS).collect();
        let before = if skipped > 0 { "…" } else { "" };
        format!("{before}{shown}{}", rest.next().map_or("", |_| "…"))
    };
    format!(
        "\n     got {}\n  wanted {}",
        excerpt(&got),
        excerpt(&wanted)
    )
}

/// Ends the rule with a failure.
macro_rules! fail {
    ($($message:tt)+) => {
        return Err($crate::Failure::new(format!($($message)+)))
    };
}

/// Fails the rule unless the condition holds. The message says what went wrong.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            $crate::failure::fail!($($message)+);
        }
    };
}

/// Fails the rule unless the first value equals the second. The message says what they are.
macro_rules! ensure_eq {
    ($got:expr, $wanted:expr, $($message:tt)+) => {
        match (&$got, &$wanted) {
            (got, wanted) => $crate::failure::ensure!(
                *got == *wanted,
                "{}:{}",
                format_args!($($message)+),
                $crate::failure::contrast(got, wanted)
            ),
        }
    };
}

pub(crate) use {ensure, ensure_eq, fail};
