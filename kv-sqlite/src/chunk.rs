//! Packs a commit's events into one blob, since a row for each would double the cost of a write.
//!
//! An event is a byte of flags, then whichever of these it has: a deadline (`u64`), the address,
//! the value, the old value. The last three follow their lengths (`u32`). Numbers are little-endian.

use crate::entries::split_address;
use crate::failure::{Failure, Fallible};
use kv_core::backend::{Change, Edit};
use kv_core::{Entry, EventKind, Revision, Timestamp, Value};

const HAS_DEADLINE: u8 = 1;
const HAS_VALUE: u8 = 2;
const HAS_OLD_VALUE: u8 = 4;
const CONTINUES_COMMIT: u8 = 8;
/// A chunk gets an outline if its values are at least this large on average.
const OUTLINED_EVENT_BYTES: u64 = 1024;

/// An event, less the revision and time that its chunk gives it.
///
/// Without a value it is a removal: an expiry if it has a deadline, and otherwise a delete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Record<'a> {
    pub(crate) address: &'a [u8],
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) old_value: Option<&'a [u8]>,
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) continues: bool,
}

impl<'a> Record<'a> {
    pub(crate) fn of(address: &'a [u8], edit: &'a Edit<'_>) -> Self {
        let expired = edit.old.filter(|_| edit.kind == EventKind::Expired);
        Self {
            address,
            value: edit.new.as_ref().map(|new| new.value().as_bytes()),
            old_value: edit.old.map(|old| old.value().as_bytes()),
            deadline: edit.new.as_ref().or(expired).and_then(Entry::expires_at),
            continues: edit.continues,
        }
    }

    pub(crate) fn to_change(self, revision: Revision, time: Timestamp) -> Fallible<Change> {
        let (scope, key) = split_address(self.address)?;
        let old = self.old_value.map(Value::from).into();
        Ok(match self.value {
            Some(value) => {
                let entry = Entry::new(value.into(), revision, time, self.deadline);
                Change::written(scope, key, entry, old)
            }
            None => Change::removed(scope, key, revision, time, old, self.deadline),
        })
    }
}

/// Events on their way into one row of the history.
#[derive(Debug, Default)]
pub(crate) struct Chunk {
    pub(crate) packed: Vec<u8>,
    pub(crate) events: u64,
    /// The size of the addresses and values, which is what the history's bound counts.
    pub(crate) bytes: u64,
}

impl Chunk {
    /// Each part has been through SQLite, which takes no blob of 4 GiB.
    pub(crate) fn push(&mut self, record: Record<'_>) {
        let flag = |flag, present| if present { flag } else { 0 };
        self.packed.push(
            flag(HAS_DEADLINE, record.deadline.is_some())
                | flag(HAS_VALUE, record.value.is_some())
                | flag(HAS_OLD_VALUE, record.old_value.is_some())
                | flag(CONTINUES_COMMIT, record.continues),
        );
        if let Some(deadline) = record.deadline {
            self.packed.extend(deadline.as_micros().to_le_bytes());
        }
        let parts = [Some(record.address), record.value, record.old_value];
        for part in parts.into_iter().flatten() {
            self.packed.extend((part.len() as u32).to_le_bytes());
            self.packed.extend_from_slice(part);
            self.bytes += part.len() as u64;
        }
        self.events += 1;
    }

    /// The same events with empty values, if a watch that wants none of them would gain by that.
    pub(crate) fn outline(&self) -> Fallible<Option<Vec<u8>>> {
        if self.bytes < self.events * OUTLINED_EVENT_BYTES {
            return Ok(None);
        }
        let mut outline = Self::default();
        for record in unpack(&self.packed)? {
            outline.push(Record {
                value: record.value.and(Some(&[])),
                old_value: record.old_value.and(Some(&[])),
                ..record
            });
        }
        Ok(Some(outline.packed))
    }
}

pub(crate) fn unpack(mut packed: &[u8]) -> Fallible<Vec<Record<'_>>> {
    let mut records = Vec::new();
    while !packed.is_empty() {
        let record = take_record(&mut packed);
        records.push(record.ok_or_else(|| Failure::damaged("an event is malformed"))?);
    }
    Ok(records)
}

fn take_record<'a>(rest: &mut &'a [u8]) -> Option<Record<'a>> {
    let [flags] = take(rest)?;
    if flags >= 2 * CONTINUES_COMMIT || flags & (HAS_VALUE | HAS_OLD_VALUE) == 0 {
        return None;
    }
    let deadline = match flags & HAS_DEADLINE {
        0 => None,
        _ => Some(Timestamp::from_micros(u64::from_le_bytes(take(rest)?))),
    };
    let address = take_part(rest)?;
    let mut optional_part = |flag| match flags & flag {
        0 => Some(None),
        _ => take_part(rest).map(Some),
    };
    Some(Record {
        address,
        value: optional_part(HAS_VALUE)?,
        old_value: optional_part(HAS_OLD_VALUE)?,
        deadline,
        continues: flags & CONTINUES_COMMIT != 0,
    })
}

fn take_part<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(take(rest)?);
    rest.split_off(..usize::try_from(length).ok()?)
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;

    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        vec(any::<u8>(), 0..40)
    }

    proptest! {
           #[test]
           fn events_unpack_as_they_were_packed(
               events in vec((bytes(), bytes(), bytes(), 0..3, option::of(0..1_u64 << 53)), 0..8),
           ) {
               let records: Vec<_> = (events.iter())
                   .map(|(address, value, old, shape, deadline)| Record {
                       address,
                       value: (*shape != 0).then_some(value),
                       old_value: (*shape != 1).then_some(old),
                       deadline: deadline.map(Timestamp::from_micros),
    continues: address.len() % 2 == 0,
                   })
                   .collect();
               let mut chunk = Chunk::default();
               records.iter().for_each(|record| chunk.push(*record));
               prop_assert_eq!(unpack(&chunk.packed).unwrap(), records);
               if let Some((_, cut_short)) = chunk.packed.split_last() {
                   prop_assert!(unpack(cut_short).is_err());
               }
           }

           #[test]
           fn stray_bytes_are_refused_or_all_accounted_for(
               packed in vec(prop_oneof![6 => Just(0_u8), 2 => Just(2), 1 => Just(6)], 0..20),
           ) {
               if let Ok(records) = unpack(&packed) {
                   let mut chunk = Chunk::default();
                   records.into_iter().for_each(|record| chunk.push(record));
                   prop_assert_eq!(chunk.packed.len(), packed.len());
               }
           }
       }
}
