use crate::scratch::{Scratch, assert_fails, patient};
use futures::future::join_all;
use kv_core::{Access, ErrorKind, Filter, Options};
use kv_sqlite::Builder;
use kv_sqlite::rusqlite::{Connection, OpenFlags};
use std::fs;
use std::time::Duration;

#[cfg(unix)]
#[tokio::test]
async fn the_file_and_its_companions_are_private_to_their_user() {
    use std::os::unix::fs::PermissionsExt;
    let scratch = Scratch::new();
    let store = scratch.open().await;
    store.cluster().put("key", "value").await.unwrap();
    let files = fs::read_dir(&scratch.folder).unwrap();
    let mode = |file: fs::DirEntry| file.metadata().unwrap().permissions().mode() & 0o777;
    let modes: Vec<_> = files.map(Result::unwrap).map(mode).collect();
    assert_eq!(modes, [0o600; 4]);
}

#[tokio::test]
async fn dropping_the_last_handle_leaves_one_whole_file() {
    let (scratch, copy) = (Scratch::new(), Scratch::new());
    let store = scratch.open().await;
    let watch = store.watch(Filter::all()).await.unwrap();
    store.cluster().put("key", "value").await.unwrap();
    drop((store, watch));

    assert_eq!([scratch.size("-wal"), scratch.size("-shm")], [0, 0]);
    fs::copy(&scratch.path, &copy.path).unwrap();
    let entry = copy.open().await.cluster().get("key").await.unwrap();
    assert_eq!(entry.unwrap().value(), "value");
}

async fn assert_refused_untouched(scratch: &Scratch, kind: ErrorKind, words: &str) {
    let files = || fs::read_dir(&scratch.folder).unwrap().count();
    let (before, files_before) = (fs::read(&scratch.path).unwrap(), files());
    assert_fails(scratch.open_with(patient()).await, kind, words);
    assert!(fs::read(&scratch.path).unwrap() == before);
    assert_eq!(files(), files_before);
}

#[tokio::test]
async fn another_programs_database_is_refused_untouched() {
    for sql in [
        "CREATE TABLE entries (name); INSERT INTO entries VALUES ('theirs')",
        "PRAGMA journal_mode = WAL; CREATE TABLE notes (text)",
        "PRAGMA application_id = 7",
        "PRAGMA user_version = 1",
    ] {
        let scratch = Scratch::new();
        scratch.execute(sql);
        assert_refused_untouched(&scratch, ErrorKind::Corrupt, "another program's").await;
    }
}

