//! Steps that many tests share.

use crate::context::Context;
use crate::failure::{Verdict, ensure_eq, fail};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use kv_core::{
    Cursor, Entry, Error, ErrorKind, Event, EventKind, Filter, HistoryLimits, Revision, Scope,
    ScopeKind, ScopeSet, ScopedStore, Store, Timestamp, Watch,
};
use std::fmt::Debug;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A TTL that no test outlasts.
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// A bound on history that no test reaches.
pub(crate) const AMPLE: u64 = 1 << 40;

/// The key that [`events_so_far`] writes.
pub(crate) const MARKER: &str = "marker";

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The scope that a test uses when any will do.
pub(crate) fn job(store: &Store) -> ScopedStore {
    store.scope("workflow:job".parse().expect("the id is valid"))
}

/// Every scope, the namespaces too.
pub(crate) fn everywhere() -> ScopeSet {
    ScopeSet::all().with_kind(ScopeKind::Namespace)
}

/// One scope of each kind, all but the cluster scope with the given id.
pub(crate) fn scope_of_each_kind(id: &str) -> Verdict<Vec<Scope>> {
    let scope = |kind: &ScopeKind| match kind {
        ScopeKind::Cluster => Ok(Scope::cluster()),
        kind => Ok(Scope::new(*kind, id)?),
    };
    ScopeKind::ALL.iter().map(scope).collect()
}

/// `count` keys that start with `prefix`, in byte order.
pub(crate) fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}{n:05}")).collect()
}

/// Runs each future as a task of its own, and gives their results in order.
pub(crate) async fn in_parallel<T: Send + 'static>(
    work: impl IntoIterator<Item = impl Future<Output = Verdict<T>> + Send + 'static>,
) -> Verdict<Vec<T>> {
    let tasks: Vec<_> = work.into_iter().map(tokio::spawn).collect();
    try_join_all(tasks.into_iter().map(async |task| task.await?)).await
}

/// Makes many requests, several at a time, and gives their results in order.
pub(crate) async fn in_bulk<T>(
    requests: impl IntoIterator<Item = impl Future<Output = kv_core::Result<T>>>,
) -> kv_core::Result<Vec<T>> {
    stream::iter(requests).buffered(64).try_collect().await
}

/// Writes each key, with its own name as the value.
pub(crate) async fn fill(scoped: &ScopedStore, keys: &[impl AsRef<str>]) -> Verdict {
    let keys = keys.iter().map(AsRef::as_ref);
    in_bulk(keys.map(|key| scoped.put(key, key))).await?;
    Ok(())
}

/// Reads a key that must exist.
pub(crate) async fn entry_of(scoped: &ScopedStore, key: &str) -> Verdict<Entry> {
    match scoped.get(key).await? {
        Some(entry) => Ok(entry),
        None => fail!("{key:?} is missing from {:?}", scoped.scope()),
    }
}

/// The keys that a listing shows, in its order.
pub(crate) async fn keys_of(scoped: &ScopedStore, prefix: &str) -> Verdict<Vec<String>> {
    let keys = scoped.keys(prefix).map_ok(|listed| listed.into_key());
    Ok(keys.try_collect().await?)
}

/// The error of a request that must fail with `kind`.
#[track_caller]
pub(crate) fn refused<T: Debug>(
    result: Result<T, impl Into<Error>>,
    kind: ErrorKind,
    what: &str,
) -> Verdict<Error> {
    match result.map_err(Into::into) {
        Err(error) if error.kind() == kind => Ok(error),
        other => fail!("{what} must fail with {kind:?}, but gave {other:?}"),
    }
}

/// Waits until the store's clock has reached `time`.
pub(crate) async fn wait_until(store: &Store, time: Timestamp) -> Verdict {
    loop {
        match time.saturating_duration_since(store.info().await?.now) {
            Duration::ZERO => return Ok(()),
            left if left > HOUR / 60 => fail!("{time} is {left:?} ahead of the store's clock"),
            left => sleep(left).await,
        }
    }
}

/// Waits out the TTL of a write that has returned, without a word to the store.
pub(crate) async fn outlast(ttl: Duration) {
    sleep(ttl + ms(1)).await;
}

/// Leaves an entry that has just passed its deadline, and gives its revision.
pub(crate) async fn put_overdue(scoped: &ScopedStore, key: &str, value: &str) -> Verdict<Revision> {
    let revision = scoped.put(key, value).ttl(ms(2)).await?;
    outlast(ms(2)).await;
    Ok(revision)
}

pub(crate) async fn next_event(cx: &Context, watch: &mut Watch) -> Verdict<Event> {
    Ok(cx.within("an event", watch.recv()).await??)
}

pub(crate) async fn next_events(
    cx: &Context,
    watch: &mut Watch,
    count: usize,
) -> Verdict<Vec<Event>> {
    let mut events = Vec::new();
    while events.len() < count {
        let named = |it: crate::Failure| it.context(format!("after {} of {count}", events.len()));
        events.push(next_event(cx, watch).await.map_err(named)?);
    }
    Ok(events)
}

