//! One key as the contract describes it, written without kv-core's own logic.

use std::time::Duration;

use kv_core::Revision;

use crate::history::{Condition, Lifetime, Operation, Request, Response, Seen, Strike};
use crate::nemesis::CLOCK_STEP;
use crate::{Fault, Moment};

/// Allows for deadlines in whole milliseconds, and for a store that reads a coarse clock.
const CLOCK_GRAIN: Duration = Duration::from_millis(10);

/// One thing that the key may be, given the operations so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Key {
    stored: Option<Stored>,
    /// The highest revision that the key is known to have had.
    floor: Option<Revision>,
    /// An expiry has been assumed, so it must be this late by now.
    not_before: Moment,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Stored {
    value: String,
    /// Unknown after a write that got no answer, until someone sees it.
    revision: Option<Revision>,
    expiry: Option<Expiry>,
}

/// The deadline lies between these, since the write lies between its call and its return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Expiry {
    earliest: Moment,
    latest: Moment,
}

/// By how much steps of the store's clock, which decides expiry, can move a write's deadline.
#[derive(Clone, Copy, Debug)]
pub(super) struct Skew {
    sooner: Duration,
    later: Duration,
}

impl Skew {
    pub(super) fn of(write: &Operation, strikes: &[Strike]) -> Self {
        // Every TTL is far shorter than a step.
        let total = |fault| {
            let steps = strikes.iter().filter(|it| {
                it.fault == fault
                    && write.called <= it.healed
                    && it.began <= write.returned + 2 * CLOCK_STEP
            });
            CLOCK_STEP * steps.count() as u32
        };
        Self {
            sooner: total(Fault::ClockForward),
            later: total(Fault::ClockBack),
        }
    }
}

/// What the key may be after `operation`; nothing if its response is impossible.
///
/// An operation with an unknown outcome is taken to have had an effect.
pub(super) fn after(keys: &[Key], operation: &Operation, skew: Skew) -> Vec<Key> {
    let mut next: Vec<_> = (keys.iter())
        .flat_map(|key| key.as_met_by(operation))
        .filter_map(|key| key.apply(operation, skew))
        .collect();
    next.sort();
    next.dedup_by(|later, earlier| later.stored == earlier.stored && later.floor == earlier.floor);
    next
}

impl Key {
    /// The key as it is and the key expired, as far as the time of `operation` allows each.
    fn as_met_by(&self, operation: &Operation) -> impl Iterator<Item = Self> {
        let expiry = self.stored.as_ref().and_then(|stored| stored.expiry);
        let kept = expiry
            .is_none_or(|expiry| operation.called <= expiry.latest + CLOCK_GRAIN)
            .then(|| self.clone());
        let expired = expiry.map(|expiry| Self {
            stored: None,
            floor: self.floor,
            not_before: self.not_before.max(expiry.earliest),
        });
        (kept.into_iter().chain(expired))
            .filter(|key| key.not_before <= operation.returned + CLOCK_GRAIN)
            .map(|mut key| {
                if key.not_before <= operation.called {
                    key.not_before = Moment::default();
                }
                key
            })
    }

    fn apply(self, operation: &Operation, skew: Skew) -> Option<Self> {
        let condition = operation.request.condition();
        match (&operation.request, &operation.response) {
            (Request::Get, Response::Found(seen)) => self.show(Some(seen)),
            (Request::Get | Request::Delete(None) | Request::Touch(None, _), Response::Absent) => {
                self.show(None)
            }
            (_, Response::Rejected(seen)) => {
                let fails = match condition {
                    Condition::Always => false,
                    Condition::Absent => seen.is_some(),
                    Condition::At(wanted) => seen.as_ref().is_none_or(|it| it.revision != wanted),
                };
                self.show(seen.as_ref()).filter(|_| fails)
            }
            _ if operation.may_have_written() => match condition {
                Condition::Always => self,
                Condition::Absent => self.show(None)?,
                Condition::At(wanted) => self.at(wanted)?,
            }
            .write(operation, skew),
            _ => None,
        }
    }

    /// The key, if it can look like this.
    fn show(self, seen: Option<&Seen>) -> Option<Self> {
        match (&self.stored, seen) {
            (None, None) => Some(self),
            (Some(stored), Some(seen))
                if stored.value == seen.value && stored.expiry.is_some() == seen.expires =>
            {
                self.at(seen.revision)
            }
            _ => None,
        }
    }

    /// The key, if it can be at this revision.
    fn at(mut self, revision: Revision) -> Option<Self> {
        let stored = self.stored.as_mut()?;
        if stored.revision.is_none() && Some(revision) > self.floor {
            stored.revision = Some(revision);
            self.floor = Some(revision);
        }
        (stored.revision == Some(revision)).then_some(self)
    }

    fn write(self, operation: &Operation, skew: Skew) -> Option<Self> {
        let old = self.stored.as_ref();
        let content = match &operation.request {
            Request::Get => return None,
            Request::Delete(_) => old.map(|_| None)?,
            Request::Put(value, _, lifetime) => Some((value.clone(), lifetime)),
            Request::Touch(_, lifetime) => Some((old?.value.clone(), lifetime)),
            Request::Increment(lifetime) => {
                let count: i64 = old.map_or(Some(0), |old| old.value.parse().ok())? + 1;
                if matches!(operation.response, Response::Counted(told, _) if told != count) {
                    return None;
                }
                Some((count.to_string(), lifetime))
            }
        };
        let revision = operation.response.revision();
        if revision.is_some() && revision <= self.floor {
            return None;
        }
        let stored = content.map(|(value, lifetime)| Stored {
            value,
            revision,
            expiry: match (*lifetime, old) {
                (Lifetime::Forever, _) | (Lifetime::Keep, None) => None,
                (Lifetime::Keep | Lifetime::IfNew(_), Some(old)) => old.expiry,
                (Lifetime::For(ttl), _) | (Lifetime::IfNew(ttl), None) => Some(Expiry {
                    earliest: operation.called + ttl.saturating_sub(skew.sooner),
                    latest: operation.returned + ttl + skew.later,
                }),
            },
        });
        Some(Self {
            stored,
            floor: self.floor.max(revision),
            not_before: self.not_before,
        })
    }
}
