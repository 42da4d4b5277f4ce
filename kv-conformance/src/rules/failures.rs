//! F1 to F5: failures, resources and formats, as far as they show while the server is healthy.

use super::prelude::*;
use crate::layer::{Address, Inner, Layer};
use crate::transcript::Transcript;
use futures::future::{join_all, pending};
use futures::{FutureExt, StreamExt, TryStreamExt};
use kv_core::backend::{Outcome, Reply, Write};
use kv_events::Checkpoint;
use tokio::runtime::{Builder, Handle};

pub(super) const RULES: &[Rule] = rules![
    f1_a_hurried_write_is_applied_at_most_once_and_as_its_error_says,
    f2_a_request_without_an_answer_ends_at_the_deadline,
    f2_a_watch_and_a_listing_outlive_the_request_deadline,
    f2_dropping_any_future_is_safe,
    f3_secrets_show_in_no_error_log_or_debug_output,
    f4_opening_does_not_pay_for_a_large_bucket,
    f4_short_lived_handles_keep_the_history_bounded,
    f4_maintenance_removes_overdue_entries_that_nobody_reads,
    f4_dropping_the_last_handle_ends_its_tasks,
    f5_every_handle_reports_the_same_format_version,
    f5_a_newer_cursor_or_checkpoint_is_refused_and_left_untouched,
];

/// A handle with the shortest request deadline, from `timeout` up, that lets it open.
async fn open_in_a_hurry(cx: &Context, mut timeout: Duration) -> Verdict<Store> {
    loop {
        match cx.open_with(cx.options("")?.timeout(timeout)).await {
            Err(_) if timeout < cx.settings().patience => timeout *= 2,
            opened => return opened,
        }
    }
}

async fn f1_a_hurried_write_is_applied_at_most_once_and_as_its_error_says(cx: &Context) -> Verdict {
    let patient = job(&cx.open().await?);
    let hurried = job(&open_in_a_hurry(cx, ms(2)).await?);
    let keys = numbered("count", 400);
    let results = join_all(keys.iter().map(|key| hurried.increment(key)));
    let results = cx.within("the increments", results).await?;
    // A write that was given up on may still be queued, and would come before these.
    for _ in 0..20 {
        if hurried.put(MARKER, "").await.is_ok() {
            break;
        }
    }

    let entries = in_bulk(keys.iter().map(|key| patient.get(key))).await?;
    for (result, entry) in results.iter().zip(&entries) {
        let count = entry.as_ref().map(|it| it.value().as_bytes());
        let consistent = match result.as_ref().map_err(Error::kind) {
            Ok(returned) => *returned == 1 && count == Some(b"1"),
            Err(ErrorKind::Unavailable) => count.is_none(),
            Err(ErrorKind::OutcomeUnknown) => matches!(count, None | Some(b"1")),
            Err(_) => false,
        };
        ensure!(consistent, "one increment gave {result:?}, left {entry:?}");
    }
    Ok(())
}

/// Loses every answer.
#[derive(Debug)]
struct Silence;

impl Layer for Silence {
    fn get<'a>(&'a self, _: &'a Inner, _: Address<'a>) -> Reply<'a, Option<Entry>> {
        Reply::later(pending())
    }

    fn apply<'a>(&'a self, inner: &'a Inner, at: Address<'a>, it: Write<'a>) -> Reply<'a, Outcome> {
        Reply::later(
            inner
                .apply(at.0, at.1, it)
                .into_future()
                .then(|_| pending()),
        )
    }
}

async fn f2_a_request_without_an_answer_ends_at_the_deadline(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let hurried = store.options().clone().timeout(ms(50));
    let silent = job(&Silence.over(&Store::new(store.backend().clone(), hurried)));
    let read = cx.within("a get to give up", silent.get("key")).await?;
    refused(read, ErrorKind::Unavailable, "an unanswered get")?;
    let write = cx.within("a put to give up", silent.put("key", "")).await?;
    refused(write, ErrorKind::OutcomeUnknown, "an unanswered put")?;
    job(&store).put("key", "afterwards").await?;
    Ok(())
}

