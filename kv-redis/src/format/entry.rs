use super::{Fields, Record, damaged};
use kv_core::backend::{Change, LogPage, Position, Wanted};
use kv_core::{Error, OldValue, Result, Revision, Scope, StoreId, Timestamp};

/// One entry of a shard's stream: events of one batch, whose revisions are consecutive.
///
/// A position is a revision and a check byte, which is the low byte of the batch's time. It tells
/// apart two histories that used the same revision, as after a failover to a slower clock.
pub(crate) struct LogEntry<'a> {
    /// The revision and check byte of the event before this entry.
    previous: (u64, u64),
    first: u64,
    time: Timestamp,
    /// `+` for each event whose transaction goes on with the next. It may end early.
    marks: &'a [u8],
    /// For each event: the address, the old record and the new record. An absent record is empty.
    /// An outline has only the addresses.
    items: Vec<&'a [u8]>,
    items_per_event: usize,
}

impl<'a> LogEntry<'a> {
    /// The header is the first item.
    pub(crate) fn read(items: Vec<&'a [u8]>) -> Result<Self> {
        Self::parse(items, 3).ok_or_else(damaged_log)
    }

    pub(crate) fn read_outline(items: Vec<&'a [u8]>) -> Result<Self> {
        Self::parse(items, 1).ok_or_else(damaged_log)
    }

    fn parse(mut items: Vec<&'a [u8]>, items_per_event: usize) -> Option<Self> {
        let mut fields = Fields((!items.is_empty()).then(|| items.remove(0))?);
        let entry = Self {
            previous: (fields.number()?, fields.byte()?.into()),
            first: fields.number()?,
            time: Timestamp::from_micros(fields.number()?),
            marks: fields.0,
            items,
            items_per_event,
        };
        let is_whole = entry.items.len().is_multiple_of(items_per_event);
        (is_whole && entry.first > entry.previous.0).then_some(entry)
    }

    /// The position that its first event follows. The entry that creates a stream has none.
    pub(crate) fn start(&self, epoch: StoreId) -> Option<Position> {
        let (revision, check) = self.previous;
        (!self.items.is_empty()).then(|| Position::new(epoch, revision, check))
    }

    /// Whether any of its events is wanted.
    pub(crate) fn is_wanted(&self, wanted: &Wanted) -> bool {
        let addresses = self.items.iter().step_by(self.items_per_event);
        let mut keys = addresses.filter_map(|address| Scope::split_address(address));
        keys.any(|(scope, key)| wanted.matches(&scope, key))
    }

    /// Adds its events to a page, which must end just before this entry or within it.
    pub(crate) fn add_to(&self, page: &mut LogPage) -> Result<()> {
        let (after, check) = (page.end(), self.time.as_micros() & 0xff);
        let events = self.items.chunks_exact(self.items_per_event);
        let revisions = self.first..self.first + events.len() as u64;
        let within = revisions.contains(&after.sequence()) && after.step() == check;
        if !within && self.previous != (after.sequence(), after.step()) {
            return Err(Error::lagged(
                "the events after its cursor were trimmed from the history, or lost by the server",
            ));
        }
        for (index, (revision, items)) in revisions.zip(events).enumerate() {
            if revision <= after.sequence() {
                continue;
            }
            let position = Position::new(after.epoch(), revision, check);
            let (scope, key) = Scope::split_address(items[0]).ok_or_else(damaged_log)?;
            match *items {
                [_, old, new] => {
                    let change = self.change(Revision::new(revision), (scope, key), old, new);
                    page.push(position, change.ok_or_else(damaged_log)?);
                }
                _ => page.pass_over(position, scope, key),
            }
            if self.marks.get(index) == Some(&b'+') {
                page.continue_commit();
            }
        }
        match page.end() == after {
            true => Err(damaged_log()),
            false => Ok(()),
        }
    }

    /// The deadlines of the entries that were written.
    pub(crate) fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        let events = self.items.chunks_exact(self.items_per_event);
        events.filter_map(|items| Record::deadline(items.get(2)?))
    }

    fn change(
        &self,
        revision: Revision,
        (scope, key): (Scope, &str),
        old: &[u8],
        new: &[u8],
    ) -> Option<Change> {
        let old_value = match old.get(Record::HEADER_BYTES..) {
            Some(value) => OldValue::Known(value.into()),
            None if old.is_empty() => OldValue::Absent,
            None => OldValue::Unknown,
        };
        if !new.is_empty() {
            let entry = Record::read(new).ok()?;
            return Some(Change::written(scope, key, entry, old_value));
        }
        let passed = Record::deadline(old).filter(|deadline| *deadline <= self.time);
        Some(Change::removed(
            scope, key, revision, self.time, old_value, passed,
        ))
    }
}

fn damaged_log() -> Error {
    damaged("an entry of the event log")
}
