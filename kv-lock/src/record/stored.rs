//! Renewing and removing one record, and never its successor.

use super::Record;
use crate::grant::{limit, recovery};
use crate::name::Slot;
use crate::queue::{Bequest, bequeath};
use crate::{Lease, Lock, LockName, Release, Renewal, Token};
use kv_core::{
    Conditional, Entry, Error, ErrorKind, Result, Revision, ScopedStore, Timestamp, Ttl,
};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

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
    /// The record's time, once it has been read: the answer to a write does not have it.
    since: OnceLock<Option<u64>>,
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
            since: (record.token).map_or_else(OnceLock::new, |_| record.since.into()),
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
        match self.rewrite(&self.dated_record(), None).await? {
            Renewal::Renewed => self.announce_ttl().await,
            ended => Ok(ended),
        }
    }

    /// Updates the keys that must outlive the record, after a write of it.
    async fn announce_ttl(&self) -> Result<Renewal> {
        if matches!(self.slot, Slot::Permit(_)) && limit::declare(self).await?.is_some() {
            return Ok(Renewal::Taken);
        }
        recovery::note_ttl(self).await?;
        Ok(Renewal::Renewed)
    }

    /// Takes the record's time from an entry that was read anyway.
    pub(crate) fn note_time(&self, entry: &Entry) {
        if self.since.get().is_none()
            && let Some(found) = self.recognize(entry)
        {
            let _ = self.since.set(found.since);
        }
    }

    /// Reads the record's time, unless that is known. The first rewrite would destroy it.
    pub(super) async fn read_time(&self) -> Result<()> {
        if self.since.get().is_none()
            && let Some(entry) = self.scoped.get(&self.key).await?
        {
            self.note_time(&entry);
        }
        Ok(())
    }

    /// The record with its time, if that is known.
    pub(crate) fn dated_record(&self) -> Record {
        Record {
            since: self.since.get().copied().flatten(),
            ..self.record.clone()
        }
    }

    /// Stores `record` until `end`, or else for the TTL.
    async fn rewrite(&self, record: &Record, end: Option<Timestamp>) -> Result<Renewal> {
        let bytes = record.encode();
        let mut doubt = Doubt::default();
        loop {
            let put = self.scoped.put(&self.key, &bytes);
            let put = match end {
                Some(end) => put.expires_at(end),
                None => put.ttl(self.ttl.as_duration()),
            };
            match put.if_revision(self.revision()).await {
                Ok(Conditional::Applied(revision)) => {
                    self.saw(revision);
                    return Ok(Renewal::Renewed);
                }
                Ok(Conditional::Rejected(None)) => return Ok(Renewal::Expired),
                Ok(Conditional::Rejected(Some(entry))) if self.catch_up(&entry) => {}
                Ok(Conditional::Rejected(Some(entry))) => {
                    let is_released = self.recognize(&entry).is_some();
                    return Ok(match is_released {
                        true => Renewal::Expired,
                        false => Renewal::Taken,
                    });
                }
                Err(error) => doubt.allow_resend(error)?,
            }
        }
    }

    /// Ends a grant that its holder has used: the record stays for the rest of its hold, if any.
    pub(crate) async fn give_up(&self) -> Result<Release> {
        match self.record.hold {
            Some(hold) => Box::pin(self.sit_out(Duration::from_millis(hold))).await,
            None => match bequeath(self).await {
                Bequest::Made => Ok(Release::Released),
                Bequest::NotMade => self.release().await,
                Bequest::InDoubt(unknown) => self.remove(Doubt(Some(unknown))).await,
            },
        }
    }

    async fn sit_out(&self, hold: Duration) -> Result<Release> {
        self.read_time().await?;
        let record = self.dated_record().into_released();
        let now = self.scoped.store().info().await?.now;
        let end = record.since().unwrap_or(now).saturating_add(hold);
        if end <= now {
            return self.release().await;
        }
        let (place, ttl) = ((self.name.clone(), self.slot), Ttl::new(hold)?);
        let held = Self::new(self.scoped.clone(), place, record, self.revision(), ttl);
        match held.rewrite(&held.record, Some(end)).await? {
            // A hold is no lease, so it must not lengthen the wait after a disruption.
            Renewal::Renewed if matches!(self.slot, Slot::Permit(_)) => {
                limit::declare(&held).await.map(|_| Release::Released)
            }
            Renewal::Renewed => Ok(Release::Released),
            Renewal::Expired => Ok(Release::Expired),
            Renewal::Taken => Ok(Release::NotOwned),
        }
    }

    pub(crate) async fn release(&self) -> Result<Release> {
        self.remove(Doubt::default()).await
    }

    async fn remove(&self, mut doubt: Doubt) -> Result<Release> {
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
            let _ = self.rewrite(&marked, None).await?;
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
        let found = self.recognize(entry);
        // Nothing may renew or remove a released record on behalf of its grant.
        let same = found.is_some_and(|found| !found.released || self.record.released);
        if same {
            self.saw(entry.revision());
        }
        same
    }

    fn recognize(&self, entry: &Entry) -> Option<Record> {
        Record::read_own(entry, self.record.nonce).filter(|found| found.token == Some(self.token))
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

    /// Gives the error to report for a write that is not sent again, whatever became of it.
    pub(super) fn give_up(&mut self, error: Error) -> Error {
        self.allow_resend(error.clone()).err().unwrap_or(error)
    }
}