async fn f2_a_watch_and_a_listing_outlive_the_request_deadline(cx: &Context) -> Verdict {
    let patient = job(&cx.open().await?);
    let keys = numbered("key", 1100);
    fill(&patient, &keys).await?;
    let mut timeout = ms(200);
    // On a busy machine, any one request may miss so short a deadline.
    let outlived = async || {
        let hurried = job(&open_in_a_hurry(cx, 2 * timeout).await?);
        timeout = hurried.store().options().get_timeout();
        let Ok(mut watch) = hurried.watch("").await else {
            return Ok(false);
        };
        let mut listing = hurried.keys("key").map_ok(KeyInfo::into_key);
        let first = listing.next().await;
        let idle = tokio::time::timeout(2 * timeout, watch.recv()).await;
        ensure!(idle.is_err(), "an idle watch gave {idle:?}");
        ensure_quiet(cx, &patient, &mut watch, "a pause").await?;

        let listed = futures::stream::iter(first).chain(listing);
        match listed.try_collect::<Vec<_>>().await {
            Err(error) if error.is_transient() => return Ok(false),
            listed => ensure_eq!(listed?, keys, "the keys listed with a pause"),
        }
        Ok(true)
    };
    cx.eventually("a listing to survive a pause", outlived)
        .await
}

/// Polls a future so many times at most, letting other tasks run in between, and drops it.
async fn abandon(future: impl Future, polls: usize) {
    let mut future = std::pin::pin!(future);
    for _ in 0..polls {
        if futures::poll!(&mut future).is_ready() {
            return;
        }
        tokio::task::yield_now().await;
    }
}

async fn f2_dropping_any_future_is_safe(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let scoped = job(&store);
    let mut watch = scoped.watch("seen").await?;
    drop(scoped.put("never awaited", ""));
    let keys = numbered("count", 24);
    for (turn, key) in keys.iter().enumerate() {
        let polls = 1 << (turn % 8);
        abandon(scoped.increment(key), polls).await;
        abandon(scoped.increment("shared"), polls).await;
        abandon(scoped.get("seen"), polls).await;
        abandon(scoped.list("").to_vec(), polls).await;
        abandon(scoped.watch(""), polls).await;
        abandon(store.maintain(Maintenance::Routine), polls).await;
        abandon(watch.recv(), polls).await;

        // An answer to an abandoned request must not reach a later one.
        let revision = scoped.put("seen", key).await?;
        let entry = entry_of(&scoped, "seen").await?;
        let got = (entry.revision(), entry.value().to_str()?);
        ensure_eq!(got, (revision, key.as_str()), "a later put and get");
        let event = next_event(cx, &mut watch).await?;
        ensure_eq!(event.revision(), revision, "a later event");
    }
    for item in scoped.list("count").to_vec().await? {
        ensure_eq!(item.value(), "1", "a count after one abandoned increment");
    }
    let shared = scoped.increment("shared").by(0).await?;
    ensure!(shared <= 24, "24 abandoned increments counted {shared}");
    ensure_eq!(scoped.get("never awaited").await?, None, "an unsent put");
    Ok(())
}

async fn f3_secrets_show_in_no_error_log_or_debug_output(cx: &Context) -> Verdict {
    let transcript = Transcript::default();
    let session = async {
        let options = cx.options("")?;
        let store = cx.open_with(options.clone()).await?;
        let scoped = job(&store);
        let mut watch = scoped.watch("").await?;
        put_overdue(&scoped, "key", "text").await?;
        scoped.put("key", "text").await?;
        transcript.note(&(&scoped, &watch, scoped.get("key"), scoped.list("")));
        transcript.note(&scoped.increment("key").await);
        transcript.note(&scoped.list("").to_vec().await);
        transcript.note(&next_event(cx, &mut watch).await?);
        transcript.note(&store.info().await);
        transcript.note(&store.maintain(Maintenance::Routine).await);
        transcript.note(&cx.open_with(options.timeout(ms(1))).await);
        Verdict::Ok(())
    };
    // On a runtime of one thread, the backend's own tasks are recorded too.
    tokio::task::block_in_place(|| {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        transcript.record(|| runtime.block_on(session))
    })?;

    let text = transcript.text();
    for secret in cx.secrets() {
        if let Some(line) = text.lines().find(|line| line.contains(secret)) {
            fail!("a secret shows in {}", line.replace(secret, "<HERE>"));
        }
    }
    Ok(())
}

async fn f4_opening_does_not_pay_for_a_large_bucket(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let open_and_read = async || {
        let started = Instant::now();
        let store = cx.open_with(cx.options("")?).await?;
        job(&store).get("key").await?;
        Ok(started.elapsed())
    };
    ensure_size_costs_nothing(cx, &scoped, open_and_read, "opening").await
}

