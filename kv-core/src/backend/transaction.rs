use super::{Action, Condition, Outcome, TtlRule, Write};
use crate::limits::{MAX_TRANSACTION_BYTES, MAX_TRANSACTION_KEYS, check_key, check_size};
use crate::{Entry, Error, Result, quote};
use smallvec::SmallVec;
use std::borrow::Cow;

/// What one [commit](super::Backend::commit) does: a step for each of some keys of one scope.
///
/// A put, like any other single write, is a transaction of one step, and allocates nothing.
#[derive(Debug, Clone)]
pub struct Transaction<'a>(Steps<'a>);

/// Not a `SmallVec`, which would keep callers from shortening the lifetime.
#[derive(Debug, Clone)]
enum Steps<'a> {
    One(Step<'a>),
    Many(Vec<Step<'a>>),
}

/// All that a [`Transaction`] checks, reads and writes at one key.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step<'a> {
    /// The key, which no other step has.
    pub key: Cow<'a, str>,
    /// The check and the change.
    pub write: Write<'a>,
    /// Whether the entry, as it was before the commit, belongs in [`Committed::reads`].
    pub reads: bool,
}

impl<'a> Step<'a> {
    /// A step that makes a write.
    #[inline]
    pub fn new(key: impl Into<Cow<'a, str>>, write: Write<'a>) -> Self {
        Self {
            key: key.into(),
            write,
            reads: false,
        }
    }

    /// A step that only checks.
    pub fn check(key: impl Into<Cow<'a, str>>, condition: Condition) -> Self {
        Self::new(key, Write::new(Action::None, TtlRule::Keep).when(condition))
    }

    /// A step that only reads.
    pub fn read(key: impl Into<Cow<'a, str>>) -> Self {
        Self {
            reads: true,
            ..Self::check(key, Condition::Always)
        }
    }

    /// The bytes of the key and of the value that it puts.
    pub fn size(&self) -> usize {
        self.key.len() + self.write.action.value().map_or(0, <[u8]>::len)
    }
}

impl<'a> Transaction<'a> {
    /// A transaction of one write.
    #[inline]
    pub fn of(key: impl Into<Cow<'a, str>>, write: Write<'a>) -> Self {
        Self(Steps::One(Step::new(key, write)))
    }

    /// The steps, in the order of their events.
    #[inline]
    pub fn steps(&self) -> &[Step<'a>] {
        match &self.0 {
            Steps::One(step) => std::slice::from_ref(step),
            Steps::Many(steps) => steps,
        }
    }

    /// The steps, to change.
    pub fn steps_mut(&mut self) -> &mut [Step<'a>] {
        match &mut self.0 {
            Steps::One(step) => std::slice::from_mut(step),
            Steps::Many(steps) => steps,
        }
    }

    /// The bytes of the keys and of the values that it puts.
    pub fn size(&self) -> usize {
        self.steps().iter().map(Step::size).sum()
    }

    /// Whether any step may change its key. If none does, a failure is never
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown), and a read-only handle serves it.
    pub fn writes(&self) -> bool {
        self.steps()
            .iter()
            .any(|step| step.write.action != Action::None)
    }

    /// The same transaction, owning its keys and values, to hand to another task.
    pub fn into_owned(self) -> Transaction<'static> {
        let owned = self.into_iter().map(|step| Step {
            key: Cow::Owned(step.key.into_owned()),
            write: step.write.into_owned(),
            reads: step.reads,
        });
        owned.collect()
    }

    /// Refuses a transaction that is too large or has a key twice. One value alone has its own
    /// limit, which may be higher.
    pub(crate) fn check_shape(&self) -> Result<()> {
        check_key_count(self.steps().len())?;
        for (index, step) in self.steps().iter().enumerate() {
            check_key(&step.key)?;
            if self.steps()[..index]
                .iter()
                .any(|other| other.key == step.key)
            {
                let message = format!("the transaction has {} twice", quote(&step.key));
                return Err(Error::invalid(message));
            }
        }
        match self.steps().len() {
            0 | 1 => Ok(()),
            _ => check_size("transaction", self.size(), MAX_TRANSACTION_BYTES),
        }
    }
}

pub(crate) fn check_key_count(keys: usize) -> Result<()> {
    if keys > MAX_TRANSACTION_KEYS {
        let message = format!("a transaction takes at most {MAX_TRANSACTION_KEYS} keys");
        return Err(Error::invalid(message));
    }
    Ok(())
}

impl<'a> FromIterator<Step<'a>> for Transaction<'a> {
    fn from_iter<I: IntoIterator<Item = Step<'a>>>(steps: I) -> Self {
        let mut steps: SmallVec<[_; 1]> = steps.into_iter().collect();
        Self(match steps.len() {
            1 => Steps::One(steps.remove(0)),
            _ => Steps::Many(steps.into_vec()),
        })
    }
}

impl<'a> IntoIterator for Transaction<'a> {
    type Item = Step<'a>;
    type IntoIter = smallvec::IntoIter<[Step<'a>; 1]>;

    fn into_iter(self) -> Self::IntoIter {
        match self.0 {
            Steps::One(step) => SmallVec::from_buf([step]),
            Steps::Many(steps) => SmallVec::from_vec(steps),
        }
        .into_iter()
    }
}

/// What came of a [`Transaction`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Committed {
    pub(super) outcomes: SmallVec<[Outcome; 1]>,
    pub(super) reads: Vec<Option<Entry>>,
}

impl Committed {
    /// An outcome for each step, and an entry for each step that reads, both in order.
    ///
    /// If any check failed, each such step is [`Outcome::Rejected`], every other one is
    /// [`Outcome::Unchanged`], and `reads` is ignored.
    #[inline]
    pub fn new(outcomes: impl IntoIterator<Item = Outcome>, reads: Vec<Option<Entry>>) -> Self {
        let outcomes = outcomes.into_iter().collect();
        Self { outcomes, reads }
    }

    /// Whether every check held.
    pub fn is_applied(&self) -> bool {
        let is_rejected = |outcome: &Outcome| matches!(outcome, Outcome::Rejected(_));
        !self.outcomes.iter().any(is_rejected)
    }

    /// What came of each step.
    pub fn outcomes(&self) -> &[Outcome] {
        &self.outcomes
    }

    /// What each step that reads found.
    pub fn reads(&self) -> &[Option<Entry>] {
        &self.reads
    }

    /// What came of a transaction of one step.
    #[inline]
    pub fn into_outcome(mut self) -> Outcome {
        self.outcomes.pop().unwrap_or(Outcome::Unchanged)
    }
}

impl From<Outcome> for Committed {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        Self {
            outcomes: SmallVec::from_buf([outcome]),
            reads: Vec::new(),
        }
    }
}
