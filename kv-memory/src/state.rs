use crate::clock::Clock;
use crate::edit::{Edit, Facts};
use crate::ledger::Ledger;
use crate::record::{Record, Stamp};
use crate::sweeper::Alarm;
use crate::table::Table;
use kv_core::backend::{Effect, NewValue, Outcome, TtlRule, Write};
use kv_core::{Entry, EventKind, Result, Revision, Timestamp};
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
    /// `wrap` builds the caller's result in place, which saves copying the entry.
    #[inline(always)]
    pub(crate) fn get<T>(
        &self,
        scope: &[u8],
        key: &str,
        wrap: impl FnOnce(Option<Entry>) -> T,
    ) -> T {
        // The clock is read under the shard's lock, so that no write that began before the deadline
        // can land after a reader has seen the entry expired.
        let is_live = |record: &Record| {
            record
                .deadline()
                .is_none_or(|deadline| !self.clock.has_passed(deadline))
        };
        self.table.read(
            self.table.place(scope, key.as_bytes()),
            |record| match record {
                Some(record) if is_live(record) => wrap(Some(record.to_entry())),
                _ => wrap(None),
            },
        )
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
                self.book_removal(place.hash, &old, EventKind::Expired, now);
            }
        }

        let old = slot.as_deref();
        let (value, deadline) = match write.effect(old.map(Record::as_current), now)? {
            Effect::Store { value, expires_at } => (value, expires_at),
            Effect::Reject => return Ok(Outcome::Rejected(old.map(Record::to_entry))),
            Effect::Nothing => return Ok(Outcome::Absent),
            Effect::Unchanged => return Ok(Outcome::Unchanged),
            Effect::Remove => {
                let book = |old| self.book_removal(place.hash, &old, EventKind::Deleted, now);
                return Ok(shard
                    .remove(place)
                    .map(book)
                    .map_or(Outcome::Absent, Outcome::Applied));
            }
        };
        // The new value, no longer borrowed from the record. A touch has none.
        let mut digits = itoa::Buffer::new();
        let (count, new) = match value {
            NewValue::Count(count) => (Some(count), Some(digits.format(count).as_bytes())),
            NewValue::Bytes(_) => (None, write.action.value()),
        };
        let kind = old.map_or(EventKind::Added, |_| EventKind::Updated);
        let edit = Edit {
            facts: Facts {
                kind,
                time: now,
                deadline,
            },
            scope,
            key,
            new: new.or(old.map(Record::value)),
            old,
        };
        let large = edit.large_value();
        let mut ledger = self.ledger.lock();
        ledger.admit(&edit)?;
        let revision = ledger.book(place.hash, &edit, large);
        drop(ledger);

        let stamp = Stamp {
            revision,
            written_at: now,
            deadline,
        };
        match slot {
            Some(record) => record.rewrite(new, stamp),
            None => shard.insert(
                place.hash,
                Record::new(scope, place.key, new.unwrap_or_default(), stamp),
            ),
        }
        drop(shard);
        if let Some(deadline) = deadline {
            self.expect_deadline(deadline, now);
        }
        Ok(count.map_or(Outcome::Applied(revision), |count| {
            Outcome::Counted(count, revision)
        }))
    }

    /// Books the end of a record just taken from its shard, which is still locked.
    pub(crate) fn book_removal(
        &self,
        hash: u64,
        old: &Record,
        kind: EventKind,
        time: Timestamp,
    ) -> Revision {
        let deadline = old.deadline().filter(|_| kind == EventKind::Expired);
        let edit = Edit {
            facts: Facts {
                kind,
                time,
                deadline,
            },
            scope: old.scope(),
            key: str::from_utf8(old.key()).unwrap_or_default(),
            new: None,
            old: Some(old),
        };
        self.ledger.lock().book(hash, &edit, edit.large_value())
    }
}
