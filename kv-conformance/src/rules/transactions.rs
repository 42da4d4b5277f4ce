//! X1 and X4 to X6: what a transaction does, and what it refuses.

use super::prelude::*;
use super::samples::noise;
use EventKind::{Added, Deleted, Updated};
use futures::future::join_all;
use kv_core::limits::{MAX_TRANSACTION_BYTES, MAX_TRANSACTION_KEYS};
use kv_core::request::Transaction;

pub(super) const RULES: &[Rule] = rules![
    x1_every_kind_of_write_is_made_with_its_ttl_rule,
    x1_failed_checks_are_a_result_and_change_nothing,
    x1_an_error_changes_nothing,
    x1_the_largest_transaction_is_made_and_a_larger_one_refused,
    x1_a_hurried_transaction_is_made_once_or_not_at_all,
    x4_a_fence_stops_a_lower_token_and_stores_a_higher,
    x4_a_fence_guards_ordinary_keys,
    x5_a_reconcile_that_fits_is_one_commit,
    x5_an_atomic_reconcile_that_does_not_fit_is_refused,
    x6_a_transaction_of_one_key_works_everywhere,
];

/// Whether the deployment takes transactions of several keys. If not, it must refuse one as X6
/// says, and that is all that a test of them can ask.
pub(super) async fn takes_several_keys(cx: &Context) -> Verdict<bool> {
    if cx.refuses_several_keys() {
        let scoped = job(&cx.open().await?);
        let mut watch = scoped.watch("").await?;
        let both = scoped.transaction().put("a", "").increment("b").await;
        refused(both, ErrorKind::Unsupported, "a transaction of two keys")?;
        ensure_eq!(keys_of(&scoped, "").await?, [""; 0], "the keys after it");
        ensure_quiet(cx, &scoped, &mut watch, "a refused transaction").await?;
    }
    Ok(!cx.refuses_several_keys())
}

pub(super) async fn applied(transaction: Transaction<'_>) -> Verdict<Applied> {
    match transaction.await? {
        Transacted::Applied(applied) => Ok(applied),
        Transacted::Rejected(rejected) => fail!("a sound transaction gave {rejected:?}"),
    }
}

/// The keys whose checks failed and their entries, in key order.
async fn rejected(transaction: Transaction<'_>) -> Verdict<Vec<(String, Option<Entry>)>> {
    match transaction.await? {
        Transacted::Applied(applied) => fail!("a failed check gave {applied:?}"),
        Transacted::Rejected(Rejected { mut failed, .. }) => {
            failed.sort_by(|a, b| a.0.cmp(&b.0));
            Ok(failed)
        }
    }
}

pub(super) async fn next_batch(cx: &Context, watch: &mut Watch) -> Verdict<Vec<Event>> {
    Ok(cx.within("a batch", watch.recv_batch()).await??)
}

pub(super) fn count(entry: Option<&Entry>) -> Verdict<i64> {
    entry.map_or(Ok(0), |entry| Ok(entry.value().json()?))
}

async fn x1_every_kind_of_write_is_made_with_its_ttl_rule(cx: &Context) -> Verdict {
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let scoped = job(&cx.open().await?);
    for key in ["count", "gone", "put", "touched"] {
        scoped.put(key, "5").ttl(2 * HOUR).await?;
    }
    let counted = entry_of(&scoped, "count").await?;
    let mut watch = scoped.watch("").await?;
    let writes = (scoped.transaction().check("count", counted.revision()))
        .put("put", "6")
        .delete("gone")
        .delete("never")
        .put("new", "")
        .ttl(HOUR)
        .increment_by("count", -7)
        .touch("touched")
        .ttl(HOUR)
        .touch("nor this");
    let done = applied(writes).await?;
    ensure_eq!(done.count("count"), Some(-2), "the count");

    let events = events_so_far(cx, &scoped, &mut watch).await?;
    #[rustfmt::skip]
    let wanted = [
        (Updated, "put"), (Deleted, "gone"), (Added, "new"), (Updated, "count"), (Updated, "touched"),
    ];
    ensure_eq!(outline(&events), wanted, "the events");
    let revisions = Vec::from_iter(done.writes.iter().filter_map(|it| it.revision));
    let told = Vec::from_iter(events.iter().map(Event::revision));
    ensure_eq!(revisions, told, "the revisions, against the events'");

    let in_an_hour = Some(events[0].time().saturating_add(HOUR));
    for (key, value, deadline) in [
        ("put", "6", None),
        ("new", "", in_an_hour),
        ("count", "-2", counted.expires_at()),
        ("touched", "5", in_an_hour),
    ] {
        let entry = entry_of(&scoped, key).await?;
        let got = (entry.value().to_str()?, entry.expires_at());
        ensure_eq!(got, (value, deadline), "the value and deadline of {key}");
        ensure_eq!(Some(entry.revision()), done.revision(key), "its revision");
    }
    ensure_eq!(scoped.get("gone").await?, None, "a deleted key");
    Ok(())
}

