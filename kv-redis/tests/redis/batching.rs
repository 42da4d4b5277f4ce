use crate::setup::*;
use futures::future::{join_all, try_join_all};
use kv_core::{Conditional, ErrorKind, EventKind, Filter};

#[tokio::test]
async fn concurrent_calls_share_scripts_and_reads() {
    let (server, store) = start().await;
    let scope = store.cluster();
    fill(&scope, 1000, b"v").await;
    assert!(calls(&server, "evalsha") < 100);

    let before = calls(&server, "hmget");
    let found = join_all((0..1000).map(|_| text(&scope, "key00007"))).await;
    assert!(found.iter().all(|it| it.as_deref() == Some("v")));
    assert!(calls(&server, "hmget") - before < 100);
}

#[tokio::test]
async fn more_calls_than_lua_can_unpack_are_all_applied() {
    let (_server, store) = start().await;
    let scope = store.cluster();
    let tasks = (0..9000).map(|n| {
        let scope = scope.clone();
        tokio::spawn(async move { scope.put(&n.to_string(), "").ttl(HOUR).await.unwrap() })
    });
    try_join_all(tasks).await.unwrap();
    assert_eq!(keys(&scope).await.len(), 9000);
}

#[tokio::test]
async fn writes_to_one_key_in_one_batch_see_each_other() {
    let (server, store) = start().await;
    let scope = store.cluster();
    let mut watch = store.watch(Filter::all()).await.unwrap();
    let (put, bad, taken, deleted, counted, touched) = tokio::join!(
        biased;
        scope.put("a", "text").ttl(HOUR),
        scope.increment("a"),
        scope.put("a", "other").if_absent(),
        scope.delete("a"),
        scope.increment("a").by(5).with_revision(),
        scope.touch("a").no_ttl(),
    );
    assert_eq!(
        number(&server, &format!("XLEN {LOG}")),
        2,
        "the creation, and one batch"
    );

    assert_fails(bad, ErrorKind::NotAnInteger, "integer");
    assert!(matches!(taken, Ok(Conditional::Rejected(Some(it))) if it.value() == "text"));
    assert!(deleted.unwrap());
    let (count, counted) = counted.unwrap();
    assert_eq!(count, 5);
    for (kind, revision) in [
        (EventKind::Added, Some(put.unwrap())),
        (EventKind::Deleted, None),
        (EventKind::Added, Some(counted)),
        (EventKind::Updated, touched.unwrap()),
    ] {
        let event = next(&mut watch).await.unwrap();
        assert_eq!(event.kind(), kind);
        assert!(revision.is_none_or(|it| it == event.revision()));
    }
    assert_eq!(keys(&scope).await, ["a"]);
    assert_eq!(
        server.command(&["ZRANK", EXPIRY, "ca"]).unwrap().integer(),
        None
    );
}

#[tokio::test]
async fn a_batch_of_large_old_values_gives_every_event() {
    let (_server, store) = start().await;
    let scope = store.cluster();
    let value = vec![7; 300_000];
    fill(&scope, 12, &value).await;
    assert_eq!(scope.list("").to_vec().await.unwrap().len(), 12);

    let mut watch = store.watch(Filter::all()).await.unwrap();
    assert_eq!(scope.clear("").await.unwrap(), 12);
    for _ in 0..12 {
        let event = next(&mut watch).await.unwrap();
        assert!(event.old_value().known().is_some_and(|it| *it == value));
    }
}

#[tokio::test]
async fn a_get_runs_no_script() {
    let (server, store) = start().await;
    store.cluster().put("a", "1").ttl(HOUR).await.unwrap();
    let reader = open(server.url()).await;
    drop(store);
    let before = calls(&server, "evalsha");
    assert_eq!(text(&reader.cluster(), "a").await.unwrap(), "1");
    assert_eq!(calls(&server, "evalsha"), before);
}
