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

/// One entry in one allocation: a header, the encoded scope, the key and the value. The table and
/// every reader share it.
pub(crate) struct Record(Arc<[u8]>);

/// What each write sets, besides the value.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub(crate) revision: Revision,
    pub(crate) written_at: Timestamp,
    pub(crate) deadline: Option<Timestamp>,
}

impl Stamp {
    #[inline]
    fn write_to(self, bytes: &mut [u8]) {
        let header = &mut bytes[..HEADER];
        set(header, REVISION, &self.revision.get().to_ne_bytes());
        set(
            header,
            WRITTEN_AT,
            &self.written_at.as_micros().to_ne_bytes(),
        );
        set(
            header,
            DEADLINE,
            &self.deadline.map_or(0, Timestamp::as_micros).to_ne_bytes(),
        );
    }
}

#[inline]
fn set(bytes: &mut [u8], at: usize, part: &[u8]) {
    bytes[at..at + part.len()].copy_from_slice(part);
}

/// `==`, without its call to `memcmp` for the usual sizes of a scope or key: a get is at its fastest
/// when it is short enough for the processor to start on the next one.
#[inline(always)]
fn are_equal(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    a.len() == b.len()
        && match b.len() {
            1 => ends::<1>(a) == ends(b),
            16..=32 => ends::<16>(a) == ends(b),
            8..16 => ends::<8>(a) == ends(b),
            4..8 => ends::<4>(a) == ends(b),
            _ => a == b,
        }
}

impl Record {
    pub(crate) fn new(scope: &[u8], key: &[u8], value: &[u8], stamp: Stamp) -> Self {
        let key_start = HEADER + scope.len();
        let value_start = key_start + key.len();
        let mut shared: Arc<[u8]> = repeat_n(0, value_start + value.len()).collect();
        let bytes = Arc::make_mut(&mut shared);
        stamp.write_to(bytes);
        set(bytes, KEY_START, &(key_start as u16).to_ne_bytes());
        set(bytes, VALUE_START, &(value_start as u16).to_ne_bytes());
        set(bytes, HEADER, scope);
        set(bytes, key_start, key);
        set(bytes, value_start, value);
        Self(shared)
    }

    /// Sets the stamp and, if given, the value: in place, if the size stays and no reader holds it.
    #[inline]
    pub(crate) fn rewrite(&mut self, value: Option<&[u8]>, stamp: Stamp) {
        let value_start = self.offset(VALUE_START);
        let fits = value.is_none_or(|value| value_start + value.len() == self.0.len());
        if fits && let Some(bytes) = Arc::get_mut(&mut self.0) {
            stamp.write_to(bytes);
            set(bytes, value_start, value.unwrap_or_default());
        } else {
            *self = Self::new(
                self.scope(),
                self.key(),
                value.unwrap_or(self.value()),
                stamp,
            );
        }
    }

    /// Where the parts are is worked out from the arguments, not read from the header, so that the
    /// processor fetches all of a cold record at once.
    #[inline(always)]
    pub(crate) fn is_at(&self, scope: &[u8], key: &[u8]) -> bool {
        let key_start = HEADER + scope.len();
        let value_start = key_start + key.len();
        // No encoded scope starts another, so the same bytes are the same scope and key.
        value_start <= self.0.len()
            && self.offset(VALUE_START) == value_start
            && are_equal(&self.0[key_start..value_start], key)
            && are_equal(&self.0[HEADER..key_start], scope)
    }

    #[inline]
    pub(crate) fn scope(&self) -> &[u8] {
        &self.0[HEADER..self.offset(KEY_START)]
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        &self.0[self.offset(KEY_START)..self.offset(VALUE_START)]
    }

    #[inline]
    pub(crate) fn value(&self) -> &[u8] {
        &self.0[self.offset(VALUE_START)..]
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        let micros = self.number(DEADLINE);
        (micros != 0).then(|| Timestamp::from_micros(micros))
    }

    #[inline]
    pub(crate) fn as_current(&self) -> Current<'_> {
        Current::new(self.value(), self.revision(), self.deadline())
    }

    #[inline]
    pub(crate) fn to_value(&self) -> Value {
        Value::from_shared(&self.0, self.offset(VALUE_START))
    }

    #[inline(always)]
    pub(crate) fn to_entry(&self) -> Entry {
        let written_at = Timestamp::from_micros(self.number(WRITTEN_AT));
        let (revision, deadline) = (self.revision(), self.deadline());
        Entry::new(self.to_value(), revision, written_at, deadline)
    }

    #[inline]
    fn revision(&self) -> Revision {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_is_found_at_every_place_in_every_size() {
        for size in 0..40 {
            let bytes = vec![7; size];
            assert!(are_equal(&bytes, &bytes.clone()));
            assert!(!are_equal(&bytes, &vec![7; size + 1]));
            for place in 0..size {
                let mut other = bytes.clone();
                other[place] = 8;
                assert!(!are_equal(&bytes, &other), "{place} of {size}");
            }
        }
    }
}