async fn x1_failed_checks_are_a_result_and_change_nothing(cx: &Context) -> Verdict {
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let scoped = job(&cx.open().await?);
    let stale = scoped.put("moved", "old").await?;
    fill(&scoped, &["moved", "taken", "text"]).await?;
    let sound = scoped.put("sound", "").await?;
    let before = scoped.list("").to_vec().await?;
    let mut watch = scoped.watch("").await?;

    // The increment would be an error, were the checks to hold.
    let writes = scoped.transaction().put("new", "").increment("text");
    let checks = (writes.delete("sound").check("sound", sound))
        .check("moved", stale)
        .check_absent("taken")
        .check("missing", sound);
    let mut wanted = Vec::new();
    for key in ["missing", "moved", "taken"] {
        wanted.push((key.to_owned(), scoped.get(key).await?));
    }
    ensure_eq!(rejected(checks).await?, wanted, "the failed checks");
    ensure_eq!(scoped.list("").to_vec().await?, before, "the entries");
    ensure_quiet(cx, &scoped, &mut watch, "a rejected transaction").await
}

async fn x1_an_error_changes_nothing(cx: &Context) -> Verdict {
    use ErrorKind::{InvalidInput, NotAnInteger, Overflow};
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let scoped = job(&cx.open().await?);
    fill(&scoped, &["kept", "text"]).await?;
    scoped.increment("full").by(i64::MAX).await?;
    let before = scoped.list("").to_vec().await?;
    let mut watch = scoped.watch("").await?;
    let start = || scoped.transaction().put("new", "").delete("kept");
    for (transaction, kind, named) in [
        (start().increment("text"), NotAnInteger, "text"),
        (start().fenced_by("text", 1_u64), NotAnInteger, "text"),
        (start().increment("full"), Overflow, "full"),
        (start().increment("new"), InvalidInput, "new"),
        (start().ttl(HOUR), InvalidInput, "TTL"),
        (start().read(""), InvalidInput, "empty"),
    ] {
        let error = refused(transaction.put("last", "").await, kind, named)?;
        ensure!(error.to_string().contains(named), "{error:?} lacks {named}");
    }
    ensure_eq!(scoped.list("").to_vec().await?, before, "the entries");
    ensure_quiet(cx, &scoped, &mut watch, "failed transactions").await
}

async fn x1_the_largest_transaction_is_made_and_a_larger_one_refused(cx: &Context) -> Verdict {
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let scoped = job(&cx.open().await?);
    let keys = numbered("key", MAX_TRANSACTION_KEYS);
    let value = noise(1, MAX_TRANSACTION_BYTES / keys.len() - keys[0].len());
    let put_all = |keys: &[String]| {
        let put = |all, key: &String| Transaction::put(all, key.clone(), &value);
        keys.iter().fold(scoped.transaction(), put)
    };
    let one_key_more = put_all(&keys).read("more").await;
    refused(one_key_more, ErrorKind::InvalidInput, "101 keys")?;
    let one_byte_more = put_all(&keys[1..]).put("key000000", &value).await;
    refused(one_byte_more, ErrorKind::InvalidInput, "over 4 MB")?;

    applied(put_all(&keys)).await?;
    let entries = scoped.get_many(&keys).await?;
    let whole = entries.iter().flatten().filter(|it| it.value() == &value);
    ensure_eq!(whole.count(), keys.len(), "the values that were stored");
    Ok(())
}

async fn x1_a_hurried_transaction_is_made_once_or_not_at_all(cx: &Context) -> Verdict {
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let patient = job(&cx.open().await?);
    let hurried = job(&open_in_a_hurry(cx, ms(2)).await?);
    let pairs = numbered("pair", 200).into_iter();
    let pairs = Vec::from_iter(pairs.map(|pair| [format!("{pair}.a"), format!("{pair}.b")]));
    let sent = (pairs.iter()).map(|[a, b]| hurried.transaction().increment(a).increment(b));
    let results = join_all(sent.map(IntoFuture::into_future));
    let results = cx.within("the transactions", results).await?;

    let found = in_bulk(pairs.iter().map(|pair| patient.get_many(pair))).await?;
    for (result, entries) in results.iter().zip(&found) {
        let counts = (count(entries[0].as_ref())?, count(entries[1].as_ref())?);
        let consistent = match result.as_ref().map_err(Error::kind) {
            Ok(_) => counts == (1, 1),
            Err(ErrorKind::Unavailable) => counts == (0, 0),
            Err(ErrorKind::OutcomeUnknown) => matches!(counts, (0, 0) | (1, 1)),
            Err(_) => false,
        };
        ensure!(
            consistent,
            "two increments gave {result:?}, left {counts:?}"
        );
    }
    Ok(())
}

