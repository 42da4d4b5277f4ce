use crate::{Holder, Lease, Token};

/// What [`Lock::check`](crate::Lock::check) found.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "the lock may belong to someone else"]
pub enum Check {
    /// The caller may run.
    Idle(Idle),
    /// Someone else holds the lock, or is about to.
    Running(Holder),
}

impl Check {
    /// Whether the caller may run.
    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Idle(_))
    }

    /// The lease, if the check took the lock.
    pub fn into_lease(self) -> Option<Lease> {
        match self {
            Self::Idle(Idle::Granted(lease)) => Some(lease),
            Self::Idle(Idle::TestMode) | Self::Running(_) => None,
        }
    }
}

/// Why a caller may run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Idle {
    /// The lock was free, and is now the caller's.
    Granted(Lease),
    /// A test run bypassed the lock.
    TestMode,
}

impl Idle {
    /// The lease, unless the lock was bypassed.
    pub fn lease(&self) -> Option<&Lease> {
        match self {
            Self::Granted(lease) => Some(lease),
            Self::TestMode => None,
        }
    }

    /// The fencing token, unless the lock was bypassed.
    pub fn token(&self) -> Option<Token> {
        self.lease().map(Lease::token)
    }
}

/// What kind of run a check is made for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunMode {
    /// A real run.
    #[default]
    Production,
    /// A trial run.
    Test {
        /// Whether it bypasses the lock.
        ignore_lock: bool,
    },
}
