//! A store in memory that fails as scripted.

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kv_core::backend::{Committed, Inner, Layer, Reply, Scan, Transaction};
use kv_core::{Error, ErrorKind, Item, Result, Scope, Store};
use std::collections::VecDeque;
use std::sync::Mutex;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Step {
    PassWrite,
    RefuseWrite,
    /// A write in the cluster scope is refused, while locks work.
    RefuseData,
    /// A write to a lock in the namespace `other` is refused.
    RefuseOther,
    LoseAnswer,
    /// The listing fails after its first item.
    BreakListing,
}

#[derive(Debug)]
struct Flaky {
    script: Mutex<VecDeque<Step>>,
}

/// A handle on `sound` that goes through `script`, and then works.
pub(crate) fn flaky(sound: &Store, script: &[Step]) -> Store {
    let script = Mutex::new(script.iter().copied().collect());
    Flaky { script }.over(sound)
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

impl Layer for Flaky {
    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        if !transaction.writes() {
            return inner.commit(scope, transaction);
        }
        let is_data = *scope == Scope::cluster();
        let is_other = scope.to_string() == "namespace:kv.lock.other";
        if self.next_is(Step::RefuseWrite)
            || (is_data && self.next_is(Step::RefuseData))
            || (is_other && self.next_is(Step::RefuseOther))
        {
            return Reply::ready(Err(down()));
        }
        let applied = inner.commit(scope, transaction);
        if self.next_is(Step::PassWrite) || !self.next_is(Step::LoseAnswer) {
            return applied;
        }
        let lost = Error::new(ErrorKind::OutcomeUnknown, "no answer");
        Reply::later(async { applied.await.and(Err(lost)) })
    }

    fn scan(&self, inner: &Inner, scan: Scan) -> BoxStream<'static, Result<Item>> {
        match (inner.scan(scan), self.next_is(Step::BreakListing)) {
            (items, true) => items.take(1).chain(stream::iter([Err(down())])).boxed(),
            (items, false) => items,
        }
    }
}
