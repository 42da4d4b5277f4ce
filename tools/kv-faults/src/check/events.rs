//! Checks each watch by itself, against the writes, and against the other watches.

use std::collections::{BTreeMap, HashMap, HashSet};

use kv_core::{EventKind, Revision, Scope};

use super::{Rule, Violation};
use crate::history::{Address, Ending, History, Observed, Operation, Request, Response, Watched};

/// An event's place in its scope. An `Expired` may share a revision with the `Added` after it.
type Place = (Revision, bool);

fn place(event: &Observed) -> Place {
    (event.revision, event.kind != EventKind::Expired)
}

pub(super) fn check(history: &History) -> Vec<Violation> {
    let writes = Writes::of(history);
    let mut found = Vec::new();
    for watch in &history.watches {
        // After a loss, a watch may have followed writes that were then lost. It must not go
        // on as if nothing had happened, so one that caught up is held to more.
        let unexplained = match watch.ending {
            Ending::CaughtUp => Rule::AtMostOnce,
            Ending::Lagged(_) | Ending::Abandoned => Rule::Durable,
        };
        let missed = writes.missed_by(watch).next();
        let lagged = match &watch.ending {
            Ending::Lagged(cause) if !history.short_history => Some(cause),
            _ => None,
        };
        let findings = [
            (Rule::Events, first_break(watch)),
            (unexplained, writes.first_unexplained(watch)),
            (Rule::Durable, missed.map(|it| format!("missed {it}"))),
            (Rule::Durable, writes.first_missed_delete(watch)),
            (Rule::Durable, lagged.map(|it| format!("gave up: {it}"))),
        ];
        found.extend(findings.into_iter().filter_map(|(rule, evidence)| {
            Some(rule.broken(format!("the watch of {} {}", watch.client, evidence?)))
        }));
    }

    let all: Vec<_> = history.watches.iter().collect();
    let mut caught_up = all.clone();
    caught_up.retain(|watch| watch.ending == Ending::CaughtUp);
    found.extend(
        (disagreement(&caught_up).map(|evidence| Rule::Events.broken(evidence)))
            .or_else(|| disagreement(&all).map(|evidence| Rule::Durable.broken(evidence))),
    );
    found
}

/// How many acknowledged writes the earliest watch that caught up did not get.
pub(super) fn lost_writes(history: &History) -> usize {
    let watches = history.watches.iter();
    let caught_up = watches.filter(|watch| watch.ending == Ending::CaughtUp);
    let earliest = caught_up.min_by_key(|watch| watch.since);
    earliest.map_or(0, |watch| Writes::of(history).missed_by(watch).count())
}

/// The first event that is out of order, or does not follow from its key's previous one.
fn first_break(watch: &Watched) -> Option<String> {
    let mut in_scope = HashMap::new();
    let mut on_key = HashMap::new();
    for event in &watch.events {
        let before = in_scope.insert(&event.address.scope, event);
        if let Some(before) = before.filter(|before| place(before) >= place(event)) {
            return Some(format!("got {event:?} out of order, after {before:?}"));
        }
        let well_formed = match (event.kind, &event.old_value, &event.value) {
            (EventKind::Added, None, Some(_))
            | (EventKind::Updated, Some(_), Some(_))
            | (EventKind::Deleted, Some(_), None) => true,
            (EventKind::Expired, Some(_), None) => {
                event.deadline.is_some_and(|it| it <= event.time)
            }
            _ => false,
        };
        if !well_formed {
            return Some(format!("got the impossible {event:?}"));
        }
        if let Some(before) = on_key.insert(&event.address, event)
            && (before.value != event.old_value
                || (event.kind == EventKind::Expired && before.deadline != event.deadline))
        {
            return Some(format!("got {event:?}, which cannot follow {before:?}"));
        }
    }
    None
}

/// Looks for a watch that is not an unbroken stretch of what all of them saw together.
fn disagreement(watches: &[&Watched]) -> Option<String> {
    let mut logs: HashMap<&Scope, BTreeMap<Place, &Observed>> = HashMap::new();
    for event in watches.iter().flat_map(|watch| &watch.events) {
        let log = logs.entry(&event.address.scope).or_default();
        log.entry(place(event)).or_insert(event);
    }
    for watch in watches {
        let mut rests = HashMap::new();
        for event in &watch.events {
            let scope = &event.address.scope;
            let rest = (rests.entry(scope)).or_insert_with(|| logs[scope].range(place(event)..));
            let expected = rest.next().map(|(_, &expected)| expected);
            if expected != Some(event) {
                return Some(format!(
                    "the watch of {} got {event:?} where another got {expected:?}",
                    watch.client
                ));
            }
        }
    }
    None
}

