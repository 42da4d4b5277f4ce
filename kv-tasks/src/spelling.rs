//! Messages for names that are not among the valid ones.

/// How many characters of a wrong name a message repeats, or compares.
const SHOWN_CHARS: usize = 60;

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
    match nearest {
        None => format!("unknown {what} {given:?}"),
        Some(nearest) if slips(nearest) <= 2 || valid.len() > 16 => {
            format!("unknown {what} {given:?}; did you mean {nearest:?}?")
        }
        Some(nearest) => format!(
            "unknown {what} {given:?}; the nearest is {nearest:?}, of: {}",
            valid.join(", ")
        ),
    }
}

/// How many typing slips lie between two names, letter case aside.
pub(crate) fn distance(first: &str, second: &str) -> usize {
    strsim::osa_distance(&first.to_lowercase(), &second.to_lowercase())
}
