use super::deadline_rule;
use crate::backend::{self, Action, Condition, Outcome, Step, TtlRule, Write, check_key_count};
use crate::{Entry, Error, ErrorKind, IntoValue, Result, Revision, ScopedStore, Timestamp, Ttl};
use crate::{Transacted, Written, quote};
use futures::future::BoxFuture;
use serde::Serialize;
use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

/// Checks, reads and writes that happen together or not at all. See [`ScopedStore::transaction`].
///
/// A key may be checked, read and written, but written only once. A TTL setter applies to the
/// write just before it.
#[must_use = "a transaction does nothing unless it is awaited"]
pub struct Transaction<'a> {
    scoped: &'a ScopedStore,
    writes: Vec<Step<'a>>,
    checks: Vec<(Cow<'a, str>, Condition)>,
    reads: Vec<Cow<'a, str>>,
    /// Whether the last call added a write that takes a TTL, or set its TTL.
    takes_ttl: bool,
    /// The first mistake, kept until the transaction is awaited.
    error: Option<Error>,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(scoped: &'a ScopedStore) -> Self {
        Self {
            scoped,
            writes: Vec::new(),
            checks: Vec::new(),
            reads: Vec::new(),
            takes_ttl: false,
            error: None,
        }
    }

    /// Requires that the key exists at this revision.
    pub fn check(self, key: impl Into<Cow<'a, str>>, revision: Revision) -> Self {
        self.require(key.into(), Condition::Revision(revision))
    }

    /// Requires that the key is absent.
    pub fn check_absent(self, key: impl Into<Cow<'a, str>>) -> Self {
        self.require(key.into(), Condition::Absent)
    }

    /// Requires that the key is as a read saw it: at this revision or, for `None`, absent.
    pub fn check_unchanged(self, key: impl Into<Cow<'a, str>>, seen: Option<Revision>) -> Self {
        self.require(key.into(), Condition::unchanged(seen))
    }

    /// Requires that `key` holds no higher token than this one, and stores the token there as a
    /// counter would hold it. So a lock's former holder cannot write after its successor has.
    pub fn fenced_by(self, key: impl Into<Cow<'a, str>>, token: impl Into<u64>) -> Self {
        let Ok(token) = i64::try_from(token.into()) else {
            return self.refuse(Error::invalid("a fencing token must be below 2^63"));
        };
        let put = Write::new(Action::Put(token.to_string().into_value()), TtlRule::Keep);
        self.write(key.into(), put.when(Condition::AtMost(token)))
    }

    /// Reads the key as it is just before the writes.
    pub fn read(mut self, key: impl Into<Cow<'a, str>>) -> Self {
        self.takes_ttl = false;
        self.reads.push(key.into());
        self
    }

    /// Writes a value. Without a TTL setter, it clears any deadline.
    pub fn put(self, key: impl Into<Cow<'a, str>>, value: impl IntoValue<'a>) -> Self {
        let put = Write::new(
            Action::Put(value.into_value()),
            self.scoped.ttl_or(TtlRule::None),
        );
        self.write(key.into(), put)
    }

    /// Like [`Self::put`], with the value written as JSON.
    pub fn put_json<T: Serialize + ?Sized>(self, key: impl Into<Cow<'a, str>>, value: &T) -> Self {
        let key = key.into();
        match crate::json::to_json(&key, value) {
            Ok(json) => self.put(key, json),
            Err(error) => self.refuse(error),
        }
    }

    /// Deletes the key, if it exists.
    pub fn delete(self, key: impl Into<Cow<'a, str>>) -> Self {
        self.write(key.into(), Write::new(Action::Delete, TtlRule::None))
    }

    /// Adds 1 to a [counter](ScopedStore::increment). Without a TTL setter, the deadline stays.
    pub fn increment(self, key: impl Into<Cow<'a, str>>) -> Self {
        self.increment_by(key, 1)
    }

    /// Adds `amount`, which may be negative, to a counter.
    pub fn increment_by(self, key: impl Into<Cow<'a, str>>, amount: i64) -> Self {
        let ttl = self.scoped.ttl_or(TtlRule::Keep);
        self.write(key.into(), Write::new(Action::Add(amount), ttl))
    }

    /// Keeps the key's value, if it exists, under a new revision. Without a TTL setter, the
    /// deadline stays.
    pub fn touch(self, key: impl Into<Cow<'a, str>>) -> Self {
        let ttl = self.scoped.ttl_or(TtlRule::Keep);
        self.write(key.into(), Write::new(Action::Touch, ttl))
    }

    /// See [`WriteRequest::ttl`](super::WriteRequest::ttl).
    pub fn ttl(self, ttl: Duration) -> Self {
        self.rule(Ttl::new(ttl).map(TtlRule::After))
    }

    /// See [`WriteRequest::ttl_if_new`](super::WriteRequest::ttl_if_new).
    pub fn ttl_if_new(self, ttl: Duration) -> Self {
        self.rule(Ttl::new(ttl).map(TtlRule::AfterIfNew))
    }

    /// Keeps the entry's deadline, if it has one.
    pub fn keep_ttl(self) -> Self {
        self.rule(Ok(TtlRule::Keep))
    }

    /// Clears the entry's deadline.
    pub fn no_ttl(self) -> Self {
        self.rule(Ok(TtlRule::None))
    }

    /// See [`WriteRequest::expires_at`](super::WriteRequest::expires_at).
    pub fn expires_at(self, deadline: Timestamp) -> Self {
        self.rule(deadline_rule(deadline))
    }

    fn require(mut self, key: Cow<'a, str>, condition: Condition) -> Self {
        self.takes_ttl = false;
        self.checks.push((key, condition));
        self
    }

    fn write(mut self, key: Cow<'a, str>, write: Write<'a>) -> Self {
        self.takes_ttl = write.action != Action::Delete;
        self.writes.push(Step::new(key, write));
        self
    }

    fn rule(mut self, rule: Result<TtlRule>) -> Self {
        match (rule, self.writes.last_mut().filter(|_| self.takes_ttl)) {
            (Ok(rule), Some(step)) => step.write.ttl = rule,
            (Err(error), _) => return self.refuse(error),
            (_, None) => {
                let message = "a TTL setter must directly follow a put, an increment or a touch";
                return self.refuse(Error::invalid(message));
            }
        }
        self
    }

    fn refuse(mut self, error: Error) -> Self {
        self.error.get_or_insert(error);
        self
    }

    async fn run(self) -> Result<Transacted> {
        self.error.map_or(Ok(()), Err)?;
        let mut steps = self.writes;
        let writes = steps.len();
        check_key_count(writes)?;
        for (key, condition) in self.checks {
            let step = step_for(&mut steps, key)?;
            if ![Condition::Always, condition].contains(&step.write.condition) {
                let key = quote(&step.key);
                let message = format!("the transaction has two different checks of {key}");
                return Err(Error::invalid(message));
            }
            step.write.condition = condition;
        }
        for key in &self.reads {
            step_for(&mut steps, key.clone())?.reads = true;
        }

        let keys: Vec<_> = steps.iter().map(|it| (it.key.clone(), it.reads)).collect();
        let transaction = backend::Transaction::from_iter(steps);
        let committed = self.scoped.commit(transaction).await?;
        let outcomes = keys.iter().map(|(key, _)| key).zip(committed.outcomes());
        if !committed.is_applied() {
            let failed = outcomes.filter_map(|(key, outcome)| match outcome {
                Outcome::Rejected(entry) => Some((key.to_string(), entry.clone())),
                _ => None,
            });
            return Ok(Transacted::Rejected(crate::Rejected::new(failed.collect())));
        }
        let found = |wanted: &Cow<'_, str>| -> Result<(String, Option<Entry>)> {
            let mut read = keys.iter().filter(|it| it.1).zip(committed.reads());
            let (_, entry) = read
                .find(|((key, _), _)| key == wanted)
                .ok_or_else(|| Error::new(ErrorKind::Other, "the backend's answer lacks a read"))?;
            Ok((wanted.to_string(), entry.clone()))
        };
        let reads = self.reads.iter().map(found).collect::<Result<_>>()?;
        let writes = outcomes.take(writes);
        let writes = writes.map(|(key, outcome)| Written::new(key.to_string(), outcome));
        let applied = crate::Applied::new(reads, writes.collect());
        Ok(Transacted::Applied(applied))
    }
}

fn step_for<'s, 'a>(steps: &'s mut Vec<Step<'a>>, key: Cow<'a, str>) -> Result<&'s mut Step<'a>> {
    let index = steps.iter().position(|step| step.key == key);
    let index = index.unwrap_or_else(|| {
        steps.push(Step::check(key, Condition::Always));
        steps.len() - 1
    });
    check_key_count(steps.len())?;
    Ok(&mut steps[index])
}

impl<'a> IntoFuture for Transaction<'a> {
    type Output = Result<Transacted>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("scope", self.scoped.scope())
            .field("checks", &self.checks.len())
            .field("reads", &self.reads.len())
            .field("writes", &self.writes.len())
            .finish_non_exhaustive()
    }
}
