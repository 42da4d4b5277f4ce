//! Keeps our buckets bounded. The server cannot: its limits would remove live keys.
//!
//! A round raises the horizon in the [`Ledger`], takes a census of the messages up to it, and
//! removes all but each live key's last. Any client may run one, and any may stop at any point.

mod census;
mod ledger;
mod span;
mod sweep;
mod upgrade;

pub(crate) use ledger::Ledger;

use crate::bucket::Bucket;
use crate::facts::Facts;
use crate::jetstream::{Attempt, StreamState};
use census::{Census, place_horizon};
use kv_core::{Error, ErrorKind, HistoryLimits, Maintenance, Reclaimed, Result};
use std::sync::Arc;
use std::time::Duration;
use sweep::{Removal, Sweep};
use tokio::time::{Instant, sleep, timeout_at};

const TICK: Duration = Duration::from_secs(1);
/// A handle that writes nothing looks at its bucket once in this many ticks.
const IDLE_TICKS: u32 = 10;
/// The most that opening a store spends on each pass of a round.
const OPENING_PASS: Duration = Duration::from_secs(1);

/// Who runs a round, which decides how long it may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Asked,
    Background,
    /// Until the deadline of the call that opens a store.
    Opening(Instant),
}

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
    let expired = expire_all(bucket, &mut done).await.map_err(Error::from);
    if let Some(error) = expired
        .as_ref()
        .err()
        .filter(|it| it.kind() != ErrorKind::Full)
    {
        return Err(error.clone());
    }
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
    if expired.is_err() {
        expire_all(bucket, &mut done).await?;
    }
    Ok(done)
}

async fn expire_all(bucket: &Bucket, done: &mut Reclaimed) -> Attempt<()> {
    let now = bucket.now(bucket.deadline()).await?;
    let (facts, info) = bucket.refresh(bucket.deadline()).await?;
    let census = Census::take(bucket, 1..=info.state.last_seq, false, None).await?;
    if census.overdue(now) > 0 {
        let sweep = Sweep {
            bucket,
            id: facts.id,
            now,
            stop_at: None,
        };
        sweep.run(&census, Removal::Never, done).await?;
    }
    Ok(())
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

/// A claim lapses by itself, in case its process has ended.
const LONGEST_CLAIM: Duration = Duration::from_secs(60);

struct Round<'a> {
    bucket: &'a Bucket,
    facts: &'a Facts,
    state: &'a StreamState,
    limits: HistoryLimits,
    occasion: Occasion,
}

impl Round<'_> {
    /// It is false if someone else started a round first.
    async fn run(&self, mut ledger: Ledger, done: &mut Reclaimed) -> Attempt<bool> {
        let bucket = self.bucket;
        let as_read = ledger.clone();
        let now = bucket.now(bucket.deadline()).await?;
        let start = match (self.occasion, ledger.resume) {
            (Occasion::Opening(_), Some(resume)) => resume,
            _ => 1,
        };
        ledger.horizon = place_horizon(bucket, self.state, self.limits, ledger.horizon).await?;
        if ledger.horizon == 0 {
            return Ok(true);
        }
        if ledger.horizon != as_read.horizon || self.occasion != Occasion::Asked {
            ledger.busy_until = Some(now.saturating_add(self.pass_time() * 2));
            ledger.resume = Some(start);
            match ledger
                .write(bucket, bucket.deadline())
                .await
                .map_err(Error::from)
            {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                // Only compaction can make room, so here the horizon is recorded afterwards.
                Err(error) if error.kind() == ErrorKind::Full => {}
                Err(error) => return Err(error.into()),
            }
        }
        let as_claimed = ledger.clone();

        let is_opening = matches!(self.occasion, Occasion::Opening(_));
        let stop_at = is_opening.then(|| Instant::now() + self.pass_time());
        let keep_markers = !self.facts.can_drop_markers();
        let mut census =
            Census::take(bucket, start..=ledger.horizon, keep_markers, stop_at).await?;
        let reached = self.clear(&mut census, now, done).await?;

        ledger.resume = (reached <= ledger.horizon).then_some(reached);
        ledger.busy_until = None;
        if self.occasion != Occasion::Asked || ledger != as_claimed {
            let worthwhile = (census.keepers.len() / 4).max(64);
            ledger.due = census.when_overdue(worthwhile, now);
            // Neither what was written meanwhile nor an estimate may raise the mark.
            let left = bucket.refresh(bucket.deadline()).await?.1.state.bytes;
            ledger.bytes = left.min(self.state.bytes.saturating_sub(census.surplus_bytes));
            ledger.write(bucket, bucket.deadline()).await?;
        }
        Ok(true)
    }

    /// Gives the sequence before which the work is done.
    async fn clear(
        &self,
        census: &mut Census,
        now: kv_core::Timestamp,
        done: &mut Reclaimed,
    ) -> Attempt<u64> {
        let stop_at = (self.occasion != Occasion::Asked).then(|| Instant::now() + self.pass_time());
        let sweep = Sweep {
            bucket: self.bucket,
            id: self.facts.id,
            now,
            stop_at,
        };
        if *census.range.start() > self.state.first_seq.max(1) {
            return sweep.run(census, Removal::PurgeUnseen, done).await;
        }
        // Cutting off the start of a stream costs next to nothing, and is crash-safe everywhere.
        let cut = sweep.purge(None, census.skip_dead_start()).await?;
        done.events += cut;

        let kept = census.keepers.len() as u64;
        let surplus = census.messages.saturating_sub(cut + kept);
        let is_tolerable = surplus <= kept.saturating_sub(census.overdue(now)) * 2
            && census.surplus_bytes / census.messages.max(1) * surplus <= self.limits.bytes()
            && census.overdue(now) == 0;
        if surplus + census.overdue(now) == 0 || (is_tolerable && self.occasion != Occasion::Asked)
        {
            return Ok(census.range.end() + 1);
        }
        let removal = match self.facts.can_remove_singly() {
            true => Removal::Cheapest,
            false => Removal::Purge,
        };
        sweep.run(census, removal, done).await
    }

    fn pass_time(&self) -> Duration {
        let by_size = Duration::from_micros(self.state.messages.saturating_mul(50));
        match self.occasion {
            Occasion::Opening(until) => {
                OPENING_PASS.min(until.saturating_duration_since(Instant::now()) / 3)
            }
            _ => by_size.clamp(TICK, LONGEST_CLAIM / 2),
        }
    }
}
