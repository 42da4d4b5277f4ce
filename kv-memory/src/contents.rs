use kv_core::Value;
use std::iter::repeat_n;
use std::sync::Arc;

/// What makes a table slot 96 bytes.
const INLINE_BYTES: usize = 68;
/// A [`Value`] would allocate to copy more than this.
const INLINE_VALUE_BYTES: usize = 32;

/// An encoded scope, a key and a value, end to end.
pub(crate) enum Contents {
    /// In the table's slot, which spares a get one of its two cache misses.
    Inline {
        key_start: u8,
        value_start: u8,
        end: u8,
        bytes: [u8; INLINE_BYTES],
    },
    /// In one allocation, which readers share.
    Shared {
        key_start: u16,
        value_start: u16,
        bytes: Arc<[u8]>,
    },
}

impl Contents {
    pub(crate) fn new(scope: &[u8], key: &[u8], value: &[u8]) -> Self {
        let key_start = scope.len();
        let value_start = key_start + key.len();
        let end = value_start + value.len();
        let fill = |bytes: &mut [u8]| {
            bytes[..key_start].copy_from_slice(scope);
            bytes[key_start..value_start].copy_from_slice(key);
            bytes[value_start..end].copy_from_slice(value);
        };
        if end <= INLINE_BYTES && value.len() <= INLINE_VALUE_BYTES {
            let mut bytes = [0; INLINE_BYTES];
            fill(&mut bytes);
            Self::Inline {
                key_start: key_start as u8,
                value_start: value_start as u8,
                end: end as u8,
                bytes,
            }
        } else {
            let mut bytes: Arc<[u8]> = repeat_n(0, end).collect();
            fill(Arc::make_mut(&mut bytes));
            Self::Shared {
                key_start: key_start as u16,
                value_start: value_start as u16,
                bytes,
            }
        }
    }

    /// Overwrites in place if the size stays and no reader holds the bytes.
    #[inline]
    pub(crate) fn set_value(&mut self, value: &[u8]) {
        match self.value_mut() {
            Some(old) if old.len() == value.len() => old.copy_from_slice(value),
            _ => *self = Self::new(self.scope(), self.key(), value),
        }
    }

    #[inline(always)]
    pub(crate) fn is_at(&self, scope: &[u8], key: &[u8]) -> bool {
        let (bytes, _, value_start) = self.parts();
        let address_end = scope.len() + key.len();
        // No encoded scope starts another, so the same bytes are the same scope and key.
        address_end <= bytes.len()
            && address_end == value_start
            && are_equal(&bytes[scope.len()..address_end], key)
            && are_equal(&bytes[..scope.len()], scope)
    }

    #[inline]
    pub(crate) fn scope(&self) -> &[u8] {
        let (bytes, key_start, _) = self.parts();
        &bytes[..key_start]
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        let (bytes, key_start, value_start) = self.parts();
        &bytes[key_start..value_start]
    }

    #[inline]
    pub(crate) fn value(&self) -> &[u8] {
        let (bytes, _, value_start) = self.parts();
        &bytes[value_start..]
    }

    #[inline(always)]
    pub(crate) fn to_value(&self) -> Value {
        match self {
            Self::Inline { .. } => self.value().into(),
            Self::Shared {
                value_start, bytes, ..
            } => Value::from_shared(bytes, (*value_start).into()),
        }
    }

    /// The bytes, and where the key and the value start in them.
    #[inline(always)]
    fn parts(&self) -> (&[u8], usize, usize) {
        match *self {
            Self::Inline {
                key_start,
                value_start,
                end,
                ref bytes,
            } => (&bytes[..end.into()], key_start.into(), value_start.into()),
            Self::Shared {
                key_start,
                value_start,
                ref bytes,
            } => (bytes, key_start.into(), value_start.into()),
        }
    }

    #[inline]
    fn value_mut(&mut self) -> Option<&mut [u8]> {
        let (bytes, _, value_start) = self.parts();
        let value = value_start..bytes.len();
        match self {
            Self::Inline { bytes, .. } => bytes.get_mut(value),
            Self::Shared { bytes, .. } => Arc::get_mut(bytes)?.get_mut(value),
        }
    }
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

    #[test]
    fn a_value_of_any_size_replaces_one_of_any_other_and_leaves_a_reader_its_own() {
        for key_size in [1, 30, 35, 36, 67, 68, 300] {
            let key = vec![b'k'; key_size];
            for (old_size, new_size) in (0..70).flat_map(|old| (0..70).map(move |new| (old, new))) {
                let (old, new) = (vec![1; old_size], vec![2; new_size]);
                let mut contents = Contents::new(b"c", &key, &old);
                let read = contents.to_value();
                contents.set_value(&new);
                assert_eq!(read, old);
                assert_eq!(contents.to_value(), new);
                assert!(contents.is_at(b"c", &key));
                assert!(!contents.is_at(b"c", &key[1..]));
            }
        }
    }
}
