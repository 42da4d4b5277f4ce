//! Keeps our buckets bounded. The server cannot: its limits would remove live keys.
//!
//! A round raises the horizon in the [`Ledger`], takes a census of the messages up to it, and
//! removes all but each live key's last. Any client may run one, and any may stop at any point.

mod background;
mod census;
mod copying;
mod denial;
mod horizon;
mod lapse;
mod ledger;
mod room;
mod round;
mod sweep;
mod upgrade;

pub(crate) use background::run_in_background;
pub(crate) use denial::{Denial, check_bounded};
pub(crate) use ledger::Ledger;
pub(crate) use room::retry_with_room;

use crate::conversion;
use crate::jetstream::{Attempt, unavailable};
use crate::shard::Shard;
use crate::streams::Streams;
use census::{Census, Purpose};
use horizon::Bounds;
use kv_core::{Error, ErrorKind, Maintenance, Reclaimed, Result, Timestamp};
use room::{Sacrifice, make_room};
use round::{LONGEST_CLAIM, Occasion, Outcome, Round};
use std::time::Duration;
use sweep::{Removal, Sweep};
use tokio::time::{Instant, timeout_at};

const TICK: Duration = Duration::from_secs(1);
/// How many rounds' worth of surplus can gather when every entry expires.
const MASS_EXPIRY_BACKLOG: u64 = 4;
/// How often the room that expired values leave is used for further markers, on a full server.
const RECOVERY_PASSES: usize = 16;

/// Does a bounded share of the work if it is long overdue, as it is where no process lives long.
pub(crate) async fn help_while_opening(streams: &Streams, until: Instant) {
    for shard in streams.shards() {
        let help = async {
            lapse::own_up(shard).await?;
            compact_if_due(streams, shard, Occasion::Opening(until), &mut None).await
        };
        if let Ok(Err(fault)) = timeout_at(until, help).await {
            tracing::debug!(target: "kv_nats", error = %Error::from(fault), "compaction stopped");
        }
    }
}

