//! Limits that must hold before the Handlebars parser sees a text.

use crate::limits::{MAX_TEMPLATE_DEPTH, MAX_TEMPLATE_TAGS};

/// The parser rescans the text for each tag's line number, which takes quadratic time.
pub(super) fn check_tags(text: &str) -> Result<(), String> {
    match text.matches("{{").nth(MAX_TEMPLATE_TAGS) {
        None => Ok(()),
        Some(_) => Err(format!(
            "the template is past the limit of {MAX_TEMPLATE_TAGS} tags"
        )),
    }
}

/// The parser recurses, so nesting is bounded before it starts.
pub(super) fn check_depth(text: &str) -> Result<(), String> {
    // For each open block: itself, and the `else` clauses chained to it.
    let mut blocks: Vec<usize> = Vec::new();
    for tag in text.split("{{").skip(1) {
        let tag = tag.split("}}").next().unwrap_or(tag);
        let tag = tag.trim_start_matches(|c: char| c == '~' || c.is_whitespace());
        match blocks.last_mut() {
            Some(chain) if tag.starts_with("else") || tag.starts_with('^') => *chain += 1,
            _ if tag.starts_with(['#', '^']) => blocks.push(1),
            _ if tag.starts_with('/') => drop(blocks.pop()),
            _ => {}
        }
        let (mut open, mut deepest) = (0_usize, 0);
        for c in tag.chars() {
            match c {
                '(' | '[' | '{' => open += 1,
                ')' | ']' | '}' => open = open.saturating_sub(1),
                _ => {}
            }
            deepest = deepest.max(open);
        }
        if blocks.iter().sum::<usize>() + deepest > MAX_TEMPLATE_DEPTH {
            return Err(format!(
                "the template is past the limit of {MAX_TEMPLATE_DEPTH} levels of nesting"
            ));
        }
    }
    Ok(())
}
