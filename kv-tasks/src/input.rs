use kv_core::{Error, Result};
use std::io::Read;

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
