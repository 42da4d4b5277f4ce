//! Linearizable reads.
//!
//! A leader that was replaced still answers reads, but cannot have a write acknowledged. So with
//! replicas a read first writes a barrier, and believes only a server that shows it. Before NATS
//! 2.11 nothing need be stored: a write whose condition cannot hold passes through the replicas
//! too, and its refusal names the true sequence.

use crate::jetstream::{Attempt, Lookup, Published, REPEAT_AFTER, unavailable};
use crate::link::pause;
use crate::record::{Life, Record, impossible_headers, watching_headers};
use crate::shard::Shard;
use crate::subject::{BARRIER, COMMIT};
use async_nats::HeaderMap;
use async_nats::header::{NATS_EXPECTED_LAST_SEQUENCE, NATS_EXPECTED_LAST_SUBJECT_SEQUENCE};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use kv_core::{Error, ErrorKind};
use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

const READS_AT_ONCE: usize = 16;
/// How often a replica that is behind is asked again, before the leader is.
const REPLICA_TRIES: u32 = 3;
/// A replica that takes longer may be frozen.
const REPLICA_TIME: Duration = Duration::from_millis(250);
/// How long a handle does without barriers, once it was not allowed one or there was no room.
const PAUSE_IF_DENIED: Duration = Duration::from_secs(60);
const PAUSE_IF_FULL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Barriers {
    /// When the latest was sent, and its sequence.
    latest: tokio::sync::Mutex<Option<(Instant, u64)>>,
    refused_until: Mutex<Option<Instant>>,
}

impl Shard {
    /// What each subject's key held at one instant during this call, as [`Self::last`] gives it.
    pub(crate) async fn snapshot(
        &self,
        subjects: &[&str],
        until: Instant,
    ) -> Attempt<Vec<Option<Record>>> {
        let facts = self.facts();
        let barrier = match facts.stores_barriers() {
            true => self.barrier(until).await?,
            false => 0,
        };
        let is_vouched_for = barrier > 0 || (subjects.len() > 1 && !facts.is_replicated());
        let together = match is_vouched_for && facts.config.allow_direct {
            true => self.read_together(subjects, barrier, until).await,
            false => None,
        };
        let newest = match together {
            Some(newest) => newest,
            None => self.read_until_still(subjects, barrier, until).await?,
        };
        let seen = stream::iter(newest).map(|it| self.see_through(it, until));
        seen.buffered(READS_AT_ONCE).boxed().try_collect().await
    }

    async fn read_together(
        &self,
        subjects: &[&str],
        barrier: u64,
        until: Instant,
    ) -> Option<Vec<Option<Record>>> {
        let facts = self.facts();
        // Without replicas, any message shows that the answer is not a mirror's.
        let (witness, patience) = match facts.is_replicated() {
            true => (BARRIER, REPLICA_TIME),
            false => (COMMIT, self.settings.timeout / 4),
        };
        let filters = [subjects, &[witness]].concat();
        for tries in 0..REPLICA_TRIES {
            let patience = until.min(Instant::now() + patience);
            let mut batch = self.stream.last_of_each(&filters, patience).await?;
            let mut take = |subject: &str| {
                let index = batch.iter().position(|it| it.subject == subject)?;
                Some(batch.swap_remove(index).record)
            };
            if take(witness).map_or(0, |it| it.sequence) >= barrier {
                let newest = Vec::from_iter(subjects.iter().map(|it| take(it)));
                // Where history is capped, a key that is overwritten meanwhile can be left out.
                let is_whole = facts.is_deep() && facts.has_sound_batches();
                return (is_whole || newest.iter().all(Option::is_some)).then_some(newest);
            } else if tries > 0 {
                pause(0, until).await;
            }
        }
        None
    }

    /// Sequences never repeat, so two passes that agree show the instant between them.
    async fn read_until_still(
        &self,
        subjects: &[&str],
        barrier: u64,
        until: Instant,
    ) -> Attempt<Vec<Option<Record>>> {
        let mut before = None;
        loop {
            let reads =
                Vec::from_iter(subjects.iter().map(|it| self.confirmed(it, barrier, until)));
            let reads = stream::iter(reads).buffered(READS_AT_ONCE).boxed();
            let newest: Vec<_> = reads.try_collect().await?;
            let sequences = Some(Vec::from_iter(newest.iter().map(sequence_of)));
            if subjects.len() == 1 || sequences == before {
                return Ok(newest);
            } else if Instant::now() >= until {
                return Err(unavailable("the keys kept changing while they were read").into());
            }
            before = sequences;
        }
    }

