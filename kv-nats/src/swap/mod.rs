//! Compare-and-swap on the last messages of one key or several, applied at most once.
//!
//! A swap is in doubt after no answer, and after most refusals from a replicated stream. It may
//! then be sent again, since only one copy can find its conditions true. But it counts as beaten,
//! so that a new swap may take its place, only once the stream proves that.

mod fate;
mod sending;

use crate::jetstream::{Attempt, Fault, Published, outcome_unknown};
use crate::lanes::Flight;
use crate::link::pause;
use crate::record::{Life, Met};
use crate::shard::Shard;
use bytes::Bytes;
use fate::Fate;
use kv_core::{Error, ErrorKind, StoreId, Timestamp};
use tokio::time::{Instant, timeout_at};

/// The condition that `after` is a subject's last message or, if it is 0, that there is none.
pub(crate) struct Guard<'a> {
    pub(crate) subject: &'a str,
    pub(crate) after: u64,
}

/// A message to store.
pub(crate) struct Change<'a> {
    pub(crate) guard: Guard<'a>,
    pub(crate) met: Met,
    pub(crate) life: Life,
    pub(crate) value: Bytes,
}

pub(crate) struct Swap<'a> {
    shard: &'a Shard,
    /// There is at least one. They get consecutive sequences.
    pub(crate) changes: Vec<Change<'a>>,
    /// The keys that it depends on and does not change.
    checks: Vec<Guard<'a>>,
    /// The time of all its changes, if it matters that they have the same.
    time: Option<Timestamp>,
    id: u64,
    /// A sequence that the stream had reached before it was sent.
    before: u64,
    doubt: Option<(Doubt, &'static str)>,
    is_settled: bool,
    /// Whether its first copy has an id that the next swap of a chain can name.
    is_chained: bool,
    /// The swap whose message it expects, while that is only predicted.
    ahead: Option<Flight>,
}

/// The worst that has happened to any copy of a swap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    /// One server refused it, and another may have stored it.
    Disputed,
    /// The only server is done with it, and may have stored a part.
    Dropped,
    /// It may still be on its way.
    Lost,
}

impl Shard {
    /// Stores a message directly after the subject's message `after`, at most once, and gives its
    /// sequence, or `None` if another came first.
    pub(crate) async fn swap(
        &self,
        subject: &str,
        after: u64,
        met: Met,
        life: Life,
        value: &Bytes,
        until: Instant,
    ) -> Attempt<Option<u64>> {
        let change = Change {
            guard: Guard { subject, after },
            met,
            life,
            value: value.clone(),
        };
        let mut swap = Swap::new(self, vec![change], Vec::new(), None);
        swap.run(until).await
    }
}

