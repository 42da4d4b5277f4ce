use super::keep::{give_all_clear, keep, may_be_lost};
use super::later::Later;
use super::monitor::Reporter;
use super::recovery::{AllClear, disruption_after, read_current};
use crate::queue::Leaving;
use crate::record::{Claim, Countdown, is_outage};
use crate::{Lease, LockName, Loss, Monitor, Release, Token};
use futures::future::{OptionFuture, join};
use kv_core::backend::Backoff;
use kv_core::{ErrorKind, Result};
use std::fmt;
use std::time::Duration;
use tokio::time::Instant;
use tracing::Instrument;

/// A held lock that renews itself, every third of its TTL, until it is released, dropped or lost.
/// While the store can be reached, it learns of a loss within a second.
///
/// Renewal is a Tokio task, so blocking the whole runtime loses the lock. Dropping the guard
/// releases in the background; before a process exits, await [`Self::release`] or
/// [`Store::close`](kv_core::Store::close).
#[must_use = "dropping the guard releases the lock"]
pub struct Guard {
    claim: Claim,
    reporter: Reporter,
    monitor: Monitor,
    renewer: Later,
    /// The removal of the ticket that we waited with.
    departure: Option<Leaving>,
}

impl Guard {
    pub(crate) fn new(mut claim: Claim, departure: Option<Leaving>) -> Self {
        claim.is_used = true;
        let reporter = Reporter::new(claim.stored.clone(), claim.countdown);
        let renewer = keep(claim.stored.clone(), claim.countdown, reporter.clone());
        tracing::debug!(lock = %claim.stored.name, token = %claim.stored.token, "took the lock");
        Self {
            renewer,
            monitor: reporter.monitor(),
            claim,
            reporter,
            departure,
        }
    }

    /// Says that the job was never begun, so that a [hold](crate::Lock::hold_at_least) does not keep
    /// others from it.
    pub fn unused(mut self) -> Self {
        self.claim.is_used = false;
        self
    }

    /// The lock's name.
    pub fn name(&self) -> &LockName {
        &self.claim.stored.name
    }

    /// The grant's fencing token. In an election, it is the term.
    pub fn token(&self) -> Token {
        self.claim.stored.token
    }

    /// The grant's lease. If someone releases the grant with it, the guard has lost the lock.
    pub fn lease(&self) -> Lease {
        self.claim.stored.lease()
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
    pub async fn release(self) -> Result<Release> {
        self.release_within(Duration::ZERO).await
    }

    /// Like [`Self::release`], but it rides out an outage for `patience` or one TTL, whichever is
    /// less, and a last request. That suits a process that is about to exit.
    pub async fn release_within(mut self, patience: Duration) -> Result<Release> {
        let held = self.stop_renewing();
        let give_up = Instant::now() + patience.min(self.claim.stored.ttl.as_duration());
        let departure = OptionFuture::from(self.departure.take());
        let span = self.name().span("release");
        let release = self.release_until(give_up, held).instrument(span);
        let release = join(release, departure).await.0?;
        if let Some(loss) = held.and(loss_shown_by(release)) {
            self.reporter.log(loss);
        }
        Ok(release)
    }

    /// Releases after work whose result matters more than a failed release, and gives the loss that
    /// the release brings to light, if any.
    pub(crate) async fn finish(self) -> Option<Loss> {
        let name = self.name().clone();
        match self.release().await {
            Ok(release) => loss_shown_by(release),
            Err(error) => {
                tracing::warn!(%error, lock = %name, "the release goes on in the background");
                None
            }
        }
    }

    /// `held` is the countdown for as long as nobody else can have had the lock.
    async fn release_until(
        &mut self,
        give_up: Instant,
        mut held: Option<Countdown>,
    ) -> Result<Release> {
        let (mut backoff, mut may_be_released) = (Backoff::for_outage(), false);
        loop {
            let is_cleared = self.clear_disruption(held).await;
            let error = match self.claim.release().await {
                Ok(release) if release != Release::Released && !may_be_released => {
                    if !Box::pin(self.was_only_mislaid(held)).await {
                        return Ok(release);
                    }
                    self.clear_disruption(held.filter(|_| !is_cleared)).await;
                    return Ok(Release::Released);
                }
                Ok(_) => return Ok(Release::Released),
                Err(error) if is_outage(&error) && Instant::now() < give_up => error,
                Err(error) => return Err(error),
            };
            may_be_released |= error.kind() == ErrorKind::OutcomeUnknown;
            held = held.filter(|_| !may_be_released);
            backoff.pause().await;
            if held.is_some() {
                // The outage may turn out to have been a disruption.
                let grant = &self.claim.stored;
                let _ = read_current(&grant.scoped, &grant.key).await;
            }
        }
    }

    /// Gives the all-clear if the lock was held through a disruption, and tells whether it did.
    async fn clear_disruption(&self, held: Option<Countdown>) -> bool {
        let (grant, granted) = (&self.claim.stored, self.claim.countdown.sent());
        let (Some(held), Some(at)) = (held, disruption_after(&grant.scoped, Some(granted))) else {
            return false;
        };
        let clear = async {
            match AllClear::has_broken(grant).await? {
                true => Ok(()),
                false => give_all_clear(grant, at, held).await,
            }
        };
        Box::pin(clear).await.is_ok()
    }

    /// Whether the record is missing because the store lost it, while the lock stayed ours.
    async fn was_only_mislaid(&self, held: Option<Countdown>) -> bool {
        let grant = &self.claim.stored;
        held.is_some_and(|held| may_be_lost(grant, held))
            && matches!(AllClear::has_broken(grant).await, Ok(false))
    }

    /// Stops renewing, and leaves the lock held until its TTL ends or the lease releases it.
    pub async fn detach(mut self) -> Lease {
        OptionFuture::from(self.departure.take()).await;
        self.claim.detach()
    }

    /// Gives the countdown, if the lock was held until now.
    fn stop_renewing(&self) -> Option<Countdown> {
        self.renewer.abort();
        self.reporter.end(Loss::GivenUp)
    }
}

fn loss_shown_by(release: Release) -> Option<Loss> {
    match release {
        Release::Released => None,
        Release::Expired => Some(Loss::Removed),
        Release::NotOwned => Some(Loss::Taken),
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
