use kv_core::{Error, ErrorKind};
use std::time::Duration;
use tokio::time::Instant;

/// How long to keep trying a request, and what has become of it so far.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Effort {
    /// When to stop trying a request that has had no effect.
    retry_until: Instant,
    /// When to stop waiting for a reply.
    pub(crate) deadline: Instant,
    pub(super) writes: bool,
    /// Whether a write may have run without our hearing of it.
    pub(crate) in_doubt: bool,
    pub(super) connects_once: bool,
}

impl Effort {
    pub(crate) fn new(retry_until: Instant, deadline: Instant) -> Self {
        Self {
            retry_until,
            deadline,
            writes: false,
            in_doubt: false,
            connects_once: false,
        }
    }

    pub(crate) fn within(timeout: Duration) -> Self {
        let deadline = Instant::now() + timeout;
        Self::new(deadline, deadline)
    }

    /// Keeps track of whether the request may have run.
    pub(crate) fn writing(self) -> Self {
        let writes = true;
        Self { writes, ..self }
    }

    /// Gives up as soon as a connection is refused.
    pub(crate) fn connecting_once(mut self) -> Self {
        self.connects_once = true;
        self
    }

    /// The same time, for a request that must come first and changes no entry.
    pub(crate) fn aside(self) -> Self {
        Self::new(self.give_up(), self.deadline)
    }

    /// The error to report for a write that ended with `error`.
    pub(crate) fn verdict(self, error: Error) -> Error {
        if !self.in_doubt {
            return error;
        }
        let message = format!("{error}; the write may or may not have been applied");
        Error::new(ErrorKind::OutcomeUnknown, message)
    }

    pub(super) fn give_up(self) -> Instant {
        match self.in_doubt {
            true => self.deadline,
            false => self.retry_until,
        }
    }
}
