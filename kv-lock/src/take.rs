//! Taking a lock without waiting.

use crate::claim::{Claim, Creation, Target};
use crate::limit::{self, Agreement};
use crate::name::Slot;
use crate::record::Record;
use crate::{Holder, Lock};
use futures::future::{join, try_join};
use kv_core::{Entry, Error, ErrorKind, Result};
use std::collections::HashSet;
use std::sync::atomic::Ordering;
use tokio::time::Instant;

/// How many grants in a row may lapse on their way to a caller who does not wait.
const LAPSES: usize = 3;

pub(crate) enum Attempt {
    Granted(Claim),
    Busy(Holder),
    /// The grant's deadline passed before it could be returned.
    Lapsed,
}

impl Lock {
    /// Takes the lock if it is free and nobody waits, or gives whoever is in the way.
    pub(crate) async fn take_in_turn(&self) -> Result<Result<Claim, Holder>> {
        for _ in 0..LAPSES {
            let (holder, queued) = self.survey().await?;
            if let Some(holder) = holder {
                return Ok(Err(holder));
            }
            if queued {
                let status = self.status().await?;
                if let Some(holder) = status.in_the_way() {
                    return Ok(Err(holder));
                }
            }
            match self.take(None).await? {
                Attempt::Granted(claim) => return Ok(Ok(claim)),
                Attempt::Busy(holder) => return Ok(Err(holder)),
                Attempt::Lapsed => {}
            }
        }
        Err(self.too_slow())
    }

    /// Takes the lock if it is free and there is no sign of a queue.
    pub(crate) async fn take_if_unqueued(&self) -> Result<Option<Claim>> {
        for _ in 0..LAPSES {
            let (None, false) = self.survey().await? else {
                return Ok(None);
            };
            match self.take(None).await? {
                Attempt::Granted(claim) => return Ok(Some(claim)),
                Attempt::Busy(_) => return Ok(None),
                Attempt::Lapsed => {}
            }
        }
        Err(self.too_slow())
    }

    /// Takes the lock and looks for a queue in the same round trip, giving the lock back if there
    /// is one. That delays the first waiter, so it is tried only if this handle last met nobody.
    pub(crate) async fn take_optimistically(&self) -> Result<Option<Claim>> {
        if !self.uncontended.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let claim = self.target(Slot::Main).claim(self.record(None));
        let (creation, tail) = join(claim, self.scoped.get(self.name.tail_key())).await;
        if let Creation::Claimed(mut claim) = creation? {
            if tail?.is_some() {
                claim.release().await?;
            } else if let Attempt::Granted(claim) = confirm(claim).await? {
                return Ok(Some(claim));
            }
        }
        self.note_contention(true);
        Ok(None)
    }

    pub(crate) fn note_contention(&self, contended: bool) {
        // An election's observers would see a grant that is given back as a leader.
        let plain = self.limit == 1 && self.payload.is_none();
        let uncontended = plain && !contended;
        self.uncontended.store(uncontended, Ordering::Relaxed);
    }

    /// The holder, unless this is a semaphore, and whether anyone may be waiting. It is the first
    /// step of every new handle.
    async fn survey(&self) -> Result<(Option<Holder>, bool)> {
        let largest = self.scoped.store().options().get_max_value_bytes();
        self.record(None).check_size(largest)?;
        let main = self.scoped.get(self.name.main_key());
        let (main, tail) = try_join(main, self.scoped.get(self.name.tail_key())).await?;
        Ok((self.sole_holder(main).await?, tail.is_some()))
    }

    async fn sole_holder(&self, main: Option<Entry>) -> Result<Option<Holder>> {
        match limit::agree(&self.scoped, &self.name, self.limit, main).await? {
            Agreement::Agreed(Some(entry)) if self.limit == 1 => Holder::read(&entry).map(Some),
            Agreement::Agreed(_) => Ok(None),
            Agreement::Refused(theirs) => Err(limit::disagreement(&self.name, self.limit, theirs)),
        }
    }

    /// Takes the lock if it is free, whoever waits.
    pub(crate) async fn take(&self, ticket: Option<i64>) -> Result<Attempt> {
        if self.limit > 1 {
            return Box::pin(self.take_permit(ticket)).await;
        }
        loop {
            match self.target(Slot::Main).claim(self.record(ticket)).await? {
                Creation::Claimed(claim) => return confirm(claim).await,
                Creation::Occupied(entry) => {
                    if let Some(holder) = self.sole_holder(Some(entry)).await? {
                        return Ok(Attempt::Busy(holder));
                    }
                }
            }
        }
    }

    async fn take_permit(&self, ticket: Option<i64>) -> Result<Attempt> {
        let mut held = self
            .scoped
            .list(&self.name.permit_prefix())
            .to_vec()
            .await?;
        let taken = held.iter().filter_map(|permit| Slot::parse(permit.key()));
        let taken: HashSet<_> = taken.map(|(_, slot)| slot).collect();
        let slots = (0..self.limit).map(Slot::Permit);
        let mut free: Vec<_> = slots.filter(|slot| !taken.contains(slot)).collect();
        // Callers who arrive together would otherwise all collide on each slot in turn.
        fastrand::shuffle(&mut free);

        let mut in_the_way = held.pop().map(|permit| permit.into_parts().2);
        for slot in free {
            match self.target(slot).claim(self.record(ticket)).await? {
                Creation::Occupied(entry) => in_the_way = Some(entry),
                Creation::Claimed(mut claim) => {
                    let Some(theirs) = limit::declare(&claim.hold).await? else {
                        return confirm(claim).await;
                    };
                    claim.release().await?;
                    return Err(limit::disagreement(&self.name, self.limit, theirs));
                }
            }
        }
        in_the_way.map_or(Ok(Attempt::Lapsed), |entry| {
            Holder::read(&entry).map(Attempt::Busy)
        })
    }

    pub(crate) fn target(&self, slot: Slot) -> Target {
        Target {
            scoped: self.scoped.clone(),
            name: self.name.clone(),
            slot,
            ttl: match slot {
                Slot::Main | Slot::Permit(_) => self.ttl,
                Slot::Ticket(_) => self.ticket_ttl_or_default(),
            },
        }
    }

    fn record(&self, ticket: Option<i64>) -> Record {
        Record {
            ticket,
            payload: self.payload.clone(),
            ..Record::new(&self.owner, self.limit)
        }
    }

    pub(crate) fn too_slow(&self) -> Error {
        let message = format!(
            "the lock {} expired before the store's answer arrived; its TTL of {:?} is too short",
            self.name,
            self.ttl.as_duration()
        );
        Error::new(ErrorKind::Unavailable, message)
    }
}

/// Makes sure that a grant whose reply was slow, or whose process was paused, is still good.
async fn confirm(mut claim: Claim) -> Result<Attempt> {
    if claim.refresh().await? && Instant::now() < claim.deadline() {
        return Ok(Attempt::Granted(claim));
    }
    claim.release().await?;
    Ok(Attempt::Lapsed)
}
