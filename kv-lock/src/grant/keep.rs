//! A guard's background task: it renews the grant, looks after it in between, and puts it back if
//! the store has lost it.

use super::later::Later;
use super::monitor::Reporter;
use super::recovery::{AllClear, disruption_after, read_current};
use crate::record::{Countdown, Record, Stored};
use crate::{Loss, Renewal};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kv_core::{Conditional, Entry, Error, ErrorKind, Result};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::Instrument;

/// How often a guard reads its record. A watch would miss a loss that makes no event.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A caller who learns of a disruption from its own grant gives that back. A guard waits this long
/// for it to do so, and looks this often.
const RIVAL_PATIENCE: Duration = Duration::from_secs(1);
const RIVAL_POLL: Duration = Duration::from_millis(20);

/// A lost lock is not released here: its holder may need the rest of the TTL to stop.
pub(super) fn keep(grant: Arc<Stored>, countdown: Countdown, reporter: Reporter) -> Later {
    // The first look precedes the first renewal, which is to keep the grant's time.
    let pause = PROBE_INTERVAL.min(grant.ttl.as_duration() / 12);
    let first_look = countdown.renewal_due().min(Instant::now() + pause);
    Later::spawn(first_look, async move {
        let monitor = reporter.monitor();
        let loss = tokio::select! {
            biased;
            loss = monitor.lost() => loss,
            loss = keep_renewing(&grant, countdown, &reporter) => loss,
        };
        reporter.end(loss);
    })
}

async fn keep_renewing(grant: &Stored, mut countdown: Countdown, reporter: &Reporter) -> Loss {
    let (mut cleared, mut pause) = (countdown.sent(), Duration::ZERO);
    loop {
        sleep_until(countdown.renewal_due().min(Instant::now() + pause)).await;
        pause = PROBE_INTERVAL;
        let due = countdown.renewal_due();
        if Instant::now() < due {
            let probe = Box::pin(is_intact(grant, countdown, &mut cleared));
            match timeout_at(due, probe).await {
                Ok(Ok(true)) => continue,
                Ok(Err(error)) if !is_bucket_gone(&error) => continue,
                _ => {}
            }
        }
        let renewal = renew_persistently(grant, countdown).instrument(grant.name.span("renew"));
        match Box::pin(renewal).await {
            (Renewal::Renewed, renewed) if reporter.extend(renewed) => countdown = renewed,
            (Renewal::Renewed, _) => return Loss::Lapsed,
            (Renewal::Expired, _) => return Loss::Removed,
            (Renewal::Taken, _) => return Loss::Taken,
        }
    }
}

/// Whether the record is as we left it. If it is so after a disruption, this gives the all-clear.
async fn is_intact(grant: &Stored, countdown: Countdown, cleared: &mut Instant) -> Result<bool> {
    let entry = read_current(&grant.scoped, &grant.key).await?;
    entry.iter().for_each(|entry| grant.note_time(entry));
    if entry.map(|it| it.revision()) != Some(grant.revision()) || may_be_lost(grant, countdown) {
        return Ok(false);
    }
    if let Some(at) = disruption_after(&grant.scoped, Some(*cleared))
        && AllClear::is_due(at)
    {
        give_all_clear(grant, at, countdown).await?;
        *cleared = at;
    }
    Ok(true)
}

/// Only a sole holder knows that there is no other.
pub(super) async fn give_all_clear(grant: &Stored, at: Instant, held: Countdown) -> Result<()> {
    match grant.record.limit {
        1 => AllClear::give(&grant.scoped, &grant.name, at, Some(held)).await,
        _ => Ok(()),
    }
}

/// Whether there has been a disruption since the last successful write.
pub(super) fn may_be_lost(grant: &Stored, countdown: Countdown) -> bool {
    disruption_after(&grant.scoped, Some(countdown.sent())).is_some()
}

fn is_bucket_gone(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::NotFound)
}

/// Gives the first answer, and the countdown of its request. Further requests go out meanwhile, so
/// neither a failed one nor one that hangs costs the lock.
async fn renew_persistently(grant: &Stored, last: Countdown) -> (Renewal, Countdown) {
    let spacing = (grant.ttl.as_duration() / 12).min(Duration::from_secs(1));
    let mut in_flight = FuturesUnordered::new();
    loop {
        let countdown = Countdown::start(grant.ttl);
        in_flight.push(async move { (renew_or_put_back(grant, last).await, countdown) });
        let next = countdown.sent() + spacing;
        while let Ok(Some((answer, countdown))) = timeout_at(next, in_flight.next()).await {
            match answer {
                Ok(renewal) => return (renewal, countdown),
                Err(error) => {
                    tracing::warn!(%error, lock = %grant.name, "a renewal failed");
                    if is_bucket_gone(&error) {
                        return (Renewal::Expired, countdown);
                    }
                }
            }
        }
        sleep_until(next).await;
    }
}

async fn renew_or_put_back(grant: &Stored, last: Countdown) -> Result<Renewal> {
    let renewal = grant.renew().await?;
    if renewal == Renewal::Renewed || !may_be_lost(grant, last) {
        return Ok(renewal);
    }
    if AllClear::has_broken(grant).await? || !put_back(grant).await? {
        return Ok(renewal);
    }
    tracing::info!(lock = %grant.name, "put back a grant that the store had lost");
    grant.renew().await
}

/// Stores the record again, token unchanged. It replaces an earlier grant that the store has
/// brought back, and never a later one.
async fn put_back(grant: &Stored) -> Result<bool> {
    let give_up = Instant::now() + RIVAL_PATIENCE;
    let record = grant.dated_record().encode();
    let mut seen: Option<Entry> = None;
    loop {
        match seen.as_ref().map(|it| Record::read(it).ok()?.token) {
            Some(Some(token)) if token == grant.token => return Ok(true),
            Some(Some(token)) if token < grant.token => {}
            Some(_) if Instant::now() >= give_up => return Ok(false),
            Some(_) => {
                sleep(RIVAL_POLL).await;
                seen = None;
            }
            None => {}
        }
        let put = grant.scoped.put(&grant.key, &record);
        let put = put.ttl(grant.ttl.as_duration());
        match put.if_unchanged(seen.as_ref().map(Entry::revision)).await? {
            Conditional::Applied(_) => return Ok(true),
            Conditional::Rejected(current) => seen = current,
        }
    }
}
