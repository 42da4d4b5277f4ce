use crate::backend::{self, Action, Condition, Outcome, Transaction, TtlRule, Write};
use crate::scoped_store::BULK_CONCURRENCY;
use crate::{Entry, Error, ErrorKind, Result, Revision, ScopedStore, Ttl, Value, quote};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use std::collections::{BTreeMap, btree_map};
use std::time::Duration;
use tracing::{Instrument, debug_span};

/// How many faulty entries an error names.
const NAMED_FAULTS: usize = 20;

/// Makes the keys under a prefix equal to a list of entries. See [`ScopedStore::reconcile`].
///
/// Everything is checked before the first write. Identical values are left alone, deadline and
/// all; new and changed ones are written without a TTL, unless one is set; then unlisted keys are pruned. Each write
/// is conditional on the revision that was seen. Changes that fit one transaction are made as one.
/// More are made one by one, and running it again after a failure converges.
#[must_use = "a reconcile does nothing unless it is awaited"]
pub struct Reconcile {
    scoped: ScopedStore,
    prefix: String,
    entries: Vec<(String, Value)>,
    prune: bool,
    allow_empty: bool,
    dry_run: bool,
    must_be_atomic: bool,
    ttl: Option<Duration>,
    is_spared: Box<dyn Fn(&str) -> bool + Send + Sync>,
}

impl std::fmt::Debug for Reconcile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reconcile")
            .field("scope", self.scoped.scope())
            .field("prefix", &self.prefix)
            .field("entries", &self.entries.len())
            .finish_non_exhaustive()
    }
}

/// What a [`Reconcile`] did or, in a dry run, would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reconciled {
    /// The full keys that were new or changed, sorted.
    pub put: Vec<String>,
    /// The full keys that were pruned, sorted.
    pub deleted: Vec<String>,
    /// How many entries already held their value.
    pub unchanged: usize,
    /// Whether the changes were made as one transaction or, in a dry run, would be.
    pub atomic: bool,
}

/// A failed [`Reconcile`], with the part that was done. `?` turns it into an [`Error`].
#[derive(Debug, Clone, thiserror::Error)]
#[error("{error}{}", describe(.done))]
#[non_exhaustive]
pub struct ReconcileError {
    /// The first failure.
    pub error: Error,
    /// The writes that are known to have been made.
    pub done: Reconciled,
}

fn describe(done: &Reconciled) -> String {
    match (done.put.len(), done.deleted.len()) {
        (0, 0) => String::new(),
        (put, deleted) => format!(" (after {put} puts and {deleted} deletes; run it again)"),
    }
}

impl From<ReconcileError> for Error {
    fn from(failure: ReconcileError) -> Self {
        Self::new(failure.error.kind(), failure.to_string())
    }
}

enum Step {
    Put(String, Value, Option<Revision>),
    Prune(String, Revision),
}

enum Done {
    Put(String),
    Pruned(String),
    /// Someone else wrote the wanted value meanwhile.
    Unchanged,
    /// Someone else deleted the key meanwhile, or it expired.
    Gone,
}

impl Step {
    fn rejected(self, now: Option<&Entry>) -> Result<Done> {
        match (self, now) {
            (Self::Put(_, value, _), Some(now)) if *now.value() == value => Ok(Done::Unchanged),
            (Self::Prune(..), None) => Ok(Done::Gone),
            (Self::Put(key, ..) | Self::Prune(key, _), _) => {
                let message = format!("someone else changed {key:?} during the reconcile");
                Err(Error::new(ErrorKind::Conflict, message))
            }
        }
    }

    fn applied(self) -> Done {
        match self {
            Self::Put(key, ..) => Done::Put(key),
            Self::Prune(key, _) => Done::Pruned(key),
        }
    }
}

fn as_transaction(steps: &[Step], ttl: TtlRule) -> Transaction<'_> {
    let steps = steps.iter().map(|step| {
        let (key, action, ttl, seen) = match step {
            Step::Put(key, value, seen) => (key, Action::Put(value.as_bytes().into()), ttl, *seen),
            Step::Prune(key, seen) => (key, Action::Delete, TtlRule::None, Some(*seen)),
        };
        let write = Write::new(action, ttl).when(Condition::unchanged(seen));
        backend::Step::new(key, write)
    });
    steps.collect()
}

