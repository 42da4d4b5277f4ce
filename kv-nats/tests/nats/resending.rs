//! Replies that are lost.

use crate::setup::*;
use kv_core::{ErrorKind, Options, ScopedStore};
use kv_testbed::Nats;

async fn start_proxied(options: Options) -> (Nats, ScopedStore) {
    let server = Nats::builder().proxied().start().unwrap();
    let scope = open_with(server.url(), options).await.cluster();
    (server, scope)
}

#[tokio::test]
async fn a_conditional_write_whose_reply_is_lost_is_applied_once_and_says_so() {
    let (server, scope) = start_proxied(patient()).await;
    let proxy = server.proxy().unwrap();
    let lose_reply = || proxy.drop_reply_to("KV-Write");
    lose_reply();
    assert!(scope.put("k", "1").if_absent().await.unwrap().is_applied());
    lose_reply();
    assert_eq!(scope.increment("k").await.unwrap(), 2);
    lose_reply();
    assert!(scope.delete("k").await.unwrap());
    assert_eq!((proxy.dropped_replies(), nth(&server, "last_seq")), (3, 3));
}

#[tokio::test]
async fn a_plain_put_whose_reply_is_lost_is_in_doubt_and_is_not_sent_again() {
    let (server, scope) = start_proxied(patient()).await;
    server.proxy().unwrap().drop_reply_to("the value");
    let put = scope.put("k", "the value").await;
    assert_fails(put, ErrorKind::OutcomeUnknown, "may or may not");
    assert_eq!(text(&scope, "k").await.unwrap(), "the value");
    assert_eq!(nth(&server, "last_seq"), 1);
}

#[tokio::test]
async fn a_write_that_failed_while_disconnected_is_never_delivered_later() {
    let (server, scope) = start_proxied(Options::new().timeout(SHORT)).await;
    let proxy = server.proxy().unwrap();
    proxy.refuse();
    until("it has noticed", async || proxy.total_connections() > 1).await;
    let (put, increment) = tokio::join!(scope.put("k", "1"), scope.increment("k"));
    assert_fails(put, ErrorKind::Unavailable, "connect");
    assert_fails(increment, ErrorKind::Unavailable, "connect");
    proxy.heal();
    until("it is back", async || scope.get("k").await.is_ok()).await;
    assert_eq!(nth(&server, "last_seq"), 0);
}

#[tokio::test]
async fn increments_through_a_connection_that_keeps_breaking_are_each_counted_once() {
    let (server, scope) = start_proxied(patient()).await;
    let rival = open(server.address().to_string()).await.cluster();
    scope.put("k", "0").await.unwrap();
    let ours = each(30, async |_| {
        server.proxy().unwrap().drop_reply_to("KV-Write");
        scope.increment("k").await
    });
    let theirs = each(30, async |_| rival.increment("k").await);
    let (mut counts, theirs) = tokio::join!(ours, theirs);
    counts.extend(theirs);
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=60));
    assert!(server.proxy().unwrap().dropped_replies() > 0);
}
