use std::cmp::Ordering;

const INLINE_BYTES: usize = 30;

/// An encoded scope followed by a key, in byte order. A short one needs no allocation, so a search
/// of the index follows no pointer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Address {
    Inline {
        length: u8,
        padded: [u8; INLINE_BYTES],
    },
    Boxed(Box<[u8]>),
}

impl Address {
    pub(crate) fn new(scope: &[u8], key: &[u8]) -> Self {
        let length = scope.len() + key.len();
        if length > INLINE_BYTES {
            return Self::Boxed([scope, key].concat().into());
        }
        let mut padded = [0; INLINE_BYTES];
        padded[..scope.len()].copy_from_slice(scope);
        padded[scope.len()..length].copy_from_slice(key);
        let length = length as u8;
        Self::Inline { length, padded }
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Inline { length, padded } => &padded[..usize::from(*length)],
            Self::Boxed(bytes) => bytes,
        }
    }

    /// Numbers that sort as the bytes do, and compare without a call to `memcmp`.
    #[inline]
    fn as_numbers(&self) -> Option<(u128, u128, u8)> {
        let Self::Inline { length, padded } = self else {
            return None;
        };
        let head = u128::from_be_bytes(*padded.first_chunk()?);
        Some((head, u128::from_be_bytes(*padded.last_chunk()?), *length))
    }
}

impl Ord for Address {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.as_numbers(), other.as_numbers()) {
            (Some(ours), Some(theirs)) => ours.cmp(&theirs),
            _ => self.as_bytes().cmp(other.as_bytes()),
        }
    }
}

impl PartialOrd for Address {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_sort_as_their_bytes_around_padding_and_the_inline_limit() {
        let mut samples = Vec::new();
        for length in 0..=INLINE_BYTES + 2 {
            for fill in [0, b'k'] {
                for last in [&[][..], &[0], &[1], &[0xFF]] {
                    samples.push([&vec![fill; length], last].concat());
                }
            }
        }
        for a in &samples {
            assert_eq!(Address::new(a, &[]).as_bytes(), a);
            for b in &samples {
                assert_eq!(
                    Address::new(a, &[]).cmp(&Address::new(&[], b)),
                    a.cmp(b),
                    "{a:?} {b:?}"
                );
            }
        }
    }
}
