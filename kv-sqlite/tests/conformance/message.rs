//! The backend's requests and answers, as they cross the pipe.

use crate::wire::{Bytes, carry};
use kv_core::backend::{
    Action, Change, Committed, Condition, Detail, Direction, Outcome, Scan, Step, Transaction,
    TtlRule, Write,
};
use kv_core::{
    Access, Bucket, Cursor, Entry, Error, ErrorKind, Event, EventKind, Filter, HistoryLimits, Info,
    Item, Maintenance, Options, Reclaimed, Revision, Scope, ScopeKind, ScopeSet, StoreId,
    Timestamp, Ttl, Update, Value,
};
use std::time::Duration;

/// What a request asks for. It follows the request's number, and comes before its arguments.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    Get,
    Commit,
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

listed!(Verb: Get, Commit, Scan, Watch, Info, Maintain, Destroy, Next, Abandon);
listed!(Detail: Keys, Values);
listed!(Maintenance: Routine, Upgrade);
listed!(EventKind: Added, Updated, Deleted, Expired);
listed!(ScopeKind: Execution, Workflow, Instance, Cluster, Namespace);
listed!(ErrorKind: InvalidInput, NotAnInteger, Overflow, Unavailable, OutcomeUnknown, Lagged,
    PermissionDenied, ReadOnly, Full, Unsupported, Corrupt, NotFound, Superseded, Other);
listed!(Access: Create, Existing, ReadOnly);
listed!(Direction: Forward, Reverse);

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
    Options as (Bucket, Duration, Option<HistoryLimits>, Access),
    |it| (
        it.get_bucket().clone(),
        it.get_timeout(),
        it.get_history(),
        it.get_access()
    ),
    |(bucket, timeout, history, access)| {
        let options = Options::new()
            .bucket(bucket)
            .timeout(timeout)
            .access(access);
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
    Condition as Result<Option<Option<Revision>>, i64>,
    |it| match *it {
        Condition::Always => Ok(None),
        Condition::Absent => Ok(Some(None)),
        Condition::Revision(revision) => Ok(Some(Some(revision))),
        Condition::AtMost(most) => Err(most),
    },
    |it| match it {
        Ok(seen) => seen.map_or(Condition::Always, Condition::unchanged),
        Err(most) => Condition::AtMost(most),
    }
);

carry!(
    Action<'static> as (Option<Bytes>, Option<i64>, Option<bool>),
    |it| match it {
        Action::Put(value) => (Some(Bytes(value.to_vec())), None, None),
        Action::Add(amount) => (None, Some(*amount), None),
        Action::Delete => (None, None, Some(true)),
        Action::Touch => (None, None, Some(false)),
        Action::None => (None, None, None),
    },
    |it| match it {
        (Some(value), ..) => Action::Put(value.0.into()),
        (_, Some(amount), _) => Action::Add(amount),
        (.., Some(true)) => Action::Delete,
        (.., Some(false)) => Action::Touch,
        (.., None) => Action::None,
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
    Step<'static> as (String, Write<'static>, bool),
    |it| (it.key.to_string(), it.write.clone(), it.reads),
    |(key, write, reads)| {
        let mut step = Step::new(key, write);
        step.reads = reads;
        step
    }
);

carry!(
    Transaction<'static> as Vec<Step<'static>>,
    |it| it.steps().to_vec(),
    Transaction::from_iter
);

carry!(
    Outcome as Result<Result<(Revision, Option<i64>), bool>, Option<Entry>>,
    |it| match it.clone() {
        Outcome::Applied(revision) => Ok(Ok((revision, None))),
        Outcome::Counted(count, revision) => Ok(Ok((revision, Some(count)))),
        Outcome::Absent => Ok(Err(true)),
        Outcome::Unchanged => Ok(Err(false)),
        Outcome::Rejected(current) => Err(current),
    },
    |it| match it {
        Ok(Ok((revision, None))) => Outcome::Applied(revision),
        Ok(Ok((revision, Some(count)))) => Outcome::Counted(count, revision),
        Ok(Err(true)) => Outcome::Absent,
        Ok(Err(false)) => Outcome::Unchanged,
        Err(current) => Outcome::Rejected(current),
    }
);

carry!(
    Committed as (Vec<Outcome>, Vec<Option<Entry>>),
    |it| (it.outcomes().to_vec(), it.reads().to_vec()),
    |(outcomes, reads)| Committed::new(outcomes, reads)
);

type Paging = (Option<String>, Option<u64>, Direction);

carry!(
    Scan as ((ScopeKind, Option<Scope>), String, Detail, Paging),
    |it| {
        let (after, limit) = (it.after().map(Into::into), it.limit().map(|it| it as u64));
        let scopes = (it.kind(), it.scope().cloned());
        (
            scopes,
            it.prefix().into(),
            it.detail(),
            (after, limit, it.direction()),
        )
    },
    |((kind, scope), prefix, detail, (after, limit, direction))| {
        let scan = match scope {
            Some(scope) => Scan::of_scope(scope, prefix, detail),
            None => Scan::of_kind(kind, prefix, detail),
        };
        let scan = scan.with_after(after).with_direction(direction);
        scan.with_limit(limit.map(|it| it as usize))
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
    Event as ((Scope, String), Values, Stamp, (Cursor, bool)),
    |it| (
        (it.scope().clone(), it.key().into()),
        (it.value().cloned(), it.old_value().known().cloned()),
        (it.revision(), it.time(), it.expires_at()),
        (it.cursor().clone(), it.ends_commit()),
    ),
    |((scope, key), (value, old), (revision, time, deadline), (cursor, ends_commit))| {
        let change = match value.map(|value| Entry::new(value, revision, time, deadline)) {
            Some(entry) => Change::written(scope, key, entry, old.into()),
            None => Change::removed(scope, key, revision, time, old.into(), deadline),
        };
        Event::new(change, cursor).with_ends_commit(ends_commit)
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
