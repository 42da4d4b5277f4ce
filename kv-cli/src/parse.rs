//! Checks on arguments, made while they are parsed so that a bad one never opens a store.

use base64::prelude::{BASE64_STANDARD, Engine};
use kv_core::{Error, Result, Revision, Scope, Ttl, limits, parse_duration};
use std::time::Duration;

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

pub(crate) fn revision(text: &str) -> Result<Revision> {
    let refused = |_| Error::invalid("a revision is a whole number, as `kv get --json` shows it");
    text.trim().parse().map(Revision::new).map_err(refused)
}

pub(crate) fn instance(text: &str) -> Result<String> {
    Scope::instance_named(text)?;
    Ok(text.to_owned())
}

/// The bytes that a JSON object gives as `value` or as `value_base64`.
pub(crate) fn value(text: Option<String>, base64: Option<&str>) -> Result<Vec<u8>> {
    match (text, base64) {
        (Some(text), None) => Ok(text.into_bytes()),
        (None, Some(encoded)) => (BASE64_STANDARD.decode(encoded))
            .map_err(|cause| Error::invalid(format!("\"value_base64\" is damaged: {cause}"))),
        (None, None) => Err(Error::invalid(r#"it has no "value""#)),
        (Some(_), Some(_)) => Err(Error::invalid(
            r#"give "value" or "value_base64", not both"#,
        )),
    }
}