impl Reconciled {
    fn note(&mut self, done: Done) {
        match done {
            Done::Put(key) => self.put.push(key),
            Done::Pruned(key) => self.deleted.push(key),
            Done::Unchanged => self.unchanged += 1,
            Done::Gone => {}
        }
    }
}

impl Reconcile {
    pub(crate) fn new(scoped: ScopedStore, prefix: String, entries: Vec<(String, Value)>) -> Self {
        Self {
            scoped,
            prefix,
            entries,
            prune: false,
            allow_empty: false,
            dry_run: false,
            must_be_atomic: false,
            ttl: None,
            is_spared: Box::new(|_| false),
        }
    }

    /// Whether to delete the keys under the prefix that no entry names. The prefix must then end
    /// in `.` or `/`, so that `app` cannot take `apple` with it.
    pub fn prune(mut self, prune: bool) -> Self {
        self.prune = prune;
        self
    }

    /// Keeps a prune away from the full keys for which `is_spared` holds.
    pub fn spare(mut self, is_spared: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.is_spared = Box::new(is_spared);
        self
    }

    /// Makes the new and changed values expire after this long.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Whether an empty list may prune every key. Otherwise that fails and deletes nothing.
    pub fn allow_empty(mut self, allow_empty: bool) -> Self {
        self.allow_empty = allow_empty;
        self
    }

    /// Whether to only report what would be done.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    /// Whether to refuse, and write nothing, unless the changes can be made as one transaction.
    pub fn atomic(mut self, atomic: bool) -> Self {
        self.must_be_atomic = atomic;
        self
    }

    async fn run(mut self, done: &mut Reconciled) -> Result<()> {
        let mut wanted = self.validate()?;
        let (mut steps, mut prunes) = (Vec::new(), Vec::new());
        let mut listing = self.scoped.list(&self.prefix);
        while let Some(item) = listing.try_next().await? {
            let (_, key, entry) = item.into_parts();
            match wanted.remove(&key) {
                Some(value) if value == *entry.value() => done.unchanged += 1,
                Some(value) => steps.push(Step::Put(key, value, Some(entry.revision()))),
                None if self.prune && !(self.is_spared)(&key) => {
                    prunes.push(Step::Prune(key, entry.revision()))
                }
                None => {}
            }
        }
        let new = wanted.into_iter();
        steps.extend(new.map(|(key, value)| Step::Put(key, value, None)));
        steps.append(&mut prunes);

        let fits = as_transaction(&steps, self.ttl_rule()?).check_shape();
        match fits {
            Err(error) if self.must_be_atomic => {
                let changes = steps.len();
                return Err(error.context(format_args!("cannot make {changes} changes atomically")));
            }
            Err(_) => {}
            Ok(()) => match self.take_at_once(&mut steps, done).await {
                Err(error) if error.kind() == ErrorKind::Unsupported && !self.must_be_atomic => {}
                taken => return taken,
            },
        }
        let (puts, prunes) = (steps.into_iter()).partition(|step| matches!(step, Step::Put(..)));
        self.take_all(puts, done).await?;
        self.take_all(prunes, done).await
    }

    async fn take_at_once(&self, steps: &mut Vec<Step>, done: &mut Reconciled) -> Result<()> {
        if self.dry_run {
            // Only the backend knows whether it takes a transaction of these keys.
            let keys = as_transaction(steps, self.ttl_rule()?)
                .into_iter()
                .map(|step| step.key);
            let probe = keys.map(|key| backend::Step::check(key, Condition::Always));
            self.scoped.commit(probe.collect()).await?;
        } else {
            self.commit_all(steps, done).await?;
        }
        steps.drain(..).for_each(|step| done.note(step.applied()));
        done.atomic = true;
        Ok(())
    }

