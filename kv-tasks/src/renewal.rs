//! Keeping an execution's locks while its tasks run, and stopping a task that would outlast one.

use futures::FutureExt;
use futures::future::{self, Either};
use kv_core::backend::uptime;
use kv_core::{Error, ErrorKind, Result, Store};
use kv_lock::{Lease, Renewal};
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// The longest pause after a renewal that failed.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The grants that an execution has taken or kept alive, and not released.
#[derive(Default)]
pub(crate) struct Holdings(Vec<Holding>);

struct Holding {
    lease: Lease,
    store: Store,
    state: Mutex<State>,
}

struct State {
    /// That of the last request that started the TTL. The store counts from no earlier.
    sent: Sent,
    /// Why the latest renewal since then failed.
    failure: Option<Error>,
}

/// Why an attempt at a task failed.
pub(crate) enum Setback {
    /// Another attempt may succeed, if the error says so.
    Failed(Error),
    /// A lock is lost, which no further attempt can change.
    Lost(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// When a request left.
#[derive(Clone, Copy)]
pub(crate) struct Sent {
    instant: Instant,
    /// Unlike an `Instant`, it goes on while the machine sleeps.
    uptime: Duration,
}

impl Sent {
    pub(crate) fn now() -> Self {
        let (instant, uptime) = (Instant::now(), uptime());
        Self { instant, uptime }
    }

    fn age(self) -> Duration {
        let since_boot = uptime().saturating_sub(self.uptime);
        self.instant.elapsed().max(since_boot)
    }
}

impl Holdings {
    /// Notes that a request has started the TTL of `lease`.
    pub(crate) fn keep(&mut self, lease: Lease, store: Store, sent: Sent) {
        (self.0).retain(|old| old.lease.name() != lease.name() || old.store.id() != store.id());
        let state = Mutex::new(State {
            sent,
            failure: None,
        });
        self.0.push(Holding {
            lease,
            store,
            state,
        });
    }

    pub(crate) fn forget(&mut self, lease: &Lease) {
        (self.0).retain(|it| it.lease.name() != lease.name() || it.lease.token() != lease.token());
    }

    /// Runs `work` and renews the grants meanwhile. If one is lost, it drops `work` and fails.
    pub(crate) async fn while_held<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        if self.0.is_empty() {
            return Ok(work.await);
        }
        // Short tasks could otherwise each end before a renewal does.
        for holding in self.0.iter().filter(|it| it.until_due().is_zero()) {
            holding.renew().await?;
        }
        let mut work = pin!(work);
        // After a pause of the process, the work may wake before any timer does.
        let guarded = future::poll_fn(|context| {
            match self.0.iter().find(|it| it.until_deadline().is_zero()) {
                Some(lapsed) => Poll::Ready(Err(lapsed.lapse())),
                None => work.as_mut().poll(context).map(Ok),
            }
        });
        let loss = future::select_all(self.0.iter().map(|it| it.keep_until_lost().boxed()));
        match future::select(loss, guarded).await {
            Either::Left(((loss, ..), _)) => Err(loss),
            Either::Right((outcome, _)) => outcome,
        }
    }

    /// Like [`Self::while_held`], but `work` goes on after a loss.
    pub(crate) async fn held_or_not<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        match self.while_held(&mut work).await {
            Ok(outcome) => outcome,
            Err(_) => work.await,
        }
    }
}

impl Holding {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn until_due(&self) -> Duration {
        (self.lease.ttl() / 3).saturating_sub(self.state().sent.age())
    }

    /// The last tenth of the TTL allows for clocks that run at different rates.
    fn until_deadline(&self) -> Duration {
        (self.lease.ttl() * 9 / 10).saturating_sub(self.state().sent.age())
    }

    async fn keep_until_lost(&self) -> Error {
        let pause = (self.lease.ttl() / 12).min(LONGEST_PAUSE);
        loop {
            let renewal = async {
                sleep(self.until_due().max(pause)).await;
                self.renew().await
            };
            match timeout(self.until_deadline(), renewal).await {
                Ok(Ok(())) => {}
                Ok(Err(loss)) => return loss,
                Err(_) => return self.lapse(),
            }
        }
    }

    /// Fails only if the grant has ended. After any other failure, its deadline stands.
    async fn renew(&self) -> Result<()> {
        let sent = Sent::now();
        match self.lease.renew(&self.store).await {
            Ok(renewal) => {
                require_renewed(&self.lease, renewal)?;
                *self.state() = State {
                    sent,
                    failure: None,
                };
                Ok(())
            }
            // The lease was good for this store, so the store is no longer the same.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                Err(lost(&self.lease, "its bucket has been wiped"))
            }
            Err(error) => {
                self.state().failure = Some(error);
                Ok(())
            }
        }
    }

    fn lapse(&self) -> Error {
        let cause = "it could not be renewed within its TTL";
        match &self.state().failure {
            Some(error) => lost(&self.lease, &format!("{cause}: {error}")),
            None => lost(&self.lease, cause),
        }
    }
}

/// The tasks after a lost lock would run unprotected, so losing it is a failure.
pub(crate) fn require_renewed(lease: &Lease, renewal: Renewal) -> Result<()> {
    match renewal {
        Renewal::Renewed => Ok(()),
        Renewal::Expired => Err(lost(lease, "it has expired, or was released")),
        Renewal::Taken => Err(lost(lease, "someone else has taken it")),
    }
}

fn lost(lease: &Lease, cause: &str) -> Error {
    let message = format!("the lock {} is lost: {cause}", lease.name());
    Error::new(ErrorKind::Conflict, message)
}
