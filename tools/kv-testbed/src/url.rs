use std::fmt::Display;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

/// The `user:password@` part of a URL.
pub(crate) fn login(parts: &[&str]) -> String {
    let parts = parts.iter().map(|part| utf8_percent_encode(part, RESERVED));
    format!("{}@", join(parts, ":"))
}

pub(crate) fn path(path: &Path) -> String {
    utf8_percent_encode(&path.to_string_lossy(), RESERVED_IN_PATH).to_string()
}

pub(crate) fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}
