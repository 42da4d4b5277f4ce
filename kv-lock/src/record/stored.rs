//! Renewing and removing one record, and never its successor.

use super::Record;
use crate::grant::{limit, recovery};
use crate::name::Slot;
use crate::{Lease, Lock, LockName, Release, Renewal, Token};
use kv_core::{Conditional, Entry, Error, ErrorKind, Result, Revision, ScopedStore, Ttl};
use std::sync::atomic::{AtomicU64, Ordering};

/// A record that is known to have been stored. Each write is conditional on a revision at which it
/// was seen.
#[derive(Debug)]
pub(crate) struct Stored {
    pub(crate) scoped: ScopedStore,
    pub(crate) name: LockName,
    pub(crate) slot: Slot,
    pub(crate) record: Record,
    pub(crate) token: Token,
    pub(crate) ttl: Ttl,
    pub(crate) key: String,
    revision: AtomicU64,
}

impl Stored {
    /// With the TTL that `lock` gives the slot.
    pub(crate) fn of(lock: &Lock, slot: Slot, record: Record, revision: Revision) -> Self {
        let place = (lock.name.clone(), slot);
        Self::new(
            lock.scoped.clone(),
            place,
            record,
            revision,
            lock.ttl_of(slot),
        )
    }

    pub(crate) fn new(
        scoped: ScopedStore,
        (name, slot): (LockName, Slot),
        mut record: Record,
        revision: Revision,
        ttl: Ttl,
    ) -> Self {
        Self {
            key: name.key(slot),
            token: *record.token.get_or_insert(Token::created_at(revision)),
            revision: AtomicU64::new(revision.get()),
            scoped,
            name,
            slot,
            record,
            ttl,
        }
    }

    pub(crate) fn revision(&self) -> Revision {
        Revision::new(self.revision.load(Ordering::Relaxed))
    }

    /// Restarts the TTL.
    pub(crate) async fn renew(&self) -> Result<Renewal> {
        let renewal = self.rewrite(&self.record).await?;
        if renewal == Renewal::Renewed {
            if matches!(self.slot, Slot::Permit(_)) && limit::declare(self).await?.is_some() {
                return Ok(Renewal::Taken);
            }
            recovery::note_ttl(self).await?;
        }
        Ok(renewal)
    }

    async fn rewrite(&self, record: &Record) -> Result<Renewal> {
        let bytes = record.encode();
        let mut doubt = Doubt::default();
        loop {
            let put = self.scoped.put(&self.key, &bytes);
            let put = put.ttl(self.ttl.as_duration()).if_revision(self.revision());
            match put.await {
                Ok(Conditional::Applied(revision)) => {
                    self.saw(revision);
                    return Ok(Renewal::Renewed);
                }
                Ok(Conditional::Rejected(None)) => return Ok(Renewal::Expired),
                Ok(Conditional::Rejected(Some(entry))) if self.catch_up(&entry) => {}
                Ok(Conditional::Rejected(Some(_))) => return Ok(Renewal::Taken),
                Err(error) => doubt.allow_resend(error)?,
            }
        }
    }

    pub(crate) async fn release(&self) -> Result<Release> {
        let mut doubt = Doubt::default();
        loop {
            let delete = self.scoped.delete(&self.key).if_revision(self.revision());
            match delete.await {
                Ok(Conditional::Applied(_)) => return Ok(Release::Released),
                Ok(Conditional::Rejected(Some(entry))) if self.catch_up(&entry) => {}
                // The record is gone after a delete whose reply was lost.
                Ok(Conditional::Rejected(_)) if doubt.is_raised() => return Ok(Release::Released),
                Ok(Conditional::Rejected(None)) => return Ok(Release::Expired),
                Ok(Conditional::Rejected(Some(_))) => return Ok(Release::NotOwned),
                Err(error) => doubt.allow_resend(error)?,
            }
        }
    }

    /// Removes a record that nobody wants any more. A ticket is marked first, since its successor
    /// reads from the removed record whether it is now first or must look.
    pub(crate) async fn abandon(&self) -> Result<bool> {
        if let Slot::Ticket(_) = self.slot {
            let mut marked = self.record.clone();
            marked.out_of_turn = true;
            let _ = self.rewrite(&marked).await?;
        }
        self.release().await.map(|_| true)
    }

    pub(crate) fn lease(&self) -> Lease {
        Lease {
            store: self.scoped.store().id(),
            name: self.name.clone(),
            slot: self.slot,
            token: self.token,
            ttl: self.ttl,
            nonce: self.record.nonce,
        }
    }

    /// Takes on the revision of `entry` if it is still this record: one that was renewed through
    /// its lease, or by a request whose reply was lost.
    fn catch_up(&self, entry: &Entry) -> bool {
        let found = Record::read_own(entry, self.record.nonce);
        let same = found.is_some_and(|found| found.token == Some(self.token));
        if same {
            self.saw(entry.revision());
        }
        same
    }

    fn saw(&self, revision: Revision) {
        self.revision.store(revision.get(), Ordering::Relaxed);
    }
}

/// Whether a conditional write may have been applied without our hearing of it. Such a write is
/// sent once more, since the answer shows what became of the first.
#[derive(Default)]
pub(super) struct Doubt(Option<Error>);

impl Doubt {
    pub(super) fn is_raised(&self) -> bool {
        self.0.is_some()
    }

    /// Gives the error to report, unless the write should be sent again.
    pub(super) fn allow_resend(&mut self, error: Error) -> Result<()> {
        match &self.0 {
            Some(unknown) => Err(unknown.clone()),
            None if error.kind() == ErrorKind::OutcomeUnknown => {
                self.0 = Some(error);
                Ok(())
            }
            None => Err(error),
        }
    }
}
