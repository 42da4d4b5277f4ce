use std::collections::BTreeMap;
use std::fmt;

use crate::history::{Ending, Response};
use crate::{Fault, History, Rule, Verdict};

/// How much was tried, and what came of it.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Rounds played.
    pub rounds: usize,
    /// Faults, by kind.
    pub faults: BTreeMap<Fault, usize>,
    /// Requests on keys that were answered.
    pub operations: usize,
    /// Writes whose outcome is unknown.
    pub unknown: usize,
    /// Events, over all watches.
    pub events: usize,
    /// Watches that reported `Lagged`.
    pub lagged: usize,
    /// Grants of locks.
    pub grants: usize,
    /// Broken promises.
    pub violations: usize,
    /// Transactions of several keys that were applied.
    pub transactions: usize,
    /// Acknowledged writes that were lost.
    pub lost_writes: usize,
    /// Breaches of rules that the deployment does not promise, by rule.
    pub waived: BTreeMap<Rule, usize>,
}

impl Tally {
    /// The names of the columns that a tally displays as.
    pub const HEADING: &str =
        "rounds  faults  operations  unknown     events  lagged  grants  transactions  violations";

    /// The tally of one round.
    pub fn of(history: &History, verdict: &Verdict) -> Self {
        let responses = || history.operations.iter().map(|it| &it.response);
        let writes = history.operations.iter().filter(|it| it.may_have_written());
        let watches = || history.watches.iter();
        let mut tally = Self {
            rounds: 1,
            operations: responses().filter(|it| Response::is_answer(it)).count(),
            unknown: writes.filter(|it| it.response.is_unknown()).count(),
            events: watches().map(|watch| watch.events.len()).sum(),
            lagged: (watches().filter(|it| matches!(it.ending, Ending::Lagged(_)))).count(),
            grants: history.tenures.len(),
            violations: verdict.violations.len(),
            transactions: history.transactions,
            lost_writes: verdict.lost_writes,
            ..Self::default()
        };
        for strike in &history.strikes {
            *tally.faults.entry(strike.fault).or_default() += 1;
        }
        for breach in &verdict.waived {
            *tally.waived.entry(breach.rule).or_default() += 1;
        }
        tally
    }

    /// Adds another tally to this one.
    pub fn add(&mut self, other: &Self) {
        self.rounds += other.rounds;
        self.operations += other.operations;
        self.unknown += other.unknown;
        self.events += other.events;
        self.lagged += other.lagged;
        self.grants += other.grants;
        self.violations += other.violations;
        self.transactions += other.transactions;
        self.lost_writes += other.lost_writes;
        for (fault, count) in &other.faults {
            *self.faults.entry(*fault).or_default() += count;
        }
        for (rule, count) in &other.waived {
            *self.waived.entry(*rule).or_default() += count;
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:6}  {:6}  {:10}  {:7}  {:9}  {:6}  {:6}  {:12}  {:10}",
            self.rounds,
            self.faults.values().sum::<usize>(),
            self.operations,
            self.unknown,
            self.events,
            self.lagged,
            self.grants,
            self.transactions,
            self.violations
        )
    }
}
