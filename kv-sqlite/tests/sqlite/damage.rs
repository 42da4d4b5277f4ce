use crate::scratch::{PATIENCE, Scratch, assert_fails, patient};
use kv_core::{Cursor, ErrorKind, Filter, Result, ScopeSet, Store};
use std::fs;
use tokio::time::timeout;

const PAGE_BYTES: usize = 1024;
const KEYS: [&str; 3] = ["a", "b", "c"];

/// Writes each key in a commit of its own, and gives the cursor before them.
async fn fill(scratch: &Scratch) -> Cursor {
    let store = scratch.open().await;
    let watch = store.watch(Filter::all()).await.unwrap();
    for key in KEYS {
        store.cluster().put(key, "value").await.unwrap();
    }
    watch.cursor().clone()
}

async fn replay(store: &Store, cursor: &Cursor) -> Result<()> {
    let mut watch = store.watch_from(Filter::all(), cursor).await?;
    for _ in KEYS {
        timeout(PATIENCE, watch.recv()).await.unwrap()?;
    }
    Ok(())
}

#[tokio::test]
async fn a_damaged_history_is_an_error_and_never_a_gap() {
    for damage in [
        "DELETE FROM history WHERE id = 1",
        "DELETE FROM history WHERE id = 2",
        "DELETE FROM history WHERE id = 3",
        "UPDATE history SET events = x'' WHERE id = 2",
        "UPDATE history SET events = x'02ffffffff' WHERE id = 2",
        "UPDATE history SET time = -1",
        "DROP TABLE history",
    ] {
        let scratch = Scratch::new();
        let cursor = fill(&scratch).await;
        scratch.execute(damage);
        let replayed = replay(&scratch.open().await, &cursor).await;
        assert_fails(replayed, ErrorKind::Corrupt, "damaged");
    }
}

#[tokio::test]
async fn a_damaged_bucket_row_is_an_error_and_never_repeats_a_revision() {
    for damage in [
        "revision = -1",
        "issued = 1",
        "revision = 9223372036854775807",
        "issued = 9223372036854775807",
        "revision_time = -1",
        "trimmed = -1",
        "history_bytes = -1",
        "max_events = -1",
        "max_bytes = -1",
    ] {
        let scratch = Scratch::new();
        fill(&scratch).await;
        let cluster = scratch.open().await.cluster();
        scratch.execute(&format!("UPDATE buckets SET {damage}"));
        assert_fails(cluster.put("a", "").await, ErrorKind::Corrupt, "damaged");
        assert_eq!(cluster.get("a").await.unwrap().unwrap().value(), "value");
    }
}

#[tokio::test]
async fn a_damaged_entry_fails_its_own_key_and_no_other() {
    let scratch = Scratch::new();
    fill(&scratch).await;
    scratch.execute("UPDATE entries SET revision = -1, expires_at = 1 WHERE id = 1");
    let cluster = scratch.open().await.cluster();
    assert_fails(cluster.get("a").await, ErrorKind::Corrupt, "damaged");
    assert_fails(
        cluster.list("").to_vec().await,
        ErrorKind::Corrupt,
        "damaged",
    );
    let (damaged, sound) = tokio::join!(cluster.put("a", ""), cluster.put("b", ""));
    assert_fails(damaged, ErrorKind::Corrupt, "damaged");
    sound.unwrap();
}

#[tokio::test]
async fn a_file_cut_short_or_with_a_page_overwritten_is_an_error_or_reads_whole() {
    let sound = Scratch::new();
    let cursor = fill(&sound).await;
    let bytes = fs::read(&sound.path).unwrap();
    let mut refused = 0;
    for start in (0..bytes.len()).step_by(PAGE_BYTES) {
        let mut overwritten = bytes.clone();
        overwritten[start..start + PAGE_BYTES].fill(0xA5);
        for damaged in [&overwritten, &bytes[..start + 200]] {
            let scratch = Scratch::new();
            fs::write(&scratch.path, damaged).unwrap();
            let read_whole = async {
                let store = scratch.open_with(patient()).await?;
                let listed = store.list(ScopeSet::all(), "").to_vec().await?;
                assert_eq!(listed.len(), KEYS.len());
                replay(&store, &cursor).await
            };
            if let Err(error) = read_whole.await {
                assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > bytes.len() / PAGE_BYTES);
}

#[tokio::test]
async fn a_cursor_from_after_a_restored_backup_lags() {
    let (scratch, backup) = (Scratch::new(), Scratch::new());
    fill(&scratch).await;
    fs::copy(&scratch.path, &backup.path).unwrap();
    fill(&scratch).await;
    let later = fill(&scratch).await;
    let replayed = replay(&backup.open().await, &later).await;
    assert_fails(replayed, ErrorKind::Lagged, "rolled back");
}

#[tokio::test]
async fn a_cursor_into_lost_writes_lags_even_after_others_have_followed() {
    let (scratch, backup) = (Scratch::new(), Scratch::new());
    fill(&scratch).await;
    fs::copy(&scratch.path, &backup.path).unwrap();
    fill(&scratch).await;
    let lost = fill(&scratch).await;
    fill(&backup).await;
    let replayed = replay(&backup.open().await, &lost).await;
    assert_fails(replayed, ErrorKind::Lagged, "rolled back");
}

#[tokio::test]
async fn revisions_go_on_rising_in_a_restored_backup_and_in_a_new_file() {
    let (scratch, backup, new) = (Scratch::new(), Scratch::new(), Scratch::new());
    fill(&scratch).await;
    fs::copy(&scratch.path, &backup.path).unwrap();
    let mut revisions = Vec::new();
    for store in [&scratch, &scratch, &backup, &new] {
        revisions.push(store.open().await.cluster().put("a", "").await.unwrap());
    }
    assert!(revisions.is_sorted_by(|earlier, later| earlier < later));
}

#[tokio::test]
async fn a_handle_gives_no_revision_below_one_that_it_saw_while_the_clock_was_ahead() {
    let scratch = Scratch::new();
    let cluster = scratch.open().await.cluster();
    scratch.execute("UPDATE buckets SET issued = (unixepoch() + 3600) * 1000000");
    let ahead = cluster.put("a", "").await.unwrap();
    scratch.execute("DELETE FROM history; UPDATE buckets SET issued = 0, revision = 0");
    assert!(cluster.put("a", "").await.unwrap() > ahead);
}