pub(crate) async fn maintain(streams: &Streams, maintenance: Maintenance) -> Result<Reclaimed> {
    let cluster = &streams.cluster;
    cluster.check_writable()?;
    let drops_history = maintenance == Maintenance::DropHistory;
    let facts = cluster.refresh(cluster.deadline()).await?.0;
    if drops_history && facts.label.is_none() && facts.config.max_msgs_per_subject != 1 {
        let message = "the history is that of another tool's bucket: first take the bucket over \
                       with `kv maintain --upgrade`";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    match streams
        .convert(conversion::Occasion::Asked)
        .await
        .map_err(Error::from)
    {
        // Whoever may not see the scopes' stream can still maintain the stock bucket.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && !drops_history => {}
        // This is what makes room.
        Err(error) if error.kind() == ErrorKind::Full => {}
        converted => converted?,
    }
    let mut done = Reclaimed::default();
    done.upgraded = maintenance == Maintenance::Upgrade && upgrade::take_over(streams).await?;
    for shard in streams.shards() {
        let _turn = shard.compacting.lock().await;
        match expire_all(shard, &mut done).await {
            Err(fault) if fault.is_full() => recover(streams, shard, &mut done).await?,
            expired => drop(expired?),
        }
        let dropped = drops_history.then_some((Bounds::NONE, Bounds::NONE));
        while !compact(streams, shard, dropped, Occasion::Asked, &mut done).await? {}
    }
    if conversion::tidy(streams, conversion::Occasion::Asked).await? && drops_history {
        let message = "the bucket was just converted to format 2, and its old copies must stay \
                       until NATS has flushed the new: try again after its sync_interval";
        return Err(unavailable(message));
    }
    Ok(done)
}

/// Gets rid of overdue entries for whose markers there is no room. History goes first.
async fn recover(streams: &Streams, shard: &Shard, done: &mut Reclaimed) -> Attempt<()> {
    let mut passes = 0;
    let refusal = loop {
        make_room(streams, Occasion::Full(Sacrifice::History, None), done).await;
        let before = done.expired;
        passes += 1;
        match expire_all(shard, done).await {
            Err(fault) if !fault.is_full() || shard.facts().label.is_none() => return Err(fault),
            Err(_) if done.expired > before && passes < RECOVERY_PASSES => {}
            Err(refusal) => break refusal,
            Ok(_) => return Ok(()),
        }
    };
    let before = done.expired;
    make_room(streams, Occasion::Full(Sacrifice::Expiries, None), done).await;
    (done.expired > before).then_some(()).ok_or(refusal)
}

/// Gives the next deadline.
async fn expire_all(shard: &Shard, done: &mut Reclaimed) -> Attempt<Option<Timestamp>> {
    let now = shard.now(shard.deadline()).await?;
    let (facts, info) = shard.refresh(shard.deadline()).await?;
    let reading =
        Census::starting_at(1).extend(shard, info.state.last_seq, Purpose::Expiry, now, None);
    let census = reading.await?;
    let sweep = Sweep {
        shard,
        id: facts.id,
        now,
        occasion: Occasion::Asked,
        stop_at: None,
    };
    sweep.run(&census, Removal::Never, done).await?;
    Ok(census.when_overdue(0, now))
}

/// Runs a round, to the stream's own bounds unless others are given: those of the history, and of
/// what checkpoints hold. It is false if someone else started one first.
async fn compact(
    streams: &Streams,
    shard: &Shard,
    mut bounds: Option<(Bounds, Bounds)>,
    occasion: Occasion,
    done: &mut Reclaimed,
) -> Attempt<bool> {
    loop {
        let facts = shard.refresh(shard.deadline()).await?.0;
        let Some(label) = facts.label else {
            return Ok(true);
        };
        let (limits, held) = bounds.unwrap_or((label.history.into(), label.history.held().into()));
        let round = Round {
            streams,
            shard,
            facts: &facts,
            limits,
            held,
            occasion,
        };
        let ledger = Ledger::read(shard, shard.deadline()).await?;
        match round.run(ledger, done).await? {
            Outcome::HistoryCostsTooMuch if bounds.is_none() => bounds = Some((Bounds::NONE, held)),
            outcome => return Ok(outcome != Outcome::Forestalled),
        }
    }
}

async fn compact_if_due(
    streams: &Streams,
    shard: &Shard,
    occasion: Occasion,
    remainder: &mut Option<Census>,
) -> Attempt<()> {
    let facts = shard.facts();
    let label = facts.label.filter(|_| !shard.settings.read_only);
    let (Some(limits), state) = (label.map(|it| it.history), &facts.state) else {
        return Ok(());
    };
    if state.messages <= limits.events() && state.bytes <= limits.bytes() {
        return Ok(());
    }
    let ledger = Ledger::read(shard, shard.deadline()).await?;
    denial::check_worth_trying(shard, &ledger, limits)?;
    // A round would only race the watches to expire the same keys, and hold up callers.
    if shard.pace.is_mass_expiry() && ledger.backlog(state, limits) <= MASS_EXPIRY_BACKLOG {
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
    let now = shard.estimate(shard.deadline()).await?;
    let is_free = ledger
        .busy_until
        .is_none_or(|busy| busy <= now || busy > now.saturating_add(LONGEST_CLAIM * 2));
    if is_free && (is_behind || ledger.due.is_some_and(|due| due <= now)) {
        let round = Round {
            streams,
            shard,
            facts: &facts,
            limits: limits.into(),
            held: limits.held().into(),
            occasion,
        };
        let done = &mut Reclaimed::default();
        match round.run_after(remainder, ledger, done).await {
            Err(fault) if fault.kind() == ErrorKind::PermissionDenied => {
                return Err(denial::note(shard, fault.into(), limits).await?.into());
            }
            Err(fault) => return Err(fault),
            Ok(Outcome::Forestalled) => {}
            Ok(Outcome::Done) => *shard.denial.lock() = None,
            Ok(Outcome::HistoryCostsTooMuch) => {
                let bounds = Some((Bounds::NONE, limits.held().into()));
                compact(streams, shard, bounds, occasion, done).await?;
            }
        }
    }
    Ok(())
}
