//! Creating a record so that, whatever becomes of the reply or the caller, none is left behind.

use super::background::{Background, RunToEnd, persist};
use super::stored::Doubt;
use super::{Countdown, Nonce, Record, Stored};
use crate::name::Slot;
use crate::{Lease, Lock, Release, Renewal, Token};
use futures::FutureExt;
use kv_core::{Conditional, Entry, Error, ErrorKind, Result};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, oneshot};
use tokio::time::Instant;

/// How long a write that got no answer is expected. If it lands even later, its TTL removes it.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(60);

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
        RunToEnd::new(lock, create(lock.clone(), slot, record)).await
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

async fn create(lock: Lock, slot: Slot, record: Record) -> Result<Result<Claim, Entry>> {
    let (key, bytes, nonce) = (lock.name.key(slot), record.encode(), record.nonce);
    let ttl = lock.ttl_of(slot);
    let countdown = Countdown::start(ttl);
    let mut doubt = Doubt::default();
    let answer = loop {
        let put = lock.scoped.put(&key, &bytes).ttl(ttl.as_duration());
        match put.if_absent().await {
            Ok(answer) => break Ok(answer),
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
        Ok(Conditional::Rejected(entry)) => (Err(occupant(entry)), doubt.is_raised()),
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