async fn x4_a_fence_stops_a_lower_token_and_stores_a_higher(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let fenced = |token: u64| scoped.transaction().fenced_by("fence", token);
    // The later pairs differ by less than a double can tell, or in length.
    for token in [9, 10, (1 << 53) + 1, i64::MAX as u64] {
        applied(fenced(token)).await?;
        applied(fenced(token)).await?;
        let entry = entry_of(&scoped, "fence").await?;
        ensure_eq!(entry.value(), &token.to_string(), "the fence");
        let wanted = [("fence".to_owned(), Some(entry))];
        ensure_eq!(rejected(fenced(token - 1)).await?, wanted, "a lower token");
    }
    scoped.put("fence", "-10").await?;
    applied(fenced(9)).await.map(drop)
}

async fn x4_a_fence_guards_ordinary_keys(cx: &Context) -> Verdict {
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let scoped = job(&cx.open().await?);
    let write = |token: u64, value| {
        scoped
            .transaction()
            .fenced_by("fence", token)
            .put("key", value)
    };
    applied(write(7, "from 7")).await?;
    applied(write(8, "from 8")).await?;
    rejected(write(7, "late")).await?;
    ensure_eq!(
        entry_of(&scoped, "key").await?.value(),
        "from 8",
        "the value"
    );
    Ok(())
}

async fn x5_a_reconcile_that_fits_is_one_commit(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    // Only the changes count.
    let same = numbered("app/same", 150);
    fill(&scoped, &same).await?;
    fill(&scoped, &["app/changed", "app/extra"]).await?;
    let same = same.iter().map(|key| (&key["app/".len()..], key.as_str()));
    let wanted = Vec::from_iter(same.chain([("changed", ""), ("new", "")]));
    let reconcile = || scoped.reconcile("app/", wanted.clone()).prune(true);
    let mut watch = scoped.watch("").await?;
    if cx.refuses_several_keys() {
        let strict = reconcile().atomic(true).await;
        refused(strict, ErrorKind::Unsupported, "an atomic reconcile")?;
        ensure_quiet(cx, &scoped, &mut watch, "a refused reconcile").await?;
        ensure!(!reconcile().await?.atomic, "the report says atomic");
        return Ok(());
    }
    ensure!(reconcile().await?.atomic, "the report says not atomic");
    let batch = next_batch(cx, &mut watch).await?;
    #[rustfmt::skip]
    let wanted = [(Updated, "app/changed"), (Added, "app/new"), (Deleted, "app/extra")];
    ensure_eq!(outline(&batch), wanted, "the batch");
    Ok(())
}

async fn x5_an_atomic_reconcile_that_does_not_fit_is_refused(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let keys = numbered("key", MAX_TRANSACTION_KEYS + 1);
    let reconcile = || scoped.reconcile("app/", keys.iter().map(|key| (key, "")));
    let mut watch = scoped.watch("").await?;
    let strict = reconcile().atomic(true).await;
    refused(strict, ErrorKind::InvalidInput, "101 changes at once")?;
    ensure_quiet(cx, &scoped, &mut watch, "a refused reconcile").await?;
    let done = reconcile().await?;
    ensure_eq!((done.put.len(), done.atomic), (101, false), "the report");
    Ok(())
}

async fn x6_a_transaction_of_one_key_works_everywhere(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    for scoped in [store.cluster(), store.scope(Scope::workflow("one")?)] {
        let one = || scoped.transaction();
        ensure_eq!(applied(one()).await?.writes, [], "an empty transaction");
        let created = applied(one().check_absent("key").read("key").put("key", "1")).await?;
        ensure_eq!(created.read("key"), None, "a read of an absent key");
        let first = entry_of(&scoped, "key").await?;
        let unchanged = || one().check("key", first.revision());
        applied(unchanged()).await?;
        let counted = applied(unchanged().read("key").increment("key")).await?;
        let got = (counted.read("key"), counted.count("key"));
        ensure_eq!(got, (Some(&first), Some(2)), "the read and the count");

        let now = scoped.get("key").await?;
        for stale in [unchanged(), unchanged().increment("key")] {
            let wanted = [("key".to_owned(), now.clone())];
            ensure_eq!(rejected(stale).await?, wanted, "a stale check");
        }
        ensure_eq!(
            scoped.get_many(["key"]).await?,
            [now],
            "get_many of one key"
        );
    }
    takes_several_keys(cx).await.map(drop)
}
