use std::fmt;
use std::time::Duration;
use tokio::time::Instant;

/// Something after which the store may have lost writes that it had acknowledged, or ended their
/// TTLs early. A lock that was granted before it may still have a holder, though its key is free.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Disruption {
    /// What happened.
    pub cause: Cause,
    /// When, on this process's monotonic clock. It is never before a write that it may have
    /// cost or cut short.
    pub at: Instant,
}

impl Disruption {
    /// A disruption that happened at most `age` ago.
    pub fn new(cause: Cause, age: Duration) -> Self {
        let now = Instant::now();
        let at = now.checked_sub(age).unwrap_or(now);
        Self { cause, at }
    }
}

/// What a [`Disruption`] was.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A store that does not sync every write started again.
    Restart,
    /// A replica was promoted.
    Failover,
    /// The bucket was missing from a store that may have been wiped.
    Wipe,
    /// The store's clock jumped forward by this much.
    ClockStep(Duration),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Restart => "the store restarted, and may have lost writes",
            Self::Failover => "a replica was promoted, and may lack writes",
            Self::Wipe => "the store may have been wiped",
            Self::ClockStep(_) => "the store's clock jumped forward",
        })
    }
}
