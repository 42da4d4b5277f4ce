use crate::meter;
use crate::record::{Countdown, Stored};
use kv_core::{Error, ErrorKind};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// A timer stands still while the machine is suspended, so the clock is read this often.
const CLOCK_CHECK: Duration = Duration::from_millis(500);

/// Why a guard no longer holds its lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// No renewal succeeded before the deadline.
    #[error("the lock could not be renewed in time")]
    Lapsed,
    /// The grant is gone: broken, expired, or released through its lease.
    #[error("the lock was broken or has expired")]
    Removed,
    /// The lock has another holder.
    #[error("someone else has taken the lock")]
    Taken,
    /// The guard was released, detached or dropped.
    #[error("the lock was given up")]
    GivenUp,
}

/// The kind is [`ErrorKind::Other`]: the work may be half done, so it is not safe to retry blindly.
impl From<Loss> for Error {
    fn from(loss: Loss) -> Self {
        Self::new(ErrorKind::Other, loss.to_string())
    }
}

/// Until when a guard holds its lock.
#[derive(Debug, Clone, Copy)]
struct Tenure {
    countdown: Countdown,
    /// When and why it ended, once that has been reported.
    end: Option<(Instant, Loss)>,
}

impl Tenure {
    fn deadline(&self) -> Instant {
        self.end.map_or(self.countdown.deadline(), |(at, _)| at)
    }

    fn loss(&self) -> Option<Loss> {
        let reported = self.end.map(|(_, loss)| loss);
        reported.or(self.countdown.is_over().then_some(Loss::Lapsed))
    }
}

/// Moves a guard's deadline. The clock is read under the channel's lock, here and by each monitor,
/// so a loss that anyone has seen is final.
#[derive(Debug, Clone)]
pub(super) struct Reporter {
    tenure: watch::Sender<Tenure>,
    grant: Arc<Stored>,
}

impl Reporter {
    pub(super) fn new(grant: Arc<Stored>, countdown: Countdown) -> Self {
        let end = None;
        let tenure = watch::Sender::new(Tenure { countdown, end });
        Self { tenure, grant }
    }

    pub(super) fn monitor(&self) -> Monitor {
        Monitor(self.tenure.subscribe())
    }

    /// Tells whether it came in time.
    pub(super) fn extend(&self, countdown: Countdown) -> bool {
        self.tenure.send_if_modified(|tenure| {
            let in_time = tenure.loss().is_none();
            if in_time {
                tenure.countdown = countdown;
            }
            in_time
        })
    }

    /// Ends the tenure, and gives its countdown if the lock was held until now. The first call logs
    /// a loss, so each is logged once, whoever notices it.
    pub(super) fn end(&self, cause: Loss) -> Option<Countdown> {
        let mut ended = None;
        self.tenure.send_if_modified(|tenure| {
            if tenure.end.is_none() {
                let loss = tenure.loss().unwrap_or(cause);
                tenure.end = Some((tenure.deadline().min(Instant::now()), loss));
                ended = Some((loss, tenure.countdown));
            }
            ended.is_some()
        });
        match ended? {
            (Loss::GivenUp, countdown) => Some(countdown),
            (loss, _) => {
                self.log(loss);
                None
            }
        }
    }

    pub(super) fn log(&self, loss: Loss) {
        tracing::warn!(lock = %self.grant.name, token = %self.grant.token, "{loss}");
        meter::lost(loss);
    }
}

/// Follows whether a [`Guard`](crate::Guard) holds its lock, from any task. It does not keep the
/// lock, and none of its methods depends on I/O.
#[derive(Debug, Clone)]
pub struct Monitor(watch::Receiver<Tenure>);

impl Monitor {
    /// Whether the deadline is still ahead. Once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.loss().is_none()
    }

    /// Why the lock is no longer held, if it is not.
    pub fn loss(&self) -> Option<Loss> {
        self.0.borrow().loss()
    }

    /// When the lock counts as lost unless a renewal succeeds first: nine tenths of the TTL after
    /// the last successful request was sent, less any time spent suspended. After a loss, it is in
    /// the past.
    pub fn deadline(&self) -> Instant {
        self.0.borrow().deadline()
    }

    /// Resolves once the lock is lost.
    pub async fn lost(&self) -> Loss {
        loop {
            self.expiring(Duration::ZERO).await;
            if let Some(loss) = self.loss() {
                return loss;
            }
        }
    }

    /// Resolves once the lock is lost or at most `margin` from its deadline, to leave time for
    /// winding down. A healthy guard comes within about half its TTL of the deadline.
    pub async fn expiring(&self, margin: Duration) {
        let mut monitor = self.clone();
        loop {
            let deadline = monitor.0.borrow_and_update().deadline();
            let alarm = deadline.checked_sub(margin);
            let Some(alarm) = alarm.filter(|alarm| *alarm > Instant::now()) else {
                return;
            };
            monitor.moves_before(alarm).await;
        }
    }

    /// Waits for the deadline to move and gives the new one, or `None` once the lock is lost.
    pub async fn renewed(&mut self) -> Option<Instant> {
        while !self.moves_before(self.deadline()).await && self.is_held() {}
        let tenure = self.0.borrow_and_update();
        tenure.loss().is_none().then(|| tenure.deadline())
    }

    /// It may give `false` sooner.
    async fn moves_before(&mut self, alarm: Instant) -> bool {
        let moved = async {
            if self.0.changed().await.is_err() {
                pending().await
            }
        };
        let alarm = alarm.min(Instant::now() + CLOCK_CHECK);
        timeout_at(alarm, moved).await.is_ok()
    }
}
