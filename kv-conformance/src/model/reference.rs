//! The contract, written out once more as one ordered map.

use super::player::EventLog;
use super::request::{Answer, BRIEF, Change, Expiry, Only, Part, Plan, Request};
use crate::failure::{Verdict, ensure, ensure_eq, fail};
use kv_core::{
    Entry, ErrorKind, Event, EventKind, Item, OldValue, Revision, Scope, ScopeKind, Timestamp,
    Value,
};
use std::collections::{BTreeMap, VecDeque};

type Address = (Scope, String);

/// Says what each request should answer.
///
/// The contract leaves revisions and times to the backend. So each write takes them from the next
/// event of its key, after checking all else about that event.
pub(super) struct Reference {
    entries: BTreeMap<Address, Entry>,
    unexplained: BTreeMap<Address, VecDeque<Event>>,
    /// Each scope's highest revision so far, and as it stood when this request began.
    newest: BTreeMap<Scope, Revision>,
    floors: BTreeMap<Scope, Revision>,
    /// The events of this request's writes.
    written: Vec<Event>,
    refuses_several_keys: bool,
}

impl Reference {
    pub(super) fn new(log: EventLog, refuses_several_keys: bool) -> Verdict<Self> {
        for (a, b) in log.values().flat_map(|it| it.iter().zip(it.iter().skip(1))) {
            let replaces_overdue = (a.kind(), b.kind()) == (EventKind::Expired, EventKind::Added)
                && (a.key(), a.revision()) == (b.key(), b.revision());
            let ordered = a.revision() < b.revision() || replaces_overdue;
            ensure!(ordered, "{b:?} came after {a:?}");
        }
        let mut unexplained = BTreeMap::<_, VecDeque<_>>::new();
        for event in log.into_values().flatten() {
            let address = at(event.scope(), event.key());
            unexplained.entry(address).or_default().push_back(event);
        }
        Ok(Self {
            entries: BTreeMap::new(),
            unexplained,
            newest: BTreeMap::new(),
            floors: BTreeMap::new(),
            written: Vec::new(),
            refuses_several_keys,
        })
    }

    pub(super) fn finish(self) -> Verdict {
        let extra = self.unexplained.into_values().flatten().next();
        ensure_eq!(extra, None, "an event that no request explains");
        Ok(())
    }

    pub(super) fn answer(&mut self, request: &Request) -> Verdict<Answer> {
        self.floors = self.newest.clone();
        self.written.clear();
        Ok(match request {
            Request::Get(scope, key) => Answer::Found(self.get(scope, key)),
            Request::Put(scope, key, value, expiry, only) => match (only, self.get(scope, key)) {
                (Only::IfAbsent, Some(entry)) => Answer::Rejected(Some(entry)),
                (Only::IfRevision(wanted), entry) if is_stale(*wanted, &entry) => {
                    Answer::Rejected(entry)
                }
                _ => Answer::Written(self.store(scope, key, value.clone(), *expiry)?),
            },
            Request::Increment(scope, key, amount, expiry) => {
                match sum(self.get(scope, key), *amount) {
                    Ok(count) => {
                        let text = count.to_string().into();
                        Answer::Counted(count, self.store(scope, key, text, *expiry)?)
                    }
                    Err(kind) => Answer::Refused(kind),
                }
            }
            Request::Touch(scope, key, _, Some(wanted))
            | Request::Delete(scope, key, Some(wanted))
                if is_stale(*wanted, &self.get(scope, key)) =>
            {
                Answer::Rejected(self.get(scope, key))
            }
            Request::Touch(scope, key, expiry, _) => match self.get(scope, key) {
                Some(it) => Answer::Written(self.store(scope, key, it.into_value(), *expiry)?),
                None => Answer::Existed(false),
            },
            Request::Delete(scope, key, wanted) => match (self.delete(scope, key)?, wanted) {
                (Some(revision), Some(_)) => Answer::Written(revision),
                (deleted, _) => Answer::Existed(deleted.is_some()),
            },
            Request::List(scope, prefix) => Answer::Listed(self.list(prefix, |it| it == scope)),
            Request::Page(scope, paging) => {
                let mut items = self.list(&paging.prefix, |it| it == scope);
                if paging.reverse {
                    items.reverse();
                }
                items.retain(|item| {
                    let follows =
                        |after: &str| item.key() != after && (item.key() < after) == paging.reverse;
                    paging.after.as_deref().is_none_or(follows)
                });
                items.truncate(paging.limit);
                Answer::Listed(items)
            }
            Request::Transact(_, parts) if parts.len() > 1 && self.refuses_several_keys => {
                Answer::Refused(ErrorKind::Unsupported)
            }
            Request::Transact(scope, parts) => self.transact(scope, parts)?,
            Request::ListAllKeys(prefix) => {
                let items = self.list(prefix, |it| it.kind() != ScopeKind::Namespace);
                Answer::ListedKeys(items.into_iter().map(Into::into).collect())
            }
            Request::Clear(scope, prefix) => {
                let items = self.list(prefix, |it| it == scope);
                for item in &items {
                    self.delete(scope, item.key())?;
                }
                Answer::Cleared(items.len() as u64)
            }
            Request::Reconcile(scope, plan) => self.reconcile(scope, plan)?,
            Request::Maintain => Answer::Maintained,
        })
    }

