use crate::limits::MAX_TTL;
use crate::{Error, Result};
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A moment on the store's clock, to the microsecond. It displays and parses as RFC 3339 in UTC.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Timestamp(u64);

impl Timestamp {
    /// The end of the year 9999, past which RFC 3339 has no form.
    const LAST_MICROS: u64 = 253_402_300_799_999_999;

    /// The moment `micros` microseconds after the Unix epoch, or the end of the year 9999 if that
    /// is earlier.
    #[inline]
    pub fn from_micros(micros: u64) -> Self {
        Self(micros.min(Self::LAST_MICROS))
    }

    /// Microseconds since the Unix epoch.
    #[inline]
    pub fn as_micros(self) -> u64 {
        self.0
    }

    /// Whole milliseconds since the Unix epoch.
    pub fn as_millis(self) -> u64 {
        self.0 / 1000
    }

    /// The moment `duration` later.
    #[inline]
    #[must_use]
    pub fn saturating_add(self, duration: Duration) -> Self {
        let micros = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
        Self::from_micros(self.0.saturating_add(micros))
    }

    /// The time since `earlier`, or zero if that is in fact later.
    pub fn saturating_duration_since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0).saturating_add(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_micros(time.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_micros((*self).into()).fmt(f)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let time = humantime::parse_rfc3339(text).map_err(|cause| {
            Error::invalid(format!(
                "{} is not an RFC 3339 time in UTC: {cause}",
                crate::quote(text)
            ))
        })?;
        Ok(time.into())
    }
}

crate::serde_text::serde_as_text!(Timestamp);

/// A valid time to live: whole milliseconds, from 1 ms to [`MAX_TTL`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ttl {
    millis: u64,
}

impl Ttl {
    /// Rounds `duration` up to a millisecond. Zero, and more than [`MAX_TTL`], are refused.
    #[inline]
    pub fn new(duration: Duration) -> Result<Self> {
        if duration.is_zero() || duration > MAX_TTL {
            return Err(Error::invalid(format!(
                "a TTL must be above zero and at most 100 years, not {duration:?}"
            )));
        }
        let fraction = duration.subsec_nanos().div_ceil(1_000_000);
        let millis = duration.as_secs() * 1000 + u64::from(fraction);
        Ok(Self { millis })
    }

    /// The length in milliseconds.
    pub fn as_millis(self) -> u64 {
        self.millis
    }

    /// The length.
    #[inline]
    pub fn as_duration(self) -> Duration {
        Duration::from_millis(self.millis)
    }
}

/// Reads a duration as people write it: `500ms`, `30s`, `2h`, `1h 30m`, or bare seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // `M` would be months, where most people mean minutes.
        Err(_) if text.contains('M') => None,
        // humantime panics on a sum that is just past `Duration::MAX`.
        Err(_) if text.bytes().filter(u8::is_ascii_digit).count() > 20 => None,
        Err(_) => humantime::parse_duration(&text.to_ascii_lowercase()).ok(),
    };
    duration.ok_or_else(|| {
        Error::invalid(format!(
            "{} is not a duration: write it like 500ms, 30s, 5m or 2h, or as seconds",
            crate::quote(text)
        ))
    })
}
