//! Exit statuses, and the failures that lead to them.

use crate::output;
use kv_core::ErrorKind;
use std::fmt::Display;
use std::process::ExitCode;

/// How a command ended.
pub(crate) type Outcome<T = Status> = Result<T, Failure>;

/// An exit status. Scripts depend on these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Status(u8);

impl Status {
    pub(crate) const DONE: Self = Self(0);
    /// A plain no: the key is absent, or a condition failed.
    pub(crate) const NO: Self = Self(1);
    pub(crate) const BAD_INPUT: Self = Self(2);
    pub(crate) const UNAVAILABLE: Self = Self(69);
    pub(crate) const OUTCOME_UNKNOWN: Self = Self(70);
    /// The operating system refused a process, a thread or a pipe.
    pub(crate) const SYSTEM: Self = Self(71);
    pub(crate) const LAGGED: Self = Self(74);
    pub(crate) const BUSY: Self = Self(75);
    pub(crate) const LOCK_LOST: Self = Self(76);
    pub(crate) const CANNOT_EXECUTE: Self = Self(126);
    pub(crate) const NOT_FOUND: Self = Self(127);

    pub(crate) const fn new(code: u8) -> Self {
        Self(code)
    }

    pub(crate) const fn code(self) -> u8 {
        self.0
    }

    /// What a shell reports for a process that this signal ended.
    pub(crate) const fn of_signal(number: i32) -> Self {
        Self((128 + number) as u8)
    }

    /// The status of a child that has ended.
    pub(crate) fn of_child(status: rustix::process::WaitStatus) -> Option<Self> {
        let exited = status.exit_status().map(|code| Self(code as u8));
        exited.or(status.terminating_signal().map(Self::of_signal))
    }
}

impl From<ErrorKind> for Status {
    fn from(kind: ErrorKind) -> Self {
        use ErrorKind::*;
        match kind {
            InvalidInput | NotAnInteger | Overflow | Decode | NotFound => Self::BAD_INPUT,
            Conflict | Superseded => Self::NO,
            OutcomeUnknown => Self::OUTCOME_UNKNOWN,
            Lagged => Self::LAGGED,
            _ => Self::UNAVAILABLE,
        }
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        status.0.into()
    }
}

/// Why a command stopped early.
#[derive(Debug, Clone)]
pub(crate) struct Failure {
    status: Status,
    lines: Vec<String>,
}

impl Failure {
    pub(crate) fn new(status: Status, cause: impl Display) -> Self {
        Self::quiet(status).and(cause)
    }

    pub(crate) fn quiet(status: Status) -> Self {
        let lines = Vec::new();
        Self { status, lines }
    }

    pub(crate) fn bad_input(cause: impl Display) -> Self {
        Self::new(Status::BAD_INPUT, cause)
    }

    pub(crate) fn system(attempt: &str, cause: impl Display) -> Self {
        Self::new(Status::SYSTEM, format_args!("cannot {attempt}: {cause}"))
    }

    /// Adds a line: the fix, or what was done before the failure.
    pub(crate) fn and(mut self, line: impl Display) -> Self {
        self.lines.push(line.to_string());
        self
    }

    pub(crate) fn status(&self) -> Status {
        self.status
    }

    /// Prints the failure on stderr.
    pub(crate) fn report(self) -> Status {
        self.lines.iter().for_each(output::warn);
        self.status
    }
}

impl From<kv_core::Error> for Failure {
    fn from(error: kv_core::Error) -> Self {
        (error.to_string().lines()).fold(Self::quiet(error.kind().into()), Self::and)
    }
}
