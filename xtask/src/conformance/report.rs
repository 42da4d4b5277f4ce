use std::collections::BTreeSet;

use super::Backend;

/// The parts of the contract, in its order. The model's row comes after them.
const PARTS: &str = "AWTLERFK";

/// What one backend's run printed.
pub(super) struct Report {
    pub(super) backend: Backend,
    pub(super) exited_cleanly: bool,
    /// Each test's name, and whether it passed.
    tests: Vec<(String, bool)>,
    /// Whether the summary was printed, which a crash or a failed build prevents.
    finished: bool,
    /// The lines that say why tests failed.
    explanation: Vec<String>,
    /// The first `failures:` heading starts the explanation, and the second ends it.
    headings: usize,
}

impl Report {
    pub(super) fn new(backend: Backend) -> Self {
        Self {
            backend,
            exited_cleanly: false,
            tests: Vec::new(),
            finished: false,
            explanation: Vec::new(),
            headings: 0,
        }
    }

    /// Takes in one line of the test harness's output.
    pub(super) fn read(&mut self, line: &str) {
        match (
            self.headings,
            &line.split_whitespace().collect::<Vec<_>>()[..],
        ) {
            (_, ["failures:"]) => self.headings += 1,
            (1, _) => self.explanation.push(line.to_owned()),
            (_, ["test", "result:", ..]) => self.finished = true,
            (_, ["test", name, "...", outcome]) => {
                let (_, name) = name.split_once("::").unwrap_or(("", name));
                self.tests.push((name.to_owned(), *outcome == "ok"));
            }
            _ => {}
        }
    }

    pub(super) fn succeeded(&self) -> bool {
        self.exited_cleanly && self.finished && self.failed().next().is_none()
    }

    pub(super) fn ran_a_test(&self) -> bool {
        !self.tests.is_empty()
    }

    pub(super) fn failed(&self) -> impl Iterator<Item = &str> {
        let failed = self.tests.iter().filter(|(_, passed)| !passed);
        failed.map(|(name, _)| name.as_str())
    }

    pub(super) fn details(&self) -> String {
        self.explanation
            .iter()
            .map(|it| format!("{it}\n"))
            .collect()
    }

    pub(super) fn tally(&self) -> String {
        let (failed, all) = (self.failed().count(), self.tests.len());
        match self.finished {
            true => format!("{} passed, {failed} failed", all - failed),
            false => format!("broke off after {all} tests"),
        }
    }

    /// Of the column. The total is the widest cell.
    fn width(&self) -> usize {
        self.backend.to_string().len().max(self.cell(None).len())
    }

    /// Sums up one rule's tests, or all tests.
    fn cell(&self, rule: Option<&str>) -> String {
        let of_rule = |(name, _): &&(String, bool)| rule.is_none_or(|it| rule_of(name) == it);
        let tests: Vec<_> = self.tests.iter().filter(of_rule).collect();
        let failed = tests.iter().filter(|(_, passed)| !passed).count();
        match (failed, tests.len()) {
            (0, _) if rule.is_none() && !self.succeeded() => "BROKE OFF".to_owned(),
            (_, 0) => "-".to_owned(),
            (0, all) => format!("ok {all}"),
            (failed, all) => format!("FAILED {failed}/{all}"),
        }
    }
}

fn rule_of(test: &str) -> String {
    match test.split('_').next().unwrap_or(test) {
        id if id.ends_with(char::is_numeric) => id.to_uppercase(),
        word => word.to_owned(),
    }
}

/// A row for each rule and a column for each backend, with the number of tests in each cell.
pub(super) fn table(reports: &[Report]) -> String {
    let tests = reports.iter().flat_map(|report| &report.tests);
    let rules = tests.map(|(name, _)| rule_of(name)).map(|rule| {
        let part = PARTS.chars().position(|part| rule.starts_with(part));
        (part.unwrap_or(PARTS.len()), rule.len(), rule)
    });
    let rules: BTreeSet<_> = rules.collect();
    if rules.is_empty() {
        return String::new();
    }
    let row = |label: &str, cell: &dyn Fn(&Report) -> String| {
        let cells = (reports.iter()).map(|it| format!("{:1$}  ", cell(it), it.width()));
        let line = format!("{label:7}{}", String::from_iter(cells));
        format!("{}\n", line.trim_end())
    };
    let mut table = row("rule", &|report| report.backend.to_string());
    for (.., rule) in &rules {
        table += &row(rule, &|report| report.cell(Some(rule)));
    }
    table + &row("all", &|report| report.cell(None))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(backend: Backend, exited_cleanly: bool, output: &str) -> Report {
        let mut report = Report::new(backend);
        output.lines().for_each(|line| report.read(line));
        report.exited_cleanly = exited_cleanly;
        report
    }

    const FAILING: &str = "
running 5 tests
test redis::model_random  ... ok
test redis::k10_waits     ... ok
test redis::k2_checks     ... ok
test redis::w1_one        ... FAILED
test redis::w1_other      ... ok

failures:
---- redis::w1_one ----
test value ... ok
failures:
    redis::w1_one

test result: FAILED. 4 passed; 1 failed";

    #[test]
    fn the_table_follows_the_contract_and_shows_failures_and_crashes() {
        let failing = report(Backend::Redis, false, FAILING);
        let crashed = report(Backend::Nats, false, "test nats::w1_one ... ok");
        let wanted = "\
rule   redis       nats
W1     FAILED 1/2  ok 1
K2     ok 1        -
K10    ok 1        -
model  ok 1        -
all    FAILED 1/5  BROKE OFF
";
        assert_eq!(table(&[failing, crashed]), wanted);
    }

    #[test]
    fn a_failure_is_named_and_explained() {
        let failing = report(Backend::Redis, false, FAILING);
        assert_eq!(Vec::from_iter(failing.failed()), ["w1_one"]);
        let details = "---- redis::w1_one ----\ntest value ... ok\n";
        assert_eq!(failing.details(), details);
    }

    #[test]
    fn a_run_succeeds_only_if_it_finished_and_exited_cleanly() {
        let passing = "test memory::a1_keys ... ok\ntest result: ok. 1 passed";
        assert!(report(Backend::Memory, true, passing).succeeded());
        assert!(!report(Backend::Memory, false, passing).succeeded());
        assert!(!report(Backend::Memory, true, "").succeeded());
    }
}
