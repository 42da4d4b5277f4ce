use crate::record::{Record, is_outage};
use crate::{Guard, Lock, Token};
use futures::future::FusedFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use kv_core::backend::Backoff;
use kv_core::{Error, Filter, Result, Value, Watch};
use std::fmt;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

/// How often an observer makes sure that it can still reach the store.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A lock whose holder is the leader, and publishes a payload such as its address.
///
/// ```
/// use kv_lock::{Election, Leadership, Lock};
///
/// # #[tokio::main] async fn main() -> kv_core::Result<()> {
/// let election = Election::new(Lock::new(&kv_memory::open(), "scheduler")?)?;
/// let mut observer = election.observe();
/// assert_eq!(observer.recv().await, Leadership::Vacant);
///
/// let office = election.campaign("node-a:7000").await?;
/// let Leadership::Leader(leader) = observer.recv().await else { panic!("no leader") };
/// assert_eq!(leader.payload(), "node-a:7000");
/// assert_eq!(leader.term(), office.token());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Election {
    lock: Lock,
}

/// The winner of an [`Election`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Leader {
    term: Token,
    owner: String,
    payload: Value,
}

/// What an [`Observer`] knows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Leadership {
    /// This candidate leads.
    Leader(Leader),
    /// Nobody leads.
    Vacant,
    /// The store cannot be read just now.
    Unknown,
}

impl Election {
    /// The election that is decided by `lock`, with its name, TTL and owner label. A semaphore is
    /// refused, and so is a lock with a [hold](Lock::hold_at_least).
    pub fn new(lock: Lock) -> Result<Self> {
        if lock.limit > 1 {
            return Err(Error::invalid(format!(
                "an election has one leader, so its lock cannot have a limit of {}",
                lock.limit
            )));
        }
        if lock.hold.is_some() {
            return Err(Error::invalid(
                "a leader must be able to resign, so an election's lock cannot have hold_at_least",
            ));
        }
        Ok(Self { lock })
    }

    /// Waits to become the leader. Releasing or dropping the guard resigns.
    pub async fn campaign(&self, payload: impl Into<Value>) -> Result<Guard> {
        self.candidate(payload).acquire().await
    }

    /// Runs `work` for each term that this candidate wins, until `stop` resolves or `work` ends.
    ///
    /// A term that is lost drops its work, and the candidate campaigns again. It rides out outages,
    /// and has resigned when it returns. It gives the output of `work`, or `None` if it was stopped.
    pub async fn lead_until<W: IntoFuture>(
        &self,
        payload: impl Into<Value>,
        stop: impl IntoFuture,
        mut work: impl FnMut(Token) -> W,
    ) -> Result<Option<W::Output>> {
        let (candidate, mut stop) = (self.candidate(payload), pin!(stop.into_future().fuse()));
        let mut backoff = Backoff::for_outage();
        while !stop.is_terminated() {
            match candidate.acquire_until(&mut stop).await {
                Ok(Some(office)) => {
                    let output = tokio::select! {
                        biased;
                        _ = &mut stop => None,
                        output = office.while_held(work(office.token())) => output.ok(),
                    };
                    office.finish().await;
                    if output.is_some() {
                        return Ok(output);
                    }
                }
                Ok(None) => {}
                Err(error) if !is_outage(&error) => return Err(error),
                Err(_) if stop.is_terminated() => {}
                Err(error) => {
                    tracing::warn!(%error, lock = %candidate.name, "still campaigning");
                    let _ = timeout(backoff.next_pause(), &mut stop).await;
                }
            }
        }
        Ok(None)
    }

    /// The lock that publishes `payload` when it is taken, for campaigns that do not wait for ever.
    pub fn candidate(&self, payload: impl Into<Value>) -> Lock {
        let mut lock = self.lock.clone();
        lock.payload = Some(payload.into());
        lock
    }

    /// Reads who leads now.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        let Lock { scoped, name, .. } = &self.lock;
        let Some(entry) = scoped.get(name.main_key()).await? else {
            return Ok(None);
        };
        let record = Record::read(&entry)?;
        let term = record.token.filter(|_| record.limit == 1);
        Ok(term.map(|term| Leader {
            term,
            owner: record.owner,
            payload: record.payload.unwrap_or_default(),
        }))
    }

    /// Follows who leads: first the present state, then each change.
    pub fn observe(&self) -> Observer {
        let observation = Observation {
            election: self.clone(),
            watch: None,
            reported: None,
        };
        let changes = stream::unfold(observation, |mut observation| async move {
            Some((observation.next_change().await, observation))
        });
        Observer(changes.boxed())
    }
}

impl Leader {
    /// The leader's fencing token, which is higher than that of every earlier leader.
    pub fn term(&self) -> Token {
        self.term
    }

    /// The label from [`Lock::owner`].
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// What the leader campaigned with.
    pub fn payload(&self) -> &Value {
        &self.payload
    }
}

/// An endless stream of changes of [`Leadership`]. Renewals are not changes.
///
/// Each item is read afresh, so a slow or reconnecting observer skips the terms that it missed. It
/// reports [`Leadership::Unknown`] within a second and one request timeout of being cut off.
#[must_use = "an observer reports nothing unless it is polled"]
pub struct Observer(BoxStream<'static, Leadership>);

impl Observer {
    /// Waits for the next change. Cancelling the wait loses nothing.
    pub async fn recv(&mut self) -> Leadership {
        self.next().await.unwrap_or(Leadership::Unknown)
    }
}

impl Stream for Observer {
    type Item = Leadership;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Leadership>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}

struct Observation {
    election: Election,
    /// Only a reason to read: after a disconnect its events tell of leaders long gone.
    watch: Option<Watch>,
    reported: Option<Leadership>,
}

impl Observation {
    async fn next_change(&mut self) -> Leadership {
        loop {
            if self.reported.is_some() {
                self.sleep().await;
            }
            let now = self.read().await.unwrap_or_else(|error| {
                tracing::debug!(%error, lock = %self.election.lock.name, "the leader is unknown");
                Leadership::Unknown
            });
            if self.reported.as_ref() != Some(&now) {
                return self.reported.insert(now).clone();
            }
        }
    }

    async fn read(&mut self) -> Result<Leadership> {
        if self.watch.is_none() {
            let Lock { scoped, name, .. } = &self.election.lock;
            let filter = Filter::new(name.scope()).key(name.main_key());
            self.watch = Some(scoped.store().watch(filter).await?);
        }
        let leader = self.election.leader().await?;
        Ok(leader.map_or(Leadership::Vacant, Leadership::Leader))
    }

    async fn sleep(&mut self) {
        let probe = Instant::now() + PROBE_INTERVAL;
        if let Some(watch) = &mut self.watch
            && !matches!(timeout_at(probe, watch.recv()).await, Ok(Err(_)))
        {
            return;
        }
        self.watch = None;
        sleep_until(probe).await;
    }
}
