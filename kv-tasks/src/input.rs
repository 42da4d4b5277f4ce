use crate::limits::{MAX_EVENT_BYTES, MAX_JSON_DEPTH};
use crate::slips;
use kv_core::{Error, Result};
use serde_json::Value as Json;
use std::io::Read;

/// How the JSON and YAML parsers both start to say that nesting is too deep.
pub(crate) const TOO_DEEP: &str = "recursion limit";

/// Reads one JSON value, for [`Runner::event`](crate::Runner::event). Errors start with `origin`,
/// such as the file's name.
pub fn read_event(reader: impl Read, origin: &str) -> Result<Json> {
    let text = read_text(reader, origin, MAX_EVENT_BYTES)?;
    let text = without_bom(&text);
    serde_json::from_str(text).map_err(|cause| {
        let fault = match cause.to_string() {
            deep if deep.starts_with(TOO_DEEP) => {
                format!("is past the limit of {MAX_JSON_DEPTH} levels of nesting")
            }
            other => {
                let hint = slips::hint(text, cause.line(), slips::in_event);
                format!("is not one JSON value: {other}{hint}")
            }
        };
        Error::invalid(format!("{origin}:{}: the event {fault}", cause.line()))
    })
}

/// Reads at most one byte past `limit`, so that an endless input is refused as well.
pub(crate) fn read_text(reader: impl Read, origin: &str, limit: usize) -> Result<String> {
    let mut bytes = Vec::new();
    let read = reader.take(limit as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|cause| unreadable(origin, &cause))?;
    check_size(bytes.len(), origin, limit)?;
    String::from_utf8(bytes).map_err(|cause| {
        let valid = &cause.as_bytes()[..cause.utf8_error().valid_up_to()];
        let line = valid.split(|byte| *byte == b'\n').count();
        Error::invalid(format!(
            "{origin}:{line}: the text is not UTF-8; save the file as UTF-8"
        ))
    })
}

pub(crate) fn check_size(bytes: usize, origin: &str, limit: usize) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{origin}: larger than the limit of {limit} bytes"
    )))
}

pub(crate) fn unreadable(origin: &str, cause: &std::io::Error) -> Error {
    Error::invalid(format!("{origin}: cannot be read: {cause}"))
}

pub(crate) fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}
