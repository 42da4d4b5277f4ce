//! A client's connection to a shared store, with faults that a test switches on.

use futures::future::pending;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, stream};
use kv_core::backend::{
    Committed, Disruption, Inner, Layer, Reply, Scan, Subscription, Transaction,
};
use kv_core::{Cursor, Entry, Error, ErrorKind, Filter, Item, Result, Scope, Store};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;

/// What becomes of one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Served,
    Refused,
    /// The server is a replica.
    ReadOnly,
    /// It never arrives, and nothing is heard.
    Hangs,
    /// It is applied, and the connection then breaks.
    ReplyLost,
    /// The connection breaks, and it is never applied.
    RequestLost,
    /// The connection breaks, and it is applied this much later.
    Straggles(Duration),
    SlowRequest(Duration),
    SlowReply(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Events {
    Flow,
    /// They are kept until the link is back.
    Held,
    Dropped,
}

#[derive(Debug)]
pub(crate) struct Link {
    /// Those that the store had at the last commit.
    disruptions: Mutex<Vec<Disruption>>,
    usual: Mutex<Fate>,
    next_writes: Mutex<VecDeque<Fate>>,
    events: watch::Sender<Events>,
    /// One for each request, and for each entry and event that it carries.
    work: Arc<AtomicUsize>,
}

impl Link {
    pub(crate) fn to(store: &Store) -> (Arc<Self>, Store) {
        let link = Arc::new(Self {
            disruptions: Mutex::default(),
            usual: Mutex::new(Fate::Served),
            next_writes: Mutex::default(),
            events: watch::Sender::new(Events::Flow),
            work: Arc::default(),
        });
        (link.clone(), Over(link).over(store))
    }

    /// The fate of every request from now on. Events flow only while requests get answers.
    pub(crate) fn set(&self, fate: Fate) {
        *self.usual.lock().unwrap() = fate;
        self.set_events(match fate {
            Fate::Refused | Fate::ReadOnly | Fate::Hangs => Events::Held,
            _ => Events::Flow,
        });
    }

    pub(crate) fn set_events(&self, events: Events) {
        self.events.send_replace(events);
    }

    pub(crate) fn next_writes(&self, fates: impl IntoIterator<Item = Fate>) {
        self.next_writes.lock().unwrap().extend(fates);
    }

    /// The work since the last call.
    pub(crate) fn take_work(&self) -> usize {
        self.work.swap(0, Ordering::Relaxed)
    }

    fn usual(&self) -> Fate {
        self.work.fetch_add(1, Ordering::Relaxed);
        *self.usual.lock().unwrap()
    }
}

async fn carry<T>(
    fate: Fate,
    broken: ErrorKind,
    send: impl Future<Output = Result<T>>,
) -> Result<T> {
    let broken = Err(Error::new(broken, "the connection broke"));
    match fate {
        Fate::Served => send.await,
        Fate::Refused => Err(Error::new(ErrorKind::Unavailable, "connection refused")),
        Fate::ReadOnly => Err(Error::new(ErrorKind::ReadOnly, "this is a replica")),
        Fate::Hangs => pending().await,
        Fate::ReplyLost => send.await.and(broken),
        Fate::RequestLost | Fate::Straggles(_) => broken,
        Fate::SlowRequest(delay) => {
            sleep(delay).await;
            send.await
        }
        Fate::SlowReply(delay) => {
            let reply = send.await;
            sleep(delay).await;
            reply
        }
    }
}

#[derive(Debug)]
struct Over(Arc<Link>);

impl Layer for Over {
    fn get<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        key: &'a str,
    ) -> Reply<'a, Option<Entry>> {
        let get = async move { inner.get(scope, key).await };
        Reply::later(carry(self.0.usual(), ErrorKind::Unavailable, get))
    }

    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        it: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        let (mut fate, mut broken) = (self.0.usual(), ErrorKind::Unavailable);
        if it.writes() {
            fate = self
                .0
                .next_writes
                .lock()
                .unwrap()
                .pop_front()
                .unwrap_or(fate);
            broken = ErrorKind::OutcomeUnknown;
        }
        if let Fate::Straggles(delay) = fate {
            let (inner, scope, it) = (inner.clone(), scope.clone(), it.clone().into_owned());
            tokio::spawn(async move {
                sleep(delay).await;
                inner.commit(&scope, it).await
            });
        }
        let commit = async move {
            let committed = inner.commit(scope, it).await;
            *self.0.disruptions.lock().unwrap() = inner.disruptions(scope);
            committed
        };
        Reply::later(carry(fate, broken, commit))
    }

    fn scan(&self, inner: &Inner, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let (inner, work) = (inner.clone(), self.0.work.clone());
        let items = async move {
            let items: Vec<_> = inner.scan(scan).collect().await;
            work.fetch_add(items.len(), Ordering::Relaxed);
            Ok(stream::iter(items))
        };
        let items = carry(self.0.usual(), ErrorKind::Unavailable, items);
        items.try_flatten_stream().boxed()
    }

    fn watch<'a>(
        &'a self,
        inner: &'a Inner,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Reply<'a, Subscription> {
        let (events, work) = (self.0.events.subscribe(), self.0.work.clone());
        let subscribe = async move {
            let (start, updates) = inner.watch(filter, after).await?.into_parts();
            let updates = updates.filter_map(move |update| {
                let (mut events, work) = (events.clone(), work.clone());
                async move {
                    let state = *events.wait_for(|it| *it != Events::Held).await.ok()?;
                    let is_event = matches!(update, Ok(kv_core::Update::Event(_)));
                    work.fetch_add(is_event.into(), Ordering::Relaxed);
                    (state == Events::Flow).then_some(update)
                }
            });
            Ok(Subscription::new(start, updates))
        };
        Reply::later(carry(self.0.usual(), ErrorKind::Unavailable, subscribe))
    }

    fn disruptions(&self, _: &Inner, _: &Scope) -> Vec<Disruption> {
        self.0.disruptions.lock().unwrap().clone()
    }
}
