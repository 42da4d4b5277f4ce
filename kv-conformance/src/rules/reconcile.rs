//! R1 to R3: reconcile.

use super::prelude::*;
use EventKind::{Added, Deleted, Updated};
use kv_core::backend::{Committed, Inner, Layer, Reply, Transaction};

pub(super) const RULES: &[Rule] = rules![
    r1_only_new_and_changed_values_are_written,
    r1_a_dry_run_reports_the_same_and_writes_nothing,
    r2_prune_deletes_unlisted_keys_under_the_prefix_alone,
    r2_prune_refuses_an_open_prefix_and_an_empty_list,
    r3_everything_is_validated_before_the_first_write,
    r3_a_key_that_changes_meanwhile_is_not_overwritten_or_pruned,
    r3_a_failure_reports_what_was_done_and_a_rerun_converges,
];

const NOTHING: [(&str, &str); 0] = [];
/// `fill` gives a key its own name as the value.
const WANTED: [(&str, &str); 3] = [("same", "app/same"), ("new", "1"), ("changed", "2")];

/// A scope that differs from [`WANTED`] in every way, and a watch on it.
async fn drifted(cx: &Context) -> Verdict<(ScopedStore, Watch)> {
    let scoped = job(&cx.open().await?);
    fill(&scoped, &["app", "app/changed", "app/extra", "apple/pie"]).await?;
    scoped.put("app/same", "app/same").ttl(HOUR).await?;
    let watch = scoped.watch("").await?;
    Ok((scoped, watch))
}

async fn r1_only_new_and_changed_values_are_written(cx: &Context) -> Verdict {
    let (scoped, mut watch) = drifted(cx).await?;
    let same = scoped.get("app/same").await?;
    let done = scoped.reconcile("app/", WANTED).await?;
    ensure_eq!(done.put, ["app/changed", "app/new"], "the keys put");
    ensure_eq!((done.deleted.len(), done.unchanged), (0, 1), "the counts");
    ensure_eq!(scoped.get("app/same").await?, same, "an identical entry");
    let changed = entry_of(&scoped, "app/changed").await?;
    ensure_eq!(changed.value(), "2", "a changed value");

    let events = events_so_far(cx, &scoped, &mut watch).await?;
    let mut events = outline(&events);
    events.sort_unstable();
    let wanted = [(Added, "app/new"), (Updated, "app/changed")];
    ensure_eq!(events, wanted, "the events");

    let again = scoped.reconcile("app/", WANTED).await?;
    ensure_eq!((again.put.len(), again.unchanged), (0, 3), "a second run");
    ensure_quiet(cx, &scoped, &mut watch, "a second run").await
}

async fn r1_a_dry_run_reports_the_same_and_writes_nothing(cx: &Context) -> Verdict {
    let (scoped, mut watch) = drifted(cx).await?;
    let reconcile = || scoped.reconcile("app/", WANTED).prune(true);
    let planned = reconcile().dry_run(true).await?;
    ensure_quiet(cx, &scoped, &mut watch, "a dry run").await?;
    ensure_eq!(planned, reconcile().await?, "the dry run's report");
    Ok(())
}

async fn r2_prune_deletes_unlisted_keys_under_the_prefix_alone(cx: &Context) -> Verdict {
    let (scoped, mut watch) = drifted(cx).await?;
    let done = scoped.reconcile("app/", WANTED).prune(true).await?;
    ensure_eq!(done.deleted, ["app/extra"], "the keys deleted");
    let left = ["app", "app/changed", "app/new", "app/same", "apple/pie"];
    ensure_eq!(keys_of(&scoped, "").await?, left, "the keys");
    let events = events_so_far(cx, &scoped, &mut watch).await?;
    let last = outline(&events).pop();
    ensure_eq!(last, Some((Deleted, "app/extra")), "the last event");

    let dotted = numbered("app.", 100);
    fill(&scoped, &dotted).await?;
    let done = scoped.reconcile("app.", [("new", "")]).prune(true).await?;
    ensure_eq!(done.deleted, dotted, "the keys deleted under a dot");
    Ok(())
}

async fn r2_prune_refuses_an_open_prefix_and_an_empty_list(cx: &Context) -> Verdict {
    let (scoped, mut watch) = drifted(cx).await?;
    for prefix in ["", "app", "app:"] {
        let pruned = scoped.reconcile(prefix, WANTED).prune(true).await;
        refused(pruned, ErrorKind::InvalidInput, "pruning an open prefix")?;
    }
    let empty = || scoped.reconcile("app/", NOTHING).prune(true);
    refused(empty().await, ErrorKind::InvalidInput, "an empty list")?;
    ensure_quiet(cx, &scoped, &mut watch, "refused prunes").await?;

    let deleted = empty().allow_empty(true).await?.deleted;
    let all = ["app/changed", "app/extra", "app/same"];
    ensure_eq!(deleted, all, "the keys deleted with allow_empty");
    Ok(())
}

async fn r3_everything_is_validated_before_the_first_write(cx: &Context) -> Verdict {
    let (scoped, mut watch) = drifted(cx).await?;
    let long = "z".repeat(limits::DEFAULT_MAX_VALUE_BYTES + 1);
    let long_with_the_prefix = &long[..limits::MAX_KEY_BYTES - 1];
    for faulty in [("new", "twice"), (long_with_the_prefix, ""), ("z", &long)] {
        let entries = WANTED.into_iter().chain([faulty]);
        let done = scoped.reconcile("app/", entries).prune(true).await;
        refused(done, ErrorKind::InvalidInput, "a list with a faulty entry")?;
    }
    ensure_quiet(cx, &scoped, &mut watch, "refused lists").await
}

async fn r3_a_key_that_changes_meanwhile_is_not_overwritten_or_pruned(cx: &Context) -> Verdict {
    let (scoped, _) = drifted(cx).await?;
    for key in ["app/new", "app/changed", "app/extra"] {
        scoped.put("app/changed", "drifted").await?;
        let contested = job(&Rival(key).over(scoped.store()));
        let done = contested.reconcile("app/", WANTED).prune(true).await;
        refused(done, ErrorKind::Conflict, &format!("a race for {key}"))?;
        let entry = entry_of(&scoped, key).await?;
        ensure_eq!(entry.value(), "theirs", "{key} after a race");
    }
    Ok(())
}

/// Refuses the writes to one key.
#[derive(Debug)]
struct Outage(&'static str);

impl Layer for Outage {
    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        it: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        if it.steps().iter().any(|step| step.key == self.0) {
            return Reply::ready(Err(Error::new(ErrorKind::Unavailable, "an outage")));
        }
        inner.commit(scope, it)
    }
}

async fn r3_a_failure_reports_what_was_done_and_a_rerun_converges(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    fill(&scoped, &["app/extra"]).await?;
    let names = numbered("key", 200);
    let entries = || names.iter().map(|name| (name, "value"));

    let failing = job(&Outage("app/key00100").over(scoped.store()));
    let Err(failure) = failing.reconcile("app/", entries()).prune(true).await else {
        fail!("a reconcile succeeded although one of its puts failed");
    };
    let written = keys_of(&scoped, "app/key").await?;
    ensure_eq!(failure.done.put, written, "the puts reported");
    entry_of(&scoped, "app/extra").await?;

    let done = scoped.reconcile("app/", entries()).prune(true).await?;
    ensure_eq!(done.unchanged, written.len(), "the entries left alone");
    let wanted = numbered("app/key", names.len());
    ensure_eq!(keys_of(&scoped, "").await?, wanted, "the keys in the end");
    Ok(())
}
