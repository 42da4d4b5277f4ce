//! Expiry under a watch: what it costs, and that no key goes in silence.

use crate::setup::*;
use futures::StreamExt;
use kv_core::{EventKind, OldValue};
use kv_testbed::Nats;
use std::collections::HashSet;
use std::time::Duration;

#[tokio::test]
async fn a_mass_expiry_reads_its_keys_in_batches_and_has_their_old_values() {
    const KEYS: u64 = 2000;
    let server = Nats::builder().current().start().unwrap();
    let store = open(server.url()).await;
    let scope = store.cluster();
    let put = async |n| {
        scope
            .put(&format!("k{n}"), format!("k{n}"))
            .ttl(MOMENT)
            .await
    };
    each(KEYS, put).await;
    let_a_moment_pass(&store).await;
    let observer = client(&server).await;
    let mut requests = observer.subscribe("$JS.API.>").await.unwrap();
    observer.request("nobody", "".into()).await.unwrap_err();

    let (mut watch, mut expired) = (scope.watch("").await.unwrap(), HashSet::new());
    for _ in 0..KEYS {
        let event = next(&mut watch).await.unwrap();
        assert_eq!(event.kind(), EventKind::Expired);
        assert_eq!(event.old_value(), &known(event.key()));
        assert!(expired.insert(event.key().to_owned()));
    }
    requests.drain().await.unwrap();
    let requests = requests.count().await as u64;
    println!("{requests} requests beside the markers of {KEYS} keys");
    assert!(requests < KEYS / 5, "{requests}");
}

#[tokio::test]
async fn a_watched_key_that_reaches_the_buckets_max_age_has_its_event() {
    let (server, stock) = start_foreign(|it| it.max_age = Duration::from_secs(3)).await;
    let scope = open(server.url()).await.cluster();
    let mut watch = scope.watch("").await.unwrap();
    for key in ["first", "aged"] {
        stock.put(key, "1".into()).await.unwrap();
        expect(&mut watch, EventKind::Added, key, OldValue::Absent).await;
        if key == "aged" {
            // The server can get there first, and leaves no trace.
            let purge = r#"{"filter": "$KV.kv.aged"}"#;
            server.request("$JS.API.STREAM.PURGE.KV_kv", purge).unwrap();
        }
        expect(&mut watch, EventKind::Expired, key, known("1")).await;
    }
}
