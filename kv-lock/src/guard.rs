use crate::claim::{Claim, deadline, renewal_due};
use crate::hold::Hold;
use crate::monitor::Reporter;
use crate::{Lease, LockName, Loss, Monitor, Release, Renewal, Token};
use futures::StreamExt;
use futures::future::{OptionFuture, join};
use futures::stream::FuturesUnordered;
use kv_core::Result;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::Instrument;

/// A held lock that renews itself, every third of its TTL, until it is released, dropped or lost.
///
/// Renewal is a Tokio task, so blocking the whole runtime loses the lock. Dropping the guard
/// releases in the background; before a process exits, await [`Self::release`] instead.
#[must_use = "dropping the guard releases the lock"]
pub struct Guard {
    claim: Claim,
    reporter: Reporter,
    monitor: Monitor,
    renewer: JoinHandle<()>,
    /// The removal of the ticket that we waited with.
    departure: Option<JoinHandle<()>>,
}

impl Guard {
    pub(crate) fn new(claim: Claim, departure: Option<JoinHandle<()>>) -> Self {
        let reporter = Reporter::new(claim.deadline());
        let renewer = keep_renewing(claim.hold.clone(), claim.sent, reporter.clone());
        tracing::debug!(lock = %claim.hold.name, token = %claim.hold.token, "took the lock");
        Self {
            renewer: tokio::spawn(renewer),
            monitor: reporter.monitor(),
            claim,
            reporter,
            departure,
        }
    }

    /// The lock's name.
    pub fn name(&self) -> &LockName {
        &self.claim.hold.name
    }

    /// The grant's fencing token. In an election, it is the term.
    pub fn token(&self) -> Token {
        self.claim.hold.token
    }

    /// The grant's lease. If someone releases or shortens the grant with it, the guard notices only
    /// at its next renewal.
    pub fn lease(&self) -> Lease {
        self.claim.hold.lease()
    }

    /// Whether the lock is still held, by the clock. Once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.monitor.is_held()
    }

    /// See [`Monitor::deadline`].
    pub fn deadline(&self) -> Instant {
        self.monitor.deadline()
    }

    /// Resolves once the lock is lost: by the deadline even while the store hangs, and so before it
    /// can expire and pass to someone else.
    pub async fn lost(&self) -> Loss {
        self.monitor.lost().await
    }

    /// Runs `work`, and drops it if the lock is lost first.
    ///
    /// `Ok` means that the lock was held throughout: work that blocks its thread past the deadline
    /// cannot be stopped, but it still gives the loss.
    pub async fn while_held<W: IntoFuture>(&self, work: W) -> Result<W::Output, Loss> {
        tokio::select! {
            biased;
            loss = self.lost() => Err(loss),
            output = work => self.monitor.loss().map_or(Ok(output), Err),
        }
    }

    /// A handle that follows this guard's deadline from elsewhere.
    pub fn monitor(&self) -> Monitor {
        self.reporter.monitor()
    }

    /// Releases the lock. After an error it goes on trying in the background, for up to one TTL.
    pub async fn release(mut self) -> Result<Release> {
        self.stop_renewing();
        let departure = OptionFuture::from(self.departure.take());
        let span = self.name().span("release");
        let release = self.claim.release().instrument(span);
        join(release, departure).await.0
    }

    /// Stops renewing, and leaves the lock held until its TTL ends or the lease releases it.
    pub async fn detach(mut self) -> Lease {
        OptionFuture::from(self.departure.take()).await;
        self.claim.detach()
    }

    fn stop_renewing(&self) {
        self.reporter.end(Loss::GivenUp);
        self.renewer.abort();
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.stop_renewing();
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("name", self.name())
            .field("token", &self.token())
            .field("held", &self.is_held())
            .finish_non_exhaustive()
    }
}

/// A lost lock is not released here: its holder may need the rest of the TTL to stop.
async fn keep_renewing(hold: Arc<Hold>, mut sent: Instant, reporter: Reporter) {
    let loss = loop {
        sleep_until(renewal_due(sent, hold.ttl)).await;
        let until = deadline(sent, hold.ttl);
        if Instant::now() >= until {
            break Loss::Lapsed;
        }
        let renewal = renew_persistently(&hold).instrument(hold.name.span("renew"));
        match timeout_at(until, Box::pin(renewal)).await {
            Ok((Renewal::Renewed, at)) if reporter.extend(deadline(at, hold.ttl)) => sent = at,
            Ok((Renewal::Expired, _)) => break Loss::Removed,
            Ok((Renewal::Taken, _)) => break Loss::Taken,
            Ok((Renewal::Renewed, _)) | Err(_) => break Loss::Lapsed,
        }
    };
    tracing::warn!(lock = %hold.name, token = %hold.token, "{loss}");
    reporter.end(loss);
}

/// Gives the first answer, and when its request was sent. Further requests go out meanwhile, so
/// neither a failed one nor one that hangs costs the lock.
async fn renew_persistently(hold: &Hold) -> (Renewal, Instant) {
    let spacing = (hold.ttl.as_duration() / 12).min(Duration::from_secs(1));
    let mut in_flight = FuturesUnordered::new();
    loop {
        let sent = Instant::now();
        in_flight.push(async move { (hold.renew().await, sent) });
        let next = sent + spacing;
        while let Ok(Some((answer, sent))) = timeout_at(next, in_flight.next()).await {
            match answer {
                Ok(renewal) => return (renewal, sent),
                Err(error) => tracing::warn!(%error, lock = %hold.name, "a renewal failed"),
            }
        }
        sleep_until(next).await;
    }
}
