//! An export beside writers, and the import that restores it.

use crate::harness::{Kv, NATS, REDIS, until};
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Enough that a listing takes several pages on every backend.
const FILLERS: usize = 1100;

/// Rounds of writes to the first and last keys of a scope, whose every prefix is easy to recognise.
async fn write_for_ever(url: String, rounds: &AtomicU64) -> kv_core::Result<()> {
    let options = kv_core::Options::new()
        .bucket("busy".parse()?)
        .timeout(Duration::from_secs(60));
    let scope = kv_connect::Builder::new(url)
        .options(options)
        .open()
        .await?
        .cluster();
    for round in 1.. {
        scope.put("a", round.to_string()).await?;
        scope.put(&format!("z{round}"), "").await?;
        scope.delete(&format!("z{}", round - 1)).await?;
        // This makes no event, which the end of an export must not wait for.
        let checkpoints = scope.store().scope(kv_core::backend::checkpoints::scope());
        checkpoints.put("quiet", "").await?;
        rounds.store(round, Ordering::Relaxed);
    }
    Ok(())
}

#[test]
fn an_export_is_one_instant_of_a_scope_that_is_being_written_on_every_backend() {
    let (kv, runtime) = (Kv::new(), tokio::runtime::Runtime::new().unwrap());
    let fillers =
        (0..FILLERS).map(|n| json!({"scope": "cluster", "key": format!("m{n}"), "value": ""}));
    let lines = [json!({"format": "kv-export", "version": 1})]
        .into_iter()
        .chain(fillers);
    let export: String = lines
        .chain([json!({"end": true})])
        .map(|it| format!("{it}\n"))
        .collect();
    for url in [
        format!("sqlite:{}", kv.path("a.db").display()),
        REDIS.url(),
        NATS.url(),
    ] {
        let kv = kv.with("KV_STORE", &url).with("KV_BUCKET", "busy");
        kv.feed("import", &export).exits(0);
        let rounds = Arc::new(AtomicU64::new(0));
        let counted = rounds.clone();
        let writer = runtime.spawn(async move { write_for_ever(url, &counted).await });
        for _ in 0..2 {
            let seen = rounds.load(Ordering::Relaxed);
            until("another round", || rounds.load(Ordering::Relaxed) > seen);
            let lines = kv.run("export").exits(0).lines();
            let round: u64 = lines[1]["value"].as_str().unwrap().parse().unwrap();
            let last = lines[FILLERS + 2..lines.len() - 1].iter();
            let last = last.map(|line| line["key"].as_str().unwrap()[1..].parse().unwrap());
            let mut last: Vec<u64> = last.collect();
            last.sort_unstable();
            let instants = [vec![round - 1], vec![round - 1, round], vec![round]];
            assert!(
                round > seen && instants.contains(&last),
                "{round}, {last:?}"
            );
        }
        assert!(!writer.is_finished(), "{:?}", runtime.block_on(writer));
        writer.abort();
    }
}

#[test]
fn a_prune_restores_the_bucket_and_a_dry_run_tells_what_it_would_do_on_every_backend() {
    for kv in Kv::on_each_backend() {
        kv.ok("put kept 1 --ttl 1h");
        kv.ok("put lost 2 --scope workflow:w");
        let backup = kv.ok("export");
        kv.ok("put kept changed");
        kv.ok("delete lost --scope workflow:w");
        kv.ok("put new 3 --scope namespace:mine");
        kv.ok("lock check job");
        let entries = |export: &str| export.split_once('\n').unwrap().1.to_owned();
        let changed = entries(&kv.ok("export"));

        kv.feed("import --dry-run", &backup)
            .fails(2, &["not empty", "--prune"]);
        assert_eq!(
            kv.feed("import --prune --dry-run", &backup).exits(0).text(),
            "deleted\tnamespace:mine\tnew\nimported 2 entries; deleted 1 key (dry run)\n"
        );
        assert_eq!(entries(&kv.ok("export")), changed);
        let report = kv.feed("import --prune --json", &backup).exits(0).lines();
        assert_eq!(report, [json!({"imported": 2, "expired": 0, "deleted": 1})]);
        assert_eq!(entries(&kv.ok("export")), entries(&backup));
        kv.run("lock check job").exits(75);
    }
}

#[test]
fn an_export_of_one_scope_prunes_only_there() {
    let kv = Kv::new();
    kv.ok("put k 1 --scope instance");
    let backup = kv.ok("export --scope instance");
    kv.ok("put new 2 --scope instance");
    kv.ok("put other 3");
    kv.feed("import --prune", backup).exits(0);
    assert_eq!(
        kv.ok("list --scope instance") + &kv.ok("list"),
        "k\nother\n"
    );
}

#[test]
fn a_prune_from_a_damaged_or_empty_export_changes_nothing_and_takes_what_has_expired() {
    let kv = Kv::new();
    kv.ok("put k precious");
    let header = r#"{"format":"kv-export","version":1}"#;
    let entry = |year| {
        format!(
            r#"{{"scope":"cluster","key":"k","value":"v","expires_at":"{year}-01-01T00:00:00Z"}}"#
        )
    };
    let (live, end) = (entry(2100), r#"{"end":true}"#);
    for (rest, cause) in [
        (live.clone(), "cut short"),
        (format!("{live}\n{{\n{end}"), "line 3"),
        (format!("{live}\n{}\n{end}", entry(9000)), "2170"),
        (end.to_owned(), "--allow-empty"),
    ] {
        for command in ["import --prune", "import --prune --dry-run"] {
            kv.feed(command, format!("{header}\n{rest}"))
                .fails(2, &[cause, "nothing was imported"]);
        }
        assert_eq!(kv.ok("get k"), "precious");
    }
    let ran = kv.feed(
        "import --prune --json",
        format!("{header}\n{}\n{end}", entry(2000)),
    );
    assert_eq!(
        ran.lines(),
        [json!({"imported": 0, "expired": 1, "deleted": 1})]
    );
}

#[test]
fn a_dry_run_foresees_whether_lock_tokens_would_fall_on_every_backend() {
    let mut targets = Vec::from(Kv::on_each_backend());
    for kv in &targets {
        kv.ok("lock check job");
    }
    // One that has only ever used the cluster scope.
    targets.push(Kv::on(NATS.url()));
    targets[3].ok("watch --count 0");
    let source = Kv::new();
    source.ok("put k v");
    let future = json!({"format": "kv-export", "version": 1, "revision": 1_u64 << 52});
    for export in [source.ok("export"), format!("{future}\n{{\"end\":true}}")] {
        for kv in &targets {
            let foreseen = kv.feed("import --dry-run", &export).code;
            kv.feed("import", &export).exits(foreseen);
        }
    }
}
