//! Sends the operations that wait together in one request, which costs far more than any of them.

use super::link::{Link, Request};
use super::reply::Risk;
use crate::protocol::{Batch, BatchReply, Operated, Operation};
use crate::wire::Failed;
use kv_core::Result;
use kv_core::limits::MAX_TRANSACTION_KEYS;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, timeout};

const REQUESTS_AT_ONCE: usize = 4;
/// A request that takes longer no longer counts, so that one shard's outage does not hold up the rest.
const SLOW: Duration = Duration::from_millis(200);
/// Few enough that the server works on one batch while the client reads the reply to another.
const MOST_OPERATIONS: usize = 32;
const MOST_BYTES: usize = 256 << 10;

/// Reads have one lane and writes another, since only a read may be sent again.
pub(super) struct Lane {
    link: Arc<Link>,
    path: String,
    risk: Risk,
    queue: Mutex<VecDeque<Waiting>>,
    senders: Arc<Semaphore>,
}

struct Waiting {
    operation: Operation,
    bytes: usize,
    deadline: Instant,
    caller: oneshot::Sender<Result<Operated>>,
}

impl Lane {
    pub(super) fn new(link: Arc<Link>, path: String, risk: Risk) -> Arc<Self> {
        Arc::new(Self {
            link,
            path,
            risk,
            queue: Mutex::default(),
            senders: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
        })
    }

    /// It ends by its deadline, because whatever it waits behind has an earlier one.
    pub(super) async fn run(
        self: &Arc<Self>,
        operation: Operation,
        bytes: usize,
    ) -> Result<Operated> {
        let (caller, result) = oneshot::channel();
        self.queue.lock().push_back(Waiting {
            operation,
            bytes,
            deadline: Instant::now() + self.link.timeout,
            caller,
        });
        if let Ok(turn) = self.senders.clone().try_acquire_owned() {
            tokio::spawn(self.clone().drain(turn));
        }
        let abandoned = |_| {
            Err(self
                .risk
                .unanswered("the runtime that was sending it has shut down"))
        };
        result.await.unwrap_or_else(abandoned)
    }

    async fn drain(self: Arc<Self>, turn: OwnedSemaphorePermit) {
        let mut turn = Some(turn);
        while let Some((batch, deadline)) = self.next_batch(&mut turn) {
            let _ = timeout(SLOW, tokio::spawn(self.clone().deliver(batch, deadline))).await;
        }
    }

    async fn deliver(self: Arc<Self>, batch: Vec<Waiting>, deadline: Instant) {
        let (operations, callers): (Vec<_>, Vec<_>) = batch
            .into_iter()
            .map(|it| (it.operation, it.caller))
            .unzip();
        let mut results = self.send(operations, deadline).await.map(Vec::into_iter);
        for caller in callers {
            let _ = caller.send(match results.as_mut().map(Iterator::next) {
                Ok(Some(Operated::Error(error))) => Err(Failed { error }.into()),
                Ok(Some(result)) => Ok(result),
                Ok(None) => Err(self.garbled()),
                Err(error) => Err(error.clone()),
            });
        }
    }

    /// With nothing left, it gives up its turn before anyone can join the queue unseen.
    fn next_batch(
        &self,
        turn: &mut Option<OwnedSemaphorePermit>,
    ) -> Option<(Vec<Waiting>, Instant)> {
        let (mut queue, mut batch) = (self.queue.lock(), Vec::<Waiting>::new());
        let (mut keys, mut bytes) = (0, 0);
        while let Some(next) = queue.pop_front() {
            if next.caller.is_closed() {
                continue;
            }
            (keys, bytes) = (keys + next.operation.keys(), bytes + next.bytes);
            let is_full =
                batch.len() == MOST_OPERATIONS || keys > MAX_TRANSACTION_KEYS || bytes > MOST_BYTES;
            // The batch ends with its first deadline, which must not cut another much short.
            let latest = |first: &Waiting| first.deadline + self.link.timeout / 10;
            if batch
                .first()
                .is_some_and(|first| is_full || next.deadline > latest(first))
            {
                queue.push_front(next);
                break;
            }
            batch.push(next);
        }
        let Some(first) = batch.first() else {
            *turn = None;
            return None;
        };
        let deadline = first.deadline;
        Some((batch, deadline))
    }

    async fn send(&self, operations: Vec<Operation>, deadline: Instant) -> Result<Vec<Operated>> {
        if Instant::now() >= deadline {
            let late = Risk::Read.unanswered("it has not answered earlier requests in time");
            return Err(self.link.blame(late));
        }
        let request = Request::post(self.path.clone(), &Batch { operations }, self.risk)?;
        let reply: BatchReply = self.link.ask_until(&request, deadline).await?;
        Ok(reply.results)
    }

    pub(super) fn garbled(&self) -> kv_core::Error {
        self.link.blame(self.risk.garbled())
    }
}
