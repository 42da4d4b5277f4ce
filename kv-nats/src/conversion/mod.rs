//! From format 1, where the stock bucket has every scope, to format 2.
//!
//! 1. Copy the scopes' messages to their own stream, while the bucket goes on in format 1.
//! 2. Label the bucket as format 2, and give running programs that know only format 1 time to stop.
//! 3. Copy the rest, compare the two sides, and seal the copy. Only now is it used.
//! 4. [`tidy`]: take over late writes, and remove the originals.
//!
//! Every message of steps 1 to 3 expects the one before it. So any number of handles may convert at
//! once, and any may be killed at any point.

mod carry;
mod foreign;
mod inheritance;
mod stragglers;

pub(crate) use foreign::shut_out;
pub(crate) use inheritance::Inheritance;
pub(crate) use stragglers::{fence_lock, tidy};

use crate::facts::Facts;
use crate::jetstream::{Attempt, Fault, unavailable};
use crate::label::{self, Birth, FORMAT, Label};
use crate::shard::Shard;
use crate::subject::SCOPED;
use carry::Carrier;
use kv_core::{Error, ErrorKind};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// A running handle of format 1 looks at the label once a second.
const NOTICE: Duration = Duration::from_secs(2);
/// Another handle is still converting if it stores anything in this time.
const RIVAL_PAUSE: Duration = Duration::from_millis(200);
const MOST_IDLE_TRIES: u32 = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// By `maintain`.
    Asked,
    Unasked,
}

/// Whether a stock bucket has any message of a scope other than the cluster's.
pub(crate) async fn has_scopes(cluster: &Shard, until: Instant) -> Attempt<bool> {
    Ok(cluster.stream.count_subjects(SCOPED, until).await?.total > 0)
}

/// Returns once the copy is sealed, by whichever handle.
pub(crate) async fn run(
    cluster: &Shard,
    own: &Shard,
    birth: Birth,
    occasion: Occasion,
) -> Attempt<()> {
    let is_labelled = || cluster.facts().format == Some(FORMAT);
    let state = own.refresh(own.deadline()).await?.1.state;
    let was_given_up = state.messages == 0 && state.last_seq >= birth.first;
    // Each try would fill the server again.
    if was_given_up && occasion == Occasion::Unasked && !is_labelled() {
        let message = "an earlier try failed: make room on the server, and run `kv maintain`";
        return Err(Error::new(ErrorKind::Full, message).into());
    }
    let (mut noticed, mut end, mut idle_tries) = (None, 0, 0);
    while let Some(mut carrier) = Carrier::resume(cluster, own, birth).await? {
        idle_tries = if carrier.end() == end {
            idle_tries + 1
        } else {
            0
        };
        end = carrier.end();
        if idle_tries > MOST_IDLE_TRIES {
            return Err(unavailable("NATS does not take the copies of format 1's entries").into());
        } else if own.facts().server < [2, 10, 0] && idle_tries % 2 == 1 {
            carrier.count_from_birth();
        }
        let attempt = async {
            if noticed.is_none() {
                if !carrier.catch_up().await? {
                    return Ok(false);
                }
                cluster.reconfigure(cluster.deadline(), relabel).await?;
            }
            sleep_until(*noticed.get_or_insert(Instant::now() + NOTICE)).await;
            carrier.finish().await
        };
        match attempt.await {
            Ok(true) => break,
            Ok(false) => wait_for_rival(own).await?,
            Err(fault) => return Err(give_up(cluster, own, fault).await),
        }
    }
    Ok(())
}

fn relabel(facts: &Facts, config: &mut serde_json::Value) {
    let format = FORMAT;
    match facts.label {
        Some(label) => Label { format, ..label }.apply_to(config),
        None => label::mark_converted(config, facts.id),
    }
}

async fn wait_for_rival(own: &Shard) -> Attempt<()> {
    loop {
        let before = own.refresh(own.deadline()).await?.1.state.last_seq;
        sleep(RIVAL_PAUSE).await;
        if own.refresh(own.deadline()).await?.1.state.last_seq == before
            || Inheritance::read(own, own.deadline()).await?.is_some()
        {
            return Ok(());
        }
    }
}

/// Gives back the room of a copy that cannot be finished, while the bucket is still in format 1.
/// Nobody can seal it within [`NOTICE`] of that, and whoever goes on finds what is missing.
async fn give_up(cluster: &Shard, own: &Shard, fault: Fault) -> Fault {
    let error = Error::from(fault);
    let release = async {
        let end = own.refresh(own.deadline()).await?.1.state.last_seq + 1;
        let until = Instant::now() + NOTICE / 2;
        if cluster.refresh(until).await?.0.format != Some(FORMAT) && Instant::now() < until {
            own.stream.purge(None, end, until).await?;
        }
        Attempt::Ok(())
    };
    if !error.is_transient() {
        let _ = release.await;
    }
    error.into()
}
