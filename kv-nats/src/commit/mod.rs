//! Carries out a transaction.
//!
//! A plain put is one message. Anything else reads its keys, is decided here, and is stored by a
//! [`Swap`] on all that was read.

mod batches;
mod chain;
mod decision;

use crate::clock::Asked;
use crate::entries::{Burial, contended, yield_to_rivals};
use crate::jetstream::{Attempt, Fault, Lookup, Published, outcome_unknown};
use crate::record::{Life, Met, Record, State};
use crate::shard::Shard;
use crate::swap::{Change, Swap};
use bytes::Bytes;
use decision::{Answer, Decision, Found, decide, fixed_life};
use kv_core::backend::{Action, Committed, Condition, Outcome, Transaction};
use kv_core::{Error, Revision};
use parking_lot::Mutex;
use std::ops::ControlFlow;
use tokio::time::Instant;

/// One transaction, through all the tries that making room for it may take.
pub(crate) struct Commit<'a> {
    pub(crate) transaction: &'a Transaction<'a>,
    /// Each step's.
    subjects: &'a [&'a str],
    /// A swap that found no room, and may have been applied nonetheless.
    open: Mutex<Option<Box<(Swap<'a>, Answer)>>>,
    /// The newest sequence before a replica said that a plain put found no room.
    refused_after: Mutex<Option<u64>>,
    began: Asked,
    /// The sequence of its last change, once that is stored.
    stored: Mutex<Option<u64>>,
}

impl<'a> Commit<'a> {
    pub(crate) fn new(
        transaction: &'a Transaction<'a>,
        subjects: &'a [&'a str],
        began: Asked,
    ) -> Self {
        Self {
            transaction,
            subjects,
            open: Mutex::default(),
            refused_after: Mutex::default(),
            began,
            stored: Mutex::default(),
        }
    }

    /// If it has written anything, a moment before that, and its last sequence.
    pub(crate) fn write(&self) -> Option<(Asked, u64)> {
        self.stored.lock().map(|sequence| (self.began, sequence))
    }

    /// After a failure for lack of room, run it again or [give up](Self::give_up).
    pub(crate) async fn run(&self, shard: &'a Shard, until: Instant) -> Attempt<Committed> {
        let outcome = self.put_or_swap(shard, until).await;
        // The swap's read needs room too, and may have failed before it looked for the put.
        if outcome.as_ref().is_err_and(Fault::is_full) {
            Box::pin(self.check_refused_put(shard, until)).await?;
        }
        outcome
    }

    async fn put_or_swap(&self, shard: &'a Shard, until: Instant) -> Attempt<Committed> {
        let plain_put = self
            .plain_put()
            .filter(|_| self.refused_after.lock().is_none());
        let Some((subject, value, life)) = plain_put else {
            return Box::pin(self.read_and_swap(shard, until)).await;
        };
        let (value, before) = (Bytes::copy_from_slice(value), shard.newest());
        let put = shard.send(subject, life, || life.headers(), &value, until);
        match put.await {
            Ok(Published::Stored(sequence)) => {
                *self.stored.lock() = Some(sequence);
                Ok(Outcome::Applied(Revision::new(sequence)).into())
            }
            Ok(Published::Lost(cause) | Published::Disputed(cause)) => {
                Err(outcome_unknown(cause).into())
            }
            Ok(Published::Conflict(_) | Published::Dropped) => Err(contended()),
            // Another leader may have stored it, so it goes on as a swap, which looks first.
            Err(fault) if fault.is_full() && shard.facts().is_replicated() => {
                *self.refused_after.lock() = Some(before);
                Box::pin(self.read_and_swap(shard, until)).await
            }
            Err(fault) => Err(fault),
        }
    }

    /// The error to report in place of `failure`, which says that nothing was written.
    pub(crate) async fn give_up(&self, failure: Error, until: Instant) -> Error {
        let Some(open) = self.open.lock().take() else {
            return failure;
        };
        let withdrawn = open.0.withdraw(until).await;
        mend(&open.0, until).await;
        withdrawn.err().unwrap_or(failure)
    }

    fn plain_put(&self) -> Option<(&str, &[u8], Life)> {
        let ([step], [subject]) = (self.transaction.steps(), self.subjects) else {
            return None;
        };
        match (step.write.condition, &step.write.action, step.reads) {
            (Condition::Always, Action::Put(value), false) => {
                Some((subject, value, fixed_life(step.write.ttl)?))
            }
            _ => None,
        }
    }

    async fn read_and_swap(&self, shard: &'a Shard, until: Instant) -> Attempt<Committed> {
        let (writes, timeout) = (self.transaction.writes(), shard.settings.timeout);
        if writes {
            shard.check_writable()?;
        }
        let open = self.open.lock().take();
        if let Some(open) = open
            && let Some((_, committed)) = self.store(*open, until).await?
        {
            return Ok(committed);
        }
        let mut turn = match self.queue(shard, until).await? {
            ControlFlow::Continue(turn) => turn,
            ControlFlow::Break(committed) => return Ok(committed),
        };
        let last_try = until - timeout / 8;
        // A swap proves that what it replaces was current, so a lone write starts from a guess.
        let is_lone_write = matches!(self.transaction.steps(), [step] if writes && !step.reads);
        let mut guesses = is_lone_write && self.refused_after.lock().is_none();
        let mut tries = 0;
        loop {
            if self.subjects.len() > 1 {
                shard.require_batches(writes, until).await?;
            }
            let last = match (guesses, turn.take_over(), self.subjects) {
                (true, Some(handed_on), _) => vec![Some(handed_on)],
                (true, None, [subject]) => vec![shard.glance(subject, until).await?],
                (_, _, [subject]) => vec![shard.current(subject, until).await?],
                _ => shard.snapshot(self.subjects, until).await?,
            };
            let is_guess = std::mem::take(&mut guesses);
            match self.try_on(shard, last, is_guess, until).await? {
                Some((stored, committed)) => {
                    turn.hand_on(stored);
                    return Ok(committed);
                }
                None if is_guess => {}
                None => yield_to_rivals(&mut tries, last_try).await?,
            }
        }
    }

    /// Commits on these last messages of the keys, unless one turns out not to be the last.
    async fn try_on(
        &self,
        shard: &'a Shard,
        last: Vec<Option<Record>>,
        is_guess: bool,
        until: Instant,
    ) -> Attempt<Option<(Option<Record>, Committed)>> {
        let mut keys = Vec::with_capacity(last.len());
        for (subject, last) in self.subjects.iter().zip(last) {
            let met = shard.judge(last.as_ref(), until).await?;
            keys.push(Found { subject, last, met });
        }
        let decision = decide(self.transaction, &keys);
        let swaps = decision.as_ref().is_ok_and(|it| !it.changes.is_empty());
        if is_guess && !swaps {
            return Ok(None);
        }
        // A lone write records the expiry of what it replaces itself.
        let must_bury = !swaps || keys.len() > 1;
        if must_bury && !bury_overdue(shard, &keys, until).await? {
            return Ok(None);
        }
        let Decision {
            changes,
            checks,
            answer,
        } = decision?;
        if !swaps {
            return Ok(Some((None, answer.at(0))));
        }
        let records = keys.iter().filter_map(|key| key.last.as_ref());
        if let Some(batch) = records.filter_map(Record::stalled_batch).next() {
            return shard.write_past(batch, until).await.map(|()| None);
        }
        self.check_refused_put(shard, until).await?;
        // Entries that are given one TTL together expire together.
        let has_ttl = changes.iter().any(|it| matches!(it.life, Life::For(_)));
        let time = match has_ttl && changes.len() > 1 {
            true => Some(shard.now(until).await?),
            false => None,
        };
        let swap = Swap::new(shard, changes, checks, time);
        self.store((swap, answer), until).await
    }

    /// Runs a swap. If it is stored, this gives its last message and the answer.
    async fn store(
        &self,
        (mut swap, answer): (Swap<'a>, Answer),
        until: Instant,
    ) -> Attempt<Option<(Option<Record>, Committed)>> {
        match swap.run(until).await {
            Ok(Some(last)) => {
                *self.stored.lock() = Some(last);
                let committed = answer.at(last + 1 - swap.changes.len() as u64);
                Ok(Some((
                    swap.changes.last().and_then(|it| guess(last, it)),
                    committed,
                )))
            }
            Err(fault) if fault.is_full() && swap.is_open() => {
                *self.open.lock() = Some(Box::new((swap, answer)));
                Err(fault)
            }
            failed => {
                mend(&swap, until).await;
                failed.map(|_| None)
            }
        }
    }

    /// Fails if the key has a message that may be a plain put which was said to find no room.
    async fn check_refused_put(&self, shard: &Shard, until: Instant) -> Attempt<()> {
        let refused_after = *self.refused_after.lock();
        let (Some(mut after), Some((subject, value, _))) = (refused_after, self.plain_put()) else {
            return Ok(());
        };
        while let Some(next) = shard.read(Lookup::From(subject, after + 1), until).await? {
            if next.stamp.is_none() && next.value == value {
                return Err(outcome_unknown("one of the bucket's servers had no room").into());
            }
            after = next.sequence;
        }
        Ok(())
    }
}