    fn get(&self, scope: &Scope, key: &str) -> Option<Entry> {
        self.entries.get(&at(scope, key)).cloned()
    }

    fn list(&self, prefix: &str, covers: impl Fn(&Scope) -> bool) -> Vec<Item> {
        let entries = self.entries.iter();
        entries
            .filter(|((scope, key), _)| covers(scope) && key.starts_with(prefix))
            .map(|((scope, key), entry)| Item::new(scope.clone(), key, entry.clone()))
            .collect()
    }

    fn transact(&mut self, scope: &Scope, parts: &[Part]) -> Verdict<Answer> {
        let found = |part: &Part| (part.key.clone(), self.get(scope, &part.key));
        let fails = |part: &&Part| match part.only {
            Only::Always => false,
            Only::IfAbsent => found(part).1.is_some(),
            Only::IfRevision(wanted) => is_stale(wanted, &found(part).1),
        };
        let failed = BTreeMap::from_iter(parts.iter().filter(fails).map(found));
        if !failed.is_empty() {
            return Ok(Answer::Failed(failed.into_iter().collect()));
        }
        let changes = parts
            .iter()
            .filter_map(|it| Some((it.key.as_str(), it.change.as_ref()?)));
        let counts = changes.clone().map(|(key, (change, _))| match change {
            Change::Increment(amount) => sum(self.get(scope, key), *amount).map(Some),
            _ => Ok(None),
        });
        let counts = match counts.collect::<Result<Vec<_>, _>>() {
            Ok(counts) => counts,
            Err(kind) => return Ok(Answer::Refused(kind)),
        };

        let reads = parts.iter().filter(|it| it.reads).map(found).collect();
        let mut writes = Vec::new();
        for ((key, (change, expiry)), count) in changes.zip(counts) {
            self.floors = self.newest.clone();
            let value = match change {
                Change::Put(value) => Some(value.clone()),
                Change::Increment(_) => count.map(|count| count.to_string().into()),
                Change::Touch => self.get(scope, key).map(Entry::into_value),
                Change::Delete => None,
            };
            let revision = match value {
                Some(value) => Some(self.store(scope, key, value, *expiry)?),
                None => self.delete(scope, key)?,
            };
            writes.push((revision, count));
        }
        let ends = Vec::from_iter(self.written.iter().map(Event::ends_commit));
        let wanted = Vec::from_iter((1..=ends.len()).map(|nth| nth == ends.len()));
        ensure_eq!(ends, wanted, "which events end the commit");
        Ok(Answer::Transacted { reads, writes })
    }

    fn reconcile(&mut self, scope: &Scope, plan: &Plan) -> Verdict<Answer> {
        let full = |(key, value): &(String, Value)| (plan.prefix.clone() + key, value.clone());
        let wanted: BTreeMap<_, _> = plan.entries.iter().map(full).collect();
        let closed = plan.prefix.ends_with('.') || plan.prefix.ends_with('/');
        let may_prune = closed && (plan.allow_empty || !wanted.is_empty());
        if wanted.len() < plan.entries.len() || (plan.prune && !may_prune) {
            return Ok(Answer::Refused(ErrorKind::InvalidInput));
        }

        let mut put = Vec::new();
        for (key, value) in &wanted {
            if self.get(scope, key).is_none_or(|it| it.value() != value) {
                put.push(key.clone());
                if !plan.dry_run {
                    self.store(scope, key, value.clone(), Expiry::None)?;
                }
            }
        }
        self.floors = self.newest.clone();
        let mut deleted = Vec::new();
        for item in self.list(&plan.prefix, |it| it == scope) {
            if plan.prune && !wanted.contains_key(item.key()) {
                deleted.push(item.key().to_owned());
                if !plan.dry_run {
                    self.delete(scope, item.key())?;
                }
            }
        }
        Ok(Answer::Reconciled {
            unchanged: wanted.len() - put.len(),
            put,
            deleted,
        })
    }

