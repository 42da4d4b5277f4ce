//! A swap as messages.
//!
//! A swap of one key is one message. Any other is an atomic batch: an opener and a carrier for each
//! check, which hold no data, and then the changes.

use super::Swap;
use crate::jetstream::{Attempt, Outgoing, Published, REPEAT_AFTER};
use crate::record::{Life, Met, Stamp, add_membership, watching_headers};
use crate::subject::COMMIT;
use async_nats::HeaderMap;
use async_nats::header::{NATS_EXPECTED_LAST_MESSAGE_ID, NATS_MESSAGE_ID};
use bytes::Bytes;
use tokio::time::Instant;

impl Swap<'_> {
    pub(super) async fn send(&self, tries: u32, until: Instant) -> Attempt<Published> {
        let (shard, facts) = (self.shard, self.shard.facts());
        // A cluster drops writes without a word while it elects a leader.
        let until = match self.can_repeat() && facts.clustered && facts.is_deep() {
            true => until.min(Instant::now() + REPEAT_AFTER * (tries + 1)),
            false => until,
        };
        if let ([change], []) = (&self.changes[..], &self.checks[..]) {
            let (guard, life) = (&change.guard, change.life);
            let headers =
                || Some(self.with_ids(life.swap_headers(guard.after, self.stamp(change.met))));
            return (shard.send(guard.subject, life, headers, &change.value, until)).await;
        }
        let (messages, generation) = (self.batch(), shard.generation());
        let publish = Box::pin(shard.stream.publish_together(&messages, until));
        let published = shard.track(publish, until).await?;
        if let Published::Stored(_) = published {
            shard.whole_batches.insert(generation, self.id);
        }
        Ok(published)
    }

    /// Adds a chain's ids. Only a first copy has them, so that any other is an ordinary swap.
    fn with_ids(&self, mut headers: HeaderMap) -> HeaderMap {
        if self.is_chained && self.doubt.is_none() {
            headers.insert(NATS_MESSAGE_ID, format!("{:x}", self.id));
        }
        if let Some(ahead) = &self.ahead {
            headers.insert(NATS_EXPECTED_LAST_MESSAGE_ID, format!("{:x}", ahead.id));
        }
        headers
    }

    fn batch(&self) -> Vec<Outgoing<'_>> {
        let carriers = self.checks.iter().map(|check| {
            let watched = [&self.shard.stream.prefix, check.subject].concat();
            watching_headers(&watched, check.after)
        });
        let opener = Life::Ended.headers().filter(|_| self.checks.is_empty());
        let empty = carriers.chain(opener).map(|mut headers| {
            self.stamp(Met::Nothing).add_to(&mut headers);
            Outgoing {
                subject: COMMIT,
                headers,
                value: Bytes::new(),
            }
        });
        let distances = (0..self.changes.len() as u64).rev();
        let changes = self.changes.iter().zip(distances).map(|(it, distance)| {
            let mut headers = it.life.swap_headers(it.guard.after, self.stamp(it.met));
            add_membership(&mut headers, distance, self.time);
            Outgoing {
                subject: it.guard.subject,
                headers,
                value: it.value.clone(),
            }
        });
        empty.chain(changes).collect()
    }

    fn stamp(&self, met: Met) -> Stamp {
        Stamp { id: self.id, met }
    }
}
