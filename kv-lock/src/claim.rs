//! Creating a record so that, whatever becomes of the reply or the caller, none is left behind.

use crate::background::{RunToEnd, persist};
use crate::hold::{Doubt, Hold};
use crate::name::Slot;
use crate::record::{Nonce, Record};
use crate::{Lease, LockName, Release, Renewal, Token};
use kv_core::{Conditional, Entry, Error, ErrorKind, Result, ScopedStore, Ttl};
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::time::Instant;

/// How long a write that got no answer is expected. If it lands even later, its TTL removes it.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(60);

/// A record of ours, which is removed in the background if this is dropped.
#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) hold: Arc<Hold>,
    /// When the last successful write was sent. The store's TTL started no earlier.
    pub(crate) sent: Instant,
    /// Where to clean up, for as long as there is something to clean up.
    runtime: Option<Handle>,
}

pub(crate) enum Creation {
    Claimed(Claim),
    Occupied(Entry),
}

/// A free key that is about to be taken.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) scoped: ScopedStore,
    pub(crate) name: LockName,
    pub(crate) slot: Slot,
    pub(crate) ttl: Ttl,
}

impl Target {
    /// Stores `record` if the key is free.
    pub(crate) async fn claim(self, record: Record) -> Result<Creation> {
        RunToEnd::new(self.create(record)).await
    }

    async fn create(self, record: Record) -> Result<Creation> {
        let (key, bytes, nonce) = (self.name.key(self.slot), record.encode(), record.nonce);
        let sent = Instant::now();
        let mut doubt = Doubt::default();
        let answer = loop {
            let put = self.scoped.put(&key, &bytes).ttl(self.ttl.as_duration());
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
            Ok(Conditional::Rejected(entry)) => (Err(occupied(entry)), doubt.is_raised()),
            Err(error) => (Err(Err(error)), doubt.is_raised()),
        };
        if straggler {
            let kept = revision.as_ref().ok().copied().map(Token::created_at);
            tokio::spawn(self.clone().remove_straggler(nonce, kept));
        }
        match revision {
            Ok(revision) => {
                let place = (self.name, self.slot);
                let hold = Hold::new(self.scoped, place, record, revision, self.ttl);
                Ok(Creation::Claimed(Claim {
                    hold: Arc::new(hold),
                    sent,
                    runtime: Some(Handle::current()),
                }))
            }
            Err(refusal) => refusal,
        }
    }

    /// Looks out for a write that got no answer, and removes what it creates, unless that is the
    /// grant in use.
    async fn remove_straggler(self, nonce: Nonce, kept: Option<Token>) {
        let key = self.name.key(self.slot);
        let started = Instant::now();
        let look = || async {
            let is_last_look = started.elapsed() >= STRAGGLER_PATIENCE;
            let Some(entry) = self.scoped.get(&key).await? else {
                return Ok(is_last_look);
            };
            let found = Record::read_own(&entry, nonce).filter(|found| found.token != kept);
            let Some(record) = found else {
                return Ok(is_last_look);
            };
            let (scoped, place) = (self.scoped.clone(), (self.name.clone(), self.slot));
            let hold = Hold::new(scoped, place, record, entry.revision(), self.ttl);
            hold.abandon().await
        };
        persist(self.ttl.as_duration(), look).await;
    }
}

fn occupied(entry: Option<Entry>) -> Result<Creation> {
    entry.map(Creation::Occupied).ok_or_else(|| {
        let message = "the lock changed hands while it was being taken";
        Error::new(ErrorKind::Conflict, message)
    })
}

impl Claim {
    pub(crate) fn renewal_due(&self) -> Instant {
        renewal_due(self.sent, self.hold.ttl)
    }

    pub(crate) fn deadline(&self) -> Instant {
        deadline(self.sent, self.hold.ttl)
    }

    /// Renews the record if that is due, and tells whether it is still ours.
    pub(crate) async fn refresh(&mut self) -> Result<bool> {
        let now = Instant::now();
        if now < self.renewal_due() {
            return Ok(true);
        }
        if self.hold.renew().await? != Renewal::Renewed {
            return Ok(false);
        }
        self.sent = now;
        Ok(true)
    }

    /// Removes the record. After an error, dropping the claim goes on trying.
    pub(crate) async fn release(&mut self) -> Result<Release> {
        let release = self.hold.release().await?;
        self.runtime = None;
        Ok(release)
    }

    /// Leaves the record to its TTL and to whoever has the lease.
    pub(crate) fn detach(&mut self) -> Lease {
        self.runtime = None;
        self.hold.lease()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            let hold = self.hold.clone();
            runtime.spawn(async move {
                persist(hold.ttl.as_duration(), || hold.abandon()).await;
            });
        }
    }
}

pub(crate) fn renewal_due(sent: Instant, ttl: Ttl) -> Instant {
    sent + ttl.as_duration() / 3
}

/// The last tenth of the TTL allows for clocks that run at different rates.
pub(crate) fn deadline(sent: Instant, ttl: Ttl) -> Instant {
    sent + ttl.as_duration() * 9 / 10
}
