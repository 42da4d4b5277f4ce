//! The shipped flows, damaged at random.

use kv_core::ErrorKind;
use kv_tasks::Flow;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

const FLOWS: &[&str] = &[
    include_str!("../../flows/apply-entries.yaml"),
    include_str!("../../flows/audit-changes.yaml"),
    include_str!("../../flows/count-logins.json"),
    include_str!("../../flows/sync-config.yaml"),
];

/// Pieces of YAML and Handlebars syntax, or any character.
const PIECE: &str =
    r#"(\{\{[#/!>^&*]?|\}\}|\{\{else\}\}|[-:,"'\[\]{}()|>?&*!#%@.\\ \n\r\t]|<<: |---|null|.){0,3}"#;

proptest! {
    #[test]
    fn a_damaged_flow_loads_or_is_refused_with_one_of_its_lines(
        flow in select(FLOWS),
        edits in vec((any::<Index>(), 0..8_usize, PIECE), 1..4),
    ) {
        let mut characters: Vec<char> = flow.chars().collect();
        for (at, removed, inserted) in edits {
            let at = at.index(characters.len() - removed);
            characters.splice(at..at + removed, inserted.chars());
        }
        let text = String::from_iter(characters);
        if let Err(error) = Flow::from_text(&text, "f") {
            prop_assert_eq!(error.kind(), ErrorKind::InvalidInput);
            let message = error.to_string();
            let line = message.split(':').nth(1).and_then(|line| line.parse().ok());
            let lines = 1..=text.split(['\n', '\r']).count() + 1;
            prop_assert!(line.is_some_and(|line| lines.contains(&line)), "{message}");
        }
    }
}
