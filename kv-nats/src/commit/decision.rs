//! What a transaction makes of the messages that were read for its keys.

use crate::record::{Life, Met, Record};
use crate::swap::{Change, Guard};
use bytes::Bytes;
use kv_core::backend::{
    Committed, Condition, Current, Effect, NewValue, Outcome, Transaction, TtlRule, Write,
};
use kv_core::{Entry, Result, Revision, Timestamp};

/// One step's key, as it was read.
pub(super) struct Found<'a> {
    pub(super) subject: &'a str,
    pub(super) last: Option<Record>,
    pub(super) met: Met,
}

pub(super) struct Decision<'a> {
    pub(super) changes: Vec<Change<'a>>,
    pub(super) checks: Vec<Guard<'a>>,
    pub(super) answer: Answer,
}

/// The answer to a transaction, but for the revisions of its changes.
pub(super) struct Answer {
    steps: Vec<Planned>,
    reads: Vec<Option<Entry>>,
}

enum Planned {
    Settled(Outcome),
    /// A change, and the count that it leaves.
    Changed(Option<i64>),
}

impl Found<'_> {
    fn live(&self) -> Option<&Record> {
        (self.last.as_ref()).filter(|_| matches!(self.met, Met::Live { .. }))
    }

    fn entry(&self) -> Result<Option<Entry>> {
        self.live().map_or(Ok(None), Record::entry)
    }

    fn effect<'a>(&'a self, write: &'a Write<'_>) -> Result<Effect<'a>> {
        let current = self.live().map(|record| {
            // Stock clients know a copy by its own sequence.
            let revision = match write.condition {
                Condition::Revision(theirs) if theirs.get() == record.sequence => theirs,
                _ => record.origin().revision,
            };
            Current::new(&record.value, revision, record.state.deadline())
        });
        // The time would only give a new TTL its deadline, and that is the server's to do.
        write.effect(current, Timestamp::from_micros(0))
    }

    fn life(&self, rule: TtlRule, kept: Option<Timestamp>) -> Result<Life> {
        Ok(match (fixed_life(rule), rule, self.live()) {
            (Some(life), ..) => life,
            (None, TtlRule::AfterIfNew(ttl), None) => Life::For(ttl),
            // A deadline that cannot be read cannot be kept.
            _ => self.entry().map(|_| Life::until(kept))?,
        })
    }
}

/// As in [`Transaction::plan`], a failed check takes precedence over an error.
pub(super) fn decide<'a>(
    transaction: &Transaction<'_>,
    keys: &[Found<'a>],
) -> Result<Decision<'a>> {
    let steps = || transaction.steps().iter().zip(keys);
    let effects = Vec::from_iter(steps().map(|(step, key)| key.effect(&step.write)));
    let is_rejected = effects.iter().any(|it| matches!(it, Ok(Effect::Reject)));
    let (mut changes, mut checks) = (Vec::new(), Vec::new());
    let (mut planned, mut reads) = (Vec::new(), Vec::new());
    for ((step, key), effect) in steps().zip(effects) {
        let blame = |error| transaction.blame(&step.key, error);
        if step.reads && !is_rejected {
            reads.push(key.entry().map_err(blame)?);
        }
        let guard = Guard {
            subject: key.subject,
            after: key.last.as_ref().map_or(0, Record::newest_sequence),
        };
        let (outcome, message) = match effect {
            Ok(Effect::Reject) => {
                let rejected = Outcome::Rejected(key.entry().map_err(blame)?);
                (Planned::Settled(rejected), None)
            }
            _ if is_rejected => (Planned::Settled(Outcome::Unchanged), None),
            Err(error) => return Err(blame(error)),
            Ok(Effect::Unchanged) => (Planned::Settled(Outcome::Unchanged), None),
            Ok(Effect::Nothing) => (Planned::Settled(Outcome::Absent), None),
            Ok(Effect::Remove) => (Planned::Changed(None), Some((Life::Ended, Bytes::new()))),
            Ok(Effect::Store { value, expires_at }) => {
                let life = key.life(step.write.ttl, expires_at).map_err(blame)?;
                let count = match value {
                    NewValue::Count(count) => Some(count),
                    NewValue::Bytes(_) => None,
                };
                let value = value.with_bytes(Bytes::copy_from_slice);
                (Planned::Changed(count), Some((life, value)))
            }
        };
        planned.push(outcome);
        match message {
            None => checks.push(guard),
            Some((life, value)) => changes.push(Change {
                guard,
                met: key.met,
                life,
                value,
            }),
        }
    }
    let answer = Answer {
        steps: planned,
        reads,
    };
    Ok(Decision {
        changes,
        checks,
        answer,
    })
}

impl Answer {
    /// The answer, given the sequence of the first change.
    pub(super) fn at(self, first: u64) -> Committed {
        let mut revisions = (first..).map(Revision::new);
        let outcomes = self.steps.into_iter().filter_map(|step| match step {
            Planned::Settled(outcome) => Some(outcome),
            Planned::Changed(None) => revisions.next().map(Outcome::Applied),
            Planned::Changed(Some(count)) => Some(Outcome::Counted(count, revisions.next()?)),
        });
        Committed::new(outcomes, self.reads)
    }
}

/// The life that a rule gives, if that does not depend on the current entry.
pub(super) fn fixed_life(rule: TtlRule) -> Option<Life> {
    match rule {
        TtlRule::None => Some(Life::Forever),
        TtlRule::After(ttl) => Some(Life::For(ttl)),
        TtlRule::At(deadline) => Some(Life::Until(deadline)),
        TtlRule::Keep | TtlRule::AfterIfNew(_) => None,
    }
}
