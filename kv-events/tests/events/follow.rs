use crate::{faulty, forgetful_store, put_all, put_noise};
use kv_core::{Filter, Revision, Scope};
use kv_events::{Follow, Followed};
use std::collections::BTreeMap;

async fn expect(follow: &mut Follow, expected: &[&str]) {
    for expected in expected {
        let seen = match follow.recv().await.unwrap() {
            Followed::Current(item) => format!("current {}", item.key()),
            Followed::Ready => "ready".into(),
            Followed::Event(event) => format!("{} {}", event.kind(), event.key()),
            Followed::Restarted => "restarted".into(),
            other => panic!("{other:?}"),
        };
        assert_eq!(seen, *expected);
    }
}

#[tokio::test]
async fn a_change_that_the_snapshot_shows_is_not_repeated() {
    let store = kv_memory::open();
    let mut follow = Follow::start(&store, Filter::all()).await.unwrap();
    put_all(&store, ["a", "a", "b"]).await;
    expect(&mut follow, &["current a", "current b", "ready"]).await;

    store.cluster().delete("a").await.unwrap();
    put_all(&store, ["b"]).await;
    expect(&mut follow, &["deleted a", "updated b"]).await;
}

#[tokio::test]
async fn following_one_key_leaves_out_longer_keys() {
    let store = kv_memory::open();
    put_all(&store, ["app", "apple"]).await;
    let filter = Filter::new(Scope::cluster()).key("app");
    let mut follow = Follow::start(&store, filter).await.unwrap();
    expect(&mut follow, &["current app", "ready"]).await;
    put_all(&store, ["apple", "app"]).await;
    expect(&mut follow, &["updated app"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_that_breaks_off_starts_over_and_says_so() {
    let (store, faults) = faulty::wrap(&kv_memory::open());
    put_all(&store, ["a", "b"]).await;
    faults.broken_listings.set(1);
    let mut follow = Follow::start(&store, Scope::cluster()).await.unwrap();
    let expected = ["current a", "restarted", "current a", "current b", "ready"];
    expect(&mut follow, &expected).await;
}

/// What a consumer knows, who checks that no key's revision ever falls.
#[derive(Default)]
struct Mirror {
    revisions: BTreeMap<String, Revision>,
    restarts: usize,
}

impl Mirror {
    async fn follow_until_end(&mut self, follow: &mut Follow) {
        let mut ready = false;
        while !(ready && self.revisions.contains_key("end")) {
            match follow.recv().await.unwrap() {
                Followed::Current(item) => {
                    let revision = item.entry().revision();
                    assert_eq!(self.revisions.insert(item.key().into(), revision), None);
                }
                Followed::Ready => ready = true,
                Followed::Event(event) => {
                    let before = match event.value() {
                        Some(_) => self.revisions.insert(event.key().into(), event.revision()),
                        None => self.revisions.remove(event.key()),
                    };
                    assert!(before < Some(event.revision()));
                }
                Followed::Restarted => {
                    ready = false;
                    self.revisions.clear();
                    self.restarts += 1;
                }
                other => panic!("{other:?}"),
            }
        }
    }

    async fn assert_equals(&self, store: &kv_core::Store) {
        let listed = store.cluster().keys("").to_vec().await.unwrap();
        let listed = listed.iter().map(|it| (it.key().into(), it.revision()));
        assert_eq!(self.revisions, listed.collect());
    }
}

#[tokio::test]
async fn a_follower_that_lags_starts_over_and_ends_up_right() {
    let store = forgetful_store(50);
    let mut follow = Follow::start(&store, Scope::cluster()).await.unwrap();
    expect(&mut follow, &["ready"]).await;
    put_noise(&store, 10_000).await;
    store.cluster().clear("noise.1").await.unwrap();
    put_all(&store, ["end"]).await;

    let mut mirror = Mirror::default();
    mirror.follow_until_end(&mut follow).await;
    assert_eq!(mirror.restarts, 1);
    mirror.assert_equals(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mirror_started_amid_writes_ends_up_equal_to_the_store() {
    let store = kv_memory::open();
    put_noise(&store, 3000).await;
    let mut follow = Follow::start(&store, Scope::cluster()).await.unwrap();
    let cluster = store.cluster();
    let writer = tokio::spawn(async move {
        for step in 0..9000 {
            let key = format!("noise.{}", step * 7919 % 4001);
            match step % 3 {
                0 => drop(cluster.delete(&key).await.unwrap()),
                _ => drop(cluster.put(&key, "w").await.unwrap()),
            }
        }
        cluster.put("end", "").await.unwrap();
    });

    let mut mirror = Mirror::default();
    mirror.follow_until_end(&mut follow).await;
    writer.await.unwrap();
    assert_eq!(mirror.restarts, 0);
    mirror.assert_equals(&store).await;
}
