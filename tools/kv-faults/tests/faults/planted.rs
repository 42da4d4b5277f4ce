//! The real workloads and checks, on a memory store with one bug planted in it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, future};
use kv_core::backend::{
    Action, Backend, Condition, Outcome, Reply, Scan, Subscription, TtlRule, Write,
};
use kv_core::{
    Cursor, Entry, Error, ErrorKind, Filter, Info, Item, Maintenance, Options, Reclaimed, Result,
    Scope, ScopeKind, Store, StoreId, Ttl,
};
use kv_faults::{Rule, exercise};

use crate::script::broken;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    IncrementsTwice,
    AppliesWhatItRefuses,
    IgnoresConditions,
    ReadsNothing,
    ExpiresEarly,
    DropsEvents,
    CutsListingsShort,
    DropsLockRecords,
    Hangs,
    FailsForGood,
}

#[derive(Debug)]
struct Buggy {
    inner: Arc<dyn Backend>,
    bug: Option<Bug>,
    chances: AtomicU32,
}

impl Buggy {
    /// Whether the bug strikes now: at its first chance, and every fifth after that.
    fn strikes(&self, bug: Bug) -> bool {
        self.bug == Some(bug) && self.chances.fetch_add(1, Relaxed).is_multiple_of(5)
    }

    async fn write_key(&self, scope: &Scope, key: &str, mut write: Write<'_>) -> Result<Outcome> {
        let counts = matches!(write.action, Action::Add(_));
        if counts && self.strikes(Bug::IncrementsTwice) {
            self.inner.apply(scope, key, write.clone()).await?;
        }
        if counts && self.strikes(Bug::AppliesWhatItRefuses) {
            self.inner.apply(scope, key, write).await?;
            return Err(Error::new(ErrorKind::Unavailable, "no connection"));
        }
        if matches!(write.action, Action::Put(_)) && self.strikes(Bug::IgnoresConditions) {
            write.condition = Condition::Always;
        }
        if matches!(write.ttl, TtlRule::After(_)) && self.bug == Some(Bug::ExpiresEarly) {
            write.ttl = TtlRule::After(Ttl::new(Duration::from_millis(1))?);
        }
        self.inner.apply(scope, key, write).await
    }
}

impl Backend for Buggy {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        if scope.kind() == ScopeKind::Namespace {
            self.inner.get(scope, key)
        } else if self.strikes(Bug::ReadsNothing) {
            Reply::ready(Ok(None))
        } else if self.strikes(Bug::FailsForGood) {
            Reply::ready(Err(Error::new(ErrorKind::Other, "broken pipe")))
        } else if self.bug == Some(Bug::Hangs) && self.chances.fetch_add(1, Relaxed) < 12 {
            Reply::later(future::pending())
        } else {
            self.inner.get(scope, key)
        }
    }

    fn apply<'a>(&'a self, scope: &'a Scope, key: &'a str, write: Write<'a>) -> Reply<'a, Outcome> {
        Reply::later(async move {
            if scope.kind() != ScopeKind::Namespace {
                return self.write_key(scope, key, write).await;
            }
            let creates = write.condition == Condition::Absent;
            let outcome = self.inner.apply(scope, key, write).await;
            if creates && self.bug == Some(Bug::DropsLockRecords) {
                let delete = Write::new(Action::Delete, TtlRule::None);
                self.inner.apply(scope, key, delete).await?;
            }
            outcome
        })
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let cut = self.bug == Some(Bug::CutsListingsShort);
        let listing = self.inner.scan(scan);
        listing.take(if cut { 30 } else { usize::MAX }).boxed()
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(async move {
            let (start, updates) = self.inner.watch(filter, after).await?.into_parts();
            let drops = self.bug == Some(Bug::DropsEvents);
            let kept = updates.filter(move |update| {
                let counter = matches!(update, Ok(kv_core::Update::Event(event))
                    if event.key().starts_with("counter") && event.revision().get() % 3 == 0);
                future::ready(!(drops && counter))
            });
            Ok(Subscription::new(start, kept))
        })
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

fn rules_broken_by(bug: Option<Bug>, seed: u64) -> Vec<Rule> {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    let backend = Buggy {
        inner: kv_memory::open().backend().clone(),
        bug,
        chances: AtomicU32::new(0),
    };
    // A store enforces its own deadline, so a hang shows only if that is longer than promised.
    let timeout = Duration::from_secs(if bug == Some(Bug::Hangs) { 60 } else { 1 });
    let store = Store::new(Arc::new(backend), Options::new().timeout(timeout));
    broken(&exercise(&store, &runtime, seed, 600).unwrap())
}

/// One test, so that the rounds, which mostly wait, run side by side.
#[test]
fn each_planted_bug_breaks_its_rule_and_no_bug_breaks_none() {
    let planted = [
        (Bug::IncrementsTwice, Rule::AtMostOnce),
        (Bug::AppliesWhatItRefuses, Rule::AtMostOnce),
        (Bug::IgnoresConditions, Rule::Linearizable),
        (Bug::ReadsNothing, Rule::Linearizable),
        (Bug::ExpiresEarly, Rule::Linearizable),
        (Bug::DropsEvents, Rule::Events),
        (Bug::CutsListingsShort, Rule::WholeListing),
        (Bug::DropsLockRecords, Rule::Exclusion),
        (Bug::Hangs, Rule::Deadline),
        (Bug::FailsForGood, Rule::Recovery),
    ];
    std::thread::scope(|scope| {
        for (bug, rule) in planted {
            scope.spawn(move || {
                // On a stalled machine, a round may do too little to meet the bug.
                let caught = (0..5).any(|seed| rules_broken_by(Some(bug), seed).contains(&rule));
                assert!(caught, "{bug:?} did not break {rule:?}");
            });
        }
        assert_eq!(rules_broken_by(None, 0), []);
    });
}
