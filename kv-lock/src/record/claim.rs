//! Creating a record so that, whatever becomes of the reply or the caller, none is left behind.

use super::background::{Background, persist};
use super::stored::Doubt;
use super::{Countdown, Nonce, Record, Stored};
use crate::name::Slot;
use crate::{Lease, Lock, Release, Renewal, Token};
use futures::FutureExt;
use kv_core::backend::RunToEnd;
use kv_core::{Conditional, Entry, Error, ErrorKind, Result, Revision, Transacted};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, oneshot};
use tokio::time::Instant;

/// How long a write that got no answer is expected. If it lands even later, its TTL removes it.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(60);

/// When a slot may be taken.
#[derive(Clone, Copy)]
pub(crate) enum Vacancy {
    Free,
    /// It is free, and the lock has no queue. Not every store can check both at once.
    FreeOfQueue,
    /// It holds the record of this revision, whose owner is releasing it.
    LeftAt(Revision),
}

/// A record of ours, which is removed in the background if this is dropped.
#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) stored: Arc<Stored>,
    /// That of the last successful write.
    pub(crate) countdown: Countdown,
    /// Where to clean up, for as long as there is something to clean up.
    background: Option<Background>,
    /// Whether the caller has had the grant, so that its hold counts.
    pub(crate) is_used: bool,
}

impl Claim {
    /// Stores `record` if the slot is free, and otherwise gives what it holds.
    pub(crate) async fn create(
        lock: &Lock,
        slot: Slot,
        record: Record,
    ) -> Result<Result<Self, Entry>> {
        match Self::create_if(lock, slot, record, Vacancy::Free).await? {
            Ok(claim) => Ok(Ok(claim)),
            Err(entry) => occupant(entry).map(Err),
        }
    }

    /// Stores `record` if there is such a vacancy, and otherwise gives what the slot holds, if anything.
    pub(crate) async fn create_if(
        lock: &Lock,
        slot: Slot,
        record: Record,
        vacancy: Vacancy,
    ) -> Result<Result<Self, Option<Entry>>> {
        let (creating, background) = (
            create(lock.clone(), slot, record, vacancy),
            Background::of(lock),
        );
        // Dropping a claim that nobody waited for removes it.
        RunToEnd::new(creating, move |rest| background.spawn(rest.map(drop))).await
    }

    /// Moves the clean-up to this runtime, since the one that made the claim may end sooner.
    pub(crate) fn adopted_by(mut self, lock: &Lock) -> Self {
        self.background = Some(Background::of(lock));
        self
    }

    /// Renews the record if that is due, and tells whether it is still ours.
    pub(crate) async fn refresh(&mut self) -> Result<bool> {
        if Instant::now() < self.countdown.renewal_due() {
            return Ok(true);
        }
        self.stored.read_time().await?;
        let countdown = Countdown::start(self.stored.ttl);
        if self.stored.renew().await? != Renewal::Renewed {
            return Ok(false);
        }
        self.countdown = countdown;
        Ok(true)
    }

    /// Removes the record. After an error, dropping the claim goes on trying.
    pub(crate) async fn release(&mut self) -> Result<Release> {
        let release = match self.is_used {
            true => self.stored.give_up().await?,
            false => self.stored.release().await?,
        };
        self.background = None;
        Ok(release)
    }

    /// Leaves the record to its TTL and to whoever has the lease.
    pub(crate) fn detach(&mut self) -> Lease {
        self.background = None;
        self.stored.lease()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(background) = self.background.take() {
            let (stored, is_used) = (self.stored.clone(), self.is_used);
            background.spawn(async move {
                let remove = || async {
                    match is_used {
                        true => stored.give_up().await.map(|_| true),
                        false => stored.abandon().await,
                    }
                };
                persist(stored.ttl.as_duration(), remove).await;
            });
        }
    }
}

