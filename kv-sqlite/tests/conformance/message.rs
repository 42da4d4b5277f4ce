//! The backend's requests and answers, as they cross the pipe.

use crate::wire::{Bytes, carry};
use kv_core::backend::{Action, Change, Condition, Detail, Outcome, Scan, TtlRule, Write};
use kv_core::{
    Bucket, Cursor, Entry, Error, ErrorKind, Event, EventKind, Filter, HistoryLimits, Info, Item,
    Maintenance, Options, Reclaimed, Revision, Scope, ScopeKind, ScopeSet, StoreId, Timestamp, Ttl,
    Update, Value,
};
use std::time::Duration;

/// What a request asks for. It follows the request's number, and comes before its arguments.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    Get,
    Apply,
    Scan,
    Watch,
    Info,
    Maintain,
    Destroy,
    /// Asks for more of the scan or watch with this number.
    Next,
    /// Drops the request with this number, finished or not.
    Abandon,
}

/// Carries an enum without fields as its place in the list.
macro_rules! listed {
    ($type:ident: $($variant:ident),*) => {
        const _: () = {
            const ALL: &[$type] = &[$($type::$variant),*];
            carry!(
                $type as u64,
                |it| ALL.iter().position(|other| other == it).unwrap() as u64,
                |place| ALL[place as usize]
            );
        };
    };
}

listed!(Verb: Get, Apply, Scan, Watch, Info, Maintain, Destroy, Next, Abandon);
listed!(Detail: Keys, Values);
listed!(Maintenance: Routine, Upgrade);
listed!(EventKind: Added, Updated, Deleted, Expired);
listed!(ScopeKind: Execution, Workflow, Instance, Cluster, Namespace);
listed!(ErrorKind: InvalidInput, NotAnInteger, Overflow, Unavailable, OutcomeUnknown, Lagged,
    PermissionDenied, ReadOnly, Full, Unsupported, Corrupt, Other);

carry!(i64 as u64, |it| *it as u64, |it| it as i64);
carry!(
    Duration as u64,
    |it| it.as_nanos() as u64,
    Duration::from_nanos
);
carry!(Ttl as u64, |it| it.as_millis(), |it| Ttl::new(
    Duration::from_millis(it)
)
.unwrap());
carry!(
    Timestamp as u64,
    |it| it.as_micros(),
    Timestamp::from_micros
);
carry!(Revision as u64, |it| it.get(), Revision::new);
carry!(StoreId as u64, |it| it.get(), StoreId::new);
carry!(Value as Bytes, |it| Bytes(it.to_vec()), |it| it.0.into());
carry!(Cursor as String, Cursor::to_string, |it| it
    .parse()
    .unwrap());
carry!(Bucket as String, Bucket::to_string, |it| it
    .parse()
    .unwrap());
carry!(
    Scope as Bytes,
    |it| Bytes([it.encoded(), b"key"].concat()),
    |it| { Scope::split_address(&it.0).unwrap().0 }
);

carry!(
    Error as (ErrorKind, String),
    |it| (it.kind(), it.to_string()),
    |(kind, message)| Error::new(kind, message)
);

carry!(
    HistoryLimits as (u64, u64),
    |it| (it.events(), it.bytes()),
    |(events, bytes)| HistoryLimits::new(events, bytes)
);

carry!(
    Options as (Bucket, Duration, Option<HistoryLimits>),
    |it| (it.get_bucket().clone(), it.get_timeout(), it.get_history()),
    |(bucket, timeout, history)| {
        let options = Options::new().bucket(bucket).timeout(timeout);
        history.into_iter().fold(options, Options::history)
    }
);

carry!(
    Entry as (Value, Revision, Timestamp, Option<Timestamp>),
    |it| (
        it.value().clone(),
        it.revision(),
        it.written_at(),
        it.expires_at()
    ),
    |(value, revision, time, deadline)| Entry::new(value, revision, time, deadline)
);

carry!(
    Item as (Scope, String, Entry),
    |it| it.clone().into_parts(),
    |(scope, key, entry)| Item::new(scope, key, entry)
);

carry!(
    Condition as Option<Option<Revision>>,
    |it| match it {
        Condition::Always => None,
        Condition::Absent | Condition::AtMost(_) => Some(None),
        Condition::Revision(revision) => Some(Some(*revision)),
    },
    |it| it.map_or(Condition::Always, |it| it
        .map_or(Condition::Absent, Condition::Revision))
);

carry!(
    Action<'static> as (Option<Bytes>, Option<i64>, bool),
    |it| match it {
        Action::Put(value) => (Some(Bytes(value.to_vec())), None, false),
        Action::Add(amount) => (None, Some(*amount), false),
        Action::Delete => (None, None, true),
        Action::Touch | Action::None => (None, None, false),
    },
    |it| match it {
        (Some(value), ..) => Action::Put(value.0.into()),
        (_, Some(amount), _) => Action::Add(amount),
        (.., true) => Action::Delete,
        (.., false) => Action::Touch,
    }
);