/// What an event shows of the request that caused it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cause<'a> {
    Put(&'a str),
    Delete,
    Touch,
    Increment,
}

impl<'a> Cause<'a> {
    fn of_request(request: &'a Request) -> Option<Self> {
        Some(match request {
            Request::Get => return None,
            Request::Put(value, ..) => Self::Put(value),
            Request::Delete(_) => Self::Delete,
            Request::Touch(..) => Self::Touch,
            Request::Increment(_) => Self::Increment,
        })
    }

    fn of_event(event: &'a Observed) -> Self {
        let count = |value: Option<&str>| value.map_or(Some(0), |text| text.parse::<i64>().ok());
        let old = event.old_value.as_deref();
        match event.value.as_deref() {
            None => Self::Delete,
            new if new == old => Self::Touch,
            new if count(old).is_some_and(|old| Some(old + 1) == count(new)) => Self::Increment,
            Some(value) => Self::Put(value),
        }
    }
}

/// The writes that may each cause one event.
struct Writes<'a> {
    all: &'a [Operation],
    by_revision: HashMap<(&'a Scope, Revision), &'a Operation>,
    /// How many there are of those whose revision is not known.
    others: HashMap<(&'a Address, Cause<'a>), usize>,
}

impl<'a> Writes<'a> {
    fn of(history: &'a History) -> Self {
        let mut by_revision = HashMap::new();
        let mut others = HashMap::new();
        for write in history.operations.iter().filter(|it| it.may_have_written()) {
            if let Some(revision) = write.response.revision() {
                by_revision.insert((&write.address.scope, revision), write);
            } else if let Some(cause) = Cause::of_request(&write.request) {
                *others.entry((&write.address, cause)).or_default() += 1;
            }
        }
        Self {
            all: &history.operations,
            by_revision,
            others,
        }
    }

    fn first_unexplained(&self, watch: &'a Watched) -> Option<String> {
        let mut others = self.others.clone();
        let mut explain = |event: &'a Observed| {
            let (address, cause) = (&event.address, Cause::of_event(event));
            match self.by_revision.get(&(&address.scope, event.revision)) {
                Some(write) => {
                    let same_count = match write.response {
                        Response::Counted(count, _) => event.value == Some(count.to_string()),
                        _ => true,
                    };
                    let same_cause = Cause::of_request(&write.request) == Some(cause);
                    (same_count && same_cause && write.address == *address).then_some(())
                }
                None => {
                    let left = others.get_mut(&(address, cause))?;
                    *left = left.checked_sub(1)?;
                    Some(())
                }
            }
        };
        let event = (watch.events.iter())
            .find(|event| event.kind != EventKind::Expired && explain(event).is_none())?;
        Some(format!("got {event:?}, which no write accounts for"))
    }

    /// The acknowledged writes, made after the watch began, that it went past without an event.
    fn missed_by(&self, watch: &'a Watched) -> impl Iterator<Item = &'a Operation> {
        let mut reached = HashMap::new();
        let mut got = HashSet::new();
        for event in &watch.events {
            reached.insert(&event.address.scope, place(event));
            got.insert((&event.address.scope, place(event)));
        }
        self.all.iter().filter(move |write| {
            write.response.revision().is_some_and(|revision| {
                let (scope, place) = (&write.address.scope, (revision, true));
                write.called > watch.since
                    && reached.get(scope).is_some_and(|&last| place <= last)
                    && !got.contains(&(scope, place))
            })
        })
    }

    /// A plain delete tells no revision, so its events are counted instead. One is due if it
    /// returned before a write was called that the watch has seen.
    fn first_missed_delete(&self, watch: &'a Watched) -> Option<String> {
        let mut seen_until = HashMap::new();
        let mut deletes: HashMap<_, i64> = HashMap::new();
        for event in &watch.events {
            let scope = &event.address.scope;
            match self.by_revision.get(&(scope, event.revision)) {
                Some(write) => drop(seen_until.insert(scope, write.called)),
                None if event.kind == EventKind::Deleted => {
                    *deletes.entry(&event.address).or_default() += 1;
                }
                None => {}
            }
        }
        let mut due = self.all.iter().filter(|write| {
            write.response == Response::Deleted
                && write.called > watch.since
                && (seen_until.get(&write.address.scope)).is_some_and(|&at| write.returned < at)
        });
        let missed = due.find(|delete| {
            let left = deletes.entry(&delete.address).or_default();
            *left -= 1;
            *left < 0
        })?;
        Some(format!("got too few deletions by the time of {missed}"))
    }
}
