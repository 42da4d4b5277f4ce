//! A place in a lock's queue.
//!
//! The tail is a counter that numbers the tickets, so a waiter knows its predecessor without
//! listing them. That the tail exists tells newcomers to queue; the last waiter removes it. The
//! queue only decides whose turn it is: exclusion never rests on it.

use crate::background::persist;
use crate::claim::{Claim, Creation};
use crate::hold::Hold;
use crate::name::Slot;
use crate::record::{Record, damaged};
use crate::{Lock, MAX_TICKET_TTL};
use futures::future::try_join;
use kv_core::{Conditional, Error, ErrorKind, Result, Revision};
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::Instant;

/// The same for all waiters, so that none shortens it for another.
const TAIL_TTL: Duration = MAX_TICKET_TTL.saturating_mul(2);
const TAIL_RENEWAL: Duration = Duration::from_secs(30);

/// Dropping it leaves the queue in the background.
#[derive(Debug)]
pub(crate) struct Ticket {
    claim: Claim,
    pub(crate) number: i64,
    /// Whether nobody is known to be ahead.
    pub(crate) first: bool,
    /// Whether the previous number had no ticket when we came. Its owner may have been slow to
    /// write it, and so be ahead without our knowing.
    pub(crate) follows_gap: bool,
    tail_revision: Revision,
    tail_written: Instant,
    /// Where to leave the queue, until that has begun.
    runtime: Option<Handle>,
}

impl Ticket {
    pub(crate) async fn draw(lock: &Lock) -> Result<Self> {
        loop {
            let tail_written = Instant::now();
            let next = lock.scoped.increment(lock.name.tail_key()).ttl(TAIL_TTL);
            let (number, tail_revision) = next.with_revision().await.map_err(of_tail)?;
            let record = Record::new(&lock.owner, lock.limit);
            let creation = lock.target(Slot::Ticket(number)).claim(record).await?;
            if let Creation::Claimed(claim) = creation {
                return Ok(Self {
                    claim,
                    number,
                    first: number == 1,
                    follows_gap: false,
                    tail_revision,
                    tail_written,
                    runtime: Some(Handle::current()),
                });
            }
        }
    }

    pub(crate) fn renewal_due(&self) -> Instant {
        self.claim.renewal_due()
    }

    /// Renews whatever is due, and tells whether the ticket still stands.
    pub(crate) async fn refresh(&mut self) -> Result<bool> {
        let stands = self.claim.refresh().await?;
        if stands && self.tail_written.elapsed() >= TAIL_RENEWAL {
            self.uphold_tail().await?;
        }
        Ok(stands)
    }

    /// Renews the tail, and restores it if someone who overlooked this ticket removed it.
    pub(crate) async fn uphold_tail(&mut self) -> Result<()> {
        let Hold { scoped, name, .. } = &*self.claim.hold;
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

    /// Leaves the queue in the background. The task ends after one try, and hands any further
    /// tries to another.
    pub(crate) fn leave(&mut self) -> Option<JoinHandle<()>> {
        let runtime = self.runtime.take()?;
        self.claim.detach();
        let departure = Departure {
            ticket: self.claim.hold.clone(),
            number: self.number,
            in_turn: self.first && !self.follows_gap,
            tail: self.first.then_some(self.tail_revision),
        };
        Some(runtime.spawn(async move {
            if departure.run().await.is_err() {
                let ttl = departure.ticket.ttl.as_duration();
                tokio::spawn(async move { persist(ttl, || departure.run()).await });
            }
        }))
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
    ticket: Arc<Hold>,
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
        let Hold { scoped, name, .. } = &*self.ticket;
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
