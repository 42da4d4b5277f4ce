//! Admitting so many calls in a window.

use kv_core::backend::{Action, Condition, Outcome, Transaction, TtlRule, Write};
use kv_core::{Entry, Error, ErrorKind, Result, ScopedStore, Timestamp, Ttl, quote};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::time::Instant;

/// How long one reading of the store's clock serves, so that a flood of refusals costs few.
const CLOCK_LIFETIME: Duration = Duration::from_secs(1);
/// A window that has just refused a call is not over yet.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

/// Admits up to a limit of calls for each key in a fixed window, which the first of them starts.
///
/// The count is a plain counter at the key, and expires with the window. Admitting a call is one
/// atomic write, and refusing one writes nothing. Two windows may adjoin, so up to twice the limit
/// can pass in a short time.
#[derive(Debug, Clone)]
pub struct RateLimit {
    scoped: ScopedStore,
    limit: u32,
    window: Ttl,
    clock: Arc<Mutex<Option<Reading>>>,
}

/// A time on the store's clock, and an instant that is no earlier.
type Reading = (Timestamp, Instant);

/// What a [`RateLimit`] says to a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use = "the call may have been refused"]
pub enum Admission {
    /// The call was counted.
    Allowed {
        /// How much of the limit is left in this window.
        remaining: u32,
    },
    /// The window has no room for the call, which was not counted.
    Refused {
        /// After this long the window is over.
        retry_after: Duration,
    },
}

impl Admission {
    /// Whether the call may go ahead.
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Allowed { .. })
    }
}

impl RateLimit {
    /// A limit of `limit` calls in each `window`, counted in the keys of `scoped`. It costs no I/O.
    pub fn new(scoped: &ScopedStore, limit: u32, window: Duration) -> Result<Self> {
        if limit == 0 {
            return Err(Error::invalid("a rate limit must be at least 1"));
        }
        Ok(Self {
            scoped: scoped.clone(),
            limit,
            window: Ttl::new(window).map_err(|it| it.context("bad window for a rate limit"))?,
            clock: Arc::default(),
        })
    }

    /// Counts one call against `key`, if its window has room.
    pub async fn admit(&self, key: &str) -> Result<Admission> {
        self.admit_many(key, 1).await
    }

    /// Counts `cost` calls against `key`, all or none. A cost above the limit is an error, since no
    /// wait would help.
    pub async fn admit_many(&self, key: &str, cost: u32) -> Result<Admission> {
        let Some(room) = self.limit.checked_sub(cost).filter(|_| cost > 0) else {
            let limit = self.limit;
            let message = format!("a cost must be from 1 to the limit of {limit}, not {cost}");
            return Err(Error::invalid(message));
        };
        let count = Write::new(Action::Add(cost.into()), TtlRule::AfterIfNew(self.window));
        let count = Transaction::of(key, count.when(Condition::AtMost(room.into())));
        let counted = self.scoped.commit(count).await;
        let counted = counted.map_err(|error| match error.kind() {
            ErrorKind::NotAnInteger => in_the_way(error.kind(), key, "is no count"),
            _ => error,
        });
        match counted?.into_outcome() {
            Outcome::Counted(count, _) => {
                let used = u32::try_from(count).unwrap_or_default();
                let remaining = self.limit.saturating_sub(used);
                Ok(Admission::Allowed { remaining })
            }
            Outcome::Rejected(Some(full)) => {
                let retry_after = self.rest_of_window(key, &full).await?;
                Ok(Admission::Refused { retry_after })
            }
            _ => {
                let message = "the backend's answer does not fit an increment";
                Err(Error::new(ErrorKind::Other, message))
            }
        }
    }

    async fn rest_of_window(&self, key: &str, count: &Entry) -> Result<Duration> {
        let endless = || in_the_way(ErrorKind::InvalidInput, key, "never expires");
        let end = count.expires_at().ok_or_else(endless)?;
        let now = self.now().await?.max(count.written_at());
        Ok(end.saturating_duration_since(now).max(SHORTEST_WAIT))
    }

    /// The store's time or a little less, so that no retry comes too soon.
    async fn now(&self) -> Result<Timestamp> {
        let known = *self.clock();
        if let Some((time, read)) = known.filter(|(_, read)| read.elapsed() < CLOCK_LIFETIME) {
            return Ok(time.saturating_add(read.elapsed()));
        }
        let time = self.scoped.store().info().await?.now;
        *self.clock() = Some((time, Instant::now()));
        Ok(time)
    }

    fn clock(&self) -> MutexGuard<'_, Option<Reading>> {
        self.clock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn in_the_way(kind: ErrorKind, key: &str, fault: &str) -> Error {
    let key = quote(key);
    let message =
        format!("the rate limit's key {key} has a value that {fault}: delete it, or use another");
    Error::new(kind, message)
}
