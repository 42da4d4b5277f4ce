//! Every limit on input. What exceeds one is refused before any I/O.

use crate::{Error, Result, Timestamp};
use std::time::Duration;

/// The longest key or key prefix, in bytes.
pub const MAX_KEY_BYTES: usize = 512;
/// The longest scope id, in bytes.
pub const MAX_ID_BYTES: usize = 256;
/// The longest bucket name, in bytes.
pub const MAX_BUCKET_BYTES: usize = 64;
/// The largest value, unless [`Options::max_value_bytes`](crate::Options::max_value_bytes) says
/// otherwise.
pub const DEFAULT_MAX_VALUE_BYTES: usize = 1_000_000;
/// The most keys that one transaction checks, reads and writes.
pub const MAX_TRANSACTION_KEYS: usize = 100;
/// The most bytes of keys and new values in a transaction of several keys.
pub const MAX_TRANSACTION_BYTES: usize = 4_000_000;
/// The longest time to live: 100 years of 365¼ days.
pub const MAX_TTL: Duration = Duration::from_secs(36_525 * 24 * 60 * 60);
/// The most shards that a bucket, and so a cursor, can have.
pub const MAX_SHARDS: usize = 1024;

/// The start of 2170. A deadline stays below 2^53 microseconds, so that a double holds it exactly.
const LAST_DEADLINE_MICROS: u64 = 6_311_433_600_000_000;

/// Checks that `key` can name an entry.
#[inline]
pub fn check_key(key: &str) -> Result<()> {
    if key.is_empty() {
        return Err(Error::invalid("a key must not be empty"));
    }
    check_size("key", key.len(), MAX_KEY_BYTES)
}

/// Checks that an entry can expire at `deadline`.
pub fn check_deadline(deadline: Timestamp) -> Result<()> {
    if !(1..=LAST_DEADLINE_MICROS).contains(&deadline.as_micros()) {
        let message = format!("a deadline must lie between 1970 and 2170, not at {deadline}");
        return Err(Error::invalid(message));
    }
    Ok(())
}

pub(crate) fn check_prefix(prefix: &str) -> Result<()> {
    check_size("key prefix", prefix.len(), MAX_KEY_BYTES)
}

#[inline]
pub(crate) fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(too_large(what, bytes, limit));
    }
    Ok(())
}

#[cold]
fn too_large(what: &str, bytes: usize, limit: usize) -> Error {
    Error::invalid(format!(
        "the {what} has {bytes} bytes; the limit is {limit}"
    ))
}
