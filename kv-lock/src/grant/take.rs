//! Taking a lock without waiting.

use super::limit;
use super::recovery::{Recovery, check_ttl};
use crate::name::Slot;
use crate::record::{Claim, Record, Vacancy};
use crate::status::{Entries, under};
use crate::{Holder, Lock};
use futures::future::{try_join, try_join_all};
use kv_core::{Entry, Error, ErrorKind, Result, Ttl};
use tokio::time::sleep_until;

/// How many grants in a row may lapse on their way to a caller who does not wait.
const LAPSES: usize = 3;

pub(crate) enum Attempt {
    Granted(Claim),
    /// These holders are in the way, or else the slots that were to be left alone.
    Busy(Entries),
    Recovering(Recovery),
    /// The grant's deadline passed before it could be returned.
    Lapsed,
}

/// What a newcomer does if a queue's tail exists.
#[derive(Clone, Copy)]
pub(crate) enum IfQueued {
    /// It looks whether anyone still waits.
    Look,
    /// It gives way, since it is about to join the queue anyway.
    Yield,
}

impl Lock {
    /// Takes the lock if it is free and nobody waits, or gives whoever is known to be in the way.
    pub(crate) async fn take_in_turn(
        &self,
        if_queued: IfQueued,
    ) -> Result<Result<Claim, Option<Holder>>> {
        let (mut lapses, mut may_sit_out) = (0, matches!(if_queued, IfQueued::Look));
        while lapses < LAPSES {
            let holder = match (self.survey().await?, if_queued) {
                ((Some(holder), _), _) => Some(Holder::read(&holder)?),
                ((None, true), IfQueued::Yield) => return Ok(Err(None)),
                ((None, true), IfQueued::Look) => match self.status().await?.in_the_way() {
                    Some(next) => self.unknown_holder().await?.or(Some(next)),
                    None => None,
                },
                ((None, false), _) => None,
            };
            if holder.is_some() {
                return Ok(Err(holder));
            }
            match self.take(None, |_| false).await? {
                Attempt::Granted(claim) => return Ok(Ok(claim)),
                Attempt::Busy(held) => {
                    let holder = held.values().next().map(Holder::read);
                    return holder.transpose().map(Err);
                }
                // Only this handle knows that it saw the lock free, and its caller may not keep it.
                Attempt::Recovering(recovery) if may_sit_out && recovery.is_brief_step() => {
                    may_sit_out = false;
                    sleep_until(recovery.ends).await;
                }
                Attempt::Recovering(recovery) => return Ok(Err(Some(recovery.holder))),
                Attempt::Lapsed => lapses += 1,
            }
        }
        Err(self.too_slow())
    }

    /// Like [`Self::take_in_turn`], and it always names someone in the way.
    pub(crate) async fn take_or_name(&self) -> Result<Result<Claim, Holder>> {
        match self.take_in_turn(IfQueued::Look).await? {
            Ok(claim) => Ok(Ok(claim)),
            Err(holder) => holder.map(Err).ok_or_else(|| self.too_slow()),
        }
    }

    /// Like [`Self::take_in_turn`], but a lock that is simply free or held takes one round trip.
    pub(crate) async fn take_quickly(&self, if_queued: IfQueued) -> Result<Option<Claim>> {
        if self.limit == 1 && !self.may_be_recovering() {
            self.check_settings()?;
            let record = self.record(None)?;
            match Claim::create_if(self, Slot::Main, record, Vacancy::FreeOfQueue).await {
                Ok(Ok(claim)) => {
                    if let Attempt::Granted(claim) = self.confirm(claim).await? {
                        return Ok(Some(claim));
                    }
                }
                Ok(Err(Some(main))) if Record::read(&main)?.limit == 1 => return Ok(None),
                Ok(Err(None)) if matches!(if_queued, IfQueued::Yield) => return Ok(None),
                Err(error) if error.is_transient() => return Err(error),
                // A store that takes no such write may still show who holds the lock.
                Ok(Err(_)) | Err(_) => {}
            }
        }
        Ok(Box::pin(self.take_in_turn(if_queued)).await?.ok())
    }

    fn check_settings(&self) -> Result<()> {
        check_ttl(self.scoped.store(), self.ttl)?;
        let largest = self.scoped.store().options().get_max_value_bytes();
        Record::check_size(&self.owner, self.payload.as_ref(), largest)
    }

    /// The holder, unless this is a semaphore, and whether anyone may be waiting.
    async fn survey(&self) -> Result<(Option<Entry>, bool)> {
        self.check_settings()?;
        let main = self.scoped.get(self.name.main_key());
        let (main, tail) = try_join(main, self.scoped.get(self.name.tail_key())).await?;
        Ok((self.sole_holder(main).await?, tail.is_some()))
    }

