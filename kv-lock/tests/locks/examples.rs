//! Runs the examples, which check their own results.

#![allow(dead_code, reason = "an example's `main` may only start a runtime")]

#[path = "../../examples/deduplicate.rs"]
mod deduplicate;
#[path = "../../examples/fenced_write.rs"]
mod fenced_write;
#[path = "../../examples/no_overlap.rs"]
mod no_overlap;
#[path = "../../examples/rate_limit.rs"]
mod rate_limit;
#[path = "../../examples/sync_directory.rs"]
mod sync_directory;
#[path = "../../examples/token_refresh.rs"]
mod token_refresh;

use kv_core::{Filter, ScopeSet};
use kv_events::Trigger;
use std::fs;

#[tokio::test(start_paused = true)]
async fn a_scheduled_job_runs_once_for_each_tick() {
    no_overlap::tick_on_three_machines().await.unwrap();
}

#[test]
fn fifty_callers_refresh_a_token_once() {
    token_refresh::main().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_repeated_message_is_handled_once_in_each_window() {
    deduplicate::deliver().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_window_allows_three_requests() {
    rate_limit::send_burst().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_fenced_write_refuses_a_paused_holder() {
    fenced_write::pause_a_holder().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn syncing_a_directory_twice_prints_every_kind_of_event() {
    let (store, directory) = (kv_memory::open(), tempfile::tempdir().unwrap());
    let path = |name| directory.path().join(name);
    let events = Trigger::new(&store, Filter::all()).subscribe().await;
    fs::create_dir_all(path("src/.git")).unwrap();
    for name in ["edited", "removed", "src/kept", "src/.git/HEAD"] {
        fs::write(path(name), name).unwrap();
    }
    let race = async || sync_directory::race(&store.cluster(), directory.path()).await;
    race().await.unwrap();
    fs::write(path("edited"), "anew").unwrap();
    fs::remove_file(path("removed")).unwrap();
    race().await.unwrap();

    let mut printed = Vec::new();
    let printing = sync_directory::print(events.unwrap(), 2, &mut printed);
    printing.await.unwrap();
    assert_eq!(
        String::from_utf8(printed).unwrap(),
        "added   files/edited\nadded   files/removed\nadded   files/src/kept\nadded   runs\n\
         updated files/edited\ndeleted files/removed\nupdated runs\nexpired runs\n"
    );
}

#[tokio::test]
async fn oversized_files_are_all_named_and_nothing_is_written() {
    let (store, directory) = (kv_memory::open(), tempfile::tempdir().unwrap());
    for (name, size) in [("big", 1_000_001), ("fits", 1_000_000), ("huge", 1 << 33)] {
        let file = fs::File::create(directory.path().join(name)).unwrap();
        file.set_len(size).unwrap();
    }
    let raced = sync_directory::race(&store.cluster(), directory.path()).await;
    assert_eq!(
        raced.unwrap_err().to_string(),
        "nothing was written; a value holds at most 1000000 bytes: \"big\" (1000001 bytes), \
         \"huge\" (8589934592 bytes)"
    );
    assert_eq!(store.list(ScopeSet::all(), "").to_vec().await.unwrap(), []);
}
