use crate::address::{Address, Slot};
use crate::history::{Facts, History};
use crate::record::{Record, Stamp};
use crate::table::Table;
use kv_core::backend::{
    Action, Committed, Direction, Edit, Effect, LogPage, NewValue, Publisher, Step, Transaction,
    checkpoints,
};
use kv_core::{
    Entry, Error, ErrorKind, EventKind, HistoryLimits, Result, Revision, Scope, Timestamp,
};
use smallvec::SmallVec;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

/// About what the table and the indexes spend on an entry.
const ENTRY_OVERHEAD: usize = 240;

/// An entry's [encoded](Scope::encoded) scope, and then its key.
type Joined = Box<[u8]>;

/// Everything that needs one order across keys. Whoever holds its lock is the only writer.
pub(crate) struct Ledger {
    pub(crate) history: History,
    publisher: Publisher,
    revision: u64,
    addresses: BTreeSet<Joined>,
    deadlines: BTreeMap<(Timestamp, Revision), Slot>,
    bytes: usize,
    max_bytes: Option<usize>,
    /// The most entries since the table last shrank.
    peak: usize,
}

impl Ledger {
    pub(crate) fn new(
        limits: HistoryLimits,
        max_bytes: Option<usize>,
        publisher: Publisher,
    ) -> Self {
        Self {
            history: History::new(limits),
            publisher,
            revision: 0,
            addresses: BTreeSet::new(),
            deadlines: BTreeMap::new(),
            bytes: 0,
            max_bytes,
            peak: 0,
        }
    }

