//! Reads and writes of one key.
//!
//! A plain put is one message. Every other write reads the key, decides here, and stores the
//! result by compare-and-swap on the key's last message.

use crate::jetstream::{Attempt, Fault, Published, outcome_unknown, unavailable};
use crate::link::pause;
use crate::record::{Life, Met, Record, State};
use crate::shard::Shard;
use async_nats::HeaderMap;
use bytes::Bytes;
use kv_core::backend::{
    Action, Committed, Condition, Current, Effect, Outcome, Step, TtlRule, Write,
};
use kv_core::{Entry, Error, ErrorKind, Revision, Timestamp};
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// A swap that fails this often in a row waits a moment before each further try.
const EAGER_TRIES: u32 = 4;

impl Shard {
    pub(crate) async fn get(&self, subject: &str, until: Instant) -> Attempt<Option<Entry>> {
        let last = self.last(subject, until).await?;
        self.settle(subject, last, until).await
    }

    /// The live entry of a key whose last message was just read.
    ///
    /// An overdue one is reported absent only once its marker is stored, because that is what
    /// makes a conditional write fail that is still on its way.
    pub(crate) async fn settle(
        &self,
        subject: &str,
        mut last: Option<Record>,
        until: Instant,
    ) -> Attempt<Option<Entry>> {
        let mut tries = 0;
        loop {
            let Some(record) = &last else { return Ok(None) };
            let Met::Overdue { sequence, deadline } = self.judge(Some(record), until).await? else {
                return Ok(record.entry()?);
            };
            match Box::pin(self.expire(subject, sequence, deadline, until)).await {
                Ok(true) => return Ok(None),
                Ok(false) => {}
                Err(error) if cannot_write(&error) => return Ok(None),
                Err(error) if error.is_transient() && Instant::now() < until => {}
                Err(error) => return Err(error.into()),
            }
            yield_to_rivals(&mut tries, until).await?;
            last = self.last(subject, until).await?;
        }
    }

    /// Marks an overdue entry as expired. It is false if the key has moved on.
    pub(crate) async fn expire(
        &self,
        subject: &str,
        sequence: u64,
        deadline: Timestamp,
        until: Instant,
    ) -> kv_core::Result<bool> {
        let (met, empty) = (Met::Overdue { sequence, deadline }, Bytes::new());
        let swap = self.swap(subject, sequence, met, Life::Ended, &empty, until);
        match swap.await.map_err(Error::from) {
            // No caller's write is in doubt.
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {
                Err(unavailable("NATS did not confirm an entry's expiry"))
            }
            stored => Ok(stored?.is_some()),
        }
    }

    pub(crate) async fn commit(
        &self,
        subject: &str,
        step: &Step<'_>,
        until: Instant,
    ) -> Attempt<Committed> {
        let write = &step.write;
        let (Condition::Always, Action::Put(value), Some(life), false) = (
            write.condition,
            &write.action,
            fixed_life(write.ttl),
            step.reads,
        ) else {
            return Box::pin(self.read_and_swap(subject, step, until)).await;
        };
        let value = Bytes::copy_from_slice(value);
        let put = self.send(subject, life, || life.headers(), &value, until);
        match put.await? {
            Published::Stored(sequence) => Ok(Outcome::Applied(Revision::new(sequence)).into()),
            Published::Lost(cause) | Published::Disputed(cause) => {
                Err(outcome_unknown(cause).into())
            }
            Published::Conflict => Err(contended()),
        }
    }

    async fn read_and_swap(
        &self,
        subject: &str,
        step: &Step<'_>,
        until: Instant,
    ) -> Attempt<Committed> {
        let write = &step.write;
        if write.action != Action::None {
            self.check_writable()?;
        }
        let lane = self.lanes.enter(subject);
        // A write that is sent at the last moment would end in doubt.
        let turn = timeout_at(until - self.settings.timeout / 4, lane.slot.lock()).await;
        let mut handed_on = turn.map_err(|_| contended())?;
        let last_try = until - self.settings.timeout / 8;
        let mut tries = 0;
        loop {
            // What was handed on may be out of date, which only a swap would reveal.
            let (last, is_read) = match handed_on.take().filter(|_| !step.reads) {
                Some(guess) => (Some(guess), false),
                None => (self.last(subject, until).await?, true),
            };
            let met = self.judge(last.as_ref(), until).await?;
            let live = last.as_ref().filter(|_| matches!(met, Met::Live { .. }));
            let read = step.reads.then(|| live.map_or(Ok(None), Record::entry));
            let reads = Vec::from_iter(read.transpose()?);
            let (life, value, count) = match plan(write, live) {
                Ok(Plan::Swap { life, value, count }) => (life, value, count),
                _ if !is_read => continue,
                Err(error) => return Err(error.into()),
                Ok(Plan::Answer(outcome)) => {
                    if let Met::Overdue { sequence, deadline } = met
                        && !(self.expire(subject, sequence, deadline, until).await)
                            .or_else(|error| cannot_write(&error).then_some(true).ok_or(error))?
                    {
                        yield_to_rivals(&mut tries, until).await?;
                        continue;
                    }
                    return Ok(Committed::new([outcome], reads));
                }
            };
            let after = last.map_or(0, |last| last.sequence);
            if let Some(sequence) = self.swap(subject, after, met, life, &value, until).await? {
                *handed_on = guess(sequence, life, value);
                let revision = Revision::new(sequence);
                let outcome = match count {
                    Some(count) => Outcome::Counted(count, revision),
                    None => Outcome::Applied(revision),
                };
                return Ok(Committed::new([outcome], reads));
            }
            yield_to_rivals(&mut tries, last_try).await?;
        }
    }

