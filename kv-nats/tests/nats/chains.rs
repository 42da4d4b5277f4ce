//! Increments of a busy key, which are sent without waiting for each other's answers.

use crate::setup::*;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use kv_core::{ErrorKind, ScopedStore};
use kv_testbed::Nats;
use std::task::Poll;

const BEHIND: &str = "Nats-Expected-Last-Msg-Id";

async fn start_proxied() -> (Nats, ScopedStore, ScopedStore) {
    let server = Nats::builder().proxied().start().unwrap();
    let scope = open(server.url()).await.cluster();
    let rival = open(server.address().to_string()).await.cluster();
    scope.put("k", "0").await.unwrap();
    (server, scope, rival)
}

fn sorted(counts: impl IntoIterator<Item = i64>) -> Vec<i64> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_unstable();
    counts
}

/// How many of the last `count` messages were sent only once all earlier ones had been answered.
async fn round_trips(server: &Nats, count: u64) -> u64 {
    let stream = jetstream(server).await.get_stream("KV_kv").await.unwrap();
    let (last, mut waited) = (state(server, "last_seq"), 0);
    for sequence in last + 1 - count..=last {
        let message = stream.get_raw_message(sequence).await.unwrap();
        waited += u64::from(message.headers.get(BEHIND).is_none());
    }
    waited
}

/// Makes 20 increments. The first is done, and the proxy holds the chain of the others back, when
/// `meanwhile` runs. It gives their counts.
async fn with_a_chain_held(
    server: &Nats,
    scope: &ScopedStore,
    meanwhile: impl Future<Output = ()>,
) -> Vec<i64> {
    let mut calls =
        FuturesUnordered::from_iter((0..20).map(|_| scope.increment("k").into_future()));
    assert_eq!(calls.next().await.unwrap().unwrap(), 1);
    server.proxy().unwrap().blackhole();
    let (counts, ()) = tokio::join!(calls.collect::<Vec<_>>(), async {
        meanwhile.await;
        server.proxy().unwrap().heal();
    });
    sorted(counts.into_iter().map(Result::unwrap))
}

#[tokio::test]
async fn queued_increments_share_round_trips_and_keep_the_deadline() {
    let (server, store) = start().await;
    let scope = store.cluster();
    scope.put("k", "0").ttl(HOUR).await.unwrap();
    let deadline = async || scope.get("k").await.unwrap().unwrap().expires_at();
    let before = deadline().await;
    let counts = each(256, async |_| scope.increment("k").await).await;
    assert_eq!(sorted(counts), Vec::from_iter(1..=256));
    assert_eq!((nth(&server, "last_seq"), deadline().await), (257, before));
    let waited = round_trips(&server, 256).await;
    assert!(waited <= 32, "{waited} round trips");
}

#[tokio::test]
async fn a_stream_that_remembers_ids_for_long_is_sent_none() {
    let (server, _store) = start().await;
    configure(&server, "duplicate_window", 120_000_000_000_u64);
    let scope = open(server.url()).await.cluster();
    each(64, async |_| scope.increment("k").await).await;
    assert_eq!(round_trips(&server, 64).await, 64);
}

#[tokio::test(flavor = "multi_thread")]
async fn increments_from_many_handles_each_have_their_own_count_and_event() {
    let (server, store) = start().await;
    let scope = store.cluster();
    scope.put("k", "0").await.unwrap();
    let mut watch = scope.watch("k").await.unwrap();
    let handles = join_all((0..4).map(|_| open(server.url()))).await;
    let tasks = handles
        .iter()
        .map(Clone::clone)
        .map(async |store| each(250, async |_| store.cluster().increment("k").await).await);
    let counts = join_all(tasks).await.concat();
    assert_eq!(sorted(counts), Vec::from_iter(1..=1000));
    for old in 0..1000 {
        let old = known(&old.to_string());
        expect(&mut watch, kv_core::EventKind::Updated, "k", old).await;
    }
    assert_eq!(nth(&server, "last_seq"), 1001);
}

#[tokio::test]
async fn a_put_that_takes_the_predicted_sequence_is_not_overwritten() {
    let (server, scope, rival) = start_proxied().await;
    let put = async { _ = rival.put("k", "1000").await.unwrap() };
    let counts = with_a_chain_held(&server, &scope, put).await;
    assert_eq!(counts, Vec::from_iter(1001..=1019));
}

#[tokio::test]
async fn a_write_to_another_key_only_delays_a_chain() {
    let (server, scope, rival) = start_proxied().await;
    let put = async { _ = rival.put("other", "1000").await.unwrap() };
    let counts = with_a_chain_held(&server, &scope, put).await;
    assert_eq!(counts, Vec::from_iter(2..=20));
}

