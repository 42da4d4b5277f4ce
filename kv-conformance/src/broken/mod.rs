//! Backends with one deliberate fault each, to show that the suite finds it.

mod commits;
mod reads;
mod streams;
mod writes;

use crate::{Fixture, Rule, Settings};
use kv_core::backend::Layer;
use kv_core::{Options, Store};
use std::time::Duration;

fn memory(options: Options) -> Store {
    kv_memory::Builder::new().options(options).open()
}

/// The in-memory backend behind a faulty layer.
fn with<L: Layer + Default>() -> Fixture {
    Fixture::in_process("broken", |options| L::default().over(&memory(options)))
}

/// Fails unless the one test whose name starts with `name` rejects the backend for `reason`.
#[track_caller]
fn assert_rejected(fixture: Fixture, name: &str, reason: &str) {
    assert_rejected_under(Settings::new(), fixture, name, reason);
}

/// Like [`assert_rejected`], for a fault that shows only when the test runs out of patience.
#[track_caller]
fn assert_given_up_on(fixture: Fixture, name: &str, reason: &str) {
    let settings = Settings::new().patience(Duration::from_secs(3));
    assert_rejected_under(settings, fixture, name, reason);
}

#[track_caller]
fn assert_rejected_under(settings: Settings, fixture: Fixture, name: &str, reason: &str) {
    let failure = match rule(name).check(&fixture, &settings) {
        Ok(()) => panic!("{name} passed a broken backend"),
        Err(failure) => failure.to_string(),
    };
    assert!(
        failure.contains(reason),
        "{name} failed for another reason: {failure}"
    );
}

#[track_caller]
fn rule(name: &str) -> Rule {
    let named: Vec<_> = Rule::all()
        .filter(|it| it.name().starts_with(name))
        .collect();
    assert_eq!(named.len(), 1, "{name} must name one test: {named:?}");
    named[0]
}

mod harness {
    use super::*;
    use futures::stream::{self, BoxStream};
    use kv_core::backend::{Inner, Reply, Scan};
    use kv_core::{Entry, Item, Result, Scope};
    use std::sync::{Arc, Mutex};

    #[test]
    fn every_rule_of_the_contract_has_a_test() {
        let parts = [
            ('a', 4),
            ('w', 8),
            ('x', 6),
            ('t', 4),
            ('l', 4),
            ('e', 8),
            ('r', 3),
            ('f', 5),
            ('k', 12),
        ];
        for (part, rules) in parts {
            for id in (1..=rules).map(|number| format!("{part}{number}_")) {
                assert!(Rule::all().any(|it| it.name().starts_with(&id)), "{id}");
            }
        }
    }

    #[test]
    fn a_listing_that_never_ends_is_a_failure() {
        #[derive(Debug, Default)]
        struct Stuck;

        impl Layer for Stuck {
            fn scan(&self, _: &Inner, _: Scan) -> BoxStream<'static, Result<Item>> {
                Box::pin(stream::pending())
            }
        }
        let settings = Settings::new().patience(Duration::from_millis(20));
        assert_rejected_under(settings, with::<Stuck>(), "l1_a_prefix", "is stuck");
    }

    #[derive(Debug)]
    struct Panicking;

    impl Layer for Panicking {
        fn get<'a>(&'a self, _: &'a Inner, _: &'a Scope, _: &'a str) -> Reply<'a, Option<Entry>> {
            panic!("the backend fell over");
        }
    }

    #[test]
    fn a_panic_is_a_failure_and_the_scratch_bucket_is_still_removed() {
        let kept = Arc::new(Mutex::new(Vec::new()));
        let keeper = kept.clone();
        let fixture = Fixture::in_process("broken", move |options| {
            let store = Panicking.over(&memory(options));
            keeper.lock().unwrap().push((store.id(), store.clone()));
            store
        });
        assert_rejected(fixture, "w1_a_write", "panicked: the backend fell over");
        let kept = kept.lock().unwrap();
        assert_eq!(kept.len(), 1);
        assert_ne!(kept[0].0, kept[0].1.id(), "a wipe changes the id");
    }
}
