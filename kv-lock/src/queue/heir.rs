//! Handing a lock straight to its first waiter, if that shares the holder's connection.
//!
//! The release then writes the waiter's record over its own: one commit, in place of a removal, its
//! event and a write. It is not done for a waiter elsewhere, who may have died, and would then block
//! the lock for a whole TTL.

use crate::name::Slot;
use crate::record::{Claim, Countdown, Nonce, Stored, Vacancy};
use crate::{Lock, LockName};
use futures::FutureExt;
use futures::future::OptionFuture;
use kv_core::{Access, Error, ErrorKind, ScopedStore};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// A lock, as reached through one backend and with one request timeout.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Estate(usize, Duration, LockName);

impl Estate {
    fn of(scoped: &ScopedStore, name: &LockName) -> Self {
        let store = scoped.store();
        let backend = Arc::as_ptr(store.backend()).addr();
        Self(backend, store.options().get_timeout(), name.clone())
    }
}

struct Heir {
    lock: Lock,
    ticket: i64,
    /// The ticket's. Once it is over, the waiter has stalled and lost its turn.
    countdown: Countdown,
    grant: oneshot::Sender<Inherited>,
}

fn heirs() -> MutexGuard<'static, HashMap<Estate, Heir>> {
    static HEIRS: LazyLock<Mutex<HashMap<Estate, Heir>>> = LazyLock::new(Mutex::default);
    HEIRS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A grant that is yet to be confirmed.
pub(super) struct Inherited {
    pub(super) claim: Claim,
    /// The grant that it replaced.
    pub(super) from: Nonce,
}

/// A first waiter's readiness to be handed the lock. Dropping it ends that.
pub(super) struct Candidacy {
    estate: Estate,
    ticket: i64,
    grant: oneshot::Receiver<Inherited>,
    inherited: Option<Inherited>,
}

impl Candidacy {
    pub(super) fn new(lock: &Lock, ticket: i64, countdown: Countdown) -> Option<Self> {
        let (estate, (sender, grant)) = (Estate::of(&lock.scoped, &lock.name), oneshot::channel());
        match heirs().entry(estate.clone()) {
            Entry::Occupied(_) => return None,
            Entry::Vacant(place) => place.insert(Heir {
                lock: lock.clone(),
                ticket,
                countdown,
                grant: sender,
            }),
        };
        Some(Self {
            estate,
            ticket,
            grant,
            inherited: None,
        })
    }

    /// Resolves once a release has tried to hand the lock over.
    pub(super) async fn called(&mut self) {
        if !self.grant.is_terminated() {
            self.inherited = (&mut self.grant).await.ok();
        }
    }

    /// Steps back, and gives the grant if a release had already begun to make it.
    pub(super) async fn end(mut self) -> Option<Inherited> {
        if self.withdraw().is_none() {
            let _ = timeout(self.estate.1, self.called()).await;
        }
        self.inherited.take()
    }

    fn withdraw(&self) -> Option<Heir> {
        match heirs().entry(self.estate.clone()) {
            Entry::Occupied(heir) if heir.get().ticket == self.ticket => Some(heir.remove()),
            _ => None,
        }
    }
}

impl Drop for Candidacy {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// What came of trying to hand a lock over.
pub(crate) enum Bequest {
    Made,
    /// Nothing was written.
    NotMade,
    /// The holder's record may have been replaced. If so, the heir's is removed in the background.
    InDoubt(Error),
}

/// Replaces a sole holder's record with its heir's, if it has one.
pub(crate) fn bequeath(grant: &Stored) -> impl Future<Output = Bequest> + Send {
    let access = grant.scoped.store().options().get_access();
    let estate = Estate::of(&grant.scoped, &grant.name);
    let may_write = grant.slot == Slot::Main && access != Access::ReadOnly;
    let heir = may_write.then(|| heirs().remove(&estate)).flatten();
    let heir = heir.filter(|heir| !heir.countdown.is_over());
    let handing = heir.map(|heir| hand_over(grant, heir).boxed());
    OptionFuture::from(handing).map(|bequest| bequest.unwrap_or(Bequest::NotMade))
}

async fn hand_over(grant: &Stored, heir: Heir) -> Bequest {
    let (vacancy, from) = (Vacancy::LeftAt(grant.revision()), grant.record.nonce);
    let Ok(record) = heir.lock.record(Some(heir.ticket)) else {
        return Bequest::NotMade;
    };
    match Claim::create_if(&heir.lock, Slot::Main, record, vacancy).await {
        Ok(Ok(claim)) => {
            // If the release fails, dropping the claim goes on trying.
            if let Err(mut unwanted) = heir.grant.send(Inherited { claim, from })
                && unwanted.claim.stored.release().await.is_ok()
            {
                unwanted.claim.detach();
            }
            Bequest::Made
        }
        Err(error) if error.kind() == ErrorKind::OutcomeUnknown => Bequest::InDoubt(error),
        // The plain release finds out why, or needs no room.
        Ok(Err(_)) | Err(_) => Bequest::NotMade,
    }
}
