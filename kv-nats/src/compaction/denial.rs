//! A handle that may write but not compact.
//!
//! That is harmless while another handle does the work. If none does, the stream would grow without
//! bound, so this one's writes are refused, with the permission that it lacks.

use super::Ledger;
use super::ledger::LEAST_SURPLUS;
use crate::jetstream::{Attempt, StreamState};
use crate::shard::Shard;
use kv_core::{Error, ErrorKind, HistoryLimits};

/// How many rounds may be left undone.
const MOST_BACKLOG: u64 = 4;
/// A shorter history counts as this long, so that a burst between two rounds is not refused.
const LEAST_EVENTS: u64 = 25_000;
const LEAST_BYTES: u64 = 4 << 20;

pub(crate) struct Denial {
    cause: String,
    /// How far the stream had got.
    sequence: u64,
    refuses_writes: bool,
}

/// Records that a round was denied, and leaves the work to others.
pub(super) async fn note(shard: &Shard, error: Error, limits: HistoryLimits) -> Attempt<Error> {
    let mut ledger = Ledger::read(shard, shard.deadline()).await?;
    let state = &shard.facts().state;
    ledger.busy_until = None;
    ledger.denied_since.get_or_insert(state.last_seq);
    match ledger.write(shard, shard.deadline()).await {
        Err(fault) if !fault.bars_writing() => return Err(fault),
        _ => {}
    }
    *shard.denial.lock() = Some(Denial {
        cause: error.to_string(),
        sequence: shard.newest(),
        refuses_writes: is_overgrown(&ledger, state, limits),
    });
    Ok(error)
}

/// Repeats a denial until more is written, since each try adds to the stream.
pub(super) fn check_worth_trying(
    shard: &Shard,
    ledger: &Ledger,
    limits: HistoryLimits,
) -> Attempt<()> {
    let (facts, mut denial) = (shard.facts(), shard.denial.lock());
    let is_recent = |it: &&mut Denial| facts.state.last_seq < it.sequence + LEAST_SURPLUS;
    match denial.as_mut().filter(is_recent) {
        Some(denial) if ledger.denied_since.is_some() => {
            denial.refuses_writes = is_overgrown(ledger, &facts.state, limits);
            Err(Error::new(ErrorKind::PermissionDenied, denial.cause.clone()).into())
        }
        _ => Ok(()),
    }
}

/// Refuses a caller's write to a stream that this handle may not compact, and nobody else does.
pub(crate) async fn check_bounded(shard: &Shard) -> Attempt<()> {
    let cause = match &*shard.denial.lock() {
        Some(denial) if denial.refuses_writes => denial.cause.clone(),
        _ => return Ok(()),
    };
    if Box::pin(is_still_overgrown(shard)).await? {
        let message = format!(
            "{} is far past its bounds, and this handle cannot compact it: {cause}; allow that, or \
             keep a program open that may, and run `kv maintain`",
            shard.stream.name
        );
        return Err(Error::new(ErrorKind::PermissionDenied, message).into());
    }
    *shard.denial.lock() = None;
    Ok(())
}

async fn is_still_overgrown(shard: &Shard) -> Attempt<bool> {
    let (facts, _) = shard.refresh(shard.deadline()).await?;
    let ledger = Ledger::read(shard, shard.deadline()).await?;
    Ok((facts.label).is_some_and(|label| is_overgrown(&ledger, &facts.state, label.history)))
}

fn is_overgrown(ledger: &Ledger, state: &StreamState, limits: HistoryLimits) -> bool {
    let (events, bytes) = (
        limits.events().max(LEAST_EVENTS),
        limits.bytes().max(LEAST_BYTES),
    );
    // A round that is denied has moved the horizon already, from which the backlog is counted.
    let written = (ledger.denied_since).map_or(0, |since| state.last_seq.saturating_sub(since));
    let backlog = ledger.backlog(state, HistoryLimits::new(events, bytes));
    backlog.max(written / events) > MOST_BACKLOG
}
