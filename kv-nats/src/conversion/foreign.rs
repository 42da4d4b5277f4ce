//! Keeps programs that know only format 1 from the locks of another tool's bucket.
//!
//! They lock in the stock bucket, and only its label stops them. The other tool may object to a
//! changed description, so a bucket that had nothing to convert gets the label with its first lock.

use super::stragglers::is_cover;
use super::{NOTICE, relabel};
use crate::jetstream::{Attempt, unavailable};
use crate::label::FORMAT;
use crate::record::{Life, Met};
use crate::shard::Shard;
use crate::streams::{Own, Streams};
use crate::subject::LABELLED;
use bytes::Bytes;
use kv_core::Error;
use std::sync::atomic::Ordering::Relaxed;
use tokio::time::{Instant, sleep};

/// Call it before a lock is granted or renewed. It costs nothing in a bucket of our own making.
pub(crate) async fn shut_out(streams: &Streams, lock: &str, until: Instant) -> Attempt<()> {
    let stock = &streams.cluster;
    let Some(own) = streams.own() else {
        return Ok(());
    };
    stock.keep_current(until).await?;
    if stock.facts().label.is_some_and(|label| !label.adopted) {
        return Ok(());
    }
    label(stock, own, until).await?;
    own.needs_label.store(true, Relaxed);
    if let Some(labelled) = own.shard.last(LABELLED, until).await? {
        let (since, now) = (labelled.origin().time, own.shard.estimate(until).await?);
        let rest = since.saturating_add(NOTICE).saturating_duration_since(now);
        // A far longer one comes of a clock that was set back.
        if !rest.is_zero() && rest <= NOTICE * 2 {
            // A write that is sent at the last moment would end in doubt.
            if Instant::now() + rest + stock.settings.timeout / 4 > until {
                return Err(unavailable("the bucket is being labelled as format 2").into());
            }
            sleep(rest).await;
        }
    }
    let cut = own.inheritance.as_ref().map_or(0, |it| it.cut);
    let theirs = stock.last(lock, until).await?;
    let theirs = theirs.filter(|it| it.sequence > cut && !is_cover(it));
    if let Met::Live { .. } = stock.judge(theirs.as_ref(), until).await? {
        let message = "a program of an earlier release holds this lock until its TTL is over";
        return Err(unavailable(message).into());
    }
    Ok(())
}

/// Puts back a label that an update of the bucket has removed.
pub(super) async fn restore_label(stock: &Shard, own: &Own) -> Attempt<()> {
    if !own.needs_label.load(Relaxed) {
        return Ok(());
    }
    match label(stock, own, stock.deadline()).await {
        // The next grant meets this again, and reports it.
        Err(fault) if !fault.is_transient() => own.needs_label.store(false, Relaxed),
        labelled => labelled?,
    }
    Ok(())
}

async fn label(stock: &Shard, own: &Own, until: Instant) -> Attempt<()> {
    if stock.facts().format.is_some() {
        return Ok(());
    }
    let (empty, headers) = (Bytes::new(), || Life::Forever.headers());
    let date = || (own.shard).send(LABELLED, Life::Forever, headers, &empty, until);
    // Before, for whoever sees the label at once, and after, since the notice counts from then.
    date().await?;
    if let Err(fault) = stock.reconfigure(until, relabel).await {
        let advice = format!(
            "locks need the bucket's description to end with \"kv-nats format={FORMAT} id={} \
             foreign=true\": add that, or let this user update the stream",
            stock.facts().id
        );
        return Err(Error::from(fault).context(advice).into());
    }
    date().await.map(drop)
}
