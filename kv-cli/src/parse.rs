//! Checks on arguments, made while they are parsed so that a bad one never opens a store.

use kv_core::{Error, Result, Revision, Scope, Ttl, limits, parse_duration};
use std::time::Duration;

/// The most that every backend stores exactly.
pub(crate) const MAX_AMOUNT: u64 = (1 << 53) - 1;

pub(crate) fn key(text: &str) -> Result<String> {
    limits::check_key(text)?;
    Ok(text.to_owned())
}

pub(crate) fn ttl(text: &str) -> Result<Duration> {
    Ttl::new(parse_duration(text)?).map(Ttl::as_duration)
}

pub(crate) fn timeout(text: &str) -> Result<Duration> {
    let timeout = Some(parse_duration(text)?).filter(|timeout| !timeout.is_zero());
    timeout.ok_or_else(|| Error::invalid("a timeout must be above zero"))
}

/// A whole number of bytes, with or without a unit.
pub(crate) fn bytes(text: &str) -> Result<u64> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit = match text.trim()[number.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "kib" => Some(1 << 10),
        "mib" => Some(1 << 20),
        "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = unit.and_then(|unit| number.trim().parse::<u64>().ok()?.checked_mul(unit));
    (bytes.filter(|bytes| (1..=MAX_AMOUNT).contains(bytes))).ok_or_else(|| {
        Error::invalid("a size is a whole number above zero, such as 1000000, 500MB or 64MiB")
    })
}

pub(crate) fn revision(text: &str) -> Result<Revision> {
    let refused = |_| Error::invalid("a revision is a whole number, as `kv get --json` shows it");
    text.trim().parse().map(Revision::new).map_err(refused)
}

pub(crate) fn instance(text: &str) -> Result<String> {
    Scope::instance_named(text)?;
    Ok(text.to_owned())
}
