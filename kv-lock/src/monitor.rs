use kv_core::{Error, ErrorKind};
use std::future::pending;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// Why a guard no longer holds its lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// No renewal succeeded before the deadline.
    #[error("the lock could not be renewed in time")]
    Lapsed,
    /// A renewal found the grant gone: broken, expired, or released through its lease.
    #[error("the lock was broken or has expired")]
    Removed,
    /// A renewal found another holder.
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

/// Until when a guard holds its lock, and why it will not afterwards.
#[derive(Debug, Clone, Copy)]
struct Tenure {
    deadline: Instant,
    then: Loss,
}

impl Tenure {
    fn is_over(&self) -> bool {
        Instant::now() >= self.deadline
    }
}

/// Moves a guard's deadline. The clock is read under the channel's lock, here and by each monitor,
/// so a loss that anyone has seen is final.
#[derive(Debug, Clone)]
pub(crate) struct Reporter(watch::Sender<Tenure>);

impl Reporter {
    pub(crate) fn new(deadline: Instant) -> Self {
        let then = Loss::Lapsed;
        Self(watch::Sender::new(Tenure { deadline, then }))
    }

    pub(crate) fn monitor(&self) -> Monitor {
        Monitor(self.0.subscribe())
    }

    /// Tells whether it came in time.
    pub(crate) fn extend(&self, deadline: Instant) -> bool {
        self.change(|tenure| tenure.deadline = deadline)
    }

    pub(crate) fn end(&self, then: Loss) {
        let deadline = Instant::now();
        self.change(|tenure| *tenure = Tenure { deadline, then });
    }

    fn change(&self, edit: impl FnOnce(&mut Tenure)) -> bool {
        self.0.send_if_modified(|tenure| {
            let in_time = !tenure.is_over();
            if in_time {
                edit(tenure);
            }
            in_time
        })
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
        let tenure = self.0.borrow();
        tenure.is_over().then_some(tenure.then)
    }

    /// When the lock counts as lost unless a renewal succeeds first: nine tenths of the TTL after
    /// the last successful request was sent. After a loss, it is in the past.
    pub fn deadline(&self) -> Instant {
        self.0.borrow().deadline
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
            let deadline = monitor.0.borrow_and_update().deadline;
            let alarm = deadline.checked_sub(margin);
            let Some(alarm) = alarm.filter(|alarm| *alarm > Instant::now()) else {
                return;
            };
            let _ = timeout_at(alarm, monitor.moved()).await;
        }
    }

    /// Waits for the deadline to move and gives the new one, or `None` once the lock is lost.
    pub async fn renewed(&mut self) -> Option<Instant> {
        let _ = timeout_at(self.deadline(), self.moved()).await;
        let tenure = self.0.borrow_and_update();
        (!tenure.is_over()).then_some(tenure.deadline)
    }

    async fn moved(&mut self) {
        if self.0.changed().await.is_err() {
            pending().await
        }
    }
}
