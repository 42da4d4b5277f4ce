use crate::history::History;
use crate::table::{Address, Table, address};
use kv_core::backend::{Committed, Direction, Edit, LogPage, Publisher, Transaction, checkpoints};
use kv_core::{Entry, Error, ErrorKind, HistoryLimits, Result, Revision, Scope, Timestamp};
use smallvec::SmallVec;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

/// About what the table and the indexes spend on an entry.
const ENTRY_OVERHEAD: usize = 240;

/// Everything that needs one order across keys. Whoever holds its lock is the only writer.
pub(crate) struct Ledger {
    pub(crate) history: History,
    publisher: Publisher,
    revision: u64,
    addresses: BTreeSet<Address>,
    deadlines: BTreeMap<(Timestamp, Revision), Address>,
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

    pub(crate) fn commit(
        &mut self,
        table: &Table,
        scope: &Scope,
        transaction: &Transaction<'_>,
        now: Timestamp,
    ) -> Result<Committed> {
        let mut stored = SmallVec::<[_; 1]>::new();
        for step in transaction.steps() {
            stored.push(table.get(&address(scope, &step.key)));
        }
        let mut plan = transaction.plan(&stored, now, || self.next_revision(now))?;
        self.admit(scope, &plan.edits)?;
        self.make(table, scope, &mut plan.edits);
        Ok(plan.answer)
    }

    /// Removes up to `most` overdue entries, and counts them.
    pub(crate) fn sweep(&mut self, table: &Table, now: Timestamp, most: usize) -> usize {
        let mut removed = 0;
        while removed < most
            && let Some(((deadline, _), address)) = self.deadlines.first_key_value()
            && *deadline <= now
            && let (address, Some(old)) = (address.clone(), table.get(address))
            && let Some((scope, key)) = Scope::split_address(&address)
        {
            let expiry = Edit::expiry(key, &old, self.next_revision(now), now);
            self.make(table, &scope, &mut [expiry]);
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
    ) -> Vec<Address> {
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

    fn make(&mut self, table: &Table, scope: &Scope, edits: &mut [Edit<'_>]) {
        let (start, is_checkpoint) = (self.history.head(), checkpoints::is_scope(scope));
        let has_several = edits.len() > 1;
        if has_several {
            table.set_mid_commit(true);
        }
        let mut page =
            (!is_checkpoint && self.publisher.has_watches()).then(|| LogPage::new(start));
        for edit in edits {
            let address = address(scope, edit.key);
            match is_checkpoint {
                true => self.history.move_hold(edit),
                false => self.history.append(&address, edit),
            }
            if let Some(page) = &mut page {
                page.push(self.history.head(), edit.to_change(scope));
                if edit.continues {
                    page.continue_commit();
                }
            }
            self.bytes = bytes_after(self.bytes, scope, edit);
            self.store(table, &address, edit.old, edit.new.take());
        }
        if has_several {
            table.set_mid_commit(false);
        }
        if let Some(page) = page {
            self.publisher.publish(page);
        }
    }

    fn store(&mut self, table: &Table, address: &[u8], old: Option<&Entry>, new: Option<Entry>) {
        let due =
            |entry: Option<&Entry>| entry.and_then(|it| Some((it.expires_at()?, it.revision())));
        let mut shared = due(old).and_then(|due| self.deadlines.remove(&due));
        let mut share = || shared.get_or_insert_with(|| address.into()).clone();
        if let Some(due) = due(new.as_ref()) {
            self.deadlines.insert(due, share());
        }
        match (old, new) {
            (Some(_), Some(new)) => table.replace(address, new),
            (None, Some(new)) => {
                self.addresses.insert(share());
                self.peak = self.peak.max(self.addresses.len());
                table.insert(share(), new);
            }
            (_, None) => {
                self.addresses.remove(address);
                table.remove(address);
                if self.peak > 64 && self.addresses.len() < self.peak / 4 {
                    self.peak = self.addresses.len();
                    table.shrink();
                }
            }
        }
    }
}

fn bytes_after(bytes: usize, scope: &Scope, edit: &Edit<'_>) -> usize {
    let fixed = scope.encoded().len() + edit.key.len() + ENTRY_OVERHEAD;
    let cost = |entry: Option<&Entry>| entry.map_or(0, |entry| fixed + entry.value().len());
    bytes + cost(edit.new.as_ref()) - cost(edit.old)
}