/// The events that a watch has up to a [`MARKER`], which this writes. A scope's events come in
/// order, so this shows that one is missing or extra without waiting for silence.
pub(crate) async fn events_so_far(
    cx: &Context,
    scoped: &ScopedStore,
    watch: &mut Watch,
) -> Verdict<Vec<Event>> {
    let end = scoped.put(MARKER, "").await?;
    events_before(cx, watch, scoped.scope(), end).await
}

/// The events that a watch has before the [`MARKER`] that was written at revision `end`.
pub(crate) async fn events_before(
    cx: &Context,
    watch: &mut Watch,
    scope: &Scope,
    end: Revision,
) -> Verdict<Vec<Event>> {
    let mut events = Vec::new();
    loop {
        let event = next_event(cx, watch).await?;
        if (event.scope(), event.key(), event.revision()) == (scope, MARKER, end) {
            return Ok(events);
        }
        events.push(event);
    }
}

/// Each event's kind and key.
pub(crate) fn outline(events: &[Event]) -> Vec<(EventKind, &str)> {
    events.iter().map(|it| (it.kind(), it.key())).collect()
}

/// Fails if the watch has an event for the scope.
pub(crate) async fn ensure_quiet(
    cx: &Context,
    scoped: &ScopedStore,
    watch: &mut Watch,
    after: &str,
) -> Verdict {
    let events = events_so_far(cx, scoped, watch).await?;
    ensure_eq!(outline(&events), [], "the events after {after}");
    Ok(())
}

/// Receives one `Expired` for each key.
pub(crate) async fn expiry_of_each(cx: &Context, watch: &mut Watch, keys: &[String]) -> Verdict {
    let events = next_events(cx, watch, keys.len()).await?;
    let mut expired = outline(&events);
    expired.sort_unstable();
    let wanted = keys.iter().map(|key| (EventKind::Expired, key.as_str()));
    ensure_eq!(expired, Vec::from_iter(wanted), "the expired keys");
    Ok(())
}

/// Watches a scope for `Expired` alone.
pub(crate) async fn watch_expiry(scoped: &ScopedStore) -> Verdict<Watch> {
    let filter = Filter::new(scoped.scope().clone()).kinds([EventKind::Expired]);
    Ok(scoped.store().watch(filter).await?)
}

/// Times `attempt`, adds thousands of keys to the scope, and fails if the attempt then costs a good
/// part of what reading them all does. Both sides are measured here, so no machine is too slow.
pub(crate) async fn ensure_size_costs_nothing(
    cx: &Context,
    scoped: &ScopedStore,
    mut attempt: impl AsyncFnMut() -> Verdict<Duration>,
    what: &str,
) -> Verdict {
    let (mut when_small, mut reading_all) = (Duration::MAX, Duration::MAX);
    for _ in 0..5 {
        when_small = when_small.min(attempt().await?);
    }
    fill(scoped, &numbered("crowd.", 2000)).await?;
    for _ in 0..5 {
        let started = Instant::now();
        keys_of(scoped, "").await?;
        reading_all = reading_all.min(started.elapsed());
    }
    let bound = 2 * when_small + reading_all / 4;
    cx.best_of(attempt, bound, &format!("in a large bucket, {what}"))
        .await
}

/// A store that keeps this little history.
pub(crate) async fn open_with_history(cx: &Context, events: u64, bytes: u64) -> Verdict<Store> {
    let limits = HistoryLimits::new(events, bytes);
    cx.open_with(cx.options("")?.history(limits)).await
}

/// The first event after a cursor, which must have one, or `None` if the cursor has lagged.
pub(crate) async fn first_after(
    cx: &Context,
    store: &Store,
    filter: impl Into<Filter>,
    cursor: &Cursor,
) -> Verdict<Option<Event>> {
    let first = async { store.watch_from(filter, cursor).await?.recv().await };
    match cx.within("an event or Lagged", first).await? {
        Err(error) if error.kind() == ErrorKind::Lagged => Ok(None),
        first => Ok(Some(first?)),
    }
}

/// The end of a scope's history. No watch is left to sweep it.
pub(crate) async fn cursor_of(scoped: &ScopedStore) -> Verdict<Cursor> {
    Ok(scoped.watch("").await?.cursor().clone())
}

/// All of an event but its cursor, which may differ from watch to watch.
pub(crate) fn contents(event: &Event) -> impl PartialEq + Debug {
    let what = (event.scope(), event.key(), event.kind(), event.revision());
    let values = (event.old_value(), event.value());
    (what, values, event.time(), event.expires_at())
}

/// A handle with the shortest request deadline, from `timeout` up, that lets it open.
pub(crate) async fn open_in_a_hurry(cx: &Context, mut timeout: Duration) -> Verdict<Store> {
    loop {
        match cx.open_with(cx.options("")?.timeout(timeout)).await {
            Err(_) if timeout < cx.settings().patience => timeout *= 2,
            opened => return opened,
        }
    }
}
