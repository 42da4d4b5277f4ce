//! Sends the increments of a busy key without waiting for each other's answers.
//!
//! Each is an ordinary swap, on the value and the sequence that the one before it will leave if all
//! goes well. A rival could take that sequence, so it also demands that the stream's last message
//! has its predecessor's id. Only an unbroken prefix of a chain can be stored; the rest queue again.

use super::decision::{Decision, Found, decide};
use super::{Commit, guess};
use crate::entries::contended;
use crate::jetstream::Attempt;
use crate::lanes::{Flight, Turn};
use crate::record::{Met, Record};
use crate::shard::Shard;
use crate::swap::Swap;
use kv_core::ErrorKind;
use kv_core::backend::{Action, Committed, Condition};
use std::ops::ControlFlow::{self, Break, Continue};
use tokio::time::{Instant, timeout_at};

/// Other handles can swap the key only between two chains.
const LONGEST_CHAIN: u32 = 32;
/// An increment that was in this many broken chains keeps its next turn until it is done.
const CHAINED_TRIES: u32 = 4;

impl<'a> Commit<'a> {
    /// Waits for the transaction's turn, unless a chain carries it out first.
    pub(super) async fn queue(
        &self,
        shard: &'a Shard,
        until: Instant,
    ) -> Attempt<ControlFlow<Committed, Turn<'a>>> {
        // A write that is sent at the last moment would end in doubt.
        let last_turn = until - shard.settings.timeout / 4;
        let writes = self.transaction.writes();
        let enter = async || {
            let queued = shard.lanes.enter(if writes { self.subjects } else { &[] });
            timeout_at(last_turn, queued).await.map_err(|_| contended())
        };
        let mut turn = enter().await?;
        for tries in 0.. {
            let may_chain =
                tries < CHAINED_TRIES && self.is_plain_increment() && shard.facts().takes_chains();
            let mut ahead = turn.take_flight().filter(|it| !it.is_broken());
            let ends_chain = |it: &mut Flight| it.place >= LONGEST_CHAIN || it.is_over();
            if let Some(flight) = ahead.take_if(|it| !may_chain || ends_chain(it)) {
                let landed = timeout_at(last_turn, flight.has_landed()).await;
                let landed = landed.map_err(|_| contended())?;
                turn.hand_on((landed == Some(true)).then_some(flight.record));
            }
            let last = ahead.as_ref().map(|it| &it.record).or(turn.handed_on());
            let Some(last) = last.filter(|it| may_chain && predicts(shard, it)).cloned() else {
                break;
            };
            let chained = Box::pin(self.try_in_chain(shard, &mut turn, last, ahead, until));
            if let Some(committed) = chained.await? {
                return Ok(Break(committed));
            } else if turn.is_held() {
                break;
            } else if Instant::now() >= last_turn {
                return Err(contended());
            }
            turn = enter().await?;
        }
        Ok(Continue(turn))
    }

    fn is_plain_increment(&self) -> bool {
        matches!(self.transaction.steps(), [step] if !step.reads
            && matches!((step.write.condition, &step.write.action), (Condition::Always, Action::Add(_))))
    }

    /// Sends a swap on `last`, and passes the turn on before the answer comes. If that cannot be
    /// done, it sends nothing and keeps the turn.
    async fn try_in_chain(
        &self,
        shard: &'a Shard,
        turn: &mut Turn<'a>,
        last: Record,
        ahead: Option<Flight>,
        until: Instant,
    ) -> Attempt<Option<Committed>> {
        let (met, sequence) = (shard.judge(Some(&last), until).await?, last.sequence + 1);
        let ([subject], Met::Live { .. }) = (self.subjects, met) else {
            return Ok(None);
        };
        let last = Some(last);
        // An error, such as an overflow, counts only on a value that was read.
        let Ok(Decision {
            changes,
            checks,
            answer,
        }) = decide(self.transaction, &[Found { subject, last, met }])
        else {
            return Ok(None);
        };
        let Some(record) = changes.first().and_then(|it| guess(sequence, it)) else {
            return Ok(None);
        };
        let swap = Swap::new(shard, changes, checks, None);
        let (flight, landing) = Flight::new(swap.id(), record, ahead.as_ref());
        // In this order, so that the message is sent before its successor.
        let store = self.store((swap.chained(ahead), answer), until);
        let (stored, ()) = futures::future::join(store, async { turn.pass(flight) }).await;
        match &stored {
            Ok(Some((Some(record), _))) => landing.report(record.sequence == sequence),
            Err(fault) if fault.kind() == ErrorKind::OutcomeUnknown => {}
            Err(_) if self.open.lock().is_some() => {}
            _ => landing.report(false),
        }
        Ok(stored?.map(|(_, committed)| committed))
    }
}

/// Whether the key's next message is likely to directly follow `last` in the stream. Beside many
/// writes to other keys it is not, and a chain would be sent in vain.
fn predicts(shard: &Shard, last: &Record) -> bool {
    last.follows.is_some_and(|it| it + 1 == last.sequence) && shard.newest() <= last.sequence
}