#[tokio::test]
async fn a_file_that_is_no_database_is_refused_untouched() {
    for text in ["x", "a note\n", &"a long note\n".repeat(1000)] {
        let scratch = Scratch::new();
        fs::write(&scratch.path, text).unwrap();
        assert_refused_untouched(&scratch, ErrorKind::Corrupt, "not a SQLite database").await;
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched_even_by_a_handle_that_was_open() {
    let scratch = Scratch::new();
    let cluster = scratch.open().await.cluster();
    cluster.put("key", "value").await.unwrap();
    scratch.execute("PRAGMA user_version = 3");
    assert_fails(
        cluster.put("key", "").await,
        ErrorKind::Unsupported,
        "format 3",
    );
    assert_fails(cluster.get("key").await, ErrorKind::Unsupported, "format 3");
    drop(cluster);
    assert_refused_untouched(&scratch, ErrorKind::Unsupported, "format 3").await;
}

#[tokio::test]
async fn a_path_that_cannot_be_a_file_is_named_in_the_error() {
    let scratch = Scratch::new();
    let nowhere = scratch.folder.path().join("missing/store.db");
    let opened = Builder::from_path(nowhere).open().await;
    let words = "store.db\": its folder does not exist";
    assert_fails(opened, ErrorKind::Unavailable, words);
    let opened = Builder::from_path(scratch.folder.path()).open().await;
    assert_fails(opened, ErrorKind::InvalidInput, "not a file");
}

#[tokio::test]
async fn a_read_only_store_is_read_and_refuses_writes() {
    let scratch = Scratch::new();
    let writable = scratch.open().await.cluster();
    writable.put("kept", "value").await.unwrap();
    let brief = Duration::from_millis(1);
    writable.put("gone", "value").ttl(brief).await.unwrap();
    drop(writable);
    tokio::time::sleep(brief).await;

    // File permissions would not stop a test that runs as root.
    let connection = Connection::open_with_flags(&scratch.path, OpenFlags::SQLITE_OPEN_READ_ONLY);
    let store = Builder::from_connection(connection.unwrap()).open().await;
    let cluster = store.unwrap().cluster();
    assert_fails(
        cluster.put("kept", "").await,
        ErrorKind::ReadOnly,
        "read-only",
    );
    assert_eq!(cluster.get("kept").await.unwrap().unwrap().value(), "value");
    assert_eq!(cluster.get("gone").await.unwrap(), None);
    assert_eq!(cluster.keys("").to_vec().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_full_disk_fails_only_the_write_that_does_not_fit() {
    let scratch = Scratch::new();
    drop(scratch.open().await);
    let connection = scratch.connect();
    connection
        .pragma_update(None, "max_page_count", 64)
        .unwrap();
    let store = Builder::from_connection(connection).options(patient());
    let cluster = store.open().await.unwrap().cluster();
    cluster.put("key-5", "before").await.unwrap();

    let keys: Vec<_> = (0..10).map(|number| format!("key-{number}")).collect();
    let size = |key: &str| if key == "key-5" { 500_000 } else { 10 };
    let puts = keys.iter().map(|key| cluster.put(key, vec![0; size(key)]));
    let mut results = join_all(puts).await;
    assert_fails(results.remove(5), ErrorKind::Full, "the disk is full");
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    assert_eq!(cluster.keys("").to_vec().await.unwrap().len(), 10);
    assert_eq!(
        cluster.get("key-5").await.unwrap().unwrap().value(),
        "before"
    );
}

#[cfg(unix)]
#[tokio::test]
async fn a_handle_whose_file_was_replaced_says_so_and_spares_the_new_one() {
    let scratch = Scratch::new();
    let old = scratch.open().await.cluster();
    let mut watch = old.watch("").await.unwrap();
    for file in fs::read_dir(&scratch.folder).unwrap() {
        fs::remove_file(file.unwrap().path()).unwrap();
    }
    let new = scratch.open().await.cluster();
    new.put("key", "new").await.unwrap();

    assert_fails(old.put("key", "old").await, ErrorKind::Corrupt, "replaced");
    assert_fails(watch.recv().await, ErrorKind::Corrupt, "replaced");
    drop((old, watch));
    let entry = scratch.open().await.cluster().get("key").await.unwrap();
    assert_eq!(entry.unwrap().value(), "new");
}

#[tokio::test]
async fn a_connection_to_a_database_in_memory_serves_as_a_store() {
    let connection = Connection::open_in_memory().unwrap();
    let store = Builder::from_connection(connection).open().await.unwrap();
    let mut watch = store.watch(Filter::all()).await.unwrap();
    assert_eq!(store.cluster().increment("count").await.unwrap(), 1);
    assert_eq!(watch.recv().await.unwrap().key(), "count");
}

#[tokio::test]
async fn info_warns_of_power_loss_unless_every_commit_is_flushed() {
    let scratch = Scratch::new();
    for (query, level, warnings) in [("", "full", 0), ("?synchronous=normal", "normal", 1)] {
        let url = format!("sqlite:{}{query}", scratch.path.display());
        let info = kv_sqlite::open(url).await.unwrap().info().await.unwrap();
        assert_eq!(info.details["synchronous"], level);
        assert_eq!(info.warnings.len(), warnings);
    }
}

#[tokio::test]
async fn keys_compare_as_bytes_and_a_prefix_is_no_pattern() {
    let scratch = Scratch::new();
    let cluster = scratch.open().await.cluster();
    let sorted = [
        "A%",
        "a",
        "a\0",
        "a\0b",
        "a%",
        "a%b",
        "a_",
        "ab",
        "a\u{10ffff}",
    ];
    for key in sorted.iter().rev() {
        cluster.put(key, "").await.unwrap();
    }
    for prefix in ["", "a", "A", "a%", "a_", "a\0", "%", "a\u{10ffff}"] {
        let listed = cluster.keys(prefix).to_vec().await.unwrap();
        let expected = sorted.into_iter().filter(|key| key.starts_with(prefix));
        assert!(listed.iter().map(|it| it.key()).eq(expected), "{prefix:?}");
    }
}

#[tokio::test]
async fn a_handle_that_may_not_create_leaves_no_file() {
    let scratch = Scratch::new();
    for access in [Access::Existing, Access::ReadOnly] {
        let opened = scratch.open_with(patient().access(access)).await;
        assert_fails(opened, ErrorKind::NotFound, "no bucket \"kv\"");
    }
    assert_eq!(fs::read_dir(&scratch.folder).unwrap().count(), 0);
}

#[cfg(unix)]
#[tokio::test]
async fn a_second_hard_link_is_refused_and_a_symbolic_link_is_the_same_store() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let cluster = scratch.open().await.cluster();
    cluster.put("key", "value").await.unwrap();

    fs::hard_link(&scratch.path, &other.path).unwrap();
    let opened = other.open_with(patient()).await;
    assert_fails(opened, ErrorKind::Unsupported, "hard link");
    let opened = Builder::from_connection(other.connect()).open().await;
    assert_fails(opened, ErrorKind::Unsupported, "hard link");
    fs::remove_file(&other.path).unwrap();

    std::os::unix::fs::symlink(&scratch.path, &other.path).unwrap();
    let linked = other.open().await.cluster();
    assert_eq!(linked.get("key").await.unwrap().unwrap().value(), "value");
    assert_eq!(fs::read_dir(&other.folder).unwrap().count(), 1);
}

#[cfg(unix)]
#[tokio::test]
async fn the_first_handle_on_a_backup_notices_a_removed_log_too() {
    let (scratch, backup) = (Scratch::new(), Scratch::new());
    drop(scratch.open().await);
    scratch.execute(&format!("VACUUM INTO '{}'", backup.path.display()));
    let cluster = backup.open().await.cluster();
    fs::remove_file(backup.folder.path().join("store.db-wal")).unwrap();
    assert_fails(cluster.put("key", "").await, ErrorKind::Corrupt, "removed");
}

#[cfg(unix)]
#[tokio::test]
async fn a_removed_companion_is_an_error_and_never_a_second_store() {
    for removed in [&["-wal"][..], &["-shm"], &["-wal", "-shm"]] {
        let scratch = Scratch::new();
        let cluster = scratch.open().await.cluster();
        cluster.put("key", "acknowledged").await.unwrap();
        for suffix in removed {
            fs::remove_file(scratch.folder.path().join(format!("store.db{suffix}"))).unwrap();
        }
        let hasty = Options::new().timeout(Duration::from_millis(200));
        let newcomer = scratch.open_with(hasty).await;
        assert_fails(newcomer, ErrorKind::Unavailable, "was removed");
        assert_fails(cluster.put("key", "").await, ErrorKind::Corrupt, "removed");
        drop(cluster);
        let entry = scratch.open().await.cluster().get("key").await.unwrap();
        assert_eq!(entry.unwrap().value(), "acknowledged");
    }
}
