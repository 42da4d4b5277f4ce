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
    let nearest = valid.iter().min_by_key(|name| distance(&given, name));
    match nearest {
        None => format!("unknown {what} {given:?}"),
        Some(nearest) if distance(&given, nearest) <= 2 || valid.len() > 16 => {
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
