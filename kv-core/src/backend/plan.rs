use super::{Change, Committed, Current, Effect, NewValue, Outcome, Transaction};
use crate::{Entry, EventKind, Result, Revision, Scope, Timestamp, Value};
use smallvec::SmallVec;

/// What a backend must do to commit a [`Transaction`]: make all the edits at once, and answer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Plan<'a> {
    /// The edits, in order. Those that remove overdue entries come first, whatever the answer.
    pub edits: SmallVec<[Edit<'a>; 1]>,
    /// The answer.
    pub answer: Committed,
}

/// One change to one key, and its event.
#[derive(Debug)]
#[non_exhaustive]
pub struct Edit<'a> {
    /// The index of the key's step.
    pub step: usize,
    /// The key.
    pub key: &'a str,
    /// The kind of the event.
    pub kind: EventKind,
    /// The revision of the event, and of the new entry.
    pub revision: Revision,
    /// The time of the event.
    pub time: Timestamp,
    /// What the key holds before.
    pub old: Option<&'a Entry>,
    /// What the key holds after.
    pub new: Option<Entry>,
    /// Whether the next event belongs to the same commit. A log keeps this with the event, for
    /// [`LogPage::continue_commit`](super::LogPage::continue_commit).
    pub continues: bool,
}

impl<'a> Edit<'a> {
    /// The removal of an overdue entry, as a sweep makes it.
    pub fn expiry(key: &'a str, old: &'a Entry, revision: Revision, time: Timestamp) -> Self {
        Self {
            step: 0,
            key,
            kind: EventKind::Expired,
            revision,
            time,
            old: Some(old),
            new: None,
            continues: false,
        }
    }

    /// The event.
    pub fn to_change(&self, scope: &Scope) -> Change {
        let old = self.old.map(|entry| entry.value().clone()).into();
        if let Some(new) = &self.new {
            return Change::written(scope.clone(), self.key, new.clone(), old);
        }
        let expired = self.old.filter(|_| self.kind == EventKind::Expired);
        let passed = expired.and_then(Entry::expires_at);
        Change::removed(
            scope.clone(),
            self.key,
            self.revision,
            self.time,
            old,
            passed,
        )
    }
}

impl Transaction<'_> {
    /// Decides what this transaction does at `now`. `stored` has the entry of each step's key,
    /// overdue or not, and `next_revision` is called once for each edit.
    ///
    /// A failed check takes precedence over an error. After an error nothing may change, but
    /// for the removal of overdue entries, which is always allowed.
    #[inline]
    pub fn plan<'a>(
        &'a self,
        stored: &'a [Option<Entry>],
        now: Timestamp,
        mut next_revision: impl FnMut() -> Revision,
    ) -> Result<Plan<'a>> {
        let live = |entry: &'a Option<Entry>| entry.as_ref().filter(|it| !it.is_expired_at(now));
        let steps = || self.steps().iter().zip(stored).enumerate();

        let mut effects = SmallVec::<[Effect<'a>; 1]>::new();
        let mut failure = None;
        for (_, (step, entry)) in steps() {
            let effect = step.write.effect(live(entry).map(Current::from), now);
            effects.push(effect.unwrap_or_else(|error| {
                failure.get_or_insert(self.blame(&step.key, error));
                Effect::Unchanged
            }));
        }
        let is_rejected = effects.iter().any(|it| matches!(it, Effect::Reject));
        if let Some(error) = failure.filter(|_| !is_rejected) {
            return Err(error);
        }

        // It is filled in place: moving its parts into it costs as much as deciding.
        let mut plan = Plan {
            edits: SmallVec::new(),
            answer: Committed::default(),
        };
        let Plan { edits, answer } = &mut plan;
        for (index, (step, entry)) in steps() {
            if let Some(overdue) = entry.as_ref().filter(|it| it.is_expired_at(now)) {
                let mut edit = Edit::expiry(&step.key, overdue, next_revision(), now);
                edit.step = index;
                edits.push(edit);
            }
            if step.reads && !is_rejected {
                answer.reads.push(live(entry).cloned());
            }
        }

        let expiries = edits.len();
        for ((index, (step, entry)), effect) in steps().zip(&effects) {
            let old = live(entry);
            let mut edit = |kind, new: Option<(NewValue<'_>, _)>| {
                let revision = next_revision();
                if let Some(previous) = edits[expiries..].last_mut() {
                    previous.continues = true;
                }
                edits.push(Edit {
                    step: index,
                    key: &step.key,
                    kind,
                    revision,
                    time: now,
                    old,
                    new: new.map(|(value, at)| Entry::new(own(value, old), revision, now, at)),
                    continues: false,
                });
                revision
            };
            answer.outcomes.push(match *effect {
                Effect::Reject => Outcome::Rejected(old.cloned()),
                _ if is_rejected => Outcome::Unchanged,
                Effect::Unchanged => Outcome::Unchanged,
                Effect::Nothing => Outcome::Absent,
                Effect::Remove => Outcome::Applied(edit(EventKind::Deleted, None)),
                Effect::Store { value, expires_at } => {
                    let kind = old.map_or(EventKind::Added, |_| EventKind::Updated);
                    value.outcome(edit(kind, Some((value, expires_at))))
                }
            });
        }
        Ok(plan)
    }

    /// Names the key in an error, unless the transaction has no other.
    #[cold]
    pub fn blame(&self, key: &str, error: crate::Error) -> crate::Error {
        match self.steps() {
            [_] => error,
            _ => error.context(format_args!("key {}", crate::quote(key))),
        }
    }
}

/// A touch shares the old value, which may be large.
#[inline]
fn own(value: NewValue<'_>, old: Option<&Entry>) -> Value {
    match (value, old.map(Entry::value)) {
        (NewValue::Bytes(bytes), Some(old)) if std::ptr::eq(bytes, old.as_bytes()) => old.clone(),
        _ => value.with_bytes(|bytes| bytes.into()),
    }
}
