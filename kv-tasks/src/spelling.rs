//! Users' text in messages.

use std::fmt::Display;

/// How many characters of a wrong name a message repeats, or compares.
const SHOWN_CHARS: usize = 60;

/// How many characters of a parser's message, or of a name in a flow, an error repeats.
const ABRIDGED_CHARS: usize = 200;

/// The start of a text that may be of any length.
pub(crate) fn abridged(text: impl Display) -> String {
    let mut text = text.to_string();
    if let Some((end, _)) = text.char_indices().nth(ABRIDGED_CHARS) {
        text.replace_range(end.., "…");
    }
    text
}

/// Says that `given` is no known `what`, and names the nearest that is.
pub(crate) fn unknown<'a>(
    what: &str,
    given: &str,
    valid: impl IntoIterator<Item = &'a str>,
) -> String {
    let given: String = given.chars().take(SHOWN_CHARS).collect();
    let valid: Vec<_> = valid.into_iter().collect();
    // A name that was cut short counts as one slip, so that `add` leads to `added` and not to `ANY`.
    let slips = |name: &str| match distance(&given, name) {
        2.. if given.len() >= 3 && name.to_lowercase().starts_with(&given.to_lowercase()) => 1,
        slips => slips,
    };
    let nearest = valid.iter().min_by_key(|name| slips(name));
    match nearest.map(abridged) {
        None => format!("unknown {what} {given:?}"),
        Some(nearest) if slips(&nearest) <= 2 || valid.len() > 16 => {
            format!("unknown {what} {given:?}; did you mean {nearest:?}?")
        }
        Some(nearest) => format!(
            "unknown {what} {given:?}; the nearest is {nearest:?}, of: {}",
            abridged(valid.join(", "))
        ),
    }
}

/// How many typing slips lie between two names, letter case aside.
pub(crate) fn distance(first: &str, second: &str) -> usize {
    strsim::osa_distance(&first.to_lowercase(), &second.to_lowercase())
}
