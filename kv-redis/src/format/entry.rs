use super::{Fields, Record, damaged, strings};
use kv_core::backend::{Change, Position};
use kv_core::{Error, OldValue, Result, Revision, Scope, Timestamp};

/// One entry of a shard's stream: the events of one batch, whose revisions are consecutive.
///
/// A position is a revision and a check byte, which is the low byte of the batch's time. It tells
/// apart two histories that used the same revision, as after a failover to a slower clock.
pub(crate) struct LogEntry<'a> {
    /// The revision and check byte of the event before this entry.
    previous: (u64, u8),
    first: u64,
    time: Timestamp,
    /// For each event: the address, the old record and the new record. An absent record is empty.
    items: Vec<&'a [u8]>,
}

impl<'a> LogEntry<'a> {
    pub(crate) fn read(stored: &'a [u8]) -> Result<Self> {
        let entry = Self::parse(stored).filter(|it| it.first > it.previous.0);
        entry.ok_or_else(damaged_log)
    }

    fn parse(stored: &'a [u8]) -> Option<Self> {
        let mut items = strings(stored).filter(|items| items.len() % 3 == 1)?;
        let mut fields = Fields(items.remove(0));
        Some(Self {
            previous: (fields.number()?, fields.byte()?),
            first: fields.number()?,
            time: Timestamp::from_micros(fields.number()?),
            items,
        })
    }

    /// The events after a position, which must be just before this entry or within it.
    pub(crate) fn after(
        &self,
        after: Position,
    ) -> Result<impl Iterator<Item = Result<(Position, Change)>>> {
        let check = self.time.as_micros() as u8;
        let revisions = self.first..self.first + self.items.len() as u64 / 3;
        let within = revisions.contains(&after.sequence()) && after.step() == check;
        if !within && self.previous != (after.sequence(), after.step()) {
            return Err(Error::lagged(
                "the events after its cursor were trimmed from the history, or lost by the server",
            ));
        }
        let events = revisions.zip(self.items.chunks_exact(3));
        let later = events.filter(move |(revision, _)| *revision > after.sequence());
        Ok(later.map(move |(revision, items)| {
            let change = self.change(Revision::new(revision), items[0], items[1], items[2]);
            let position = Position::new(after.epoch(), revision, check);
            Ok((position, change.ok_or_else(damaged_log)?))
        }))
    }

    /// The deadlines of the entries that were written.
    pub(crate) fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        let written = self.items.iter().skip(2).step_by(3);
        written.filter_map(|record| Record::deadline(record))
    }

    fn change(&self, revision: Revision, address: &[u8], old: &[u8], new: &[u8]) -> Option<Change> {
        let (scope, key) = Scope::split_address(address)?;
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