    /// Each step comes with its address.
    pub(crate) fn commit(
        &mut self,
        table: &Table,
        scope: &Scope,
        transaction: &Transaction<'_>,
        addresses: &[Address<'_>],
        now: Timestamp,
    ) -> Result<Committed> {
        if let ([step], [address]) = (transaction.steps(), addresses)
            && let Some(committed) = self.overwrite(table, scope, step, *address, now)
        {
            return Ok(committed);
        }
        let mut stored = SmallVec::<[_; 1]>::new();
        for address in addresses {
            stored.push(table.get(*address).map(Record::into_entry));
        }
        let plan = transaction.plan(&stored, now, || self.next_revision(now))?;
        self.admit(scope, &plan.edits)?;
        self.make(table, scope, &plan.edits);
        Ok(plan.answer)
    }

    /// Makes a lone put or increment of a live key with one lookup, in place, which saves a
    /// second lookup and an allocation. It gives `None` for whatever needs a plan, and has then changed
    /// nothing.
    fn overwrite(
        &mut self,
        table: &Table,
        scope: &Scope,
        step: &Step<'_>,
        address: Address<'_>,
        now: Timestamp,
    ) -> Option<Committed> {
        let is_plain = matches!(step.write.action, Action::Put(_) | Action::Add(_)) && !step.reads;
        if !is_plain
            || self.max_bytes.is_some()
            || self.publisher.has_watches()
            || checkpoints::is_scope(scope)
        {
            return None;
        }
        table.with_record(address, |record| {
            let current = Some(record.live_at(now)?);
            let Ok(Effect::Store { value, expires_at }) = step.write.effect(current, now) else {
                return None;
            };
            let revision = self.next_revision(now);
            let outcome = value.outcome(revision);
            let mut digits = itoa::Buffer::new();
            let new = match value {
                NewValue::Count(count) => digits.format(count).as_bytes(),
                _ => step.write.action.value()?,
            };
            let facts = Facts {
                kind: EventKind::Updated,
                revision,
                time: now,
                deadline: expires_at,
                continues_commit: false,
            };
            self.bytes = self.bytes + new.len() - record.value().len();
            let stamp = Stamp {
                revision,
                written_at: now,
                expires_at,
            };
            self.move_deadline(address.slot, Some(record.stamp()), Some(stamp));
            record.rewrite(stamp, new, |old| {
                self.history.append(scope, &step.key, facts, new, old)
            });
            Some(outcome.into())
        })
    }

    /// Removes up to `most` overdue entries, and counts them.
    pub(crate) fn sweep(&mut self, table: &Table, now: Timestamp, most: usize) -> usize {
        let mut removed = 0;
        while removed < most
            && let Some((&(deadline, revision), &slot)) = self.deadlines.first_key_value()
            && deadline <= now
            && let Some(record) = table.record(slot, revision)
            && let Some((scope, key)) = Scope::split_address(record.address())
        {
            let old = record.clone().into_entry();
            let expiry = Edit::expiry(key, &old, self.next_revision(now), now);
            self.make(table, &scope, &[expiry]);
            removed += 1;
        }
        removed
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first_key_value().map(|(due, _)| due.0)
    }

    pub(crate) fn addresses(
        &self,
        range: &Range<Vec<u8>>,
        direction: Direction,
        most: usize,
    ) -> Vec<Joined> {
        let bounds = (Bound::Included(&*range.start), Bound::Excluded(&*range.end));
        let addresses = self.addresses.range::<[u8], _>(bounds).cloned();
        match direction {
            Direction::Forward => addresses.take(most).collect(),
            Direction::Reverse => addresses.rev().take(most).collect(),
        }
    }

    pub(crate) fn counts(&self) -> [(&'static str, usize); 4] {
        [
            ("entries", self.addresses.len()),
            ("bytes", self.bytes),
            ("deadlines", self.deadlines.len()),
            ("events", self.history.len()),
        ]
    }

    /// Forgets everything and takes a new identity. Revisions go on rising.
    pub(crate) fn wipe(&mut self, table: &Table) {
        table.set_mid_commit(true);
        table.clear();
        table.set_mid_commit(false);
        *self = Self {
            revision: self.revision,
            ..Self::new(
                self.history.limits(),
                self.max_bytes,
                self.publisher.clone(),
            )
        };
        self.publisher.publish(LogPage::new(self.history.head()));
    }

    /// Revisions follow the time, so that a fencing token from a new store beats those of the last.
    fn next_revision(&mut self, now: Timestamp) -> Revision {
        self.revision = now.as_micros().max(self.revision + 1);
        Revision::new(self.revision)
    }

    fn admit(&self, scope: &Scope, edits: &[Edit<'_>]) -> Result<()> {
        let after = || (edits.iter()).fold(self.bytes, |bytes, it| bytes_after(bytes, scope, it));
        let Some(cap) = self.max_bytes.filter(|cap| after() > *cap) else {
            return Ok(());
        };
        let message = format!(
            "the store is full: it holds {} bytes, and the write would pass its cap of {cap}",
            self.bytes
        );
        Err(Error::new(ErrorKind::Full, message))
    }

    fn make(&mut self, table: &Table, scope: &Scope, edits: &[Edit<'_>]) {
        let (start, is_checkpoint) = (self.history.head(), checkpoints::is_scope(scope));
        let has_several = edits.len() > 1;
        if has_several {
            table.set_mid_commit(true);
        }
        let mut page =
            (!is_checkpoint && self.publisher.has_watches()).then(|| LogPage::new(start));
        for edit in edits {
            let address = table.address(scope, edit.key);
            let new =
                (edit.new.as_ref()).map(|new| Record::new(address, Stamp::of(new), new.value()));
            table.replace(address.slot, edit.old.map(Entry::revision), new);
            self.index(table, scope, edit, address.slot);
            match is_checkpoint {
                true => self.history.move_hold(edit),
                false => self.history.append_edit(scope, edit),
            }
            if let Some(page) = &mut page {
                page.push(self.history.head(), edit.to_change(scope));
                if edit.continues {
                    page.continue_commit();
                }
            }
            self.bytes = bytes_after(self.bytes, scope, edit);
        }
        if has_several {
            table.set_mid_commit(false);
        }
        if let Some(page) = page {
            self.publisher.publish(page);
        }
    }

    fn move_deadline(&mut self, slot: Slot, old: Option<Stamp>, new: Option<Stamp>) {
        let due = |stamp: Stamp| Some((stamp.expires_at?, stamp.revision));
        if let Some(due) = old.and_then(due) {
            self.deadlines.remove(&due);
        }
        if let Some(due) = new.and_then(due) {
            self.deadlines.insert(due, slot);
        }
    }

    fn index(&mut self, table: &Table, scope: &Scope, edit: &Edit<'_>, slot: Slot) {
        let new = edit.new.as_ref();
        self.move_deadline(slot, edit.old.map(Stamp::of), new.map(Stamp::of));
        let address = || Joined::from([scope.encoded(), edit.key.as_bytes()].concat());
        if new.is_none() {
            self.addresses.remove(&address());
            if self.peak > 64 && self.addresses.len() < self.peak / 4 {
                self.peak = self.addresses.len();
                table.shrink();
            }
        } else if edit.old.is_none() {
            self.addresses.insert(address());
            self.peak = self.peak.max(self.addresses.len());
        }
    }
}

fn bytes_after(bytes: usize, scope: &Scope, edit: &Edit<'_>) -> usize {
    let fixed = scope.encoded().len() + edit.key.len() + ENTRY_OVERHEAD;
    let cost = |entry: Option<&Entry>| entry.map_or(0, |entry| fixed + entry.value().len());
    bytes + cost(edit.new.as_ref()) - cost(edit.old)
}
