//! Lets a handle's concurrent reads of a replicated stream share a barrier and a request.

use super::barrier::unconfirmed;
use crate::jetstream::Attempt;
use crate::record::Record;
use crate::shard::Shard;
use futures::future::{Either, select};
use parking_lot::Mutex;
use std::collections::VecDeque;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

const KEYS_AT_ONCE: usize = 128;

#[derive(Default)]
pub(crate) struct ReadPool {
    waiting: Mutex<VecDeque<(String, oneshot::Sender<Option<Record>>)>>,
    /// Held by whoever reads for those who wait.
    turn: tokio::sync::Mutex<()>,
}

impl Shard {
    /// What a key held at some moment during this call, as [`Self::last`] gives it.
    pub(crate) async fn current(&self, subject: &str, until: Instant) -> Attempt<Option<Record>> {
        let facts = self.facts();
        if !facts.is_replicated() {
            return self.last(subject, until).await;
        }
        if self.can_confirm()
            && facts.stores_barriers()
            && facts.config.allow_direct
            && let Some(newest) = Box::pin(self.read_in_pool(subject, until)).await?
        {
            return self.see_through(newest, until).await;
        }
        let alone = Box::pin(self.snapshot(&[subject], until)).await?.pop();
        Ok(alone.flatten())
    }

    /// The subject's newest message, if any, or `None` if the shared request did not tell.
    async fn read_in_pool(&self, subject: &str, until: Instant) -> Attempt<Option<Option<Record>>> {
        let (pool, (sender, mut answer)) = (&self.read_pool, oneshot::channel());
        pool.waiting.lock().push_back((subject.to_owned(), sender));
        loop {
            let turn = std::pin::pin!(pool.turn.lock());
            let turn = timeout_at(until, select(&mut answer, turn)).await;
            let _turn = match turn.map_err(|_| unconfirmed())? {
                Either::Left((answer, _)) => return Ok(answer.ok()),
                Either::Right((turn, _)) => turn,
            };
            let readers = {
                let mut waiting = pool.waiting.lock();
                waiting.retain(|(_, reader)| !reader.is_closed());
                let count = waiting.len().min(KEYS_AT_ONCE);
                Vec::from_iter(waiting.drain(..count))
            };
            if readers.is_empty() {
                continue;
            }
            let barrier = self.barrier(until).await?;
            let subjects = Vec::from_iter(readers.iter().map(|(subject, _)| subject.as_str()));
            let newest = self.read_together(&subjects, barrier, until).await;
            for ((_, reader), newest) in readers.into_iter().zip(newest.unwrap_or_default()) {
                let _ = reader.send(newest);
            }
        }
    }
}