async fn create(
    lock: Lock,
    slot: Slot,
    record: Record,
    vacancy: Vacancy,
) -> Result<Result<Claim, Option<Entry>>> {
    let (key, bytes, nonce) = (lock.name.key(slot), record.encode(), record.nonce);
    let ttl = lock.ttl_of(slot);
    let countdown = Countdown::start(ttl);
    let mut doubt = Doubt::default();
    let answer = loop {
        match put(&lock, (&key, &bytes), ttl.as_duration(), vacancy).await {
            Ok(answer) => break Ok(answer),
            // After a hand-over, the plain release is the second try.
            Err(error) if matches!(vacancy, Vacancy::LeftAt(_)) => break Err(doubt.give_up(error)),
            Err(error) => {
                if let Err(error) = doubt.allow_resend(error) {
                    break Err(error);
                }
            }
        }
    };
    let (revision, straggler) = match answer {
        Ok(Conditional::Applied(revision)) => (Ok(revision), doubt.is_raised()),
        Ok(Conditional::Rejected(Some(entry))) if Record::read_own(&entry, nonce).is_some() => {
            (Ok(entry.revision()), false)
        }
        Ok(Conditional::Rejected(entry)) => (Err(Ok(entry)), doubt.is_raised()),
        Err(error) => (Err(Err(error)), doubt.is_raised()),
    };
    if straggler {
        let kept = revision.as_ref().ok().copied().map(Token::created_at);
        // Closing the store waits for one look. The write may well never land.
        let (looking, looked) = oneshot::channel();
        tokio::spawn(remove_straggler(lock.clone(), slot, nonce, kept, looking));
        Background::of(&lock).spawn(looked.map(drop));
    }
    match revision {
        Ok(revision) => Ok(Ok(Claim {
            stored: Arc::new(Stored::of(&lock, slot, record, revision)),
            countdown,
            background: Some(Background::of(&lock)),
            is_used: false,
        })),
        Err(occupant) => occupant.map(Err),
    }
}

async fn put(
    lock: &Lock,
    (key, bytes): (&str, &[u8]),
    ttl: Duration,
    vacancy: Vacancy,
) -> Result<Conditional> {
    let plain = |seen| lock.scoped.put(key, bytes).ttl(ttl).if_unchanged(seen);
    let checks = match vacancy {
        Vacancy::Free => return plain(None).await,
        Vacancy::LeftAt(revision) => return plain(Some(revision)).await,
        Vacancy::FreeOfQueue => lock.scoped.transaction().check_absent(key),
    };
    let checks = checks.check_absent(lock.name.tail_key());
    Ok(match checks.put(key, bytes).ttl(ttl).await? {
        Transacted::Applied(applied) => {
            let missing = || Error::new(ErrorKind::Other, "the store gave a put no revision");
            Conditional::Applied(applied.revision(key).ok_or_else(missing)?)
        }
        Transacted::Rejected(rejected) => {
            let own = rejected.failed.into_iter().find(|it| it.0 == key);
            Conditional::Rejected(own.and_then(|it| it.1))
        }
    })
}

fn occupant(entry: Option<Entry>) -> Result<Entry> {
    entry.ok_or_else(|| {
        let message = "the lock changed hands while it was being taken";
        Error::new(ErrorKind::Conflict, message)
    })
}

/// Looks out for a write that got no answer, and removes what it creates, unless that is the grant
/// in use. It drops `looking` once the store has answered.
async fn remove_straggler(
    lock: Lock,
    slot: Slot,
    nonce: Nonce,
    kept: Option<Token>,
    looking: oneshot::Sender<()>,
) {
    let key = lock.name.key(slot);
    let (started, looking) = (Instant::now(), Mutex::new(Some(looking)));
    let look = || async {
        let is_last_look = started.elapsed() >= STRAGGLER_PATIENCE;
        if let Some(entry) = lock.scoped.get(&key).await?
            && let Some(record) = Record::read_own(&entry, nonce).filter(|it| it.token != kept)
        {
            let straggler = Stored::of(&lock, slot, record, entry.revision());
            return straggler.abandon().await;
        }
        looking.lock().await.take();
        Ok(is_last_look)
    };
    persist(lock.ttl_of(slot).as_duration(), look).await;
}
