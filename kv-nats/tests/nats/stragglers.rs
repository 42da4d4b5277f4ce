//! Programs that know only format 1, and get one more request through after a conversion. Their
//! messages are written here as that release wrote them.

use crate::format_1::*;
use crate::setup::*;
use crate::streams::*;
use kv_core::{Scope, Store};
use kv_lock::{Check, Lock, Renewal};
use kv_testbed::Nats;

const EXPORT: &str = "=_kv.n.kv=_2Elock=_2Eexecutions.held.6.export";

/// Stores a compare-and-swap that met the key's last message, alive or not.
async fn swap(server: &Nats, subject: &str, is_live: bool, operation: &str, value: &str) {
    let last = stock(server).await.entry(subject).await.unwrap();
    let last = last.map_or(0, |last| last.revision).to_string();
    let stamp = format!(
        "ab{}",
        if is_live {
            format!(" {last}")
        } else {
            String::new()
        }
    );
    let mut headers = vec![("KV-Write", &*stamp)];
    headers.push(("Nats-Expected-Last-Subject-Sequence", &last));
    headers.extend((!operation.is_empty()).then_some(("KV-Operation", operation)));
    publish(server, subject, &headers, value).await;
}

/// Whether a program of format 1 would find the lock free.
async fn looks_free(server: &Nats) -> bool {
    stock(server).await.get(EXPORT).await.unwrap().is_none()
}

fn export(store: &Store) -> Lock {
    Lock::new(store, "export").unwrap().ttl(HOUR).unwrap()
}

async fn open_syncing(server: &Nats) -> Store {
    open(server.url() + "?sync_interval=always").await
}

#[tokio::test]
async fn a_lock_that_is_taken_in_format_2_looks_held_in_format_1() {
    let (server, _) = start_old().await;
    let store = open_syncing(&server).await;
    assert!(looks_free(&server).await);
    let _guard = export(&store).try_acquire().await.unwrap().unwrap();
    assert!(!looks_free(&server).await);
}

#[tokio::test]
async fn a_lock_that_was_carried_over_looks_held_on_both_sides_until_the_grace_is_over() {
    let (server, old) = start_old().await;
    let lease = export(&old).acquire().await.unwrap().detach().await;
    let store = open_syncing(&server).await;
    maintain(&store).await;
    assert!(!looks_free(&server).await);
    assert!(export(&store).try_acquire().await.unwrap().is_none());
    // A stock client's delete takes only the fence.
    stock(&server).await.delete(EXPORT).await.unwrap();
    maintain(&store).await;
    assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Renewed);
    assert!(!looks_free(&server).await);

    let (context, subject) = (jetstream(&server).await, "$KV.kv=scopes.=_kv.conversion");
    let stream = context.get_stream("KVS_kv").await.unwrap();
    let seal = stream
        .get_last_raw_message_by_subject(subject)
        .await
        .unwrap();
    let mut seal: serde_json::Value = serde_json::from_slice(&seal.payload).unwrap();
    seal["sealed"] = "2020-01-01T00:00:00Z".into();
    let sent = context.publish(subject, seal.to_string().into());
    sent.await.unwrap().await.unwrap();
    let later = open_syncing(&server).await;
    assert_eq!(lease.renew(&later).await.unwrap(), Renewal::Renewed);
    assert!(stock_keys(&server).await.is_empty());
}

#[tokio::test]
async fn a_lock_that_is_taken_in_format_1_after_the_conversion_is_held_in_format_2() {
    let (server, old) = start_old().await;
    let guard = export(&old).acquire().await.unwrap();
    let record = stock(&server).await.get(EXPORT).await.unwrap().unwrap();
    guard.release().await.unwrap();
    let store = open_syncing(&server).await;
    swap(&server, EXPORT, false, "", str::from_utf8(&record).unwrap()).await;
    assert!(export(&store).try_acquire().await.unwrap().is_none());
}

#[tokio::test]
async fn late_writes_are_taken_over_unless_a_write_in_format_2_outranks_them() {
    let (server, old) = start_old().await;
    for key in ["counted", "deleted", "outranked", "overwritten", "stock"] {
        orders(&old).put(key, "1").await.unwrap();
    }
    let scope = orders(&open_syncing(&server).await);
    for key in ["outranked", "overwritten"] {
        scope.put(key, "new").await.unwrap();
    }
    let subject = |key| format!("=_kv.w.orders.{key}");
    swap(&server, &subject("counted"), true, "", "2").await;
    swap(&server, &subject("deleted"), true, "DEL", "").await;
    swap(&server, &subject("outranked"), true, "", "2").await;
    stock(&server).await.delete(subject("stock")).await.unwrap();
    publish(&server, &subject("overwritten"), &[], "late").await;

    let is_taken_over = async || text(&scope, "overwritten").await.unwrap() == "late";
    until("the last is taken over", is_taken_over).await;
    let listed = scope.list("").to_vec().await.unwrap();
    let found = listed
        .iter()
        .map(|it| (it.key(), it.value().to_str().unwrap()));
    let expected = [
        ("counted", "2"),
        ("outranked", "new"),
        ("overwritten", "late"),
        ("stock", "1"),
    ];
    assert_eq!(Vec::from_iter(found), expected);
}

#[tokio::test]
async fn a_conversion_that_a_power_cut_undid_is_repeated_without_its_fences() {
    let (server, old) = start_old().await;
    orders(&old).put("k", "1").await.unwrap();
    let store = open(server.url()).await;
    drop(export(&store).acquire().await.unwrap().detach().await);
    publish(&server, "=_kv.w.orders.late", &[], "2").await;
    maintain(&store).await;
    drop(store);

    server.kill().unwrap();
    let copy = server.data_folder().join("jetstream/$G/streams/KVS_kv");
    std::fs::remove_dir_all(copy).unwrap();
    server.restart().unwrap();
    let store = open(server.url()).await;
    assert_eq!(keys(&orders(&store), "").await, ["k", "late"]);
    // The grant was lost with the power, so its holder gets the time to stop.
    let checked = export(&store).check().await.unwrap();
    assert!(matches!(checked, Check::Running(_)), "{checked:?}");
    let locks = store.scope(Scope::namespace("kv.lock.executions").unwrap());
    assert!(keys(&locks, "held.").await.is_empty());
}

#[tokio::test]
async fn a_label_that_is_set_back_to_format_1_is_put_right() {
    let (server, _) = start_old().await;
    let label = config(&server)["description"].take();
    orders(&open(server.url()).await)
        .put("k", "1")
        .await
        .unwrap();
    let converted = config(&server)["description"].take();

    configure(&server, "description", label);
    let store = open(server.url()).await;
    assert_eq!(text(&orders(&store), "k").await.unwrap(), "1");
    assert_eq!(config(&server)["description"], converted);
}
