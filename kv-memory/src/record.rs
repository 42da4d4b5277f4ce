use kv_core::backend::Current;
use kv_core::{Entry, Revision, Timestamp, Value};
use std::iter::repeat_n;
use std::sync::Arc;

const REVISION: usize = 0;
const WRITTEN_AT: usize = 8;
/// Zero stands for no deadline.
const DEADLINE: usize = 16;
const KEY_START: usize = 24;
const VALUE_START: usize = 26;
const HEADER: usize = 28;

/// One entry in one allocation: a header, the encoded scope, the key and the value. The table,
/// the history and every reader share it.
#[derive(Clone)]
pub(crate) struct Record(Arc<[u8]>);

/// What goes into a [`Record`], but for its revision.
pub(crate) struct Draft<'a> {
    pub(crate) scope: &'a [u8],
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
    pub(crate) written_at: Timestamp,
    pub(crate) deadline: Option<Timestamp>,
}

impl Draft<'_> {
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.scope.len() + self.key.len() + self.value.len()
    }

    /// Copies the parts, and only then asks for the revision, which takes the ledger's lock.
    #[inline]
    pub(crate) fn finish<T>(&self, revise: impl FnOnce() -> (Revision, T)) -> (Record, T) {
        let key_start = HEADER + self.scope.len();
        let value_start = key_start + self.key.len();
        let mut shared: Arc<[u8]> = repeat_n(0, HEADER + self.size()).collect();
        let bytes = Arc::make_mut(&mut shared);
        let mut set = |at: usize, part: &[u8]| bytes[at..at + part.len()].copy_from_slice(part);
        set(WRITTEN_AT, &self.written_at.as_micros().to_ne_bytes());
        set(
            DEADLINE,
            &self.deadline.map_or(0, Timestamp::as_micros).to_ne_bytes(),
        );
        set(KEY_START, &(key_start as u16).to_ne_bytes());
        set(VALUE_START, &(value_start as u16).to_ne_bytes());
        set(HEADER, self.scope);
        set(key_start, self.key);
        set(value_start, self.value);
        let (revision, rest) = revise();
        set(REVISION, &revision.get().to_ne_bytes());
        (Record(shared), rest)
    }
}

impl Record {
    #[inline]
    pub(crate) fn scope(&self) -> &[u8] {
        &self.0[HEADER..self.offset(KEY_START)]
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        &self.0[self.offset(KEY_START)..self.offset(VALUE_START)]
    }

    #[inline]
    pub(crate) fn address(&self) -> &[u8] {
        &self.0[HEADER..self.offset(VALUE_START)]
    }

    /// The bytes of scope, key and value together.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.0.len() - HEADER
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        let micros = self.number(DEADLINE);
        (micros != 0).then(|| Timestamp::from_micros(micros))
    }

    #[inline]
    pub(crate) fn as_current(&self) -> Current<'_> {
        let value = &self.0[self.offset(VALUE_START)..];
        Current::new(value, self.revision(), self.deadline())
    }

    #[inline]
    pub(crate) fn to_value(&self) -> Value {
        Value::from_shared(self.0.clone(), self.offset(VALUE_START))
    }

    #[inline]
    pub(crate) fn to_entry(&self) -> Entry {
        let written_at = Timestamp::from_micros(self.number(WRITTEN_AT));
        Entry::new(
            self.to_value(),
            self.revision(),
            written_at,
            self.deadline(),
        )
    }

    #[inline]
    pub(crate) fn revision(&self) -> Revision {
        Revision::new(self.number(REVISION))
    }

    #[inline]
    fn number(&self, at: usize) -> u64 {
        u64::from_ne_bytes(self.field(at))
    }

    #[inline]
    fn offset(&self, at: usize) -> usize {
        u16::from_ne_bytes(self.field(at)).into()
    }

    #[inline]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        let mut field = [0; N];
        field.copy_from_slice(&self.0[..HEADER][at..at + N]);
        field
    }
}
