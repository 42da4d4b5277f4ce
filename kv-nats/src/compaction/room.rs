//! History must not block a write, so when storage runs out it is cut below its bounds.

use super::{Ledger, Occasion, Round};
use crate::bucket::Bucket;
use crate::jetstream::{Attempt, Fault};
use kv_core::{HistoryLimits, Reclaimed};
use tokio::time::{Instant, timeout_at};

/// Repeats a write that was refused for lack of room: after halving the history, and then after
/// removing all of it.
pub(crate) async fn retry_with_room<T, Write: Future<Output = Attempt<T>>>(
    bucket: &Bucket,
    write: impl Fn() -> Write,
    refusal: Fault,
    until: Instant,
) -> Attempt<T> {
    // The rest of the time is the write's, whose outcome must not be left in doubt for this.
    let until = until - until.saturating_duration_since(Instant::now()) / 3;
    let Ok(mut exhausted_at) = timeout_at(until, bucket.making_room.lock()).await else {
        return Err(refusal);
    };
    let mut divisors = [2, u64::MAX].into_iter();
    // Whoever had the turn before may have made room already.
    loop {
        match write().await {
            Err(fault) if fault.is_full() && *exhausted_at != Some(bucket.newest()) => {}
            outcome => return outcome,
        }
        let Some(divisor) = divisors.next() else {
            *exhausted_at = Some(bucket.newest());
            return Err(refusal);
        };
        let cut = timeout_at(until, cut_history(bucket, divisor, until)).await;
        if !matches!(cut, Ok(Ok(()))) {
            return Err(refusal);
        }
    }
}

async fn cut_history(bucket: &Bucket, divisor: u64, until: Instant) -> Attempt<()> {
    let (facts, info) = bucket.refresh(until).await?;
    let ledger = Ledger::read(bucket, until).await?;
    let history = ledger.history(&info.state);
    let round = Round {
        bucket,
        facts: &facts,
        state: &info.state,
        limits: HistoryLimits::new(history / divisor, info.state.bytes / divisor / 2),
        occasion: Occasion::Full(until),
    };
    round.run(ledger, &mut Reclaimed::default()).await.map(drop)
}
