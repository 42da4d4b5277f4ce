use crate::grant::recovery::{Knowledge, read_current};
use crate::grant::take::IfQueued;
use crate::name::Slot;
use crate::queue::wait;
use crate::{
    Check, DEFAULT_NAMESPACE, Guard, Holder, Idle, LockName, RunMode, Status, Token, breaking,
    meter, status,
};
use kv_core::{Error, ErrorKind, Result, Scope, ScopedStore, Store, Ttl, Value};
use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

/// How long a grant lasts without renewal, unless [`Lock::ttl`] says otherwise.
pub const DEFAULT_TTL: Duration = Duration::from_secs(120);
/// The most that [`Lock::ticket_ttl`] accepts.
pub const MAX_TICKET_TTL: Duration = Duration::from_secs(60);
/// The most that [`Lock::limit`] accepts.
pub const MAX_LIMIT: u32 = 10_000;

/// A named lock in a store, with the settings under which this caller takes it.
///
/// Making one costs no I/O. It is not re-entrant: each call competes with every other, on the same
/// handle too.
#[derive(Clone)]
#[must_use]
pub struct Lock {
    pub(crate) scoped: ScopedStore,
    pub(crate) name: LockName,
    pub(crate) ttl: Ttl,
    pub(crate) longest_ttl: Ttl,
    ticket_ttl: Option<Ttl>,
    pub(crate) hold: Option<Ttl>,
    pub(crate) owner: Arc<str>,
    pub(crate) limit: u32,
    pub(crate) payload: Option<Value>,
    /// What the clones of a handle have found out. It holds only for their settings.
    learned: Arc<Mutex<Knowledge>>,
}

impl Lock {
    /// The lock `id` in the namespace `executions`.
    pub fn new(store: &Store, id: &str) -> Result<Self> {
        Self::in_namespace(store, DEFAULT_NAMESPACE, id)
    }

    /// The lock `id` in `namespace`.
    pub fn in_namespace(store: &Store, namespace: &str, id: &str) -> Result<Self> {
        let name = LockName::new(namespace, id)?;
        let instance = store.scope(Scope::instance());
        let instance = instance.scope().id().unwrap_or_default();
        Ok(Self {
            scoped: store.scope(name.scope()),
            name,
            ttl: Ttl::new(DEFAULT_TTL)?,
            longest_ttl: Ttl::new(DEFAULT_TTL)?,
            ticket_ttl: None,
            hold: None,
            owner: format!("{instance}:{}", std::process::id()).into(),
            limit: 1,
            payload: None,
            learned: Arc::default(),
        })
    }

    /// How long a grant lasts without renewal, and so how long a dead holder blocks the rest. The
    /// default is 120 s.
    ///
    /// On a store that [may forget locks](kv_core::backend::Backend::may_forget_locks), taking or
    /// renewing the lock for longer is [`Unsupported`](ErrorKind::Unsupported).
    pub fn ttl(mut self, ttl: Duration) -> Result<Self> {
        self.ttl = Ttl::new(ttl)?;
        self.learned = Arc::default();
        Ok(self)
    }

    /// Promises that no caller gives this lock a longer TTL than this, or than our own. The default
    /// is 120 s.
    ///
    /// It is how long the lock is withheld after the store may have lost a grant, unless the store
    /// still knows of a longer TTL.
    pub fn longest_ttl(mut self, ttl: Duration) -> Result<Self> {
        self.longest_ttl = Ttl::new(ttl)?;
        self.learned = Arc::default();
        Ok(self)
    }

    /// How long a place in the queue lasts without renewal, and so how long dead waiters block the
    /// rest. The default is the lock's TTL, kept between 1 s and 10 s.
    pub fn ticket_ttl(mut self, ttl: Duration) -> Result<Self> {
        if ttl > MAX_TICKET_TTL {
            return Err(Error::invalid(format!(
                "a ticket's TTL must be at most {MAX_TICKET_TTL:?}, not {ttl:?}"
            )));
        }
        self.ticket_ttl = Some(Ttl::new(ttl)?);
        Ok(self)
    }

