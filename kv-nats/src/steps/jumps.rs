//! The stored record of the clock's jumps.

use bytes::Bytes;
use kv_core::Timestamp;
use kv_core::limits::MAX_TTL;
use std::time::Duration;

/// A lock may still be waiting out a jump for this long, so the next one's length includes it.
const ADDS_UP_FOR: Duration = Duration::from_secs(26 * 60 * 60);
/// Earlier jumps in one such period count as one, which bounds the message.
const MERGED_MICROS: u64 = 60 * 60 * 1_000_000;

/// A stored jump, and those before it that still count. As text: `LENGTH LENGTH@TIME ...`.
pub(super) struct Jumps {
    latest: Duration,
    /// Each one's length and time, newest first.
    earlier: Vec<(Duration, Timestamp)>,
}

impl Jumps {
    /// What cannot be read counts as the longest jump.
    pub(super) fn read(value: &[u8]) -> Self {
        let length = |text: &str| Some(Duration::from_micros(text.parse().ok()?).min(MAX_TTL));
        let dated = |word: &str| {
            let (micros, time) = word.split_once('@')?;
            Some((length(micros)?, Timestamp::from_micros(time.parse().ok()?)))
        };
        let read = str::from_utf8(value).ok().and_then(|text| {
            let mut words = text.split(' ');
            let latest = length(words.next()?)?;
            let earlier = words.map(dated).collect::<Option<_>>()?;
            Some(Self { latest, earlier })
        });
        read.unwrap_or_else(|| Self::of(MAX_TTL))
    }

    pub(super) fn of(latest: Duration) -> Self {
        let earlier = Vec::new();
        Self { latest, earlier }
    }

    pub(super) fn to_bytes(&self) -> Bytes {
        let mut text = self.latest.as_micros().to_string();
        for (length, time) in &self.earlier {
            text += &format!(" {}@{}", length.as_micros(), time.as_micros());
        }
        text.into()
    }

    pub(super) fn total(&self) -> Duration {
        let earlier = self.earlier.iter().map(|it| it.0);
        earlier
            .fold(self.latest, Duration::saturating_add)
            .min(MAX_TTL)
    }

    /// These, which were stored at `stored`, and a jump of `length` that is found `now`.
    pub(super) fn followed_by(self, stored: Timestamp, length: Duration, now: Timestamp) -> Self {
        let mut next = Self::of(length);
        let period = |time: Timestamp| time.as_micros() / MERGED_MICROS;
        for (length, time) in std::iter::once((self.latest, stored)).chain(self.earlier) {
            // The jumps since then have aged it on the server's clock alone.
            if now.saturating_duration_since(time) >= next.total() + ADDS_UP_FOR {
                break;
            }
            let time = time.min(now);
            match next.earlier.last_mut() {
                Some(later) if period(later.1) <= period(time) => {
                    later.0 = later.0.saturating_add(length).min(MAX_TTL);
                }
                _ => next.earlier.push((length, time)),
            }
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// What is stored after `count` jumps of a second, which were `apart` from each other.
    fn after(count: u32, apart: Duration) -> Jumps {
        let at = |nth| Timestamp::from_micros(0).saturating_add(apart * nth);
        (1..count).fold(Jumps::of(SECOND), |jumps, nth| {
            Jumps::read(&jumps.to_bytes()).followed_by(at(nth - 1), SECOND, at(nth))
        })
    }

    #[test]
    fn jumps_add_up_only_while_a_lock_can_be_waiting_them_out() {
        assert_eq!(after(100, SECOND * 10 * 3600).total(), SECOND * 3);
        let frequent = after(5000, SECOND * 60);
        assert!((26 * 60..=28 * 60).contains(&frequent.total().as_secs()));
        assert!(frequent.earlier.len() <= 28);
    }

    #[test]
    fn a_long_jump_does_not_age_the_one_before_it() {
        let (start, long) = (Timestamp::from_micros(0), ADDS_UP_FOR * 2);
        let jumps = Jumps::of(SECOND).followed_by(start, long, start.saturating_add(long));
        assert_eq!(jumps.total(), long + SECOND);
    }

    #[test]
    fn a_damaged_message_is_the_longest_jump() {
        for text in ["", "x", "1 2", "1 2@"] {
            assert_eq!(Jumps::read(text.as_bytes()).total(), MAX_TTL);
        }
    }
}
