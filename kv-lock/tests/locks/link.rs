//! A client's connection to a shared store, with faults that a test switches on.

use futures::future::pending;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, stream};
use kv_core::backend::{Backend, Outcome, Reply, Scan, Subscription, Write};
use kv_core::{
    Cursor, Entry, Error, ErrorKind, Filter, Info, Item, Maintenance, Reclaimed, Result, Scope,
    Store, StoreId,
};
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
    inner: Arc<dyn Backend>,
    usual: Mutex<Fate>,
    next_writes: Mutex<VecDeque<Fate>>,
    events: watch::Sender<Events>,
    /// One for each request, and for each entry and event that it carries.
    work: Arc<AtomicUsize>,
}

impl Link {
    pub(crate) fn to(store: &Store) -> (Arc<Self>, Store) {
        let link = Arc::new(Self {
            inner: store.backend().clone(),
            usual: Mutex::new(Fate::Served),
            next_writes: Mutex::default(),
            events: watch::Sender::new(Events::Flow),
            work: Arc::default(),
        });
        (link.clone(), Store::new(link, store.options().clone()))
    }

    /// The fate of every request from now on. Events flow only while requests get answers.
    pub(crate) fn set(&self, fate: Fate) {
        *self.usual.lock().unwrap() = fate;
        self.set_events(match fate {
            Fate::Refused | Fate::Hangs => Events::Held,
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

impl Backend for Link {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        let get = async move { self.inner.get(scope, key).await };
        Reply::later(carry(self.usual(), ErrorKind::Unavailable, get))
    }

    fn apply<'a>(&'a self, scope: &'a Scope, key: &'a str, write: Write<'a>) -> Reply<'a, Outcome> {
        let usual = self.usual();
        let fate = self
            .next_writes
            .lock()
            .unwrap()
            .pop_front()
            .unwrap_or(usual);
        if let Fate::Straggles(delay) = fate {
            let (inner, scope, key) = (self.inner.clone(), scope.clone(), key.to_owned());
            let write = write.clone().into_owned();
            tokio::spawn(async move {
                sleep(delay).await;
                inner.apply(&scope, &key, write).await
            });
        }
        let apply = async move { self.inner.apply(scope, key, write).await };
        Reply::later(carry(fate, ErrorKind::OutcomeUnknown, apply))
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let (inner, work) = (self.inner.clone(), self.work.clone());
        let items = async move {
            let items: Vec<_> = inner.scan(scan).collect().await;
            work.fetch_add(items.len(), Ordering::Relaxed);
            Ok(stream::iter(items))
        };
        let items = carry(self.usual(), ErrorKind::Unavailable, items);
        items.try_flatten_stream().boxed()
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        let (events, work) = (self.events.subscribe(), self.work.clone());
        let subscribe = async move {
            let (start, updates) = self.inner.watch(filter, after).await?.into_parts();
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
        Reply::later(carry(self.usual(), ErrorKind::Unavailable, subscribe))
    }

    fn id(&self) -> StoreId {
        self.inner.id()
    }

    fn info(&self) -> Reply<'_, Info> {
        self.inner.info()
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        self.inner.maintain(maintenance)
    }

    fn destroy(&self) -> Reply<'_, ()> {
        self.inner.destroy()
    }
}