/// Whether the keys can be acted on as they were read, once the overdue among them have expired.
async fn bury_overdue(shard: &Shard, keys: &[Found<'_>], until: Instant) -> Attempt<bool> {
    let overdue = keys.iter().filter_map(|key| match (key.met, &key.last) {
        (Met::Overdue { .. }, Some(entry)) => Some(shard.bury(key.subject, entry, until)),
        _ => None,
    });
    let burials = futures::future::try_join_all(Vec::from_iter(overdue)).await?;
    // While one key expired, another may have changed.
    let is_one_instant = keys.len() == 1 || burials.iter().all(|it| *it == Burial::Impossible);
    Ok(is_one_instant && !burials.contains(&Burial::Overtaken))
}

/// Readers see through a torn write, and compaction mends it, so a failure here costs nothing.
async fn mend(swap: &Swap<'_>, until: Instant) {
    if let Err(error) = Box::pin(swap.mend(until)).await.map_err(Error::from) {
        tracing::debug!(target: "kv_nats", %error, "cannot mend a torn transaction");
    }
}

/// A message just stored, as far as the next swap needs it. Its time is not known, and so neither
/// is a deadline that counts from it.
fn guess(sequence: u64, change: &Change<'_>) -> Option<Record> {
    let state = match change.life {
        Life::Forever => State::Value(None),
        Life::Until(deadline) => State::Value(Some(deadline)),
        Life::Ended => State::Marker,
        Life::For(_) => return None,
    };
    Some(Record {
        follows: Some(change.guard.after),
        ..Record::blank(sequence, state, change.value.clone())
    })
}
