use crate::scoped_store::BULK_CONCURRENCY;
use crate::{Conditional, Error, ErrorKind, Result, Revision, ScopedStore, Value};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use std::collections::{BTreeMap, btree_map};
use tracing::{Instrument, debug_span};

/// How many faulty entries an error names.
const NAMED_FAULTS: usize = 20;

/// Makes the keys under a prefix equal to a list of entries. See [`ScopedStore::reconcile`].
///
/// Everything is checked before the first write. Identical values are left alone, deadline and
/// all; new and changed ones are written without a TTL; then unlisted keys are pruned. Each write
/// is conditional on the revision that was seen. It is not atomic, and running it again after a
/// failure converges.
#[must_use = "a reconcile does nothing unless it is awaited"]
pub struct Reconcile {
    scoped: ScopedStore,
    prefix: String,
    entries: Vec<(String, Value)>,
    prune: bool,
    allow_empty: bool,
    dry_run: bool,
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

impl Reconcile {
    pub(crate) fn new(scoped: ScopedStore, prefix: String, entries: Vec<(String, Value)>) -> Self {
        Self {
            scoped,
            prefix,
            entries,
            prune: false,
            allow_empty: false,
            dry_run: false,
        }
    }

    /// Whether to delete the keys under the prefix that no entry names. The prefix must then end
    /// in `.` or `/`, so that `app` cannot take `apple` with it.
    pub fn prune(mut self, prune: bool) -> Self {
        self.prune = prune;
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

    async fn run(mut self, done: &mut Reconciled) -> Result<()> {
        let mut wanted = self.validate()?;
        let (mut puts, mut prunes) = (Vec::new(), Vec::new());
        let mut listing = self.scoped.list(&self.prefix);
        while let Some(item) = listing.try_next().await? {
            let (_, key, entry) = item.into_parts();
            match wanted.remove(&key) {
                Some(value) if value == *entry.value() => done.unchanged += 1,
                Some(value) => puts.push(Step::Put(key, value, Some(entry.revision()))),
                None if self.prune => prunes.push(Step::Prune(key, entry.revision())),
                None => {}
            }
        }
        let new = wanted.into_iter();
        puts.extend(new.map(|(key, value)| Step::Put(key, value, None)));
        self.take_all(puts, done).await?;
        self.take_all(prunes, done).await
    }

    fn validate(&mut self) -> Result<BTreeMap<String, Value>> {
        let prefix = &self.prefix;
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
            if let Err(error) = self.scoped.check(&key, Some(&value)) {
                faults.push(format!("{:?}: {error}", abridge(&key)));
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
                Ok(Done::Put(key)) => done.put.push(key),
                Ok(Done::Pruned(key)) => done.deleted.push(key),
                Ok(Done::Unchanged) => done.unchanged += 1,
                Ok(Done::Gone) => {}
                Err(error) => failure = Some(graver(failure, error)),
            }
            if failure.is_none() {
                in_flight.extend(steps.next().map(|step| self.take(step)));
            }
        }
        failure.map_or(Ok(()), Err)
    }

    async fn take(&self, step: Step) -> Result<Done> {
        match step {
            Step::Put(key, ..) if self.dry_run => Ok(Done::Put(key)),
            Step::Prune(key, _) if self.dry_run => Ok(Done::Pruned(key)),
            Step::Put(key, value, seen) => {
                match self.scoped.put(&key, &value).if_unchanged(seen).await? {
                    Conditional::Applied(_) => Ok(Done::Put(key)),
                    Conditional::Rejected(Some(now)) if *now.value() == value => {
                        Ok(Done::Unchanged)
                    }
                    Conditional::Rejected(_) => Err(conflict(&key)),
                }
            }
            Step::Prune(key, seen) => match self.scoped.delete(&key).if_revision(seen).await? {
                Conditional::Applied(_) => Ok(Done::Pruned(key)),
                Conditional::Rejected(None) => Ok(Done::Gone),
                Conditional::Rejected(Some(_)) => Err(conflict(&key)),
            },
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

fn conflict(key: &str) -> Error {
    let message = format!("someone else changed {key:?} during the reconcile");
    Error::new(ErrorKind::Conflict, message)
}

fn abridge(key: &str) -> String {
    key.chars().take(crate::limits::MAX_KEY_BYTES).collect()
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
