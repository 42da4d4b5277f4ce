use crate::setup::*;
use futures::StreamExt;
use kv_core::{EventKind, Filter, Scope, ScopeSet};
use kv_testbed::Nats;
use std::collections::BTreeSet;

#[tokio::test]
async fn a_prefix_may_end_inside_a_token() {
    let (_server, store) = start().await;
    let scope = store.cluster();
    let all = [
        "flows",
        "flows.plat",
        "flows.platform/a",
        "flows.platform/b.c",
    ];
    each(4, async |n| scope.put(all[n as usize], "1").await).await;
    assert_eq!(keys(&scope, "flows.platform/").await, all[2..]);
    assert_eq!(keys(&scope, "flows.").await, all[1..]);
    assert_eq!(keys(&scope, "flow").await, all);
}

#[tokio::test]
async fn a_scope_or_a_whole_token_costs_its_result_and_not_the_bucket() {
    let server = Nats::builder().proxied().start().unwrap();
    let store = open(server.url()).await;
    let (scope, run) = (store.cluster(), store.scope(Scope::execution("1").unwrap()));
    each(2000, async |n| scope.put(&format!("many.{n}"), "1").await).await;
    scope.put("few.1", "1").await.unwrap();
    run.put("step", "1").await.unwrap();
    let proxy = server.proxy().unwrap();
    let before = proxy.bytes_to_client();
    assert_eq!(keys(&scope, "few.").await, ["few.1"]);
    assert_eq!(keys(&run, "").await, ["step"]);
    assert!(proxy.bytes_to_client() - before < 20_000);
}

#[tokio::test]
async fn a_listing_too_long_or_too_large_for_one_batch_is_whole() {
    let (_server, store) = start().await;
    let scope = store.cluster();
    for (prefix, count, bytes) in [("a.", 1024, 1), ("b.", 1025, 1), ("c.", 5, 900_000)] {
        let key = |number| format!("{prefix}{number:04}");
        each(count, async |n| scope.put(&key(n), vec![7; bytes]).await).await;
        let expected = Vec::from_iter((0..count).map(key));
        assert_eq!(keys(&scope, prefix).await, expected);
    }
}

#[tokio::test]
async fn more_names_than_the_server_gives_at_once_are_all_seen() {
    let (server, store) = start().await;
    let client = client(&server).await;
    for thousand in 1..=101 {
        for number in (thousand - 1) * 1000..thousand * 1000 {
            let sent = client.publish(format!("$KV.kv.{number:06}"), "".into());
            sent.await.unwrap();
        }
        store.cluster().put("pace", "").await.unwrap();
    }
    client.request("$KV.kv.pace", "".into()).await.unwrap();
    let last = Vec::from_iter((100_990..101_000).map(|number| number.to_string()));
    assert_eq!(keys(&store.cluster(), "10099").await, last);
}

/// The server would sort them all first, and among millions never answer in time. It also visits
/// them all for any other request with their filter, so the watch and the listing may count only once.
#[tokio::test]
async fn more_names_than_one_reply_holds_are_watched_and_listed_without_asking_for_them() {
    let server = Nats::builder().current().start().unwrap();
    let (store, observer) = (open(server.url()).await, client(&server).await);
    let scope = store.scope(Scope::execution("1").unwrap());
    let of_runs = "$KV.kv=scopes.=_kv.e";
    scope.put("renewed", "1").ttl(MOMENT).await.unwrap();
    scope.put("renewed", "2").await.unwrap();
    for number in 0..100_001 {
        let subject = format!("{of_runs}.2.{number}");
        match number % 1000 {
            0 => drop(observer.request(subject, "1".into()).await.unwrap()),
            _ => observer.publish(subject, "1".into()).await.unwrap(),
        }
    }
    let replaced = scope.put("torn", "1").ttl(MOMENT).await.unwrap();
    let mut headers = kv_nats::async_nats::HeaderMap::new();
    headers.insert("KV-Write", format!("abc {replaced}"));
    headers.insert("KV-Commit", "1");
    let torn = observer.request_with_headers(format!("{of_runs}.1.torn"), headers, "void".into());
    torn.await.unwrap();
    scope.put("whole", "1").ttl(MOMENT).await.unwrap();
    drop((store, scope));

    let mut requests = observer.subscribe("$JS.API.>").await.unwrap();
    observer.request("nobody", "".into()).await.unwrap_err();
    let store = open(server.url()).await;
    let (mut watch, mut expired) = (store.watch(Filter::all()).await.unwrap(), BTreeSet::new());
    for _ in 0..2 {
        let event = next(&mut watch).await.unwrap();
        assert_eq!(event.kind(), EventKind::Expired);
        expired.insert(event.key().to_owned());
    }
    assert_eq!(Vec::from_iter(expired), ["torn", "whole"]);
    let listed = store.keys(ScopeSet::all(), "r").to_vec().await.unwrap();
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| it.key())),
        ["renewed"]
    );
    requests.drain().await.unwrap();
    let (filters, mut wide) = ([&format!("{of_runs}.>"), "$KV.kv=scopes.>"], Vec::new());
    while let Some(request) = requests.next().await {
        let payload = String::from_utf8_lossy(&request.payload);
        if filters.iter().any(|filter| payload.contains(filter)) {
            wide.push(request.subject.to_string());
        }
    }
    let is_count = |subject: &String| subject.starts_with("$JS.API.CONSUMER.CREATE.");
    assert!(wide.len() == 2 && wide.iter().all(is_count), "{wide:?}");

    // The whole stream is read for this too, and the other scope's key is left out.
    let crowded = store.scope(Scope::execution("2").unwrap());
    crowded.put("ready", "1").await.unwrap();
    assert_eq!(keys(&crowded, "r").await, ["ready"]);
}