    /// Keeps the lock taken until `hold` after each grant, however soon it is released. The release
    /// itself does not wait. So a short job that several hosts start at about the same time runs
    /// once. The default is zero.
    ///
    /// A holder that dies still keeps the lock only for its TTL.
    pub fn hold_at_least(mut self, hold: Duration) -> Result<Self> {
        let hold = (!hold.is_zero()).then(|| Ttl::new(hold)).transpose();
        self.hold = hold.map_err(|error| error.context("bad time to hold a lock"))?;
        Ok(self)
    }

    /// The label that others see for this caller. The default is the store's instance id, a colon
    /// and the process id. It grants nothing.
    pub fn owner(mut self, label: impl AsRef<str>) -> Self {
        self.owner = label.as_ref().into();
        self
    }

    /// Makes the lock a semaphore that admits up to `holders` at once. The default is 1.
    ///
    /// While anyone holds it, a caller with another limit gets an
    /// [`InvalidInput`](ErrorKind::InvalidInput) error.
    #[doc(alias = "semaphore")]
    pub fn limit(mut self, holders: u32) -> Result<Self> {
        if !(1..=MAX_LIMIT).contains(&holders) {
            return Err(Error::invalid(format!(
                "a lock's limit must be from 1 to {MAX_LIMIT}, not {holders}"
            )));
        }
        self.limit = holders;
        self.learned = Arc::default();
        Ok(self)
    }

    /// The lock's name.
    pub fn name(&self) -> &LockName {
        &self.name
    }

    /// Takes the lock if it is free and nobody waits, or reports who is in the way.
    ///
    /// Nothing renews the grant: it lasts for its TTL unless its [`Lease`](crate::Lease) is used.
    pub async fn check(&self) -> Result<Check> {
        let taking = self.take_or_name();
        Ok(match taking.instrument(self.name.span("check")).await? {
            Ok(mut claim) => Check::Idle(Idle::Granted(claim.detach())),
            Err(holder) => Check::Running(holder),
        })
    }

    /// Like [`Self::check`], but it first waits its turn for up to `patience`.
    pub async fn check_within(&self, patience: Duration) -> Result<Check> {
        Ok(match self.acquire_or_holder(patience).await? {
            Ok(guard) => Check::Idle(Idle::Granted(guard.detach().await)),
            Err(holder) => Check::Running(holder),
        })
    }

    /// Like [`Self::check`], except that a test run that ignores the lock is always idle, and
    /// neither takes nor disturbs it.
    pub async fn check_as(&self, mode: RunMode) -> Result<Check> {
        match mode {
            RunMode::Test { ignore_lock: true } => Ok(Check::Idle(Idle::TestMode)),
            RunMode::Test { ignore_lock: false } | RunMode::Production => self.check().await,
        }
    }

    /// Takes the lock if it is free and nobody waits.
    pub async fn try_acquire(&self) -> Result<Option<Guard>> {
        let taking = async {
            let claim = self.take_quickly(IfQueued::Look).await?;
            Ok(claim.map(|claim| Guard::new(claim, None)))
        };
        taking.instrument(self.name.span("try_acquire")).await
    }

    /// Waits for the lock, runs `work` with its token, and releases it whatever `work` gives.
    ///
    /// If the lock is lost, `work` is dropped and the [`Loss`](crate::Loss) is the error.
    pub async fn run<W: IntoFuture>(&self, work: impl FnOnce(Token) -> W) -> Result<W::Output> {
        let guard = self.acquire().await?;
        let output = guard.while_held(work(guard.token())).await;
        let late_loss = guard.finish().await;
        Ok(output.and_then(|output| late_loss.map_or(Ok(output), Err))?)
    }

    /// Waits for the lock, first come first served.
    ///
    /// It fails if the store cannot be reached at the start. Once it waits, it rides out outages.
    /// Dropping the future leaves the queue in the background.
    pub async fn acquire(&self) -> Result<Guard> {
        let never = Notify::new();
        loop {
            if let Some(guard) = self.acquire_or_stop(&never).await? {
                return Ok(guard);
            }
        }
    }

    /// Like [`Self::acquire`], but after `patience` it leaves the queue and gives `None`, or an
    /// error if the store is unreachable just then.
    ///
    /// It makes one attempt however short `patience` is, and may overrun by one request timeout.
    pub async fn acquire_within(&self, patience: Duration) -> Result<Option<Guard>> {
        Ok(self.acquire_before(sleep(patience)).await?.0)
    }