impl<'a> Swap<'a> {
    pub(crate) fn new(
        shard: &'a Shard,
        changes: Vec<Change<'a>>,
        checks: Vec<Guard<'a>>,
        time: Option<Timestamp>,
    ) -> Self {
        Self {
            shard,
            changes,
            checks,
            time,
            // Unique even among processes that seed their random numbers alike.
            id: StoreId::random().get(),
            before: shard.newest(),
            doubt: None,
            is_settled: false,
            is_chained: false,
            ahead: None,
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Makes a swap of one key the first of a chain, or the one behind `ahead`.
    pub(crate) fn chained(mut self, ahead: Option<Flight>) -> Self {
        (self.is_chained, self.ahead) = (true, ahead);
        self
    }

    /// Gives the sequence of the last change, or `None` if the swap is certain never to be applied.
    ///
    /// If it fails for lack of room and [is open](Self::is_open), no other swap may take its place:
    /// run it again, or [withdraw](Self::withdraw) it.
    pub(crate) async fn run(&mut self, until: Instant) -> Attempt<Option<u64>> {
        for tries in 0.. {
            let refusal = match self.doubt {
                Some((Doubt::Dropped, _)) => None,
                Some((Doubt::Lost, _)) if !self.can_repeat() => None,
                _ => match self.try_once(tries, until).await {
                    Ok(settled) => return settled,
                    Err(refusal) => refusal,
                },
            };
            // A further copy has only the guard, so what that expects must be known to be ours.
            if let Some(ahead) = self.ahead.take() {
                match timeout_at(until, ahead.has_landed()).await {
                    Ok(Some(true)) => {}
                    Ok(Some(false)) => return Ok(None),
                    _ => return Box::pin(self.settle_unrepeated(until)).await,
                }
            }
            let fate = match Box::pin(self.fate(until)).await {
                // A stalled batch has no fate until there is room to write past it.
                Err(fault) if fault.is_full() => return Err(fault),
                Err(fault @ Fault::NoBucket) if !self.is(Doubt::Lost) => return Err(fault),
                fate => fate.unwrap_or(Fate::Unknown),
            };
            match (fate, refusal) {
                (Fate::Stored(sequence), _) => return Ok(Some(sequence)),
                (Fate::Beaten, refusal) if self.is(Doubt::Dropped) => {
                    self.is_settled = true;
                    return refusal.map_or(Ok(None), Err);
                }
                (Fate::Beaten, _) => return Ok(None),
                (Fate::Open, Some(refusal)) if refusal.is_full() => return Err(refusal),
                (Fate::Open, None) if self.can_repeat() || !self.is(Doubt::Lost) => {}
                _ => break,
            }
            if !pause(tries, until).await {
                break;
            }
        }
        Err(self.unknown().into())
    }

    /// Like [`Self::run`], for a swap in doubt that cannot be sent again.
    async fn settle_unrepeated(&self, until: Instant) -> Attempt<Option<u64>> {
        match self.fate(until).await {
            Ok(Fate::Stored(sequence)) => Ok(Some(sequence)),
            Ok(Fate::Beaten) => Ok(None),
            _ => Err(self.unknown().into()),
        }
    }

    /// Sends a copy, and gives the result if that settles it. Otherwise it gives any refusal that
    /// another copy would meet too.
    async fn try_once(
        &mut self,
        tries: u32,
        until: Instant,
    ) -> Result<Attempt<Option<u64>>, Option<Fault>> {
        let (is_first, is_replicated) = (self.doubt.is_none(), self.shard.facts().is_replicated());
        // Even a leader that was replaced has only messages that the replicas agreed on.
        let is_beaten_by = |found| self.guards().all(|guard| found > Some(guard.after));
        let (doubt, cause, refusal) = match self.send(tries, until).await {
            Ok(Published::Stored(sequence)) => return Ok(Ok(Some(sequence))),
            Ok(Published::Conflict(it)) if is_first && (!is_replicated || is_beaten_by(it)) => {
                return Ok(Ok(None));
            }
            Ok(Published::Conflict(_)) => {
                let cause = "a NATS server reported a conflict, and the key's history does not \
                             tell who won";
                (Doubt::Disputed, cause, None)
            }
            Ok(Published::Disputed(cause)) => (Doubt::Disputed, cause, None),
            Ok(Published::Lost(cause)) => (Doubt::Lost, cause, None),
            Ok(Published::Dropped) => {
                let message = "the NATS account or server is full: a transaction did not fit";
                let refusal = Error::new(ErrorKind::Full, message).into();
                (Doubt::Dropped, TORN, Some(refusal))
            }
            Err(fault) if fault.kind() == ErrorKind::OutcomeUnknown => return Ok(Err(fault)),
            Err(fault) if fault.is_temporary() && !is_first => return Err(None),
            Err(fault) if fault.is_temporary() && Instant::now() < until => return Ok(Ok(None)),
            Err(fault) if fault.is_temporary() => return Ok(Err(fault)),
            Err(fault) if fault.is_full() && is_replicated => {
                (Doubt::Disputed, "a NATS server had no room", Some(fault))
            }
            // It may be the last message that was refused.
            Err(fault @ Fault::Refused(_)) if self.is_batch() && !is_replicated => {
                (Doubt::Dropped, TORN, Some(fault))
            }
            Err(fault) if is_first => return Ok(Err(fault)),
            Err(fault) => return Err(Some(fault)),
        };
        if self.doubt.is_none_or(|(worst, _)| worst < doubt) {
            self.doubt = Some((doubt, cause));
        }
        Err(refusal)
    }

    /// Whether some copy of it may have been applied, or may yet be.
    pub(crate) fn is_open(&self) -> bool {
        self.doubt.is_some() && !self.is_settled
    }

    /// Makes sure that an open swap is not applied, and fails with `OutcomeUnknown` if it cannot.
    pub(crate) async fn withdraw(&self, until: Instant) -> kv_core::Result<()> {
        if self.may_tear() {
            let cut = self.shard.cut_short(self.id, until).await;
            cut.map_err(|_| self.unknown())?;
        }
        match self.fate(until).await {
            Ok(Fate::Beaten) => Ok(()),
            Ok(Fate::Open) if !self.is(Doubt::Lost) => Ok(()),
            _ => Err(self.unknown()),
        }
    }

    fn unknown(&self) -> Error {
        outcome_unknown(self.doubt.map_or("NATS gave no answer", |(_, cause)| cause))
    }

    fn is(&self, doubt: Doubt) -> bool {
        self.doubt.is_some_and(|(worst, _)| worst == doubt)
    }

    fn guards(&self) -> impl Iterator<Item = &Guard<'a>> {
        self.changes.iter().map(|it| &it.guard).chain(&self.checks)
    }

    fn is_batch(&self) -> bool {
        self.changes.len() + self.checks.len() > 1
    }

    fn may_tear(&self) -> bool {
        self.is_batch() && !self.shard.facts().is_replicated()
    }

    /// A copy that may still be on its way is harmless only while its conditions cannot come true
    /// again, as "no message" can once a marker is removed.
    fn can_repeat(&self) -> bool {
        self.changes.iter().any(|it| it.guard.after > 0)
    }
}

const TORN: &str = "NATS ran out of room in a transaction, and may complete it when it restarts";
