//! Plays a case against a backend, and records what it says.

use super::case::{Case, Step};
use super::request::{Answer, BRIEF, Change, Expiry, Only, Part, Request};
use crate::rules::prelude::*;
use kv_core::request::kind::TakesTtl;
use kv_core::request::{Transaction, WriteRequest};
use std::collections::{BTreeMap, HashMap};

/// Each scope's events, in the order in which a watch gave them.
pub(super) type EventLog = BTreeMap<Scope, Vec<Event>>;

pub(super) struct Recording {
    pub(super) trace: Vec<(Request, Answer)>,
    pub(super) events: EventLog,
}

pub(super) async fn play(cx: &Context, case: &Case) -> Verdict<Recording> {
    let options = cx.options(&format!("-{}", StoreId::random()))?;
    let first = cx.open_with(options.clone()).await?;
    let handles = [first.clone(), cx.open_with(options).await?];
    let recording = record(cx, case, handles).await;
    cx.destroy(first).await.and(recording)
}

async fn record(cx: &Context, case: &Case, handles: [Store; 2]) -> Verdict<Recording> {
    let watch = handles[0].watch(everywhere()).await?;
    let start = watch.cursor().clone();
    let live = case.watched.then_some(watch);

    let mut player = Player::default();
    for step in &case.steps {
        player.take(&handles[step.handle], step).await?;
    }
    for scope in &case.scopes {
        let everything = Request::List(scope.clone(), String::new());
        player.send(&handles[1], everything).await?;
    }

    handles[0].maintain(Maintenance::Routine).await?;
    for scope in &case.scopes {
        handles[0].scope(scope.clone()).put(MARKER, "").await?;
    }
    let replay = handles[1].watch_from(everywhere(), &start).await?;
    let events = read_log(cx, case, replay).await?;
    if let Some(live) = live {
        let live = read_log(cx, case, live).await?;
        let [live, replayed] = [&live, &events].map(|it| it.values().flatten().map(contents));
        let [live, replayed] = [live, replayed].map(Vec::from_iter);
        ensure_eq!(live, replayed, "the live events, against those replayed");
    }
    let trace = player.trace;
    Ok(Recording { trace, events })
}

async fn read_log(cx: &Context, case: &Case, mut watch: Watch) -> Verdict<EventLog> {
    let mut log = EventLog::new();
    for _ in &case.scopes {
        loop {
            let event = next_event(cx, &mut watch).await?;
            if event.key() == MARKER {
                break;
            }
            log.entry(event.scope().clone()).or_default().push(event);
        }
    }
    Ok(log)
}

#[derive(Default)]
struct Player {
    trace: Vec<(Request, Answer)>,
    /// The revisions that writes to each key have returned.
    revisions: HashMap<(Scope, String), Vec<Revision>>,
}

impl Player {
    async fn take(&mut self, store: &Store, step: &Step) -> Verdict {
        let mut request = step.request.clone();
        for (scope, key, revision) in request.revisions_mut() {
            let earlier = self.revisions.get(&(scope.clone(), key.to_owned()));
            let mut earlier = earlier.into_iter().flatten().rev();
            *revision = *earlier.nth(step.age.saturating_sub(1)).unwrap_or(revision);
            let get = Request::Get(scope.clone(), key.to_owned());
            if step.age == 0
                && let Answer::Found(Some(entry)) = self.send(store, get).await?
            {
                *revision = entry.revision();
            }
        }
        self.send(store, request).await?;
        Ok(())
    }

    async fn send(&mut self, store: &Store, request: Request) -> Verdict<&Answer> {
        use ErrorKind::{InvalidInput, NotAnInteger, Overflow, Unsupported};
        let answer = match ask(store, &request).await {
            Err(error)
                if matches!(
                    error.kind(),
                    InvalidInput | NotAnInteger | Overflow | Unsupported
                ) =>
            {
                Answer::Refused(error.kind())
            }
            answer => answer.map_err(|error| error.context(format_args!("{request:?}")))?,
        };
        if request.is_brief() {
            outlast(BRIEF).await;
        }
        if let Answer::Written(revision) | Answer::Counted(_, revision) = answer
            && let Request::Put(scope, key, ..)
            | Request::Increment(scope, key, ..)
            | Request::Touch(scope, key, ..)
            | Request::Delete(scope, key, ..) = &request
        {
            let address = (scope.clone(), key.clone());
            self.revisions.entry(address).or_default().push(revision);
        }
        self.trace.push((request, answer));
        Ok(&self.trace[self.trace.len() - 1].1)
    }
}

