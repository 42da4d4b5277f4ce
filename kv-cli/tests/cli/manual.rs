//! Runs the `console` examples of docs/cli.md, in order, in one shell.

use crate::harness::{Kv, NATS, REDIS};
use std::fs;

const SEPARATOR: &str = "--- next example ---\n";

/// Each command, with the output that the manual shows for it.
fn examples(manual: &str) -> Vec<(&str, String)> {
    let mut examples: Vec<(&str, String)> = Vec::new();
    for block in manual.split("```console\n").skip(1) {
        for line in block.lines().take_while(|line| *line != "```") {
            match line.strip_prefix("$ ") {
                Some(command) => examples.push((command, String::new())),
                None => examples.last_mut().unwrap().1 += &format!("{line}\n"),
            }
        }
    }
    examples
}

/// `…` stands for some text within a line.
fn matches(shown: &str, actual: &str) -> bool {
    let Some((before, after)) = shown.split_once('…') else {
        return shown == actual;
    };
    actual.strip_prefix(before).is_some_and(|rest| {
        let line = rest.find('\n').unwrap_or(rest.len());
        (1..=line).any(|end| rest.get(end..).is_some_and(|rest| matches(after, rest)))
    })
}

#[test]
fn every_example_prints_what_the_manual_shows() {
    let manual =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cli.md")).unwrap();
    let examples = examples(&manual);
    assert!(examples.len() > 20);
    let steps =
        (examples.iter()).map(|(command, _)| format!("{command}\nprintf -- '{SEPARATOR}'\n"));
    let kv = Kv::new()
        .with("REDIS_URL", REDIS.url())
        .with("NATS_URL", NATS.url());
    let printed = kv
        .shell(&format!("exec 2>&1\n{}", steps.collect::<String>()))
        .text();

    let outputs: Vec<_> = printed.split_terminator(SEPARATOR).collect();
    assert_eq!(outputs.len(), examples.len(), "{printed}");
    for ((command, shown), actual) in examples.iter().zip(outputs) {
        assert!(
            matches(shown, actual),
            "{command}\nprinted:\n{actual}\nshown:\n{shown}"
        );
    }
}