    pub(crate) async fn judge(&self, last: Option<&Record>, until: Instant) -> Attempt<Met> {
        let Some(&Record {
            sequence, state, ..
        }) = last.filter(|it| it.state.has_value())
        else {
            return Ok(Met::Nothing);
        };
        Ok(match state.deadline() {
            Some(deadline) if self.has_passed(deadline, until).await? => {
                Met::Overdue { sequence, deadline }
            }
            _ => Met::Live { sequence },
        })
    }

    pub(crate) async fn send(
        &self,
        subject: &str,
        life: Life,
        headers: impl Fn() -> Option<HeaderMap>,
        value: &Bytes,
        until: Instant,
    ) -> Attempt<Published> {
        self.check_writable()?;
        let max_age = self.facts().max_age();
        if let Some(max_age) = max_age {
            Box::pin(self.check_lifetime(life, max_age, until)).await?;
        }
        let before = self.newest();
        match self.stream.publish(subject, headers, value, until).await {
            Ok(Published::Stored(sequence)) => {
                self.note_write(before, sequence, until).await;
                Ok(Published::Stored(sequence))
            }
            Err(Fault::Refused(refusal)) if refusal.is_too_large() => {
                Err(Fault::Failed(Error::invalid(format!(
                    "the value and its headers exceed the bucket's max_value_size of {} bytes",
                    self.facts().config.max_msg_size
                ))))
            }
            published => published,
        }
    }

    /// An entry must never vanish before its deadline.
    async fn check_lifetime(&self, life: Life, max_age: Duration, until: Instant) -> Attempt<()> {
        let lifetime = match life {
            Life::For(ttl) => ttl.as_duration(),
            Life::Until(deadline) => {
                deadline.saturating_duration_since(self.estimate(until).await?)
            }
            Life::Forever | Life::Ended => Duration::ZERO,
        };
        if lifetime <= max_age {
            return Ok(());
        }
        Err(Fault::Failed(Error::invalid(format!(
            "the TTL is longer than the bucket's max_age of {max_age:?}, at which the server would \
             remove the entry"
        ))))
    }
}

enum Plan {
    Answer(Outcome),
    Swap {
        life: Life,
        value: Bytes,
        count: Option<i64>,
    },
}

fn plan(write: &Write<'_>, live: Option<&Record>) -> kv_core::Result<Plan> {
    let current = live.map(|record| {
        // Stock clients know a copy by its own sequence.
        let revision = match write.condition {
            Condition::Revision(theirs) if theirs.get() == record.sequence => theirs,
            _ => record.origin().revision,
        };
        Current::new(&record.value, revision, record.state.deadline())
    });
    let entry = || live.map_or(Ok(None), Record::entry);
    // The time would only give a new TTL its deadline, and that is the server's to do.
    Ok(match write.effect(current, Timestamp::from_micros(0))? {
        Effect::Reject => Plan::Answer(Outcome::Rejected(entry()?)),
        Effect::Nothing => Plan::Answer(Outcome::Absent),
        Effect::Unchanged => Plan::Answer(Outcome::Unchanged),
        Effect::Remove => Plan::Swap {
            life: Life::Ended,
            value: Bytes::new(),
            count: None,
        },
        Effect::Store { value, expires_at } => Plan::Swap {
            life: match (fixed_life(write.ttl), write.ttl, live) {
                (Some(life), ..) => life,
                (None, TtlRule::AfterIfNew(ttl), None) => Life::For(ttl),
                // A deadline that cannot be read cannot be kept.
                _ => entry().map(|_| expires_at.map_or(Life::Forever, Life::Until))?,
            },
            count: match value {
                kv_core::backend::NewValue::Count(count) => Some(count),
                kv_core::backend::NewValue::Bytes(_) => None,
            },
            value: value.with_bytes(Bytes::copy_from_slice),
        },
    })
}

/// The life that a rule gives, if that does not depend on the current entry.
fn fixed_life(rule: TtlRule) -> Option<Life> {
    match rule {
        TtlRule::None => Some(Life::Forever),
        TtlRule::After(ttl) => Some(Life::For(ttl)),
        TtlRule::At(deadline) => Some(Life::Until(deadline)),
        TtlRule::Keep | TtlRule::AfterIfNew(_) => None,
    }
}

/// A message just stored, as far as the next swap needs it. Its time is not known, and so neither
/// is a deadline that counts from it.
fn guess(sequence: u64, life: Life, value: Bytes) -> Option<Record> {
    let state = match life {
        Life::Forever => State::Value(None),
        Life::Until(deadline) => State::Value(Some(deadline)),
        Life::Ended => State::Marker,
        Life::For(_) => return None,
    };
    Some(Record {
        sequence,
        time: Timestamp::from_micros(0),
        state,
        value,
        stamp: None,
        moved: None,
    })
}

/// Whether this handle is unable to store a marker, however often it tries.
pub(crate) fn cannot_write(error: &Error) -> bool {
    use ErrorKind::{Full, InvalidInput, PermissionDenied, ReadOnly};
    matches!(
        error.kind(),
        ReadOnly | PermissionDenied | Full | InvalidInput
    )
}

async fn yield_to_rivals(tries: &mut u32, until: Instant) -> Attempt<()> {
    *tries += 1;
    let in_time = match tries.checked_sub(EAGER_TRIES) {
        Some(excess) => pause(excess.min(2), until).await,
        None => Instant::now() < until,
    };
    in_time.then_some(()).ok_or_else(contended)
}

fn contended() -> Fault {
    unavailable("the key was busy with other writes for too long; this one was not applied").into()
}
