//! A commit and its result.

use super::entry::Base64;
use super::{Disrupted, Found};
use crate::wire::{self, GivenDuration, GivenInteger};
use kv_core::backend::{self, Committed, Transaction};
use kv_core::{Result, Scope, Ttl};
use serde::{Deserialize, Serialize};

/// A transaction with one step for each key.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Commit {
    #[cfg_attr(feature = "openapi", schema(examples("cluster")))]
    scope: String,
    steps: Vec<Step>,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
struct Step {
    key: String,
    condition: Condition,
    action: Action,
    ttl: TtlRule,
    /// Whether the entry, as it was before the commit, belongs in the reply.
    reads: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
enum Condition {
    Always,
    Absent,
    Revision(GivenInteger),
    /// The key is absent, or holds a count that is no higher: a fencing token.
    AtMost(GivenInteger),
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
enum Action {
    Put(Base64),
    Delete,
    Add(GivenInteger),
    Touch,
    None,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
enum TtlRule {
    None,
    After(GivenDuration),
    Keep,
    AfterIfNew(GivenDuration),
    At(String),
}

impl Commit {
    /// `transaction`, in `scope`.
    pub fn new(scope: &Scope, transaction: &Transaction<'_>) -> Self {
        Self {
            scope: scope.to_string(),
            steps: transaction.steps().iter().map(Step::new).collect(),
        }
    }

    pub(super) fn keys(&self) -> usize {
        self.steps.len()
    }

    /// The scope and the transaction, whose limits are still to be checked.
    pub fn parse(self) -> Result<(Scope, Transaction<'static>)> {
        let steps = self.steps.into_iter().map(Step::parse);
        Ok((wire::scope(&self.scope)?, steps.collect::<Result<_>>()?))
    }
}

impl Step {
    fn new(step: &backend::Step<'_>) -> Self {
        Self {
            key: step.key.to_string(),
            condition: match step.write.condition {
                backend::Condition::Always => Condition::Always,
                backend::Condition::Absent => Condition::Absent,
                backend::Condition::Revision(revision) => Condition::Revision(revision.into()),
                backend::Condition::AtMost(most) => Condition::AtMost(GivenInteger::new(most)),
            },
            action: match &step.write.action {
                backend::Action::Put(value) => Action::Put(Base64::new(value)),
                backend::Action::Delete => Action::Delete,
                backend::Action::Add(amount) => Action::Add(GivenInteger::new(*amount)),
                backend::Action::Touch => Action::Touch,
                backend::Action::None => Action::None,
            },
            ttl: match step.write.ttl {
                backend::TtlRule::None => TtlRule::None,
                backend::TtlRule::After(ttl) => TtlRule::After(ttl.into()),
                backend::TtlRule::Keep => TtlRule::Keep,
                backend::TtlRule::AfterIfNew(ttl) => TtlRule::AfterIfNew(ttl.into()),
                backend::TtlRule::At(deadline) => TtlRule::At(deadline.to_string()),
            },
            reads: step.reads,
        }
    }

    fn parse(self) -> Result<backend::Step<'static>> {
        let condition = match self.condition {
            Condition::Always => backend::Condition::Always,
            Condition::Absent => backend::Condition::Absent,
            Condition::Revision(revision) => backend::Condition::Revision(revision.revision()?),
            Condition::AtMost(most) => backend::Condition::AtMost(most.get()?),
        };
        let action = match self.action {
            Action::Put(value) => backend::Action::Put(value.parse()?.into()),
            Action::Delete => backend::Action::Delete,
            Action::Add(amount) => backend::Action::Add(amount.get()?),
            Action::Touch => backend::Action::Touch,
            Action::None => backend::Action::None,
        };
        let ttl = match self.ttl {
            TtlRule::None => backend::TtlRule::None,
            TtlRule::After(ttl) => backend::TtlRule::After(Ttl::new(ttl.get()?)?),
            TtlRule::Keep => backend::TtlRule::Keep,
            TtlRule::AfterIfNew(ttl) => backend::TtlRule::AfterIfNew(Ttl::new(ttl.get()?)?),
            TtlRule::At(deadline) => backend::TtlRule::At(deadline.parse()?),
        };
        let write = backend::Write::new(action, ttl).when(condition);
        let mut step = backend::Step::new(self.key, write);
        step.reads = self.reads;
        Ok(step)
    }
}

/// An outcome for each step of a commit, and an entry for each step that reads.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CommitReply {
    outcomes: Vec<Outcome>,
    reads: Vec<Found>,
    disruptions: Vec<Disrupted>,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Applied(GivenInteger),
    Counted {
        count: GivenInteger,
        revision: GivenInteger,
    },
    Absent,
    Unchanged,
    Rejected(Found),
}

impl CommitReply {
    /// The result, and what the server knew of the scope's disruptions just after it.
    pub fn new(committed: &Committed, disruptions: Vec<Disrupted>) -> Self {
        let outcome = |outcome: &backend::Outcome| match outcome {
            backend::Outcome::Applied(revision) => Outcome::Applied((*revision).into()),
            backend::Outcome::Counted(count, revision) => Outcome::Counted {
                count: GivenInteger::new(*count),
                revision: (*revision).into(),
            },
            backend::Outcome::Absent => Outcome::Absent,
            backend::Outcome::Unchanged => Outcome::Unchanged,
            backend::Outcome::Rejected(entry) => Outcome::Rejected(Found::new(entry.as_ref())),
        };
        let reads = committed.reads().iter();
        Self {
            outcomes: committed.outcomes().iter().map(outcome).collect(),
            reads: reads.map(|entry| Found::new(entry.as_ref())).collect(),
            disruptions,
        }
    }

    /// The result and the disruptions.
    pub fn parse(self) -> Result<(Committed, Vec<Disrupted>)> {
        let outcomes = self.outcomes.into_iter().map(|outcome| {
            Ok(match outcome {
                Outcome::Applied(revision) => backend::Outcome::Applied(revision.revision()?),
                Outcome::Counted { count, revision } => {
                    backend::Outcome::Counted(count.get()?, revision.revision()?)
                }
                Outcome::Absent => backend::Outcome::Absent,
                Outcome::Unchanged => backend::Outcome::Unchanged,
                Outcome::Rejected(found) => backend::Outcome::Rejected(found.parse()?),
            })
        });
        let outcomes = outcomes.collect::<Result<Vec<_>>>()?;
        let reads = self.reads.into_iter().map(Found::parse);
        let committed = Committed::new(outcomes, reads.collect::<Result<_>>()?);
        Ok((committed, self.disruptions))
    }
}