carry!(
    TtlRule as (Option<Timestamp>, Option<Ttl>, bool),
    |it| match *it {
        TtlRule::At(deadline) => (Some(deadline), None, false),
        TtlRule::After(ttl) => (None, Some(ttl), false),
        TtlRule::AfterIfNew(ttl) => (None, Some(ttl), true),
        TtlRule::None => (None, None, false),
        TtlRule::Keep => (None, None, true),
    },
    |it| match it {
        (Some(deadline), ..) => TtlRule::At(deadline),
        (_, Some(ttl), false) => TtlRule::After(ttl),
        (_, Some(ttl), true) => TtlRule::AfterIfNew(ttl),
        (.., false) => TtlRule::None,
        (.., true) => TtlRule::Keep,
    }
);

carry!(
    Write<'static> as (Condition, Action<'static>, TtlRule),
    |it| (it.condition, it.action.clone(), it.ttl),
    |(condition, action, ttl)| {
        let mut write = Write::new(action, ttl);
        write.condition = condition;
        write
    }
);

carry!(
    Outcome as Result<Option<(Revision, Option<i64>)>, Option<Entry>>,
    |it| match it.clone() {
        Outcome::Applied(revision) => Ok(Some((revision, None))),
        Outcome::Counted(count, revision) => Ok(Some((revision, Some(count)))),
        Outcome::Absent | Outcome::Unchanged => Ok(None),
        Outcome::Rejected(current) => Err(current),
    },
    |it| match it {
        Ok(Some((revision, None))) => Outcome::Applied(revision),
        Ok(Some((revision, Some(count)))) => Outcome::Counted(count, revision),
        Ok(None) => Outcome::Absent,
        Err(current) => Outcome::Rejected(current),
    }
);

carry!(
    Scan as (ScopeKind, Option<Scope>, String, Detail),
    |it| (
        it.kind(),
        it.scope().cloned(),
        it.prefix().into(),
        it.detail()
    ),
    |(kind, scope, prefix, detail)| match scope {
        Some(scope) => Scan::of_scope(scope, prefix, detail),
        None => Scan::of_kind(kind, prefix, detail),
    }
);

carry!(
    ScopeSet as (Vec<ScopeKind>, Vec<Scope>),
    |it| (it.kinds().collect(), it.scopes().cloned().collect()),
    |(kinds, scopes)| kinds
        .into_iter()
        .fold(ScopeSet::from_iter(scopes), ScopeSet::with_kind)
);

carry!(
    Filter as (ScopeSet, String, bool, Vec<EventKind>),
    |it| {
        let kinds = EventKind::ALL
            .into_iter()
            .filter(|kind| it.matches_kind(*kind));
        let (prefix, is_exact) = (it.key_prefix().into(), it.exact_key().is_some());
        (it.scopes().clone(), prefix, is_exact, kinds.collect())
    },
    |(scopes, prefix, is_exact, kinds)| match is_exact {
        true => Filter::new(scopes).kinds(kinds).key(prefix),
        false => Filter::new(scopes).kinds(kinds).prefix(prefix),
    }
);

type Values = (Option<Value>, Option<Value>);
type Stamp = (Revision, Timestamp, Option<Timestamp>);

carry!(
    Event as ((Scope, String), Values, Stamp, Cursor),
    |it| (
        (it.scope().clone(), it.key().into()),
        (it.value().cloned(), it.old_value().known().cloned()),
        (it.revision(), it.time(), it.expires_at()),
        it.cursor().clone(),
    ),
    |((scope, key), (value, old), (revision, time, deadline), cursor)| {
        let change = match value.map(|value| Entry::new(value, revision, time, deadline)) {
            Some(entry) => Change::written(scope, key, entry, old.into()),
            None => Change::removed(scope, key, revision, time, old.into(), deadline),
        };
        Event::new(change, cursor)
    }
);

carry!(
    Update as Result<Event, Cursor>,
    |it| match it {
        Update::Event(event) => Ok(event.clone()),
        progress => Err(progress.cursor().clone()),
    },
    |it| it.map_or_else(Update::Progress, Update::Event)
);

// No rule reads the rest, which is for people.
carry!(
    Info as (String, Timestamp, Option<u64>, Option<HistoryLimits>),
    |it| (
        it.backend.clone(),
        it.now,
        it.format_version.map(u64::from),
        it.history
    ),
    |(backend, now, format_version, history)| {
        let mut info = Info::new(backend, now);
        info.format_version = format_version.map(|version| version as u32);
        info.history = history;
        info
    }
);

carry!(
    Reclaimed as (u64, u64, bool),
    |it| (it.expired, it.events, it.upgraded),
    |counts| {
        let mut reclaimed = Reclaimed::default();
        (reclaimed.expired, reclaimed.events, reclaimed.upgraded) = counts;
        reclaimed
    }
);