async fn f4_short_lived_handles_keep_the_history_bounded(cx: &Context) -> Verdict {
    let store = open_with_history(cx, 20, AMPLE).await?;
    let cursor = store.watch(Filter::all()).await?.cursor().clone();
    let mut runs = 0;
    let trimmed = async || {
        let brief = cx.open_with(cx.options("")?).await?;
        runs += 1;
        let run = brief.scope(Scope::execution(runs.to_string())?);
        fill(&run, &numbered("key", 20)).await?;
        run.clear("").await?;
        drop((run, brief));
        let looking = cx.open_with(cx.options("")?).await?;
        let first = first_after(cx, &looking, Filter::all(), &cursor).await?;
        Ok(first.is_none())
    };
    cx.eventually("the history to be trimmed", trimmed).await
}

async fn f4_maintenance_removes_overdue_entries_that_nobody_reads(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let scoped = job(&store);
    let cursor = cursor_of(&scoped).await?;
    let keys = numbered("key", 300);
    let writer = job(&cx.open_with(cx.options("")?).await?);
    in_bulk(keys.iter().map(|key| writer.put(key, "").ttl(ms(100)))).await?;
    drop(writer);
    outlast(ms(100)).await;
    store.maintain(Maintenance::Routine).await?;

    // Whatever the watch itself sweeps comes after the marker.
    let end = scoped.put(MARKER, "").await?;
    let mut watch = store.watch_from(scoped.scope().clone(), &cursor).await?;
    let mut events = events_before(cx, &mut watch, scoped.scope(), end).await?;
    events.retain(|event| event.kind() == EventKind::Expired);
    ensure_eq!(events.len(), keys.len(), "the number of entries removed");
    Ok(())
}

async fn f4_dropping_the_last_handle_ends_its_tasks(cx: &Context) -> Verdict {
    // The runtime is this test's alone.
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let scoped = job(&cx.open_with(cx.options("")?).await?);
    let mut watch = scoped.watch("").await?;
    scoped.put("distant", "").ttl(HOUR).await?;
    scoped.put("brief", "").ttl(ms(50)).await?;
    let mut listing = scoped.list("");
    listing.try_next().await?;

    // A watch counts as a handle.
    drop((scoped, listing));
    let events = next_events(cx, &mut watch, 3).await?;
    ensure_eq!(events[2].kind(), EventKind::Expired, "the last event");
    drop(watch);
    let ended = async || Ok(tasks() <= before);
    cx.eventually("the store's tasks to end", ended).await
}

async fn f5_every_handle_reports_the_same_format_version(cx: &Context) -> Verdict {
    let creator = cx.open().await?;
    let created = creator.info().await?.format_version;
    fill(&job(&creator), &["key"]).await?;
    creator.maintain(Maintenance::Upgrade).await?;
    for store in [creator, cx.open().await?] {
        let version = store.info().await?.format_version;
        ensure_eq!(version, created, "the format version");
    }
    Ok(())
}

async fn f5_a_newer_cursor_or_checkpoint_is_refused_and_left_untouched(cx: &Context) -> Verdict {
    // Both texts start with a letter and their version.
    let newer = |text: &str| text.replacen(char::is_numeric, "999", 1);
    let store = cx.open().await?;
    let cursor = cursor_of(&job(&store)).await?;
    let parsed = newer(&cursor.to_string()).parse::<Cursor>();
    refused(parsed, ErrorKind::InvalidInput, "a newer cursor")?;

    Checkpoint::new(&store, "reader")?.save(&cursor).await?;
    let records = store.scope(Scope::namespace(Checkpoint::NAMESPACE)?);
    let record = newer(entry_of(&records, "reader").await?.value().to_str()?);
    records.put("reader", record).await?;
    let before = records.get("reader").await?;
    let trigger = kv_events::Trigger::new(&store, Filter::all()).checkpoint("reader");
    let Err(error) = trigger.subscribe().await else {
        fail!("a newer checkpoint was accepted");
    };
    let explained = error.to_string().contains("newer");
    ensure!(explained, "{error:?} does not mention a newer version");
    ensure_eq!(records.get("reader").await?, before, "the checkpoint");
    Ok(())
}
