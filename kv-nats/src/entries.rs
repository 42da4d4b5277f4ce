//! Reads of one key, its expiry, and the sending of one message.

use crate::jetstream::{Attempt, Fault, Published, unavailable};
use crate::link::pause;
use crate::record::{Life, Met, Record, SERVER_TTL};
use crate::shard::Shard;
use async_nats::HeaderMap;
use bytes::Bytes;
use kv_core::{Entry, Error, ErrorKind, Timestamp};
use std::time::Duration;
use tokio::time::Instant;

/// A swap that fails this often in a row waits a moment before each further try.
const EAGER_TRIES: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Burial {
    Done,
    /// The key must be read again.
    Overtaken,
    /// This handle cannot store the marker, however often it tries.
    Impossible,
}

impl Shard {
    pub(crate) async fn get(&self, subject: &str, until: Instant) -> Attempt<Option<Entry>> {
        let last = self.current(subject, until).await?;
        self.settle(subject, last, until).await
    }

    /// The live entry of a key whose last message was just read.
    pub(crate) async fn settle(
        &self,
        subject: &str,
        mut last: Option<Record>,
        until: Instant,
    ) -> Attempt<Option<Entry>> {
        let mut tries = 0;
        loop {
            let Some(record) = &last else { return Ok(None) };
            if !matches!(self.judge(Some(record), until).await?, Met::Overdue { .. }) {
                return Ok(record.entry()?);
            } else if Box::pin(self.bury(subject, record, until)).await? != Burial::Overtaken {
                return Ok(None);
            }
            yield_to_rivals(&mut tries, until).await?;
            last = Box::pin(self.current(subject, until)).await?;
        }
    }

    /// Stores an overdue entry's marker, before it is reported absent. That is what makes a
    /// conditional write fail that is still on its way.
    pub(crate) async fn bury(
        &self,
        subject: &str,
        entry: &Record,
        until: Instant,
    ) -> Attempt<Burial> {
        let (sequence, Some(deadline), None) = (
            entry.sequence,
            entry.state.deadline(),
            entry.stalled_batch(),
        ) else {
            return Ok(Burial::Impossible);
        };
        let (after, met) = (entry.newest_sequence(), Met::Overdue { sequence, deadline });
        match self.mark(subject, after, met, until).await {
            Err(fault) if fault.bars_writing() => Ok(Burial::Impossible),
            Err(fault) if fault.is_transient() && Instant::now() < until => Ok(Burial::Overtaken),
            Err(fault) => Err(fault),
            Ok(true) => Ok(Burial::Done),
            Ok(false) => Ok(Burial::Overtaken),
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
        let met = Met::Overdue { sequence, deadline };
        Ok(self.mark(subject, sequence, met, until).await?)
    }

    async fn mark(&self, subject: &str, after: u64, met: Met, until: Instant) -> Attempt<bool> {
        let empty = Bytes::new();
        let swap = self.swap(subject, after, met, Life::Ended, &empty, until);
        match swap.await {
            // No caller's write is in doubt.
            Err(fault) if fault.kind() == ErrorKind::OutcomeUnknown => {
                Err(unavailable("NATS did not confirm an entry's expiry").into())
            }
            stored => Ok(stored?.is_some()),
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
        let facts = self.facts();
        let lifetime = match facts.max_age().is_some() || facts.expires_messages() {
            true => Box::pin(self.lifetime(life, until)).await?,
            false => None,
        };
        // An entry must never vanish before its deadline.
        if let Some(max_age) = facts.max_age().filter(|age| Some(*age) < lifetime) {
            return Err(Fault::Failed(Error::invalid(format!(
                "the TTL is longer than the bucket's max_age of {max_age:?}, at which the server \
                 would remove the entry"
            ))));
        }
        // Stock clients know only the server's TTL, which is in whole seconds.
        let seconds = (lifetime.filter(|_| facts.expires_messages())).map(|it| it.as_secs() + 2);
        let headers = || {
            let mut headers = headers()?;
            seconds.inspect(|seconds| headers.insert(SERVER_TTL, seconds.to_string()));
            Some(headers)
        };
        let publish = self.stream.publish(subject, headers, value, until);
        self.track(publish, until).await
    }

    /// Runs a write, and notes how far it has brought the stream.
    pub(crate) async fn track(
        &self,
        write: impl Future<Output = Attempt<Published>>,
        until: Instant,
    ) -> Attempt<Published> {
        self.check_writable()?;
        let before = self.newest();
        match write.await {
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
            Err(Fault::Refused(refusal)) if refusal.needs_allow_atomic() => {
                Box::pin(self.refresh(until)).await?;
                Err(Fault::Refused(refusal))
            }
            published => published,
        }
    }

    async fn lifetime(&self, life: Life, until: Instant) -> Attempt<Option<Duration>> {
        Ok(match life {
            Life::For(ttl) => Some(ttl.as_duration()),
            Life::Until(deadline) => {
                Some(deadline.saturating_duration_since(self.estimate(until).await?))
            }
            Life::Forever | Life::Ended => None,
        })
    }
}

pub(crate) async fn yield_to_rivals(tries: &mut u32, until: Instant) -> Attempt<()> {
    *tries += 1;
    let in_time = match tries.checked_sub(EAGER_TRIES) {
        Some(excess) => pause(excess.min(2), until).await,
        None => Instant::now() < until,
    };
    in_time.then_some(()).ok_or_else(contended)
}

pub(crate) fn contended() -> Fault {
    unavailable("the key was busy with other writes for too long; this one was not applied").into()
}
