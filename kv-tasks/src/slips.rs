//! Common slips in hand-written files, which a parser reports only by their symptoms.

/// How many lines a parser may read past a slip before it notices.
const LOOK_BACK: usize = 2;

/// Names the slip on a line of a flow, if there is one.
pub(crate) fn in_flow(line: &str) -> Option<&'static str> {
    if line.contains(": {{") || line.contains("- {{") {
        Some("a value that starts with {{: put it in quotes")
    } else if line.trim_start().starts_with("//") {
        Some("a // comment: start it with # instead")
    } else {
        from_pasting(line)
    }
}

/// Names the slip on a line of an event, if there is one.
pub(crate) fn in_event(line: &str) -> Option<&'static str> {
    let start = line.trim_start();
    let end = line.trim_end().trim_end_matches(',');
    if ["//", "/*", "#"].iter().any(|mark| start.starts_with(mark)) {
        Some("a comment, which JSON does not allow")
    } else if ["NaN", "Infinity"].iter().any(|word| end.ends_with(word)) {
        Some("a number that JSON cannot hold: put it in quotes, or write null")
    } else {
        from_pasting(line)
    }
}

fn from_pasting(line: &str) -> Option<&'static str> {
    if line.trim_start().starts_with("```") {
        Some("a Markdown fence: remove it")
    } else if line.contains('\u{a0}') {
        Some("a no-break space: type an ordinary one")
    } else {
        None
    }
}

/// What to append to an error on `line` of `text`: the first slip near it, or nothing.
pub(crate) fn hint(text: &str, line: usize, slip: fn(&str) -> Option<&'static str>) -> String {
    let mut near = (text.lines().zip(1..=line)).skip(line.saturating_sub(LOOK_BACK + 1));
    near.find_map(|(text, number)| Some(format!("; line {number} has {}", slip(text)?)))
        .unwrap_or_default()
}