    /// A subject's newest message, as a write that passes through the replicas confirms it.
    async fn confirmed(
        &self,
        subject: &str,
        barrier: u64,
        until: Instant,
    ) -> Attempt<Option<Record>> {
        let facts = self.facts();
        // A message from this sequence on is new enough.
        let mut recent = if barrier > 0 { barrier } else { u64::MAX };
        for tries in 0.. {
            let newest = self.read(Lookup::Last(subject), until).await?;
            let sequence = sequence_of(&newest);
            if sequence >= recent || !self.can_confirm() {
                return Ok(newest);
            }
            let answer = if facts.stores_barriers() {
                let watched = [&self.stream.prefix, subject].concat();
                self.pass(BARRIER, watching_headers(&watched, sequence), until)
            } else {
                self.pass(
                    subject,
                    impossible_headers(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE),
                    until,
                )
            };
            match self.unless_refused(answer.await)? {
                None | Some(Published::Stored(_)) => return Ok(newest),
                Some(Published::Conflict(Some(found))) if !facts.stores_barriers() => {
                    if found == sequence {
                        return Ok(newest);
                    } else if found > 0 {
                        recent = found;
                    }
                }
                Some(_) => {}
            }
            if !pause(tries, until).await {
                break;
            }
        }
        Err(unconfirmed().into())
    }

    /// A sequence that the stream had reached at some moment during this call, or 0 if there is no
    /// need or no way to tell. Concurrent calls share a write.
    pub(crate) async fn barrier(&self, until: Instant) -> Attempt<u64> {
        let called = Instant::now();
        if !self.can_confirm() {
            return Ok(0);
        }
        let latest = timeout_at(until, self.barriers.latest.lock()).await;
        let mut latest = latest.map_err(|_| unconfirmed())?;
        if let Some((_, sequence)) = latest.filter(|(sent, _)| *sent >= called) {
            return Ok(sequence);
        } else if !self.can_confirm() {
            return Ok(0);
        }
        let sent = Instant::now();
        let written = self.write_barrier(until).await;
        let sequence = self.unless_refused(written)?.unwrap_or(0);
        *latest = Some((sent, sequence));
        Ok(sequence)
    }

    pub(crate) async fn write_barrier(&self, until: Instant) -> Attempt<u64> {
        let stores = self.facts().stores_barriers();
        let headers = match stores {
            true => Life::Ended.headers().unwrap_or_default(),
            false => impossible_headers(NATS_EXPECTED_LAST_SEQUENCE),
        };
        match self.pass(BARRIER, headers, until).await? {
            Published::Stored(sequence) => Ok(sequence),
            Published::Conflict(Some(sequence)) if !stores => Ok(sequence),
            _ => Err(unconfirmed().into()),
        }
    }

    /// Sends a message that may be stored any number of times, until it is stored or in conflict.
    async fn pass(&self, subject: &str, headers: HeaderMap, until: Instant) -> Attempt<Published> {
        let (headers, empty) = (|| Some(headers.clone()), Bytes::new());
        for tries in 0.. {
            let patience = until.min(Instant::now() + REPEAT_AFTER * (tries + 1));
            let sent = self.send(subject, Life::Ended, headers, &empty, patience);
            match sent.await {
                Ok(answer @ (Published::Stored(_) | Published::Conflict(_))) => return Ok(answer),
                Err(fault) if !fault.is_transient() => return Err(fault),
                _ if !pause(tries + 2, until).await => break,
                _ => {}
            }
        }
        Err(unconfirmed().into())
    }

    /// Whether reads need confirming, and this handle can write what that takes.
    fn can_confirm(&self) -> bool {
        let is_refused = (self.barriers.refused_until.lock()).is_some_and(|it| Instant::now() < it);
        self.facts().is_replicated() && !self.settings.read_only && !is_refused
    }

    /// Reads must go on for a user who may not write, and in a stream that is full.
    fn unless_refused<T>(&self, written: Attempt<T>) -> Attempt<Option<T>> {
        let pause = match &written {
            Err(fault) if fault.kind() == ErrorKind::PermissionDenied => PAUSE_IF_DENIED,
            Err(fault) if fault.bars_writing() => PAUSE_IF_FULL,
            _ => return written.map(Some),
        };
        *self.barriers.refused_until.lock() = Some(Instant::now() + pause);
        Ok(None)
    }
}

fn sequence_of(record: &Option<Record>) -> u64 {
    record.as_ref().map_or(0, |it| it.sequence)
}

fn unconfirmed() -> Error {
    unavailable("no leader of the bucket's replicas confirmed a read in time")
}
