//! One waiter's way from the back of the queue to the lock.

use super::heir::{Candidacy, Inherited};
use super::seen::Seen;
use super::ticket::Ticket;
use crate::Lock;
use crate::grant::recovery::AllClear;
use crate::grant::take::Attempt;
use crate::name::Slot;
use crate::record::{Claim, Record};
use crate::status::Entries;
use futures::TryStreamExt;
use futures::future::{OptionFuture, try_join};
use kv_core::backend::Backoff;
use kv_core::{Cursor, ErrorKind, Event, EventKind, Filter, Result, Value, Watch};
use std::time::Duration;
use tokio::time::{Instant, sleep_until, timeout_at};

/// How often a waiter that holds off looks for an all-clear.
const ALL_CLEAR_POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Ahead {
    /// The previous number, whose ticket has not been seen yet.
    Presumed(i64),
    Ticket(i64),
    Unknown,
    Nobody,
}

pub(super) struct Place {
    pub(super) ticket: Ticket,
    ahead: Ahead,
    /// Reports the removal of the ticket ahead or, if there is none, of a holder.
    watch: Option<Watch>,
    candidacy: Option<Candidacy>,
    /// Whether the lock was just seen to come free.
    freed: bool,
    /// Until when a lock that looks free may still have a holder.
    holds_off_until: Option<Instant>,
}

impl Place {
    pub(super) async fn join(lock: &Lock) -> Result<Self> {
        let ticket = Ticket::draw(lock).await?;
        Ok(Self {
            ahead: match ticket.first {
                true => Ahead::Nobody,
                false => Ahead::Presumed(ticket.number.saturating_sub(1)),
            },
            ticket,
            watch: None,
            candidacy: None,
            freed: false,
            holds_off_until: None,
        })
    }

    /// Leaves the queue, and gives back a grant that came too late.
    pub(super) async fn leave(mut self) {
        if let Some(mut inherited) = self.inherited().await {
            let _ = inherited.claim.release().await;
        }
        OptionFuture::from(self.ticket.leave()).await;
    }

    async fn inherited(&mut self) -> Option<Inherited> {
        self.candidacy.take()?.end().await
    }

    fn follow(&mut self, ahead: Ahead) {
        self.ticket.first = matches!(ahead, Ahead::Nobody);
        self.ahead = ahead;
        self.watch = None;
    }

    pub(super) async fn advance(&mut self, lock: &Lock, seen: &mut Seen) -> Result<Option<Claim>> {
        if seen.needs_clock()
            && let Some(entry) = self.ticket.read().await?
        {
            seen.set_clock(&entry, self.ticket.written);
        }
        loop {
            match self.ahead {
                Ahead::Nobody => return self.take(lock, seen).await,
                Ahead::Unknown => self.follow(nearest_before(lock, self.ticket.number).await?),
                Ahead::Presumed(number) | Ahead::Ticket(number) => {
                    let key = lock.name.key(Slot::Ticket(number));
                    let cursor = self.watch(lock, removals(lock).key(&key), None).await?;
                    let main = lock.scoped.get(lock.name.main_key());
                    let (ahead, main) = try_join(lock.scoped.get(&key), main).await?;
                    let holder = main.filter(|_| lock.limit == 1).map(|it| (Slot::Main, it));
                    seen.note(&Entries::from_iter(holder), &cursor);
                    if ahead.is_some() {
                        self.ahead = Ahead::Ticket(number);
                        return Ok(None);
                    }
                    self.ticket.follows_gap |= matches!(self.ahead, Ahead::Presumed(_));
                    self.follow(Ahead::Unknown);
                }
            }
        }
    }

    async fn take(&mut self, lock: &Lock, seen: &mut Seen) -> Result<Option<Claim>> {
        loop {
            let attempt = match self.inherited().await {
                Some(Inherited { claim, from }) => {
                    seen.note_release(Slot::Main, from);
                    lock.confirm(claim.adopted_by(lock)).await?
                }
                None => self.attempt(lock, seen).await?,
            };
            match attempt {
                Attempt::Granted(mut claim) => {
                    if !is_premature(&self.ticket, &claim, seen).await? {
                        return Ok(Some(claim));
                    }
                    seen.doubt();
                    self.watch = None;
                    claim.release().await?;
                    continue;
                }
                Attempt::Lapsed => return Err(lock.too_slow()),
                Attempt::Recovering(recovery) => {
                    seen.doubt();
                    self.holds_off_until = Some(recovery.ends);
                }
                Attempt::Busy(_) => {
                    // Whoever got in first may have seen no queue.
                    if std::mem::take(&mut self.freed) {
                        self.ticket.uphold_tail().await?;
                    }
                }
            }
            return Ok(None);
        }
    }

