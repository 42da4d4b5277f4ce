//! Runs the `console` examples of the manual, each page's in order, in one shell.

use crate::harness::{Kv, NATS, REDIS, Running};
use crate::serve::{Served, TOKEN};
use std::fs;
use std::process::Command;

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

fn page(name: &str) -> String {
    fs::read_to_string(format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn every_example_prints_what_the_manual_shows() {
    for (name, more_than) in [("cli.md", 20), ("guide.md", 5)] {
        let kv = Kv::new()
            .with("REDIS_URL", REDIS.url())
            .with("NATS_URL", NATS.url());
        check_examples(&page(name), more_than, &kv);
    }
}

#[test]
fn the_servers_examples_work_with_its_list_of_tokens() {
    let page = page("http.md");
    let block = |language| {
        page.split("```")
            .find_map(|it| it.strip_prefix(language))
            .unwrap()
    };
    let kv = Kv::new().with("TOKEN", TOKEN);
    kv.write("tokens.yaml", block("yaml"));
    // Whoever copies the list must not be left with tokens that the whole world knows.
    let copied = kv.run("serve --listen 127.0.0.1:0 --tokens tokens.yaml");
    copied.fails(2, &["16"]);
    let list = block("yaml").replace("CHANGE-ME", TOKEN);
    kv.write("tokens.yaml", list.replace("CHANGE-THIS", &TOKEN[1..]));
    let server = Served::start(&kv, "--tokens tokens.yaml");
    let kv = kv.with("URL", &server.url);
    check_examples(&page, 10, &kv);
    // A version manager's `python3` finds itself through the real home.
    let mut python = Command::new("python3");
    python.args(["-c", block("python")]).env("no_proxy", "*");
    python.env("URL", &server.url).env("TOKEN", TOKEN);
    Running::start(python).finish().exits(0);
}

fn check_examples(manual: &str, more_than: usize, kv: &Kv) {
    let examples = examples(manual);
    assert!(examples.len() > more_than);
    let steps =
        (examples.iter()).map(|(command, _)| format!("{command}\nprintf -- '{SEPARATOR}'\n"));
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
