//! Servers that are wiped, restarted or set back.

use crate::setup::*;
use crate::streams::*;
use futures::TryStreamExt;
use kv_core::{Cursor, ErrorKind, EventKind, Filter, Store};
use kv_lock::{Check, Lock};
use kv_testbed::Nats;
use std::fs;
use std::path::{Path, PathBuf};

/// Every file under a folder, with its content.
pub(crate) fn backup(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let files = paths.flat_map(|path| match path.is_dir() {
        true => backup(&path),
        false => vec![(path.clone(), fs::read(path).unwrap())],
    });
    files.collect()
}

pub(crate) fn restore(server: &Nats, files: &[(PathBuf, Vec<u8>)]) {
    server.wipe().unwrap();
    for (path, content) in files {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    server.restart().unwrap();
}

async fn until_corrupt(store: &Store) {
    let is_corrupt = async || {
        let read = store.cluster().get("k").await;
        read.is_err_and(|error| error.kind() == ErrorKind::Corrupt)
    };
    until("the handle has noticed", is_corrupt).await;
}

#[tokio::test]
async fn after_a_wipe_a_handle_fails_its_cursors_lag_and_revisions_go_on_rising() {
    let (server, store) = start().await;
    let before = orders(&store).put("k", "1").await.unwrap();
    let mut watch = store.watch(Filter::all()).await.unwrap();
    let cursor = watch.cursor().clone();
    server.wipe().unwrap();
    server.restart().unwrap();
    until_corrupt(&store).await;
    assert_fails(next(&mut watch).await, ErrorKind::Lagged, "");

    // Nor does it take the next bucket of that name for its own.
    let reopened = open(server.url()).await;
    assert!(orders(&reopened).put("k", "2").await.unwrap() > before);
    for scope in [store.cluster(), orders(&store)] {
        let corrupt = ErrorKind::Corrupt;
        assert_fails(scope.get("k").await, corrupt, "open the store again");
        assert_fails(scope.put("k", "3").await, corrupt, "open the store again");
        assert_fails(scope.watch("").await, corrupt, "open the store again");
    }
    assert_fails(resume(&reopened, &cursor).await, ErrorKind::Lagged, "");
    exercise(&reopened).await;
}

#[tokio::test]
async fn a_restart_keeps_what_was_written_from_a_streams_first_sequence_on() {
    let (server, store) = start().await;
    for scope in [store.cluster(), orders(&store)] {
        scope.put("k", "1").await.unwrap();
        crash(&server, &store).await;
        assert_eq!(text(&scope, "k").await.unwrap(), "1");
    }
}

#[tokio::test]
async fn a_cursor_from_writes_that_were_lost_lags_though_new_writes_have_passed_it() {
    let (server, store) = start().await;
    let scope = store.cluster();
    let synced = open(server.url() + "?sync_interval=always").await;
    scope.put("k", "0").await.unwrap();
    let sound = store.watch(Filter::all()).await.unwrap().cursor().clone();
    server.kill().unwrap();
    let files = backup(&server.data_folder());
    crash(&server, &store).await;
    let (mut watch, mut lost) = (store.watch(Filter::all()).await.unwrap(), Vec::new());
    for _ in 0..8 {
        scope.increment("k").await.unwrap();
        lost.push(next(&mut watch).await.unwrap().cursor().clone());
    }
    synced.info().await.unwrap();
    restore(&server, &files);

    // A server that was said to sync every write has broken its promise.
    until_corrupt(&synced).await;
    until("the store is back", async || store.info().await.is_ok()).await;
    each(10, async |_| scope.increment("k").await).await;
    assert_eq!(resume(&store, &sound).await.unwrap().value().unwrap(), "1");
    for cursor in &lost {
        assert_fails(resume(&store, cursor).await, ErrorKind::Lagged, "");
    }
}

/// Writes over an overdue entry, and gives the cursor between that one message's two events.
async fn cursor_inside_a_message(server: &Nats) -> Cursor {
    let store = open(server.url()).await;
    store.cluster().put("k", "1").ttl(MOMENT).await.unwrap();
    let_a_moment_pass(&store).await;
    store.cluster().increment("k").await.unwrap();
    let events: Vec<_> = (store.replay(Filter::all(), None).try_collect().await).unwrap();
    let expiry = events.iter().find(|it| it.kind() == EventKind::Expired);
    expiry.unwrap().cursor().clone()
}

#[tokio::test]
async fn a_cursor_between_a_messages_two_events_resumes_there_unless_the_message_was_lost() {
    let (server, store) = start().await;
    server.kill().unwrap();
    let files = backup(&server.data_folder());
    crash(&server, &store).await;
    let cursor = cursor_inside_a_message(&server).await;
    let at = cursor.positions()[0];
    let in_format_1 = format!("c1.1.{}-{:x}-0", at.epoch(), at.sequence());
    for cursor in [&cursor, &in_format_1.parse().unwrap()] {
        let event = resume(&store, cursor).await.unwrap();
        assert_eq!(event.kind(), EventKind::Added);
    }

    restore(&server, &files);
    cursor_inside_a_message(&server).await;
    let store = open(server.url()).await;
    assert_fails(resume(&store, &cursor).await, ErrorKind::Lagged, "");
}

#[tokio::test]
async fn after_a_restart_a_lock_waits_unless_the_server_syncs_every_write() {
    let (server, store) = start().await;
    let check = async |store: &Store, name| Lock::new(store, name).unwrap().check().await.unwrap();
    assert!(!matches!(check(&store, "new").await, Check::Running(_)));
    drop(store);
    server.restart().unwrap();

    let synced = open(server.url() + "?sync_interval=always").await;
    assert!(!matches!(check(&synced, "synced").await, Check::Running(_)));
    // The first handle notes the restart, and the second reads of it.
    for _ in 0..2 {
        let checked = check(&open(server.url()).await, "free").await;
        assert!(matches!(checked, Check::Running(_)), "{checked:?}");
    }
    let info = server.request("$JS.API.STREAM.INFO.KVS_kv", r#"{"subjects_filter": ">"}"#);
    assert_eq!(
        info.unwrap()["state"]["subjects"]["$KV.kv=scopes.=_kv.boot"],
        1
    );
}

#[tokio::test]
async fn a_handle_that_lives_through_a_restart_waits_too() {
    let (server, store) = start().await;
    orders(&store).put("k", "1").await.unwrap();
    crash(&server, &store).await;
    let lock = Lock::new(&store, "free").unwrap();
    assert!(lock.try_acquire().await.unwrap().is_none());
}
