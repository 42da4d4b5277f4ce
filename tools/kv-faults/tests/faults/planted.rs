//! The real workloads and checks, on a memory store with one bug planted in it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, future};
use kv_core::backend::{
    Action, Committed, Condition, Inner, Layer, Reply, Scan, Subscription, Transaction, TtlRule,
    Write,
};
use kv_core::{
    Cursor, Entry, Error, ErrorKind, Filter, Item, Options, Result, Scope, ScopeKind, Ttl,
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
    TearsTransactions,
    Hangs,
    FailsForGood,
}

#[derive(Debug)]
struct Buggy {
    bug: Option<Bug>,
    chances: AtomicU32,
}

impl Buggy {
    /// Whether the bug strikes now: at its first chance, and every fifth after that.
    fn strikes(&self, bug: Bug) -> bool {
        self.bug == Some(bug) && self.chances.fetch_add(1, Relaxed).is_multiple_of(5)
    }

    async fn write_key(
        &self,
        inner: &Inner,
        scope: &Scope,
        mut one: Transaction<'_>,
    ) -> Result<Committed> {
        let counts = matches!(one.steps()[0].write.action, Action::Add(_));
        if counts && self.strikes(Bug::IncrementsTwice) {
            inner.commit(scope, one.clone()).await?;
        }
        if counts && self.strikes(Bug::AppliesWhatItRefuses) {
            inner.commit(scope, one).await?;
            return Err(Error::new(ErrorKind::Unavailable, "no connection"));
        }
        let write = &mut one.steps_mut()[0].write;
        if matches!(write.action, Action::Put(_)) && self.strikes(Bug::IgnoresConditions) {
            write.condition = Condition::Always;
        }
        if matches!(write.ttl, TtlRule::After(_)) && self.bug == Some(Bug::ExpiresEarly) {
            write.ttl = TtlRule::After(Ttl::new(Duration::from_millis(1))?);
        }
        inner.commit(scope, one).await
    }

    async fn write_lock(
        &self,
        inner: &Inner,
        scope: &Scope,
        one: Transaction<'_>,
    ) -> Result<Committed> {
        let step = one.steps()[0].clone();
        let committed = inner.commit(scope, one).await;
        if step.write.condition == Condition::Absent && self.bug == Some(Bug::DropsLockRecords) {
            let delete = Write::new(Action::Delete, TtlRule::None);
            inner
                .commit(scope, Transaction::of(step.key, delete))
                .await?;
        }
        committed
    }

    /// Makes all but the last write, as a crash in the middle would. It spares the accounts' opening.
    async fn write_several(
        &self,
        inner: &Inner,
        scope: &Scope,
        mut all: Transaction<'_>,
    ) -> Result<Committed> {
        let last = &mut all.steps_mut().last_mut().unwrap().write;
        if matches!(last.action, Action::Add(_)) && self.strikes(Bug::TearsTransactions) {
            last.action = Action::None;
            inner.commit(scope, all).await?;
            return Err(Error::new(ErrorKind::OutcomeUnknown, "no answer"));
        }
        inner.commit(scope, all).await
    }
}

impl Layer for Buggy {
    fn get<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        key: &'a str,
    ) -> Reply<'a, Option<Entry>> {
        if scope.kind() == ScopeKind::Namespace {
            inner.get(scope, key)
        } else if self.strikes(Bug::ReadsNothing) {
            Reply::ready(Ok(None))
        } else if self.strikes(Bug::FailsForGood) {
            Reply::ready(Err(Error::new(ErrorKind::Other, "broken pipe")))
        } else if self.bug == Some(Bug::Hangs)
            && scope.id() != Some("bank")
            && self.chances.fetch_add(1, Relaxed) < 12
        {
            Reply::later(future::pending())
        } else {
            inner.get(scope, key)
        }
    }

    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        match (transaction.steps(), scope.kind()) {
            ([_], ScopeKind::Namespace) => Reply::later(self.write_lock(inner, scope, transaction)),
            ([_], _) => Reply::later(self.write_key(inner, scope, transaction)),
            _ => Reply::later(self.write_several(inner, scope, transaction)),
        }
    }

    fn scan(&self, inner: &Inner, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let cut = self.bug == Some(Bug::CutsListingsShort);
        inner
            .scan(scan)
            .take(if cut { 30 } else { usize::MAX })
            .boxed()
    }

    fn watch<'a>(
        &'a self,
        inner: &'a Inner,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Reply<'a, Subscription> {
        Reply::later(async move {
            let (start, updates) = inner.watch(filter, after).await?.into_parts();
            let drops = self.bug == Some(Bug::DropsEvents);
            let kept = updates.filter(move |update| {
                let counter = matches!(update, Ok(kv_core::Update::Event(event))
                    if event.key().starts_with("counter") && event.revision().get() % 3 == 0);
                future::ready(!(drops && counter))
            });
            Ok(Subscription::new(start, kept))
        })
    }
}

fn rules_broken_by(bug: Option<Bug>, seed: u64) -> Vec<Rule> {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    // A store enforces its own deadline, so a hang shows only if that is longer than promised.
    let timeout = Duration::from_secs(if bug == Some(Bug::Hangs) { 60 } else { 1 });
    let sound = kv_memory::Builder::new().options(Options::new().timeout(timeout));
    let chances = AtomicU32::new(0);
    let store = Buggy { bug, chances }.over(&sound.open());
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
        (Bug::TearsTransactions, Rule::Atomic),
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
