use super::{Fields, damaged};
use bytes::{Buf, Bytes};
use kv_core::{Entry, Result, Revision, Timestamp, Value};

/// An entry as it is stored: revision, time of the write, deadline or zero, and value.
pub(crate) struct Record;

impl Record {
    pub(super) const HEADER_BYTES: usize = 24;

    /// Reads a record, copying its value.
    pub(crate) fn read(record: &[u8]) -> Result<Entry> {
        let (entry, value) = Self::split(record).ok_or_else(Self::damaged)?;
        Ok(entry(value.into()))
    }

    /// Reads a record, keeping its buffer for the value.
    pub(crate) fn take(record: Vec<u8>) -> Result<Entry> {
        let (entry, _) = Self::split(&record).ok_or_else(Self::damaged)?;
        let mut value = Bytes::from(record);
        value.advance(Self::HEADER_BYTES);
        Ok(entry(value.into()))
    }

    pub(super) fn deadline(record: &[u8]) -> Option<Timestamp> {
        let (entry, _) = Self::split(record)?;
        entry(Value::default()).expires_at()
    }

    pub(crate) fn damaged() -> kv_core::Error {
        damaged("a stored entry, which only a delete can remove,")
    }

    fn split(record: &[u8]) -> Option<(impl FnOnce(Value) -> Entry + use<>, &[u8])> {
        let mut fields = Fields(record);
        let revision = Revision::new(fields.number()?);
        let written_at = Timestamp::from_micros(fields.number()?);
        let deadline = fields.number()?;
        let expires_at = (deadline != 0).then(|| Timestamp::from_micros(deadline));
        let entry = move |value| Entry::new(value, revision, written_at, expires_at);
        Some((entry, fields.0))
    }
}
