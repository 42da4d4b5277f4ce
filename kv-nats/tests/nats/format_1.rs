//! Buckets in format 1, made by a user who has only the permissions that it needed.

use crate::setup::*;
use futures::TryStreamExt;
use kv_core::{Cursor, Event, Filter, Item, Options, ScopeKind, ScopeSet, Store};
use kv_testbed::{Nats, NatsBuilder};
use serde_json::json;

/// A server whose user `old` knows of no second stream.
pub(crate) fn start_server(settings: NatsBuilder) -> Nats {
    let users = r#"authorization { timeout: 30, users: [
        { user: admin, password: x },
        { user: old, password: x, permissions: { publish: { deny: ["$JS.API.STREAM.*.KVS_kv"] } } },
    ] }
    no_auth_user: admin"#;
    settings.config(users).start().unwrap()
}

pub(crate) fn create(server: &Nats, bucket: &str) {
    let config = json!({
        "name": format!("KV_{bucket}"),
        "subjects": [format!("$KV.{bucket}.>")],
        "description": "kv-nats format=1 id=abc events=100000 bytes=67108864",
        "max_msgs_per_subject": 1 << 30,
        "discard": "new",
        "allow_direct": true,
        "allow_rollup_hdrs": true,
    });
    let subject = format!("$JS.API.STREAM.CREATE.KV_{bucket}");
    let create = || server.request(&subject, &config.to_string());
    kv_testbed::wait_for("the bucket", create).unwrap();
}

/// A handle that cannot convert the bucket, and so writes format 1.
pub(crate) async fn open_old(server: &Nats, options: Options) -> Store {
    let url = format!("old:x@{}?sync_interval=always", server.address());
    open_with(url, options).await
}

/// A new bucket in format 1, and a handle that keeps it so.
pub(crate) async fn start_old() -> (Nats, Store) {
    let server = start_server(Nats::builder());
    create(&server, "kv");
    let old = open_old(&server, patient()).await;
    (server, old)
}

pub(crate) fn everything() -> ScopeSet {
    ScopeSet::all().with_kind(ScopeKind::Namespace)
}

pub(crate) async fn entries(store: &Store) -> Vec<Item> {
    store.list(everything(), "").to_vec().await.unwrap()
}

/// The events after a cursor without their own cursors, by scope and then in order.
pub(crate) async fn events(store: &Store, after: Option<&Cursor>) -> Vec<String> {
    let events = store.replay(Filter::new(everything()), after);
    let mut events: Vec<Event> = events.try_collect().await.unwrap();
    events.sort_by(|a, b| a.scope().cmp(b.scope()));
    let describe = |it: Event| {
        let change = (it.kind(), it.scope(), it.key(), it.value(), it.old_value());
        format!(
            "{change:?} {:?}",
            (it.revision(), it.time(), it.expires_at())
        )
    };
    events.into_iter().map(describe).collect()
}

/// The cursor that the released version would have given now.
pub(crate) fn cursor(server: &Nats, store: &Store) -> Cursor {
    let text = format!("c1.1.{}-{:x}-1", store.id(), state(server, "last_seq"));
    text.parse().unwrap()
}

pub(crate) async fn format(store: &Store) -> u32 {
    store.info().await.unwrap().format_version.unwrap()
}

pub(crate) async fn stock_keys(server: &Nats) -> Vec<String> {
    let keys = stock(server).await.keys().await.unwrap();
    let mut keys: Vec<_> = keys.try_collect().await.unwrap();
    keys.sort();
    keys
}
