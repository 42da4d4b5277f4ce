//! Compare-and-swap on a key's last message, applied at most once.
//!
//! Two answers leave a swap in doubt: none at all, and a refusal from a replicated stream. Either
//! way its writer looks for its stamp on the message that follows the expected one.

use crate::jetstream::{Attempt, Fault, Lookup, Published, REPEAT_AFTER, outcome_unknown};
use crate::link::pause;
use crate::record::{Life, Met, Record, Stamp};
use crate::shard::Shard;
use bytes::Bytes;
use kv_core::StoreId;
use tokio::time::Instant;

struct Swap<'a> {
    shard: &'a Shard,
    /// The stream that it is meant for.
    store: StoreId,
    subject: &'a str,
    after: u64,
    stamp: Stamp,
    life: Life,
    value: &'a Bytes,
    until: Instant,
}

/// What became of a swap that was in doubt.
enum Fate {
    Stored(u64),
    Beaten,
    Unknown,
}

impl Shard {
    /// Stores a message directly after the subject's message `after`, at most once, and gives its
    /// sequence, or `None` if another came first.
    pub(crate) async fn swap(
        &self,
        subject: &str,
        after: u64,
        met: Met,
        life: Life,
        value: &Bytes,
        until: Instant,
    ) -> Attempt<Option<u64>> {
        // Unique even among processes that seed their random numbers alike.
        let id = StoreId::random().get();
        let swap = Swap {
            shard: self,
            store: self.facts().id,
            subject,
            after,
            stamp: Stamp { id, met },
            life,
            value,
            until,
        };
        let (fate, cause) = match swap.send(0).await {
            Ok(Published::Stored(sequence)) => return Ok(Some(sequence)),
            Ok(Published::Conflict) => return Ok(None),
            Ok(Published::Disputed(cause)) => match Box::pin(swap.check_refusal()).await {
                // The caller can mend these, by creating the bucket or making room in it.
                Err(fault) if matches!(fault, Fault::NoBucket) || fault.is_full() => {
                    return Err(fault);
                }
                fate => (fate, cause),
            },
            Ok(Published::Lost(cause)) => (Box::pin(swap.trace()).await, cause),
            Err(Fault::Failed(error)) if error.is_safe_to_retry() && Instant::now() < until => {
                return Ok(None);
            }
            Err(fault) => return Err(fault),
        };
        match fate {
            Ok(Fate::Stored(sequence)) => Ok(Some(sequence)),
            Ok(Fate::Beaten) => Ok(None),
            Ok(Fate::Unknown) | Err(_) => Err(outcome_unknown(cause).into()),
        }
    }
}

impl Swap<'_> {
    /// A copy that may still be on its way is harmless only while its condition cannot come true
    /// again, as "no message" can once a marker is removed.
    fn can_repeat(&self) -> bool {
        self.after > 0
    }

    async fn send(&self, tries: u32) -> Attempt<Published> {
        let facts = self.shard.facts();
        let until = match self.can_repeat() && facts.clustered && facts.is_deep() {
            true => (self.until).min(Instant::now() + REPEAT_AFTER * (tries + 1)),
            false => self.until,
        };
        let headers = || Some(self.life.swap_headers(self.after, self.stamp));
        (self.shard)
            .send(self.subject, self.life, headers, self.value, until)
            .await
    }

    /// Finds out whether a swap that one leader refused was stored by another.
    async fn check_refusal(&self) -> Attempt<Fate> {
        for tries in 0.. {
            match self.successor().await? {
                Some(next) if self.is_ours(&next) => return Ok(Fate::Stored(next.sequence)),
                // Asking for proof, as `trace` does, would put every lost race in doubt in a bucket
                // that keeps one message a key.
                Some(_) => return Ok(Fate::Beaten),
                // Most often the replicas are about to store a rival's write.
                None if tries == 0 => {}
                None if self.is_emptied().await? || self.is_stream_replaced().await? => {
                    return Ok(Fate::Beaten);
                }
                None => match self.send(tries).await? {
                    Published::Stored(sequence) => return Ok(Fate::Stored(sequence)),
                    Published::Lost(_) => return Ok(self.trace().await.unwrap_or(Fate::Unknown)),
                    Published::Conflict | Published::Disputed(_) => {}
                },
            }
            if !pause(tries, self.until).await {
                break;
            }
        }
        Ok(Fate::Unknown)
    }

    /// Finds out what became of a swap that got no answer.
    async fn trace(&self) -> Attempt<Fate> {
        let mut tries = 0;
        while pause(tries, self.until).await {
            tries += 1;
            let next = self.successor().await?;
            // The answer must come from the same stream as the write went to.
            if self.is_stream_replaced().await? {
                break;
            }
            match next {
                Some(next) if self.is_ours(&next) => return Ok(Fate::Stored(next.sequence)),
                _ if !self.can_repeat() => break,
                // Old messages go first, so if `after` is still there, `next` did follow it.
                Some(_) => match self.shard.read(Lookup::At(self.after), self.until).await? {
                    Some(_) => return Ok(Fate::Beaten),
                    None => break,
                },
                None if self.is_emptied().await? => break,
                None => {}
            }
            if let Ok(Published::Stored(sequence)) = self.send(tries).await {
                return Ok(Fate::Stored(sequence));
            }
        }
        Ok(Fate::Unknown)
    }

    async fn successor(&self) -> Attempt<Option<Record>> {
        let next = Lookup::From(self.subject, self.after + 1);
        self.shard.read(next, self.until).await
    }

    fn is_ours(&self, record: &Record) -> bool {
        record.stamp == Some(self.stamp)
    }

    async fn is_stream_replaced(&self) -> Attempt<bool> {
        Ok(self.shard.refresh(self.until).await?.0.id != self.store)
    }

    /// Whether the key has lost all its messages. A replaced leader may never have had them, so the
    /// same answer must show that its server got as far as `after`.
    async fn is_emptied(&self) -> Attempt<bool> {
        if self.after == 0 {
            return Ok(false);
        }
        let info = self.shard.stream.subjects(self.subject, 0, self.until);
        let state = info.await?.state;
        Ok(state.last_seq >= self.after && state.subjects.is_empty())
    }
}
