use super::{LogEntry, damaged, strings};
use crate::net::{bytes, items};
use kv_core::Result;
use redis::Value;

/// An entry of the log or of the stream of values, as the server gives it.
pub(crate) struct StreamEntry {
    pub(crate) id: Vec<u8>,
    body: Body,
}

enum Body {
    /// A small entry of the log.
    Packed(Vec<u8>),
    /// What the log has of a large entry, whose whole has so many bytes.
    Outline(Vec<u8>, usize),
    /// The whole of a large entry, from the stream of values.
    Items(Vec<Vec<u8>>),
}

impl StreamEntry {
    pub(crate) fn of_log(entry: Value) -> Result<Self> {
        Self::read(entry, |fields| {
            let mut values = fields.into_iter().skip(1).step_by(2);
            let packed = bytes(values.next()?).ok()?;
            Some(match values.next() {
                Some(size) => Body::Outline(packed, redis::from_redis_value(size).ok()?),
                None => Body::Packed(packed),
            })
        })
    }

    pub(crate) fn of_values(entry: Value) -> Result<Self> {
        Self::read(entry, |fields| {
            // The header and three items for each event follow `kv`, and perhaps an empty item.
            let start = 1 + usize::from(fields.len().is_multiple_of(3));
            let items = fields.into_iter().skip(start).map(|it| bytes(it).ok());
            items.collect::<Option<_>>().map(Body::Items)
        })
    }

    fn read(entry: Value, body: impl FnOnce(Vec<Value>) -> Option<Body>) -> Result<Self> {
        let parse = || {
            let [id, fields] = items(entry).ok()?.try_into().ok()?;
            let (id, body) = (bytes(id).ok()?, body(items(fields).ok()?)?);
            Some(Self { id, body })
        };
        parse().ok_or_else(|| damaged("the event log"))
    }

    pub(crate) fn events(&self) -> Result<LogEntry<'_>> {
        match &self.body {
            Body::Packed(packed) => LogEntry::read(strings(packed).unwrap_or_default()),
            Body::Outline(packed, _) => LogEntry::read_outline(strings(packed).unwrap_or_default()),
            Body::Items(items) => LogEntry::read(items.iter().map(Vec::as_slice).collect()),
        }
    }

    /// The bytes that were fetched.
    pub(crate) fn size(&self) -> usize {
        match &self.body {
            Body::Packed(packed) | Body::Outline(packed, _) => packed.len(),
            Body::Items(items) => items.iter().map(Vec::len).sum(),
        }
    }

    /// If this is only an outline, the size of the whole.
    pub(crate) fn outlined_size(&self) -> Option<usize> {
        match self.body {
            Body::Outline(_, size) => Some(size),
            Body::Packed(_) | Body::Items(_) => None,
        }
    }
}