    async fn commit_all(&self, steps: &mut Vec<Step>, done: &mut Reconciled) -> Result<()> {
        loop {
            let committed = self
                .scoped
                .commit(as_transaction(steps, self.ttl_rule()?))
                .await?;
            if committed.is_applied() {
                return Ok(());
            }
            // Each round drops a step that someone else has taken for us, or fails.
            for (step, outcome) in std::mem::take(steps).into_iter().zip(committed.outcomes()) {
                match outcome {
                    Outcome::Rejected(now) => done.note(step.rejected(now.as_ref())?),
                    _ => steps.push(step),
                }
            }
        }
    }

    fn ttl_rule(&self) -> Result<TtlRule> {
        let ttl = self.ttl.map(Ttl::new).transpose()?;
        Ok(ttl.map_or(self.scoped.ttl_or(TtlRule::None), TtlRule::After))
    }

    fn validate(&mut self) -> Result<BTreeMap<String, Value>> {
        let prefix = &self.prefix;
        crate::limits::check_prefix(prefix)?;
        if self.prune && !prefix.ends_with(['.', '/']) {
            return Err(Error::invalid(format!(
                "pruning needs a prefix that ends in \".\" or \"/\", not {prefix:?}"
            )));
        }
        if self.prune && self.entries.is_empty() && !self.allow_empty {
            return Err(Error::invalid(format!(
                "refusing to prune every key under {prefix:?}: there are no entries, and \
                 allow_empty is not set"
            )));
        }
        let mut wanted = BTreeMap::new();
        let mut faults = Vec::new();
        for (key, value) in std::mem::take(&mut self.entries) {
            if let Err(error) = self.scoped.check_entry(&key, Some(&value)) {
                faults.push(format!("{}: {error}", quote(&key)));
                continue;
            }
            match wanted.entry(key) {
                btree_map::Entry::Vacant(slot) => drop(slot.insert(value)),
                btree_map::Entry::Occupied(first) => {
                    faults.push(format!(
                        "{:?}: the key is listed more than once",
                        first.key()
                    ));
                }
            }
        }
        if faults.is_empty() {
            return Ok(wanted);
        }
        if faults.len() > NAMED_FAULTS {
            let more = faults.split_off(NAMED_FAULTS).len();
            faults.push(format!("and {more} more"));
        }
        let faults = faults.join("; ");
        Err(Error::invalid(format!("nothing was written: {faults}")))
    }

    /// After a failure it starts no further step, but waits for those in flight, to report them.
    async fn take_all(&self, steps: Vec<Step>, done: &mut Reconciled) -> Result<()> {
        let mut steps = steps.into_iter();
        let first = steps.by_ref().take(BULK_CONCURRENCY);
        let mut in_flight: FuturesUnordered<_> = first.map(|step| self.take(step)).collect();
        let mut failure = None;
        while let Some(result) = in_flight.next().await {
            match result {
                Ok(step) => done.note(step),
                Err(error) => failure = Some(graver(failure, error)),
            }
            if failure.is_none() {
                in_flight.extend(steps.next().map(|step| self.take(step)));
            }
        }
        failure.map_or(Ok(()), Err)
    }

    async fn take(&self, step: Step) -> Result<Done> {
        if self.dry_run {
            return Ok(step.applied());
        }
        let transaction = as_transaction(std::slice::from_ref(&step), self.ttl_rule()?);
        match self.scoped.commit(transaction).await?.into_outcome() {
            Outcome::Rejected(now) => step.rejected(now.as_ref()),
            _ => Ok(step.applied()),
        }
    }
}

/// Keeps the first failure, unless that would hide a write whose outcome is unknown.
fn graver(first: Option<Error>, next: Error) -> Error {
    match first {
        Some(first) if next.kind() != ErrorKind::OutcomeUnknown => first,
        _ => next,
    }
}

impl IntoFuture for Reconcile {
    type Output = Result<Reconciled, ReconcileError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let span = debug_span!(
            target: "kv_core",
            "reconcile",
            scope = ?self.scoped.scope(),
            prefix = self.prefix,
            entries = self.entries.len(),
        );
        let run = async move {
            let mut done = Reconciled::default();
            let result = self.run(&mut done).await;
            done.put.sort_unstable();
            done.deleted.sort_unstable();
            match result {
                Ok(()) => Ok(done),
                Err(error) => Err(ReconcileError { error, done }),
            }
        };
        Box::pin(run.instrument(span))
    }
}
