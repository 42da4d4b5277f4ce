//! Linearizable reads.
//!
//! A leader that was replaced still answers reads, but cannot have a write acknowledged. So with
//! replicas a read first writes a barrier, and believes only a server that shows it. Before NATS
//! 2.11 nothing need be stored: a write whose condition cannot hold passes through the replicas
//! too, and its refusal names the true sequence.

mod barrier;
mod pool;
mod room;

pub(crate) use barrier::Barriers;
pub(crate) use pool::ReadPool;
pub(crate) use room::{read_with_room, retry_with_room};

use crate::jetstream::{Attempt, Delivery, Lookup, Published, unavailable};
use crate::link::pause;
use crate::record::{Record, impossible_headers, watching_headers};
use crate::shard::Shard;
use crate::subject::{BARRIER, COMMIT};
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use barrier::{explain_refusal, unconfirmed};
use futures::{StreamExt, TryStreamExt, stream};
use std::collections::HashMap;
use std::time::Duration;
use tokio::time::Instant;

const READS_AT_ONCE: usize = 16;
/// How often a replica that is behind is asked again, before the leader is.
const REPLICA_TRIES: u32 = 3;
/// A replica that takes longer may be frozen.
const REPLICA_TIME: Duration = Duration::from_millis(250);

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
        let is_worth_it = barrier > 0 || subjects.len() > 1;
        let together = match is_worth_it && facts.config.allow_direct {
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
        let (facts, batch) = (
            self.facts(),
            self.vouched_batch(subjects, barrier, until).await?,
        );
        let batch: HashMap<_, _> = (batch.iter().map(|it| (&*it.subject, &it.record))).collect();
        let newest = Vec::from_iter(subjects.iter().map(|it| batch.get(it).copied().cloned()));
        // Where history is capped, a key that is overwritten meanwhile can be left out.
        let is_whole = facts.is_deep() && facts.has_sound_batches();
        (is_whole || newest.iter().all(Option::is_some)).then_some(newest)
    }

    /// The newest message of each subject under the filters, and one of our own, if a server that
    /// has reached the barrier gives them all at once.
    pub(crate) async fn vouched_batch(
        &self,
        filters: &[&str],
        barrier: u64,
        until: Instant,
    ) -> Option<Vec<Delivery>> {
        // Without replicas, any message shows that the answer is not a mirror's.
        let (witness, patience) = match self.facts().is_replicated() {
            true if barrier == 0 => return None,
            true => (BARRIER, REPLICA_TIME),
            false => (COMMIT, self.settings.timeout / 4),
        };
        let filters = [filters, &[witness]].concat();
        for tries in 0..REPLICA_TRIES {
            let patience = until.min(Instant::now() + patience);
            let batch = self.stream.last_of_each(&filters, None, patience).await?;
            let shown = batch.iter().rfind(|it| it.subject == witness);
            if shown.map_or(0, |it| it.record.sequence) >= barrier {
                return Some(batch);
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
            if sequence >= recent || !facts.is_replicated() {
                return Ok(newest);
            } else if !self.can_confirm() {
                if self.has_lease() {
                    return Ok(newest);
                }
                self.renew_lease(until).await?;
                continue;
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
            match answer.await.map_err(explain_refusal)? {
                Published::Stored(_) => return Ok(newest),
                Published::Conflict(Some(found)) if !facts.stores_barriers() => {
                    if found == sequence {
                        return Ok(newest);
                    } else if found > 0 {
                        recent = found;
                    }
                }
                _ => {}
            }
            if !pause(tries, until).await {
                break;
            }
        }
        Err(unconfirmed().into())
    }
}

fn sequence_of(record: &Option<Record>) -> u64 {
    record.as_ref().map_or(0, |it| it.sequence)
}