    /// [`Attempt::Busy`], if a read is enough to show that.
    pub(crate) async fn look(&self) -> Result<Option<Attempt>> {
        if self.limit > 1 || self.may_be_recovering() {
            return Ok(None);
        }
        let main = self.scoped.get(self.name.main_key()).await?;
        let holder = self.sole_holder(main).await?;
        Ok(holder.map(|holder| Attempt::Busy([(Slot::Main, holder)].into())))
    }

    async fn sole_holder(&self, main: Option<Entry>) -> Result<Option<Entry>> {
        match limit::agree(&self.scoped, &self.name, self.limit, main).await? {
            Ok(main) => Ok(main.filter(|_| self.limit == 1)),
            Err(theirs) => Err(limit::disagreement(&self.name, self.limit, theirs)),
        }
    }

    /// Takes the lock if it is free, whoever waits, but in no slot that `is_reserved`.
    pub(crate) async fn take(
        &self,
        ticket: Option<i64>,
        is_reserved: impl Fn(Slot) -> bool,
    ) -> Result<Attempt> {
        if let Some(recovery) = self.recovery().await? {
            return Ok(Attempt::Recovering(recovery));
        }
        if self.limit > 1 {
            return Box::pin(self.take_permit(ticket, is_reserved)).await;
        }
        while !is_reserved(Slot::Main) {
            match Claim::create(self, Slot::Main, self.record(ticket)?).await? {
                Ok(claim) => return self.confirm(claim).await,
                Err(entry) => {
                    if let Some(holder) = self.sole_holder(Some(entry)).await? {
                        return Ok(Attempt::Busy([(Slot::Main, holder)].into()));
                    }
                }
            }
        }
        Ok(Attempt::Busy(Entries::new()))
    }

    async fn take_permit(
        &self,
        ticket: Option<i64>,
        is_reserved: impl Fn(Slot) -> bool,
    ) -> Result<Attempt> {
        let (mut held, mut free) = (Entries::new(), self.probe(&is_reserved).await?);
        if let Some(attempt) = self.take_one_of(free, ticket, &mut held).await? {
            return Ok(attempt);
        }
        held = under(&self.scoped, &self.name.permit_prefix()).await?;
        let is_free = |slot: &Slot| !held.contains_key(slot) && !is_reserved(*slot);
        free = (0..self.limit).map(Slot::Permit).filter(is_free).collect();
        let attempt = self.take_one_of(free, ticket, &mut held).await?;
        Ok(attempt.unwrap_or(Attempt::Busy(held)))
    }

    /// Looks for free slots of a large semaphore at random, since to list its holders for each grant
    /// would make filling it quadratic.
    async fn probe(&self, is_reserved: impl Fn(Slot) -> bool) -> Result<Vec<Slot>> {
        let mut size = 4;
        while size <= self.limit / 16 {
            let slots = (0..size).map(|_| Slot::Permit(fastrand::u32(..self.limit)));
            let looks = slots
                .filter(|slot| !is_reserved(*slot))
                .map(|slot| async move {
                    let entry = self.scoped.get(&self.name.key(slot)).await?;
                    Ok::<_, Error>(entry.is_none().then_some(slot))
                });
            let found = try_join_all(Vec::from_iter(looks)).await?;
            let free = Vec::from_iter(found.into_iter().flatten());
            if !free.is_empty() {
                return Ok(free);
            }
            size *= 4;
        }
        Ok(Vec::new())
    }

    /// Adds to `held` whoever was quicker.
    async fn take_one_of(
        &self,
        mut free: Vec<Slot>,
        ticket: Option<i64>,
        held: &mut Entries,
    ) -> Result<Option<Attempt>> {
        // Callers who arrive together would otherwise all collide on each slot in turn.
        fastrand::shuffle(&mut free);

        for slot in free {
            match Claim::create(self, slot, self.record(ticket)?).await? {
                Err(entry) => drop(held.insert(slot, entry)),
                Ok(mut claim) => {
                    let Some(theirs) = limit::declare(&claim.stored).await? else {
                        return self.confirm(claim).await.map(Some);
                    };
                    claim.release().await?;
                    return Err(limit::disagreement(&self.name, self.limit, theirs));
                }
            }
        }
        Ok(None)
    }

    /// Makes sure that a grant is good: its own reply may be the first news of a disruption, may
    /// have been slow, or may have come to a process that was paused.
    pub(crate) async fn confirm(&self, mut claim: Claim) -> Result<Attempt> {
        let refusal = match self.recovery().await? {
            Some(recovery) => Attempt::Recovering(recovery),
            None => {
                self.note_grant(&claim.stored).await?;
                if claim.refresh().await? && !claim.countdown.is_over() {
                    return Ok(Attempt::Granted(claim));
                }
                Attempt::Lapsed
            }
        };
        claim.release().await?;
        Ok(refusal)
    }

    pub(crate) fn record(&self, ticket: Option<i64>) -> Result<Record> {
        Ok(Record {
            ticket,
            hold: self.hold.map(Ttl::as_millis),
            payload: self.payload.clone(),
            ..Record::new(&self.owner, self.limit)?
        })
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
