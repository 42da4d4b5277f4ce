//! Waiting for a lock.
//!
//! Each waiter watches one thing: the ticket before its own or, once it is first, the lock. So a
//! hand-over wakes two waiters however many there are. The tickets are listed only when one goes
//! out of turn. Each renewal of the ticket doubles as a look, in case an event is lost.

use crate::background::Backoff;
use crate::claim::Claim;
use crate::name::Slot;
use crate::record::Record;
use crate::take::Attempt;
use crate::ticket::Ticket;
use crate::{Guard, Lock};
use futures::TryStreamExt;
use kv_core::{Event, EventKind, Filter, Result, Watch};
use tokio::sync::Notify;
use tokio::time::{sleep_until, timeout_at};

/// Queues for the lock until it is granted or `stop` is notified. It rides out transient errors.
pub(crate) async fn wait(lock: &Lock, stop: &Notify) -> Result<Option<Guard>> {
    let mut place = None;
    let mut backoff = Backoff::new();
    let ending = loop {
        let outage = match advance(lock, &mut place).await {
            Ok(Some(claim)) => {
                let departure = place.and_then(|mut place| place.ticket.leave());
                return Ok(Some(Guard::new(claim, departure)));
            }
            Ok(None) => None,
            Err(error) if error.is_transient() => Some(error),
            Err(error) => break Err(error),
        };
        let rest = async {
            match (&outage, &mut place) {
                (Some(error), _) => {
                    tracing::warn!(%error, lock = %lock.name, "still waiting for the lock");
                    backoff.pause().await;
                }
                (None, Some(place)) => place.sleep(&mut backoff).await,
                (None, None) => {}
            }
        };
        tokio::select! {
            biased;
            () = stop.notified() => break outage.map_or(Ok(None), Err),
            () = rest => {}
        }
    };
    if let Some(departure) = place.and_then(|mut place| place.ticket.leave()) {
        let _ = departure.await;
    }
    ending
}

/// Moves up the queue as far as is possible now, joining at the back if we have no place in it.
async fn advance(lock: &Lock, place: &mut Option<Place>) -> Result<Option<Claim>> {
    if let Some(held) = place
        && !held.ticket.refresh().await?
    {
        *place = None;
    }
    let place = match place {
        Some(place) => place,
        None => place.insert(Place::new(Ticket::draw(lock).await?)),
    };
    place.advance(lock).await
}

#[derive(Clone, Copy)]
enum Ahead {
    /// The previous number, whose ticket has not been seen yet.
    Presumed(i64),
    Ticket(i64),
    Unknown,
    Nobody,
}

struct Place {
    ticket: Ticket,
    ahead: Ahead,
    /// Reports the removal of the ticket ahead or, if there is none, of a holder.
    watch: Option<Watch>,
    /// Whether the lock was just seen to come free.
    freed: bool,
}

impl Place {
    fn new(ticket: Ticket) -> Self {
        Self {
            ahead: match ticket.first {
                true => Ahead::Nobody,
                false => Ahead::Presumed(ticket.number.saturating_sub(1)),
            },
            ticket,
            watch: None,
            freed: false,
        }
    }

    fn follow(&mut self, ahead: Ahead) {
        self.ticket.first = matches!(ahead, Ahead::Nobody);
        self.ahead = ahead;
        self.watch = None;
    }

    async fn advance(&mut self, lock: &Lock) -> Result<Option<Claim>> {
        loop {
            match self.ahead {
                Ahead::Nobody => return self.take(lock).await,
                Ahead::Unknown => self.follow(nearest_before(lock, self.ticket.number).await?),
                Ahead::Presumed(number) | Ahead::Ticket(number) => {
                    let key = lock.name.key(Slot::Ticket(number));
                    self.watch_removals(lock, |filter| filter.key(&key)).await?;
                    if lock.scoped.get(&key).await?.is_some() {
                        self.ahead = Ahead::Ticket(number);
                        return Ok(None);
                    }
                    self.ticket.follows_gap |= matches!(self.ahead, Ahead::Presumed(_));
                    self.follow(Ahead::Unknown);
                }
            }
        }
    }

    async fn take(&mut self, lock: &Lock) -> Result<Option<Claim>> {
        let holders = |filter: Filter| match lock.limit {
            1 => filter.key(lock.name.main_key()),
            _ => filter.prefix(lock.name.permit_prefix()),
        };
        self.watch_removals(lock, holders).await?;
        match lock.take(Some(self.ticket.number)).await? {
            Attempt::Granted(claim) => Ok(Some(claim)),
            Attempt::Lapsed => Err(lock.too_slow()),
            Attempt::Busy(_) => {
                // Whoever got in first may have seen no queue.
                if std::mem::take(&mut self.freed) {
                    self.ticket.uphold_tail().await?;
                }
                Ok(None)
            }
        }
    }

    async fn watch_removals(
        &mut self,
        lock: &Lock,
        keys: impl FnOnce(Filter) -> Filter,
    ) -> Result<()> {
        if self.watch.is_none() {
            let removals = [EventKind::Deleted, EventKind::Expired];
            let filter = keys(Filter::new(lock.name.scope()).kinds(removals));
            self.watch = Some(lock.scoped.store().watch(filter).await?);
        }
        Ok(())
    }

    /// Sleeps until there is a reason to advance.
    async fn sleep(&mut self, backoff: &mut Backoff) {
        let due = self.ticket.renewal_due();
        let Some(watch) = &mut self.watch else {
            return sleep_until(due).await;
        };
        match timeout_at(due, watch.recv()).await {
            Ok(Ok(_)) if self.ticket.first => self.freed = true,
            Ok(Ok(removal)) if left_in_turn(&removal) => self.follow(Ahead::Nobody),
            Ok(Ok(_)) => self.follow(Ahead::Unknown),
            Ok(Err(error)) => {
                tracing::debug!(%error, "a waiter's watch ended");
                self.watch = None;
                let _ = timeout_at(due, backoff.pause()).await;
            }
            Err(_) => *backoff = Backoff::new(),
        }
    }
}

/// Whether a removed ticket had nobody ahead of it.
fn left_in_turn(removal: &Event) -> bool {
    let record = removal.old_value().known().map(|old| Record::decode(old));
    removal.kind() == EventKind::Deleted
        && matches!(record, Some(Ok(record)) if !record.out_of_turn)
}

async fn nearest_before(lock: &Lock, ours: i64) -> Result<Ahead> {
    let mut tickets = lock.scoped.keys(&lock.name.ticket_prefix());
    let mut nearest = None;
    while let Some(ticket) = tickets.try_next().await? {
        if let Some((_, Slot::Ticket(number))) = Slot::parse(ticket.key())
            && number < ours
        {
            nearest = nearest.max(Some(number));
        }
    }
    Ok(nearest.map_or(Ahead::Nobody, Ahead::Ticket))
}