async fn ask(store: &Store, request: &Request) -> Result<Answer> {
    let within = |scope: &Scope| store.scope(scope.clone());
    Ok(match request {
        Request::Get(scope, key) => Answer::Found(within(scope).get(key).await?),
        Request::Put(scope, key, value, expiry, only) => {
            let scoped = within(scope);
            let put = expiring(scoped.put(key, value), *expiry);
            match only {
                Only::Always => Answer::Written(put.await?),
                Only::IfAbsent => conditional(put.if_absent().await?),
                Only::IfRevision(revision) => conditional(put.if_revision(*revision).await?),
            }
        }
        Request::Increment(scope, key, amount, expiry) => {
            let scoped = within(scope);
            let increment = scoped.increment(key).by(*amount).with_revision();
            let (count, revision) = expiring(increment, *expiry).await?;
            Answer::Counted(count, revision)
        }
        Request::Touch(scope, key, expiry, revision) => {
            let scoped = within(scope);
            let touch = expiring(scoped.touch(key).no_ttl(), *expiry);
            match revision {
                Some(revision) => conditional(touch.if_revision(*revision).await?),
                None => touch.await?.map_or(Answer::Existed(false), Answer::Written),
            }
        }
        Request::Delete(scope, key, None) => Answer::Existed(within(scope).delete(key).await?),
        Request::Delete(scope, key, Some(revision)) => {
            conditional(within(scope).delete(key).if_revision(*revision).await?)
        }
        Request::List(scope, prefix) => Answer::Listed(within(scope).list(prefix).to_vec().await?),
        Request::Page(scope, paging) => {
            let mut page = within(scope).list(&paging.prefix).limit(paging.limit);
            page = paging.after.iter().fold(page, Listing::after);
            if paging.reverse {
                page = page.reverse();
            }
            Answer::Listed(page.to_vec().await?)
        }
        Request::Transact(scope, parts) => {
            match parts.iter().fold(within(scope).transaction(), add).await? {
                Transacted::Applied(Applied { reads, writes, .. }) => {
                    let writes = writes.iter().map(|it| (it.revision, it.count)).collect();
                    Answer::Transacted { reads, writes }
                }
                Transacted::Rejected(Rejected { mut failed, .. }) => {
                    failed.sort_by(|a, b| a.0.cmp(&b.0));
                    Answer::Failed(failed)
                }
            }
        }
        Request::ListAllKeys(prefix) => {
            let mut keys = store.keys(ScopeSet::all(), prefix).to_vec().await?;
            keys.sort_by(|a, b| a.scope().cmp(b.scope()));
            Answer::ListedKeys(keys)
        }
        Request::Clear(scope, prefix) => Answer::Cleared(within(scope).clear(prefix).await?),
        Request::Reconcile(scope, plan) => {
            let reconcile = within(scope).reconcile(&plan.prefix, plan.entries.clone());
            let reconcile = reconcile.prune(plan.prune).allow_empty(plan.allow_empty);
            let done = reconcile.dry_run(plan.dry_run).await?;
            Answer::Reconciled {
                put: done.put,
                deleted: done.deleted,
                unchanged: done.unchanged,
            }
        }
        Request::Maintain => {
            store.maintain(Maintenance::Routine).await?;
            Answer::Maintained
        }
    })
}

fn add<'a>(mut all: Transaction<'a>, part: &'a Part) -> Transaction<'a> {
    let key = part.key.as_str();
    if part.reads {
        all = all.read(key);
    }
    all = match part.only {
        Only::Always => all,
        Only::IfAbsent => all.check_absent(key),
        Only::IfRevision(revision) => all.check(key, revision),
    };
    let Some((change, expiry)) = &part.change else {
        return all;
    };
    all = match change {
        Change::Put(value) => all.put(key, value),
        Change::Increment(amount) => all.increment_by(key, *amount),
        Change::Touch => all.touch(key),
        Change::Delete => return all.delete(key),
    };
    match *expiry {
        Expiry::None => all.no_ttl(),
        Expiry::Keep => all.keep_ttl(),
        Expiry::After(ttl) => all.ttl(ttl),
        Expiry::AfterIfNew(ttl) => all.ttl_if_new(ttl),
        Expiry::At(micros) => all.expires_at(Timestamp::from_micros(micros)),
    }
}

fn expiring<K: TakesTtl>(write: WriteRequest<'_, K>, expiry: Expiry) -> WriteRequest<'_, K> {
    match expiry {
        Expiry::None => write.no_ttl(),
        Expiry::Keep => write.keep_ttl(),
        Expiry::After(ttl) => write.ttl(ttl),
        Expiry::AfterIfNew(ttl) => write.ttl_if_new(ttl),
        Expiry::At(micros) => write.expires_at(Timestamp::from_micros(micros)),
    }
}

fn conditional(result: Conditional) -> Answer {
    match result {
        Conditional::Applied(revision) => Answer::Written(revision),
        Conditional::Rejected(current) => Answer::Rejected(current),
    }
}
