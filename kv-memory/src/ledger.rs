use crate::address::{Address, Slot};
use crate::history::{Facts, History};
use crate::record::{Record, Stamp};
use crate::table::Table;
use kv_core::backend::{Committed, Direction, Edit, LogPage, Publisher, Transaction, checkpoints};
use kv_core::{
    Entry, Error, ErrorKind, EventKind, HistoryLimits, Result, Revision, Scope, Timestamp,
};
use smallvec::SmallVec;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};
use std::time::Duration;

/// About what the table and the indexes spend on an entry.
const ENTRY_OVERHEAD: usize = 240;
const LATE: Duration = Duration::from_secs(1);

/// An entry's [encoded](Scope::encoded) scope, and then its key.
type Joined = Box<[u8]>;

/// Everything that needs one order across keys. Every write is entered here, under its lock.
pub(crate) struct Ledger {
    pub(crate) history: History,
    /// The time of the last write.
    pub(crate) latest: Timestamp,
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
            latest: Timestamp::from_micros(0),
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
        let mut stored = SmallVec::<[_; 1]>::new();
        for address in addresses {
            stored.push(table.get(*address).map(Record::into_entry));
        }
        let plan = transaction.plan(&stored, now, || self.next_revision(now))?;
        self.admit(scope, &plan.edits)?;
        self.make(table, scope, &plan.edits);
        Ok(plan.answer)
    }

    /// Enters a new value for a live record, and gives the stamp with which the caller must store it
    /// before anyone else sees the record.
    #[inline]
    pub(crate) fn note_overwrite(
        &mut self,
        record: &Record,
        new: &[u8],
        expires_at: Option<Timestamp>,
        now: Timestamp,
    ) -> Stamp {
        let (revision, old) = (self.next_revision(now), record.value());
        let facts = Facts {
            kind: EventKind::Updated,
            revision,
            time: now,
            deadline: expires_at,
            continues_commit: false,
        };
        let stamp = Stamp {
            revision,
            written_at: now,
            expires_at,
        };
        self.bytes = self.bytes + new.len() - old.len();
        self.move_deadline(record.slot(), Some(record.stamp()), Some(stamp));
        self.history
            .append([record.address(), &[]], facts, new, old);
        stamp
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

    /// Whether writers must sweep too, so that they cannot outrun the sweeper.
    #[inline]
    pub(crate) fn is_sweep_late(&self, now: Timestamp) -> bool {
        (self.next_deadline()).is_some_and(|due| due.saturating_add(LATE) < now)
    }

    #[inline]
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
        self.latest = now;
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

    #[inline]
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
