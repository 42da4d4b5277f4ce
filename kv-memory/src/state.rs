use crate::clock::Clock;
use crate::history::Logged;
use crate::ledger::Ledger;
use crate::record::{Draft, Record};
use crate::sweeper::Alarm;
use crate::table::{Place, Table};
use kv_core::backend::{Effect, Outcome, TtlRule, Write};
use kv_core::{Entry, Result, Timestamp};
use parking_lot::Mutex;
use std::sync::Arc;

/// The store's contents, and the reads and writes of one key.
pub(crate) struct State {
    pub(crate) table: Table,
    pub(crate) clock: Clock,
    pub(crate) ledger: Mutex<Ledger>,
    pub(crate) alarm: Alarm,
}

impl State {
    #[inline]
    pub(crate) fn get(&self, scope: &[u8], key: &str) -> Option<Entry> {
        // The clock is read under the shard's lock, so that no write that began before the deadline
        // can land after a reader has seen the entry expired.
        let live = |record: &Record| match record.deadline() {
            Some(deadline) if deadline <= self.clock.against(deadline) => None,
            _ => Some(record.to_entry()),
        };
        self.table
            .read(self.table.place(scope, key.as_bytes()), live)
    }

    #[inline]
    pub(crate) fn apply(
        self: &Arc<Self>,
        scope: &[u8],
        key: &str,
        write: &Write<'_>,
    ) -> Result<Outcome> {
        let place = self.table.place(scope, key.as_bytes());
        let mut shard = self.table.lock(place.hash);
        let mut slot = shard.find(place);
        let deadline = slot.as_deref().and_then(Record::deadline);
        let now = match (write.ttl, deadline) {
            (TtlRule::After(_) | TtlRule::AfterIfNew(_), _) => self.clock.precise(),
            (_, Some(deadline)) => self.clock.against(deadline),
            (_, None) => self.clock.coarse(),
        };
        if deadline.is_some_and(|deadline| deadline <= now) {
            slot = None;
            if let Some(old) = shard.remove(place) {
                self.book_expiry(place.hash, old, now);
            }
        }

        let (value, expires_at) = match write
            .effect(slot.as_deref().map(Record::as_current), now)?
        {
            Effect::Store { value, expires_at } => (value, expires_at),
            Effect::Reject => return Ok(Outcome::Rejected(slot.map(|record| record.to_entry()))),
            Effect::Nothing => return Ok(Outcome::Absent),
            Effect::Remove => {
                let deleted = shard.remove(place).map(|old| Logged::Deleted(old, now));
                let booked = deleted.map(|event| self.ledger.lock().record(place.hash, key, event));
                return Ok(booked.map_or(Outcome::Absent, Outcome::Applied));
            }
        };
        let (new, mut ledger) = value.with_bytes(|value| {
            let Place { scope, key, .. } = place;
            let draft = Draft {
                scope,
                key,
                value,
                written_at: now,
                deadline: expires_at,
            };
            draft.finish(|| {
                let ledger = self.ledger.lock();
                (ledger.next_revision(), ledger)
            })
        });
        let outcome = value.outcome(ledger.next_revision());
        ledger.admit(&new, slot.as_deref())?;
        if let Some(slot) = slot {
            let old = std::mem::replace(slot, new.clone());
            ledger.record(place.hash, key, Logged::Updated { new, old });
            drop(ledger);
        } else {
            ledger.record(place.hash, key, Logged::Added(new.clone()));
            drop(ledger);
            shard.insert(place.hash, new);
        }
        drop(shard);
        if let Some(deadline) = expires_at {
            self.expect_deadline(deadline, now);
        }
        Ok(outcome)
    }

    /// Emits `Expired` for a record just taken from its shard, which is still locked.
    pub(crate) fn book_expiry(&self, hash: u64, old: Record, now: Timestamp) {
        let key = str::from_utf8(old.key()).unwrap_or_default();
        self.ledger
            .lock()
            .record(hash, key, Logged::Expired(old.clone(), now));
    }
}