    fn store(&mut self, scope: &Scope, key: &str, value: Value, ttl: Expiry) -> Verdict<Revision> {
        let old = self.entries.remove(&at(scope, key));
        let kind = old
            .as_ref()
            .map_or(EventKind::Added, |_| EventKind::Updated);
        let event = self.explain(scope, key, kind, old.as_ref(), Some(&value))?;
        let (revision, time) = (event.revision(), event.time());

        let deadline = match (ttl, &old) {
            (Expiry::Keep | Expiry::AfterIfNew(_), Some(old)) => old.expires_at(),
            (Expiry::None | Expiry::Keep, _) => None,
            (Expiry::After(ttl) | Expiry::AfterIfNew(ttl), _) => Some(time.saturating_add(ttl)),
            (Expiry::At(micros), _) => Some(Timestamp::from_micros(micros)),
        };
        ensure_eq!(event.expires_at(), deadline, "the deadline in {event:?}");
        let entry = Entry::new(value, revision, time, deadline);

        if deadline.is_some_and(|deadline| deadline <= time.saturating_add(BRIEF)) {
            let expired = self.explain(scope, key, EventKind::Expired, Some(&entry), None)?;
            ensure_eq!(expired.expires_at(), deadline, "the deadline that passed");
            ensure!(Some(expired.time()) >= deadline, "{expired:?} is early");
        } else {
            self.entries.insert(at(scope, key), entry);
        }
        Ok(revision)
    }

    fn delete(&mut self, scope: &Scope, key: &str) -> Verdict<Option<Revision>> {
        let Some(old) = self.entries.remove(&at(scope, key)) else {
            return Ok(None);
        };
        let event = self.explain(scope, key, EventKind::Deleted, Some(&old), None)?;
        ensure_eq!(event.expires_at(), None, "the deadline in {event:?}");
        Ok(Some(event.revision()))
    }

    /// Takes the key's next event, which must tell of this change.
    fn explain(
        &mut self,
        scope: &Scope,
        key: &str,
        kind: EventKind,
        old: Option<&Entry>,
        new: Option<&Value>,
    ) -> Verdict<Event> {
        let events = self.unexplained.get_mut(&at(scope, key));
        let Some(event) = events.and_then(VecDeque::pop_front) else {
            fail!("the {kind} event of {key:?} is missing");
        };
        let old = OldValue::from(old.map(|entry| entry.value().clone()));
        let got = (event.kind(), event.old_value(), event.value());
        ensure_eq!(got, (kind, &old, new), "the next event of {key:?}");

        // A sweep may come at any later point, so it has no place among the requests.
        if kind != EventKind::Expired {
            let (revision, floor) = (event.revision(), self.floors.get(scope));
            ensure!(Some(&revision) > floor, "{event:?} is not above {floor:?}");
            let newest = self.newest.entry(scope.clone()).or_insert(revision);
            *newest = revision.max(*newest);
            self.written.push(event.clone());
        }
        Ok(event)
    }
}

fn at(scope: &Scope, key: &str) -> Address {
    (scope.clone(), key.to_owned())
}

fn is_stale(wanted: Revision, entry: &Option<Entry>) -> bool {
    entry.as_ref().map(Entry::revision) != Some(wanted)
}

fn sum(entry: Option<Entry>, amount: i64) -> Result<i64, ErrorKind> {
    let value = entry.map_or(Value::from("0"), Entry::into_value);
    let count = value.to_str().ok().and_then(|it| it.parse::<i64>().ok());
    let count = count.filter(|count| value == count.to_string());
    let count = count.ok_or(ErrorKind::NotAnInteger)?;
    i64::try_from(i128::from(count) + i128::from(amount)).map_err(|_| ErrorKind::Overflow)
}
