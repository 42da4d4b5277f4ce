//! A place in a lock's queue.
//!
//! The tail is a counter that numbers the tickets, so a waiter knows its predecessor without
//! listing them. That the tail exists tells newcomers to queue; the last waiter removes it. The
//! queue only decides whose turn it is: exclusion never rests on it.

use crate::name::Slot;
use crate::record::{Background, Claim, Countdown, Record, Stored, damaged, persist};
use crate::{Lock, MAX_TICKET_TTL};
use futures::future::try_join;
use kv_core::{Conditional, Entry, Error, ErrorKind, Result, Revision};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// The same for all waiters, so that none shortens it for another.
const TAIL_TTL: Duration = MAX_TICKET_TTL.saturating_mul(2);
const TAIL_RENEWAL: Duration = Duration::from_secs(30);

/// Resolves after the first try to leave the queue.
pub(crate) type Leaving = oneshot::Receiver<()>;

/// Dropping it leaves the queue in the background.
#[derive(Debug)]
pub(super) struct Ticket {
    claim: Claim,
    pub(super) number: i64,
    /// Whether nobody is known to be ahead.
    pub(super) first: bool,
    /// Whether the previous number had no ticket when we came. Its owner may have been slow to
    /// write it, and so be ahead without our knowing.
    pub(super) follows_gap: bool,
    /// When the last write of the ticket was answered.
    pub(super) written: Instant,
    tail_revision: Revision,
    tail_written: Instant,
    /// Where to leave the queue, until that has begun.
    background: Option<Background>,
}

impl Ticket {
    pub(super) async fn draw(lock: &Lock) -> Result<Self> {
        loop {
            let tail_written = Instant::now();
            let next = lock.scoped.increment(lock.name.tail_key()).ttl(TAIL_TTL);
            let (number, tail_revision) = next.with_revision().await.map_err(of_tail)?;
            let record = Record::new(&lock.owner, lock.limit)?;
            if let Ok(claim) = Claim::create(lock, Slot::Ticket(number), record).await? {
                return Ok(Self {
                    claim,
                    number,
                    first: number == 1,
                    follows_gap: false,
                    written: Instant::now(),
                    tail_revision,
                    tail_written,
                    background: Some(Background::of(lock)),
                });
            }
        }
    }

    pub(super) fn countdown(&self) -> Countdown {
        self.claim.countdown
    }

    /// The ticket's entry, if the store has it as it was last written.
    pub(super) async fn read(&self) -> Result<Option<Entry>> {
        let stored = &self.claim.stored;
        let entry = stored.scoped.get(&stored.key).await?;
        entry.iter().for_each(|entry| stored.note_time(entry));
        Ok(entry.filter(|entry| entry.revision() == stored.revision()))
    }

    /// Renews whatever is due, and tells whether the ticket still stands.
    pub(super) async fn refresh(&mut self) -> Result<bool> {
        let before = self.claim.stored.revision();
        let stands = self.claim.refresh().await?;
        if self.claim.stored.revision() != before {
            self.written = Instant::now();
        }
        if stands && self.tail_written.elapsed() >= TAIL_RENEWAL {
            self.uphold_tail().await?;
        }
        Ok(stands)
    }

    /// Renews the tail, and restores it if someone who overlooked this ticket removed it.
    pub(super) async fn uphold_tail(&mut self) -> Result<()> {
        let Stored { scoped, name, .. } = &*self.claim.stored;
        let (sent, mut shortfall) = (Instant::now(), 0);
        loop {
            let raise = scoped.increment(name.tail_key()).by(shortfall);
            let raise = raise.ttl(TAIL_TTL).with_revision();
            let (newest, revision) = raise.await.map_err(of_tail)?;
            if newest >= self.number {
                (self.tail_revision, self.tail_written) = (revision, sent);
                return Ok(());
            }
            shortfall = self.number.saturating_sub(newest);
        }
    }

    /// Leaves the queue in the background.
    pub(super) fn leave(&mut self) -> Option<Leaving> {
        let background = self.background.take()?;
        self.claim.detach();
        let departure = Departure {
            ticket: self.claim.stored.clone(),
            number: self.number,
            in_turn: self.first && !self.follows_gap,
            tail: self.first.then_some(self.tail_revision),
        };
        let (trying, leaving) = oneshot::channel();
        background.spawn(async move {
            let first_try = departure.run().await;
            drop(trying);
            if first_try.is_err() {
                persist(departure.ticket.ttl.as_duration(), || departure.run()).await;
            }
        });
        Some(leaving)
    }
}

fn of_tail(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotAnInteger | ErrorKind::Overflow => damaged(),
        _ => error,
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.leave();
    }
}

struct Departure {
    ticket: Arc<Stored>,
    number: i64,
    in_turn: bool,
    /// The tail's revision, if it may be removed unless someone has queued since.
    tail: Option<Revision>,
}

impl Departure {
    async fn run(&self) -> Result<bool> {
        try_join(self.remove_ticket(), self.remove_tail()).await?;
        Ok(true)
    }

    async fn remove_ticket(&self) -> Result<()> {
        match self.in_turn {
            true => self.ticket.release().await.map(drop),
            false => self.ticket.abandon().await.map(drop),
        }
    }

    async fn remove_tail(&self) -> Result<()> {
        let Stored { scoped, name, .. } = &*self.ticket;
        let mut seen = self.tail;
        while let Some(revision) = seen {
            seen = match scoped.delete(name.tail_key()).if_revision(revision).await? {
                Conditional::Rejected(Some(tail)) if *tail.value() == self.number.to_string() => {
                    Some(tail.revision())
                }
                _ => None,
            };
        }
        Ok(())
    }
}