    async fn attempt(&mut self, lock: &Lock, seen: &mut Seen) -> Result<Attempt> {
        let holders = match lock.limit {
            // A hand-over ends a grant with an update.
            1 => Filter::new(lock.name.scope())
                .kinds([EventKind::Updated, EventKind::Deleted, EventKind::Expired])
                .key(lock.name.main_key()),
            _ => removals(lock).prefix(lock.name.permit_prefix()),
        };
        let is_in_doubt = seen.next_reservation_end().is_some();
        let replay = seen.cursor.as_ref().filter(|_| is_in_doubt);
        let cursor = self.watch(lock, holders, replay).await?;
        if is_in_doubt && let Some(it) = AllClear::read(&lock.scoped, &lock.name).await? {
            seen.note_all_clear(&it);
        }
        self.holds_off_until = seen.next_reservation_end();
        let is_reserved = |slot| seen.reserves(slot);
        // Most likely it is held. A write that is turned down would still wait for the disk.
        let attempt = match OptionFuture::from((!self.freed).then(|| lock.look())).await {
            Some(Ok(Some(busy))) => busy,
            Some(Err(error)) => return Err(error),
            Some(Ok(None)) | None => lock.take(Some(self.ticket.number), is_reserved).await?,
        };
        if let Attempt::Busy(held) = &attempt {
            seen.note(held, &cursor);
        }
        Ok(attempt)
    }

    /// Starts the watch unless it runs, from `replay` if the history still has that, and tells how
    /// far it has come.
    async fn watch(&mut self, lock: &Lock, it: Filter, replay: Option<&Cursor>) -> Result<Cursor> {
        let store = lock.scoped.store();
        if let (None, Some(cursor)) = (&self.watch, replay) {
            match store.watch_from(it.clone(), cursor).await {
                Err(error) if error.kind() == ErrorKind::Lagged => {}
                watch => self.watch = Some(watch?),
            }
        }
        let watch = match &mut self.watch {
            Some(watch) => watch,
            none => none.insert(store.watch(it).await?),
        };
        Ok(watch.cursor().clone())
    }

    /// Sleeps until there is a reason to advance.
    pub(super) async fn sleep(&mut self, lock: &Lock, seen: &mut Seen, backoff: &mut Backoff) {
        let mut due = self.ticket.countdown().renewal_due();
        if let Some(end) = self.holds_off_until.take() {
            due = due.min(end).min(Instant::now() + ALL_CLEAR_POLL);
        } else if self.ticket.first && lock.limit == 1 {
            self.candidacy = Candidacy::new(lock, self.ticket.number, self.ticket.countdown());
        }
        let Some(watch) = &mut self.watch else {
            return sleep_until(due).await;
        };
        let called = OptionFuture::from(self.candidacy.as_mut().map(Candidacy::called));
        let news = tokio::select! {
            biased;
            Some(()) = called => return,
            news = timeout_at(due, next_ending(watch)) => news,
        };
        match news {
            Ok(Ok(removal)) if self.ticket.first => {
                seen.note_removal(&removal);
                self.freed = true;
            }
            Ok(Ok(removal)) if left_in_turn(&removal) => self.follow(Ahead::Nobody),
            Ok(Ok(_)) => self.follow(Ahead::Unknown),
            Ok(Err(error)) => {
                tracing::debug!(%error, "a waiter's watch ended");
                if error.kind() == ErrorKind::Lagged {
                    seen.cursor = None;
                }
                self.watch = None;
                let _ = timeout_at(due, backoff.pause()).await;
            }
            Err(_) => backoff.reset(),
        }
    }
}

/// The next event that is no renewal.
async fn next_ending(watch: &mut Watch) -> Result<Event> {
    let nonce = |value: Option<&Value>| Some(Record::decode(value?).ok()?.nonce);
    loop {
        let event = watch.recv().await?;
        let replaced = nonce(event.old_value().known());
        if event.kind() != EventKind::Updated
            || replaced.is_some_and(|old| nonce(event.value()).is_some_and(|new| new != old))
        {
            return Ok(event);
        }
    }
}

/// Whether a grant may overlap a lease that was seen in its slot. That one was released if it
/// went before its time, from a store that kept our ticket.
async fn is_premature(ticket: &Ticket, claim: &Claim, seen: &Seen) -> Result<bool> {
    let Some(expiry) = seen.expiry_in(claim.stored.slot) else {
        return Ok(false);
    };
    let grant = claim.stored.scoped.get(&claim.stored.key);
    let (grant, ticket) = try_join(grant, ticket.read()).await?;
    Ok(ticket.is_none() || grant.is_none_or(|it| it.written_at() >= expiry))
}

fn removals(lock: &Lock) -> Filter {
    Filter::new(lock.name.scope()).kinds([EventKind::Deleted, EventKind::Expired])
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
