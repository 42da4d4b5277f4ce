//! `kill -9` after and during compaction: no deleted value comes back, and no revision repeats.

use crate::setup::*;
use kv_core::{Maintenance, Revision, Store};
use kv_testbed::Nats;
use std::collections::BTreeMap;
use std::time::Duration;

async fn open_compacting(server: &Nats) -> Store {
    open_with(server.url() + "?sync_interval=always", keeping(1)).await
}

/// What the bucket must hold.
#[derive(Default)]
struct Expected {
    entries: BTreeMap<String, Revision>,
    newest: Option<Revision>,
}

impl Expected {
    async fn put(&mut self, store: &Store, key: &str, bytes: usize) {
        let revision = store.cluster().put(key, vec![b'v'; bytes]).await.unwrap();
        assert!(self.newest.replace(revision) < Some(revision));
        self.entries.insert(key.to_owned(), revision);
    }

    /// Writes keys once or often, and deletes or expires most. The few large values spread a key's
    /// messages over several of the server's files.
    async fn churn(&mut self, store: &Store, round: u64) {
        let (scope, mut random) = (store.cluster(), fastrand::Rng::with_seed(round));
        let keys = Vec::from_iter((0..24).map(|n| format!("k{}", n + round * 12)));
        for key in &keys {
            for _ in 0..random.choice([1, 1, 2, 20]).unwrap() {
                self.put(store, key, 10).await;
            }
        }
        for _ in 0..6 {
            self.put(store, "ballast", 900_000).await;
        }
        for key in &keys {
            match random.u8(..4) {
                0 => continue,
                1 => drop(scope.touch(key).ttl(MOMENT).await.unwrap()),
                _ => assert!(scope.delete(key).await.unwrap()),
            }
            self.entries.remove(key);
        }
        let_a_moment_pass(store).await;
    }

    async fn check(&self, store: &Store) {
        let listed = store.cluster().keys("").to_vec().await.unwrap();
        let found = listed.iter().map(|it| (it.key().to_owned(), it.revision()));
        assert_eq!(BTreeMap::from_iter(found), self.entries);
    }

    async fn survives_crashes(mut self, server: &Nats, store: &Store) {
        for round in 0..3 {
            self.churn(store, round).await;
            for _ in 0..2 {
                maintain(store).await;
                self.put(store, "last", 1).await;
            }
            assert!(state(server, "messages") < 70);
            crash(server, store).await;
            self.check(store).await;
        }
    }
}

#[tokio::test]
async fn a_crash_after_compaction_brings_back_no_deleted_value() {
    for is_anchored in [false, true] {
        let server = Nats::start().unwrap();
        let store = open_compacting(&server).await;
        let mut expected = Expected::default();
        if is_anchored {
            expected.put(&store, "anchor", 1).await;
        }
        expected.survives_crashes(&server, &store).await;
    }
}

#[tokio::test]
async fn nor_does_it_in_a_bucket_that_was_upgraded() {
    for history in [1, 64] {
        let (server, _) = start_foreign(|it| it.history = history).await;
        let store = open_compacting(&server).await;
        let mut expected = Expected::default();
        expected.put(&store, "anchor", 1).await;
        expected.churn(&store, 1).await;
        store.maintain(Maintenance::Upgrade).await.unwrap();
        expected.survives_crashes(&server, &store).await;
    }
}

#[tokio::test]
async fn nor_does_a_crash_in_the_middle_of_compaction() {
    let server = Nats::builder().proxied().start().unwrap();
    let store = open_compacting(&server).await;
    let (proxy, mut expected) = (server.proxy().unwrap(), Expected::default());
    expected.put(&store, "anchor", 1).await;
    for round in 0..4 {
        expected.churn(&store, round).await;
        maintain(&store).await;
        expected.churn(&store, round + 1).await;
        let before = state(&server, "messages");
        proxy.delay(Duration::from_millis(2));
        let has_begun = async || state(&server, "messages") < before;
        tokio::select! {
            _ = maintain(&store) => {}
            () = until("messages are going", has_begun) => {}
        }
        server.kill().unwrap();
        proxy.heal();
        crash(&server, &store).await;
        expected.check(&store).await;
    }
}

#[tokio::test]
async fn revisions_keep_rising_after_everything_was_deleted_and_compacted() {
    let server = Nats::start().unwrap();
    let store = open_compacting(&server).await;
    let (scope, mut expected) = (store.cluster(), Expected::default());
    for _ in 0..3 {
        expected.put(&store, "only", 1).await;
        scope.delete("only").await.unwrap();
        maintain(&store).await;
        maintain(&store).await;
        let last = state(&server, "last_seq");
        crash(&server, &store).await;
        assert_eq!(state(&server, "last_seq"), last);
        assert_eq!(text(&scope, "only").await, None);
    }
}