#[tokio::test]
async fn a_chain_that_never_arrives_is_applied_once_with_or_without_a_rival() {
    for (key, first) in [("k", 1001), ("other", 2)] {
        let (server, scope, rival) = start_proxied().await;
        let lose = async {
            rival.put(key, "1000").await.unwrap();
            server.proxy().unwrap().reset();
        };
        let counts = with_a_chain_held(&server, &scope, lose).await;
        assert_eq!(counts, Vec::from_iter(first..first + 19));
    }
}

#[tokio::test]
async fn chains_whose_replies_are_lost_are_applied_once() {
    let (server, scope, rival) = start_proxied().await;
    let proxy = server.proxy().unwrap();
    for round in 0..4 {
        proxy.drop_reply_to(BEHIND);
        let ours = each(40, async |_| scope.increment("k").await);
        let theirs = each(10, async |_| rival.increment("k").await);
        let (ours, theirs) = tokio::join!(ours, theirs);
        let expected = Vec::from_iter(round * 50 + 1..=round * 50 + 50);
        assert_eq!(sorted([ours, theirs].concat()), expected);
    }
    assert!(proxy.dropped_replies() > 0);
    assert_eq!(nth(&server, "last_seq"), 201);
}

#[tokio::test]
async fn callers_that_are_dropped_do_not_hold_up_the_rest_of_a_chain() {
    let (server, scope, _rival) = start_proxied().await;
    let mut calls = Vec::from_iter((0..9).map(|_| Box::pin(scope.increment("k").into_future())));
    let mut first = calls.remove(0);
    let poll_all = async |calls: &mut Vec<_>| {
        for call in calls {
            assert!(matches!(futures::poll!(call), Poll::Pending));
        }
    };
    assert!(futures::poll!(&mut first).is_pending());
    poll_all(&mut calls).await;
    assert_eq!(first.await.unwrap(), 1);
    poll_all(&mut calls).await;
    let rest = calls.split_off(4);
    drop(calls);
    let counts = join_all(rest).await.into_iter().map(Result::unwrap);
    assert_eq!(sorted(counts), [6, 7, 8, 9]);
    assert_eq!(nth(&server, "last_seq"), 10);
}

#[tokio::test]
async fn an_increment_whose_reply_is_lost_behind_a_dropped_caller_is_applied_once() {
    let (server, scope, _rival) = start_proxied().await;
    let mut calls = Vec::from_iter((0..9).map(|_| Box::pin(scope.increment("k").into_future())));
    for call in &mut calls {
        assert!(futures::poll!(call).is_pending());
    }
    assert_eq!(calls.remove(0).await.unwrap(), 1);
    server.proxy().unwrap().drop_reply_to(BEHIND);
    for call in &mut calls {
        assert!(futures::poll!(call).is_pending());
    }
    drop(calls.remove(0));
    let counts = join_all(calls).await.into_iter().map(Result::unwrap);
    assert_eq!(sorted(counts), Vec::from_iter(3..=9));
    assert_eq!(server.proxy().unwrap().dropped_replies(), 1);
    assert_eq!(nth(&server, "last_seq"), 10);
}

#[tokio::test]
async fn an_overflow_in_a_chain_fails_only_the_increments_past_it() {
    let (_server, store) = start().await;
    let scope = store.cluster();
    scope.put("k", (i64::MAX - 10).to_string()).await.unwrap();
    let results = join_all((0..20).map(|_| scope.increment("k").into_future())).await;
    let mut errors = results.iter().filter_map(|it| it.as_ref().err());
    assert!(errors.all(|it| it.kind() != ErrorKind::OutcomeUnknown));
    let counts = sorted(results.into_iter().flatten());
    assert_eq!(counts, Vec::from_iter(i64::MAX - 9..=i64::MAX));
}

#[tokio::test]
async fn a_chain_that_a_restart_cuts_off_is_applied_once() {
    let (server, scope, rival) = start_proxied().await;
    let restart = async {
        rival.put("k", "1000").await.unwrap();
        server.restart().unwrap();
        server.proxy().unwrap().reset();
    };
    let counts = with_a_chain_held(&server, &scope, restart).await;
    assert_eq!(counts, Vec::from_iter(1001..=1019));
}

#[tokio::test]
async fn a_stream_that_fills_up_in_a_chain_holds_just_the_increments_that_succeeded() {
    let (server, _store) = start().await;
    configure(&server, "max_msgs", 10);
    let scope = open(server.url()).await.cluster();
    scope.put("k", "0").await.unwrap();
    let results = join_all((0..20).map(|_| scope.increment("k").into_future())).await;
    for error in results.iter().filter_map(|it| it.as_ref().err()) {
        assert_eq!(error.kind(), ErrorKind::Full, "{error}");
    }
    let last: i64 = text(&scope, "k").await.unwrap().parse().unwrap();
    assert!(last >= 9, "{last}");
    assert_eq!(
        sorted(results.into_iter().flatten()),
        Vec::from_iter(1..=last)
    );
}
