//! A store in memory that fails as scripted.

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kv_core::backend::{Backend, Outcome, Reply, Scan, Subscription, Write};
use kv_core::{
    Cursor, Entry, Error, ErrorKind, Filter, Info, Item, Maintenance, Reclaimed, Result, Scope,
    Store, StoreId,
};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Step {
    PassWrite,
    RefuseWrite,
    LoseAnswer,
    /// The listing fails after its first item.
    BreakListing,
}

#[derive(Debug)]
struct Flaky {
    sound: Store,
    script: Mutex<VecDeque<Step>>,
}

/// A handle on `sound` that goes through `script`, and then works.
pub(crate) fn flaky(sound: &Store, script: &[Step]) -> Store {
    let backend = Flaky {
        sound: sound.clone(),
        script: Mutex::new(script.iter().copied().collect()),
    };
    Store::new(Arc::new(backend), sound.options().clone())
}

impl Flaky {
    fn next_is(&self, step: Step) -> bool {
        let mut script = self.script.lock().unwrap();
        script.front() == Some(&step) && script.pop_front().is_some()
    }
}

fn down() -> Error {
    Error::new(ErrorKind::Unavailable, "the store is down")
}

impl Backend for Flaky {
    fn id(&self) -> StoreId {
        self.sound.id()
    }

    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        self.sound.backend().get(scope, key)
    }

    fn apply<'a>(&'a self, scope: &'a Scope, key: &'a str, write: Write<'a>) -> Reply<'a, Outcome> {
        if self.next_is(Step::RefuseWrite) {
            return Reply::ready(Err(down()));
        }
        let applied = self.sound.backend().apply(scope, key, write);
        if self.next_is(Step::PassWrite) || !self.next_is(Step::LoseAnswer) {
            return applied;
        }
        let lost = Error::new(ErrorKind::OutcomeUnknown, "no answer");
        Reply::later(async { applied.await.and(Err(lost)) })
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        self.sound.backend().watch(filter, after)
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        match (
            self.sound.backend().scan(scan),
            self.next_is(Step::BreakListing),
        ) {
            (items, true) => items.take(1).chain(stream::iter([Err(down())])).boxed(),
            (items, false) => items,
        }
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        Reply::later(self.sound.maintain(maintenance))
    }

    fn info(&self) -> Reply<'_, Info> {
        Reply::later(self.sound.info())
    }

    fn destroy(&self) -> Reply<'_, ()> {
        Reply::later(self.sound.clone().destroy())
    }
}
