//! Judges a [`History`] against the contract.
//!
//! No check here depends on how fast the machine is: each compares moments only for their order,
//! or against a TTL in the direction in which a delay makes it more lenient.

mod counters;
mod events;
mod linearizable;
mod locks;
mod model;
mod writes;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Moment;
use crate::client::TIMEOUT;
use crate::history::{History, Operation};

/// A promise that a history can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rule {
    /// Each key's operations, its expiries among them, fit one order that respects real time.
    Linearizable,
    /// The search for an order ran out of time, so nothing is known.
    Undecided,
    /// A scope's writes have distinct revisions, which rise with time.
    RevisionsRise,
    /// No write is applied twice, or after an error that said it was not.
    AtMostOnce,
    /// No reader sees part of a transaction: the money adds up, and each job is in one state.
    Atomic,
    /// What was acknowledged stays: in each counter, and in the events that watchers get.
    Durable,
    /// A watch's events are in order, without gaps or repeats, unless it reports `Lagged`.
    Events,
    /// A listing that succeeds holds every key that was there throughout.
    WholeListing,
    /// No more guards are valid at once than the lock admits.
    Exclusion,
    /// Each grant of a lock has a higher token than the one before.
    TokensRise,
    /// Every call comes back by its deadline.
    Deadline,
    /// Every handle works again after a fault, and meanwhile gives only transient errors.
    Recovery,
}

impl Rule {
    /// Whether the rule is documented as not kept, given whether the user has given the writes up.
    fn is_waived(self, writes_given_up: bool) -> bool {
        match self {
            Self::Linearizable | Self::Durable => writes_given_up,
            Self::Undecided
            | Self::Exclusion
            | Self::RevisionsRise
            | Self::TokensRise
            | Self::AtMostOnce
            | Self::Atomic
            | Self::Events
            | Self::WholeListing
            | Self::Deadline
            | Self::Recovery => false,
        }
    }

    pub(crate) fn broken(self, evidence: impl Into<String>) -> Violation {
        Violation {
            rule: self,
            evidence: evidence.into(),
        }
    }
}

/// A broken rule, with the evidence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// What shows that it was broken.
    pub evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.evidence)
    }
}

/// What the checks found.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// Broken promises. The history passes if there are none.
    pub violations: Vec<Violation>,
    /// Breaches of rules that this deployment does not promise through these faults.
    pub waived: Vec<Violation>,
    /// How many acknowledged writes are missing from the events that the store replayed at the end.
    pub lost_writes: usize,
}

impl Verdict {
    fn add(&mut self, found: impl IntoIterator<Item = Violation>, writes_given_up: bool) {
        for violation in found {
            match violation.rule.is_waived(writes_given_up) {
                true => self.waived.push(violation),
                false => self.violations.push(violation),
            }
        }
    }
}

/// Runs every check, with five minutes for the search on each key.
pub fn check(history: &History) -> Verdict {
    check_within(history, Duration::from_secs(300))
}

/// Runs every check. A key whose search takes longer than `limit` is [`Rule::Undecided`].
pub fn check_within(history: &History, limit: Duration) -> Verdict {
    let mut verdict = Verdict {
        lost_writes: events::lost_writes(history),
        ..Verdict::default()
    };
    // A loss excuses only the keys that were in use at the time. A request without an answer was in
    // use for as long as its client kept sending it.
    let meets_a_loss = |it: &&Operation| {
        let ended = match it.returned {
            Moment::NEVER => it.called + 2 * TIMEOUT,
            returned => returned,
        };
        history.loses_between(it.called, ended)
    };
    for operations in history.by_key().values() {
        let found = (linearizable::check(operations, &history.strikes, limit).into_iter())
            .chain(counters::check(operations))
            .chain(writes::check_values(operations));
        verdict.add(found, operations.iter().any(meets_a_loss));
    }
    let found = (history.reported.iter().cloned())
        .chain(writes::check_revisions(history))
        .chain(events::check(history))
        .chain(locks::check(history));
    verdict.add(found, !history.losses.is_empty());
    verdict.violations.sort_by_key(|violation| violation.rule);
    verdict
}
