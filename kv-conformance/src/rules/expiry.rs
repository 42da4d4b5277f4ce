//! E4: `Expired` events, which no request causes.

use super::prelude::*;
use futures::future::try_join_all;
use std::ops::Range;

pub(super) const RULES: &[Rule] = rules![
    e4_expired_arrives_once_and_promptly_however_many_sweep,
    e4_a_watch_alone_expires_keys_whose_writer_is_gone,
    e4_any_filter_that_covers_a_key_makes_it_expire,
    e4_a_large_backlog_drains_without_loss,
];

const PROMPTLY: Duration = ms(250);

/// Repeats an attempt, which gives the span from a deadline to its last event, until three were
/// prompt or five were late. So one lucky attempt proves nothing, nor does one unlucky one.
///
/// The time for which the machine kept this test's own timer waiting is not held against it.
async fn ensure_prompt(
    mut attempt: impl AsyncFnMut() -> Verdict<Range<Instant>>,
    what: &str,
) -> Verdict {
    const TICK: Duration = ms(5);
    let (mut prompt, mut late) = (0, Vec::new());
    while prompt < 3 {
        let mut stalls = Vec::new();
        let ticking = async {
            loop {
                let due = Instant::now() + TICK;
                sleep(TICK).await;
                stalls.push((due, due.elapsed().saturating_sub(TICK)));
            }
        };
        let span = tokio::select! {
            biased;
            never = ticking => never,
            span = attempt() => span?,
        };
        let during = stalls
            .iter()
            .filter(|(at, stall)| *at + *stall >= span.start && *at < span.end);
        let stalled: Duration = during.map(|(_, stall)| *stall).sum();
        match span.end - span.start {
            delay if delay <= PROMPTLY + stalled => prompt += 1,
            delay => late.push(delay),
        }
        ensure!(
            late.len() < 5,
            "{what} was late: it took {late:?}, and the bound is {PROMPTLY:?}"
        );
    }
    Ok(())
}

/// Has a short-lived handle write keys that all fall due after `lead`, and gives that moment.
async fn fall_due_together(cx: &Context, keys: &[String], lead: Duration) -> Verdict<Instant> {
    let writer = cx.open_with(cx.options("")?).await?;
    // Taken first, so that a slow answer can only make expiry look later than it was.
    let due = Instant::now() + lead;
    let deadline = writer.info().await?.now.saturating_add(lead);
    let scoped = job(&writer);
    in_bulk(
        keys.iter()
            .map(|it| scoped.put(it, it).expires_at(deadline)),
    )
    .await?;
    Ok(due)
}

/// Fails if a watch has a further `Expired`.
async fn ensure_no_more_expiry(
    cx: &Context,
    scoped: &ScopedStore,
    watches: &mut [Watch],
) -> Verdict {
    scoped.store().maintain(Maintenance::Routine).await?;
    put_overdue(scoped, MARKER, "").await?;
    for watch in watches {
        let next = next_event(cx, watch).await?;
        ensure_eq!(next.key(), MARKER, "the key that expired next");
    }
    Ok(())
}

async fn e4_expired_arrives_once_and_promptly_however_many_sweep(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    // A sweeper that sleeps until this one must still hear of earlier deadlines.
    scoped.put("distant", "").ttl(HOUR).await?;
    let mut watches = Vec::new();
    for _ in 0..4 {
        watches.push(watch_expiry(&job(&cx.open().await?)).await?);
    }
    let keys = numbered("key", 100);
    let lead = ms(400);
    let attempt = async || {
        let due = fall_due_together(cx, &keys, lead).await?;
        // If the writes themselves were late, that is no fault of the sweeper's.
        let due = due.max(Instant::now());
        try_join_all(watches.iter_mut().map(|it| expiry_of_each(cx, it, &keys))).await?;
        let delay = due..Instant::now();
        ensure_no_more_expiry(cx, &scoped, &mut watches).await?;
        Ok(delay)
    };
    ensure_prompt(attempt, "expiring 100 keys").await
}

async fn e4_a_watch_alone_expires_keys_whose_writer_is_gone(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let keys = numbered("key", 3);
    let mut lead = ms(200);
    let attempt = async || {
        loop {
            let due = fall_due_together(cx, &keys, lead).await?;
            let mut watch = watch_expiry(&scoped).await?;
            if Instant::now() < due {
                expiry_of_each(cx, &mut watch, &keys).await?;
                return Ok(due..Instant::now());
            }
            // The watch came too late to cover the keys.
            outlast(lead).await;
            scoped.store().maintain(Maintenance::Routine).await?;
            lead *= 2;
        }
    };
    ensure_prompt(attempt, "expiring 3 keys").await
}

/// A backend may sweep only what its watches cover, so each filter has a bucket to itself.
async fn e4_any_filter_that_covers_a_key_makes_it_expire(cx: &Context) -> Verdict {
    const KEY: &str = "app.*é/key";
    let (workflow, namespace) = (Scope::workflow("a.b")?, Scope::namespace("layer")?);
    let several = ScopeSet::from_iter([Scope::execution("a")?, workflow.clone()]);
    let cases = [
        (Filter::new(namespace.clone()).key(KEY), &namespace),
        (Filter::new(several).prefix("app.*"), &workflow),
        (Filter::new(ScopeKind::Workflow), &workflow),
        (Filter::all().prefix("ap"), &Scope::cluster()),
    ];
    let check = async |(number, (filter, scope)): (usize, (Filter, &Scope))| {
        let options = cx.options(&format!("-{number}"))?;
        let open = || cx.open_with(options.clone());
        let put_and_leave = async || {
            let writer = open().await?.scope(scope.clone());
            Verdict::Ok(writer.put(KEY, "").ttl(ms(200)).await?)
        };
        let filter = filter.kinds([EventKind::Expired]);
        let watcher = open().await?;
        let start = open().await?.watch(filter.clone()).await?.cursor().clone();

        // One deadline is older than the watch, and one newer.
        put_and_leave().await?;
        let mut watch = watcher.watch_from(filter.clone(), &start).await?;
        let named = |it: crate::Failure| it.context(format_args!("{filter:?}"));
        let keys = [KEY.to_owned()];
        expiry_of_each(cx, &mut watch, &keys).await.map_err(named)?;
        put_and_leave().await?;
        expiry_of_each(cx, &mut watch, &keys).await.map_err(named)
    };
    try_join_all(cases.into_iter().enumerate().map(check)).await?;
    Ok(())
}

async fn e4_a_large_backlog_drains_without_loss(cx: &Context) -> Verdict {
    let (one, other) = (job(&cx.open().await?), job(&cx.open().await?));
    let mut watches = [watch_expiry(&one).await?, watch_expiry(&other).await?];
    let keys = numbered("key", 1200);
    fall_due_together(cx, &keys, ms(1000)).await?;
    try_join_all(watches.iter_mut().map(|it| expiry_of_each(cx, it, &keys))).await?;
    ensure_no_more_expiry(cx, &one, &mut watches).await
}
