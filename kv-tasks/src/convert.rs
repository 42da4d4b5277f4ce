//! Between a field's JSON and what a store takes. Messages repeat no value that could be a secret.

use crate::json::Json;
use crate::limits::MAX_LIST_ITEMS;
use crate::spelling::unknown;
use kv_core::limits::check_key;
use kv_core::{Error, Result, Ttl, Value};
use std::num::NonZeroUsize;
use std::time::Duration;

pub(crate) fn mismatch(expected: &str, found: &Json) -> Error {
    let found = match found {
        Json::Null => "null",
        Json::Bool(_) => "a boolean",
        Json::Number(_) => "a number",
        Json::String(_) => "text",
        Json::Array(_) => "a list",
        Json::Object(_) => "a map",
        Json::Verbatim(_) => "a list or map",
    };
    Error::invalid(format!("expected {expected}, found {found}"))
}

pub(crate) fn text(value: &Json) -> Result<String> {
    match value {
        Json::String(text) => Ok(text.to_string()),
        Json::Number(_) | Json::Bool(_) => Ok(value.to_string()),
        _ => Err(mismatch("text", value)),
    }
}

pub(crate) fn not_blank(value: &Json) -> Result<String> {
    let text = Some(text(value)?).filter(|text| !text.trim().is_empty());
    text.ok_or_else(|| Error::invalid("must not be blank"))
}

pub(crate) fn key(value: &Json) -> Result<String> {
    let key = text(value)?;
    check_key(&key).map(|()| key)
}

/// It takes text too, which is all that `env` can give.
pub(crate) fn flag(value: &Json) -> Result<bool> {
    match text(value)
        .unwrap_or_default()
        .trim()
        .to_lowercase()
        .as_str()
    {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(mismatch("true or false", value)),
    }
}

pub(crate) fn count(value: &Json) -> Result<NonZeroUsize> {
    let count = text(value)?.trim().parse();
    count.map_err(|_| Error::invalid("expected a whole number from 1 up"))
}

pub(crate) fn duration(value: &Json) -> Result<Duration> {
    kv_core::parse_duration(&text(value).map_err(|_| mismatch("a duration", value))?)
}

pub(crate) fn ttl(value: &Json) -> Result<Duration> {
    Ttl::new(duration(value)?).map(Ttl::as_duration)
}

/// One of `choices`, in any letter case, with or without underscores.
pub(crate) fn choice<T: Copy>(what: &str, value: &Json, choices: &[(&str, T)]) -> Result<T> {
    let given = text(value)?;
    let plain = |name: &str| name.trim().replace('_', "").to_lowercase();
    let wanted = plain(&given);
    let found = choices.iter().find(|(name, _)| plain(name) == wanted);
    let names = choices.iter().map(|(name, _)| *name);
    found
        .map(|(_, choice)| *choice)
        .ok_or_else(|| Error::invalid(unknown(what, &given, names)))
}

/// A list, or text with commas. Items are trimmed, and blank ones dropped.
pub(crate) fn comma_list(value: &Json) -> Result<Vec<String>> {
    let counted = MAX_LIST_ITEMS + 1;
    let items: Vec<_> = match value {
        Json::Array(items) => items
            .iter()
            .take(counted)
            .map(text)
            .collect::<Result<_>>()?,
        _ => Vec::from_iter(text(value)?.split(',').take(counted).map(str::to_owned)),
    };
    if items.len() > MAX_LIST_ITEMS {
        let message = format!("is past the limit of {MAX_LIST_ITEMS} items");
        return Err(Error::invalid(message));
    }
    let trimmed = items.iter().map(|item| item.trim());
    Ok(trimmed
        .filter(|item| !item.is_empty())
        .map(str::to_owned)
        .collect())
}

/// A stored value as text, or an error that names its key.
pub(crate) fn stored_text<'a>(key: &str, value: &'a Value) -> Result<&'a str> {
    let named = |error: Error| error.context(format_args!("key {key:?}"));
    value.to_str().map_err(named)
}
