//! F1 to F3: failures, deadlines and secrets, as far as they show while the server is healthy.

use super::prelude::*;
use crate::transcript::Transcript;
use futures::future::{join_all, pending};
use futures::{FutureExt, StreamExt, TryStreamExt};
use kv_core::backend::{Committed, Inner, Layer, Reply, Transaction};
use kv_lock::Lock;
use tokio::runtime::Builder;

pub(super) const RULES: &[Rule] = rules![
    f1_a_hurried_write_is_applied_at_most_once_and_as_its_error_says,
    f2_a_request_without_an_answer_ends_at_the_deadline,
    f2_a_watch_and_a_listing_outlive_the_request_deadline,
    f2_a_reconcile_and_a_lock_wait_outlive_the_request_deadline,
    f2_dropping_any_future_is_safe,
    f3_secrets_show_in_no_error_log_or_debug_output,
];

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
    fn get<'a>(&'a self, _: &'a Inner, _: &'a Scope, _: &'a str) -> Reply<'a, Option<Entry>> {
        Reply::later(pending())
    }

    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        it: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        Reply::later(inner.commit(scope, it).into_future().then(|_| pending()))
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

/// Holds up each write for this long.
#[derive(Debug)]
struct Delay(Duration);

impl Layer for Delay {
    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        it: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        Reply::later(sleep(self.0).then(move |()| inner.commit(scope, it).into_future()))
    }
}

async fn f2_a_reconcile_and_a_lock_wait_outlive_the_request_deadline(cx: &Context) -> Verdict {
    let patient = cx.open().await?;
    let mut timeout = ms(200);
    // On a busy machine, any one request may miss so short a deadline.
    let outlived = async || {
        let hurried = open_in_a_hurry(cx, 2 * timeout).await?;
        timeout = hurried.options().get_timeout();
        let name = format!("{timeout:?}/");
        // It is too large for one transaction, and its rounds take longer than one request may.
        let keys = numbered("key", limits::MAX_TRANSACTION_KEYS + 1);
        let slow = job(&Delay(timeout * 3 / 5).over(&hurried));
        let reconcile = slow.reconcile(&name, keys.iter().map(|key| (key, "")));
        let reconcile = async { Result::<_>::Ok(reconcile.await?) };

        let guard = Lock::new(&patient, &name)?.acquire().await?;
        let waiter = Lock::new(&hurried, &name)?;
        let wait = async { waiter.acquire().await?.release().await };
        let hold = sleep(2 * timeout).then(|()| guard.release());
        let (reconciled, waited, released) = futures::join!(reconcile, wait, hold);
        released?;
        match reconciled.and(waited) {
            Err(error) if error.is_transient() => Ok(false),
            result => Ok(result.map(|_| true)?),
        }
    };
    cx.eventually("a slow reconcile and a long wait to succeed", outlived)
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
