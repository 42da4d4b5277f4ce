//! Neither history nor overdue entries may block a write, so when storage runs out they go.

use super::horizon::Bounds;
use super::{Ledger, Occasion, Round, lapse};
use crate::jetstream::{Attempt, Fault};
use crate::link::sparing;
use crate::shard::Shard;
use crate::streams::Streams;
use kv_core::{Error, Reclaimed};
use tokio::time::{Instant, timeout_at};

/// What is given up for room, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sacrifice {
    HalfTheHistory,
    History,
    /// Overdue entries go without their markers, which would need room, and so without events.
    /// Those stay whose keys a crash could then give an earlier value.
    Expiries,
}

impl Sacrifice {
    const ALL: [Self; 3] = [Self::HalfTheHistory, Self::History, Self::Expiries];
}

/// Repeats a write that was refused for lack of room, after each sacrifice.
pub(crate) async fn retry_with_room<T, Write: Future<Output = Attempt<T>>>(
    streams: &Streams,
    write: impl Fn() -> Write,
    refusal: Fault,
    until: Instant,
) -> Attempt<T> {
    // The write's outcome must not be left in doubt for this.
    let until = sparing(3, until);
    let Ok(mut in_vain) = timeout_at(until, streams.making_room.lock()).await else {
        return Err(refusal);
    };
    // Entries fall overdue without any write.
    let progress = || streams.shards().map(|shard| shard.newest()).sum::<u64>();
    let is_in_vain = in_vain.is_some_and(|(at, until)| at == progress() && Instant::now() < until);
    let (mut sacrifices, began) = (Sacrifice::ALL.into_iter(), Instant::now());
    // Whoever had the turn before may have made room already.
    loop {
        match write().await {
            Err(fault) if fault.is_full() && !is_in_vain => {}
            outcome => return outcome,
        }
        let Some(sacrifice) = sacrifices.next() else {
            *in_vain = Some((progress(), Instant::now() + began.elapsed() * 10));
            return Err(refusal);
        };
        let occasion = Occasion::Full(sacrifice, Some(until));
        let done = &mut Reclaimed::default();
        if (timeout_at(until, make_room(streams, occasion, done)).await).is_err() {
            return Err(refusal);
        }
    }
}

/// The limit may be the server's or the account's, so both streams give what they can.
pub(super) async fn make_room(streams: &Streams, occasion: Occasion, done: &mut Reclaimed) {
    for shard in streams.shards().filter(|it| it.facts().label.is_some()) {
        if let Err(fault) = cut_history(streams, shard, occasion, done).await {
            tracing::debug!(target: "kv_nats", error = %Error::from(fault), "cannot make room");
        }
    }
}

async fn cut_history(
    streams: &Streams,
    shard: &Shard,
    occasion: Occasion,
    done: &mut Reclaimed,
) -> Attempt<()> {
    let (facts, info) = shard.refresh(shard.deadline()).await?;
    let ledger = Ledger::read(shard, shard.deadline()).await?;
    let limits = match occasion {
        Occasion::Full(Sacrifice::HalfTheHistory, _) => Bounds {
            events: ledger.history(&info.state) / 2,
            // Weighing the history means reading it, for which a waiting write has no time.
            bytes: u64::MAX,
        },
        _ => Bounds::NONE,
    };
    let round = Round {
        streams,
        shard,
        facts: &facts,
        limits,
        held: limits,
        occasion,
    };
    let outcome = round.run(ledger, done).await;
    lapse::own_up(shard).await.and(outcome.map(drop))
}