    /// Like [`Self::acquire_within`], but if the lock stays busy it tells who is in the way. With
    /// no patience it does not queue.
    pub async fn acquire_or_holder(&self, patience: Duration) -> Result<Result<Guard, Holder>> {
        if !patience.is_zero()
            && let Some(guard) = self.acquire_within(patience).await?
        {
            return Ok(Ok(guard));
        }
        let taking = self
            .take_or_name()
            .instrument(self.name.span("try_acquire"));
        Ok(taking.await?.map(|claim| Guard::new(claim, None)))
    }

    /// Like [`Self::acquire`], but once `cancel` resolves it gives `None`, holding neither the lock
    /// nor a place in the queue. That suits a process that is about to exit.
    pub async fn acquire_until(&self, cancel: impl IntoFuture) -> Result<Option<Guard>> {
        match self.acquire_before(cancel.into_future()).await? {
            (Some(guard), Timing::Late) => guard.unused().release().await.map(|_| None),
            (guard, _) => Ok(guard),
        }
    }

    /// Who holds the lock, and who waits.
    pub async fn status(&self) -> Result<Status> {
        let status = status::of(&self.scoped, &self.name);
        status.instrument(self.name.span("status")).await
    }

    /// Stands for whoever may hold the lock unseen after a [disruption](Holder::disruption), for as
    /// long as that keeps this caller from it.
    pub async fn unknown_holder(&self) -> Result<Option<Holder>> {
        let main = read_current(&self.scoped, self.name.main_key()).await?;
        if main.is_some() && self.limit == 1 {
            return Ok(None);
        }
        Ok(self.recovery().await?.map(|recovery| recovery.holder))
    }

    /// Breaks the lock: removes every holder and any damaged record, and ends the wait that follows
    /// a disruption. It tells whether there was a holder or such a wait. Waiters keep their places.
    ///
    /// A guard notices within a second. Until then, only fencing keeps it from doing harm.
    #[doc(alias = "break")]
    pub async fn force_release(&self) -> Result<bool> {
        let breaking = async {
            let was_waiting = breaking::end_recovery(self).await?;
            let removed = breaking::remove_holders(self).await?;
            breaking::repair_queue(self).await?;
            Ok(removed || was_waiting)
        };
        breaking.instrument(self.name.span("force_release")).await
    }

    pub(crate) fn knowledge(&self) -> MutexGuard<'_, Knowledge> {
        let knowledge = self.learned.lock();
        knowledge.unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn ttl_of(&self, slot: Slot) -> Ttl {
        if !matches!(slot, Slot::Ticket(_)) {
            return self.ttl;
        }
        let (shortest, longest) = (Duration::from_secs(1), Duration::from_secs(10));
        let bounded = Ttl::new(self.ttl.as_duration().clamp(shortest, longest));
        self.ticket_ttl.or(bounded.ok()).unwrap_or(self.ttl)
    }

    /// Requests in flight when `end` resolves are seen through, so that nothing is left behind.
    async fn acquire_before(&self, end: impl Future) -> Result<(Option<Guard>, Timing)> {
        let stop = Notify::new();
        let mut acquire = pin!(self.acquire_or_stop(&stop));
        tokio::select! {
            biased;
            _ = end => stop.notify_one(),
            guard = &mut acquire => return Ok((guard?, Timing::InTime)),
        }
        let grace = self.scoped.store().options().get_timeout();
        let guard = timeout(grace, acquire).await.map_err(|_| {
            let message = format!("the store did not answer within {grace:?}");
            Error::new(ErrorKind::Unavailable, message)
        })?;
        Ok((guard?, Timing::Late))
    }

    async fn acquire_or_stop(&self, stop: &Notify) -> Result<Option<Guard>> {
        let taking = async {
            match self.take_quickly(IfQueued::Yield).await? {
                Some(claim) => Ok(Some(Guard::new(claim, None))),
                None => Box::pin(wait(self, stop)).await,
            }
        };
        meter::wait(taking.instrument(self.name.span("acquire"))).await
    }
}

enum Timing {
    InTime,
    Late,
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock")
            .field("name", &self.name)
            .field("ttl", &self.ttl.as_duration())
            .field("owner", &self.owner)
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}
