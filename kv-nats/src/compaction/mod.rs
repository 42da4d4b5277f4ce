//! Keeps our buckets bounded. The server cannot: its limits would remove live keys.
//!
//! A round raises the horizon in the [`Ledger`], takes a census of the messages up to it, and
//! removes all but each live key's last. Any client may run one, and any may stop at any point.

mod census;
mod copying;
mod horizon;
mod ledger;
mod room;
mod round;
mod span;
mod sweep;
mod upgrade;

pub(crate) use ledger::Ledger;
pub(crate) use room::retry_with_room;

use crate::bucket::Bucket;
use crate::facts::Facts;
use crate::jetstream::{Attempt, StreamState};
use census::Census;
use kv_core::{Error, Maintenance, Reclaimed, Result};
use round::{LONGEST_CLAIM, Occasion, Round};
use std::sync::Arc;
use std::time::Duration;
use sweep::{Removal, Sweep};
use tokio::time::{Instant, sleep, timeout_at};

const TICK: Duration = Duration::from_secs(1);
/// A handle that writes nothing looks at its bucket once in this many ticks.
const IDLE_TICKS: u32 = 10;
/// How many rounds' worth of surplus can gather when every entry expires.
const MASS_EXPIRY_BACKLOG: u64 = 4;

/// Runs rounds as they fall due, for as long as the store is open.
pub(crate) async fn run_in_background(bucket: Arc<Bucket>) {
    let (mut checked, mut idle_ticks) = (0, 0);
    loop {
        sleep(TICK).await;
        idle_ticks += 1;
        let outcome = async {
            bucket.keep_current(bucket.deadline()).await?;
            if bucket.newest() == checked && idle_ticks < IDLE_TICKS {
                return Ok(());
            }
            let (facts, info) = bucket.refresh(bucket.deadline()).await?;
            (checked, idle_ticks) = (info.state.last_seq, 0);
            compact_if_due(&bucket, &facts, &info.state, Occasion::Background).await
        };
        if let Err(error) = outcome.await.map_err(Error::from) {
            tracing::debug!(target: "kv_nats", %error, "compaction stopped");
            if !error.is_transient() {
                sleep(TICK * IDLE_TICKS).await;
            }
        }
    }
}

/// Does a bounded share of the work if it is long overdue, as it is where no process lives long.
pub(crate) async fn help_while_opening(bucket: &Bucket, state: &StreamState, until: Instant) {
    let facts = bucket.facts();
    let help = compact_if_due(bucket, &facts, state, Occasion::Opening(until));
    if let Ok(Err(fault)) = timeout_at(until, help).await {
        tracing::debug!(target: "kv_nats", error = %Error::from(fault), "compaction stopped");
    }
}

pub(crate) async fn maintain(bucket: &Bucket, maintenance: Maintenance) -> Result<Reclaimed> {
    bucket.check_writable()?;
    let mut done = Reclaimed::default();
    done.upgraded = maintenance == Maintenance::Upgrade && upgrade::take_over(bucket).await?;
    // Without room for markers, history must go first.
    let is_full = match expire_all(bucket, &mut done).await {
        Err(fault) if fault.is_full() => true,
        expired => expired.map(|()| false)?,
    };
    loop {
        let (facts, info) = bucket.refresh(bucket.deadline()).await?;
        let Some(label) = facts.label else { break };
        let ledger = Ledger::read(bucket, bucket.deadline()).await?;
        let round = Round {
            bucket,
            facts: &facts,
            state: &info.state,
            limits: label.history,
            occasion: Occasion::Asked,
        };
        if round.run(ledger, &mut done).await? {
            break;
        }
    }
    if is_full {
        expire_all(bucket, &mut done).await?;
    }
    Ok(done)
}

async fn expire_all(bucket: &Bucket, done: &mut Reclaimed) -> Attempt<()> {
    let now = bucket.now(bucket.deadline()).await?;
    let (facts, info) = bucket.refresh(bucket.deadline()).await?;
    let census = Census::take(bucket, 1..=info.state.last_seq, now, None).await?;
    let sweep = Sweep {
        bucket,
        id: facts.id,
        now,
        occasion: Occasion::Asked,
        stop_at: None,
    };
    sweep.run(&census, Removal::Never, done).await.map(drop)
}

async fn compact_if_due(
    bucket: &Bucket,
    facts: &Facts,
    state: &StreamState,
    occasion: Occasion,
) -> Attempt<()> {
    let Some(limits) = facts
        .label
        .filter(|_| !bucket.read_only)
        .map(|it| it.history)
    else {
        return Ok(());
    };
    if state.messages <= limits.events() && state.bytes <= limits.bytes() {
        return Ok(());
    }
    let ledger = Ledger::read(bucket, bucket.deadline()).await?;
    // A round would only race the watches to expire the same keys, and hold up callers.
    if bucket.pace.is_mass_expiry() && ledger.backlog(state, limits) <= MASS_EXPIRY_BACKLOG {
        return Ok(());
    }
    // An opening store steps in only if no background task has.
    let threshold = if occasion == Occasion::Background {
        1
    } else {
        2
    };
    let is_behind = ledger.resume.is_some() || ledger.backlog(state, limits) >= threshold;
    if !is_behind && ledger.due.is_none() {
        return Ok(());
    }
    let now = bucket.estimate(bucket.deadline()).await?;
    let is_free = ledger
        .busy_until
        .is_none_or(|busy| busy <= now || busy > now.saturating_add(LONGEST_CLAIM * 2));
    if is_free && (is_behind || ledger.due.is_some_and(|due| due <= now)) {
        let round = Round {
            bucket,
            facts,
            state,
            limits,
            occasion,
        };
        round.run(ledger, &mut Reclaimed::default()).await?;
    }
    Ok(())
}
