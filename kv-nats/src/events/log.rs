//! The stream as the [`Log`] that watches read.

use super::deadlines::Deadlines;
use super::interests::Interests;
use super::reader::Reader;
use crate::bucket::Bucket;
use crate::jetstream::{Attempt, Fault};
use kv_core::backend::{Log, LogPage, Position, TailedLog, Wanted};
use kv_core::{Error, Result, StoreId};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const PARKED_READERS: usize = 16;
const PARKED_TIME: Duration = Duration::from_secs(3);
const LEADER_POLL: Duration = Duration::from_millis(10);

pub(super) struct EventLog {
    pub(super) bucket: Arc<Bucket>,
    pub(super) interests: Interests,
    pub(super) deadlines: Deadlines,
    /// Readers between two pages, kept for whoever asks for what follows.
    parked: Mutex<VecDeque<(Instant, Reader)>>,
    /// The furthest position that a reader or a cursor has shown to exist.
    reached: Mutex<Option<Position>>,
}

/// The position after all of a message's events. Step 0 is after the first of two.
pub(super) fn after_message(id: StoreId, sequence: u64) -> Position {
    Position::new(id, sequence, 1)
}

impl EventLog {
    pub(super) fn new(bucket: Arc<Bucket>) -> Self {
        Self {
            bucket,
            interests: Interests::default(),
            deadlines: Deadlines::default(),
            parked: Mutex::default(),
            reached: Mutex::default(),
        }
    }

    pub(super) fn close_idle_readers(&self) {
        let mut parked = self.parked.lock();
        parked.retain(|(since, _)| since.elapsed() < PARKED_TIME);
    }

    async fn page(&self, after: Position) -> Attempt<LogPage> {
        let parked = {
            let mut parked = self.parked.lock();
            let index = parked.iter().position(|(_, it)| it.position() == after);
            index.and_then(|index| parked.remove(index))
        };
        let mut reader = parked.map_or_else(|| Reader::new(after), |(_, reader)| reader);
        let page = match reader.fill(self).await {
            Ok(()) => Ok(reader.page(self).await?),
            Err(fault) => Err(fault),
        };
        let mut parked = self.parked.lock();
        parked.truncate(PARKED_READERS);
        parked.push_front((Instant::now(), reader));
        page
    }

    pub(super) fn note_reached(&self, position: Position) {
        let mut reached = self.reached.lock();
        if !reached.is_some_and(|furthest| furthest >= position) {
            *reached = Some(position);
        }
    }

    /// The leader's newest position. A replica can deliver a message before its leader has stored
    /// it, so a leader that is behind gets a moment before that counts as a loss.
    pub(super) async fn newest(&self) -> Attempt<Position> {
        let (reached, until) = (*self.reached.lock(), self.bucket.deadline());
        let patience = Instant::now() + self.bucket.timeout / 2;
        loop {
            let (facts, info) = self.bucket.refresh(until).await?;
            let newest = after_message(facts.id, info.state.last_seq);
            if !(facts.clustered && reached.is_some_and(|it| it > newest)) {
                return Ok(newest);
            } else if Instant::now() >= patience {
                self.reached.lock().take_if(|it| Some(*it) == reached);
                return Ok(newest);
            }
            sleep(LEADER_POLL).await;
        }
    }

    async fn explain<T>(&self, attempt: Attempt<T>) -> Result<T> {
        if matches!(attempt, Err(Fault::NoBucket)) {
            // A server that has just joined its cluster may not know of the stream yet.
            if self.bucket.facts().clustered {
                sleep(Duration::from_millis(500)).await;
            }
            if matches!(self.newest().await, Err(Fault::NoBucket)) {
                return Err(Error::lagged("the bucket was removed"));
            }
        }
        Ok(attempt?)
    }
}

impl Log for EventLog {
    async fn head(&self, _shard: usize) -> Result<Position> {
        self.explain(self.newest().await).await
    }

    async fn read(&self, shard: usize, after: Position, _: &Wanted) -> Result<LogPage> {
        if self.head(shard).await? == after {
            return Ok(LogPage::new(after));
        }
        // An empty page would say that this is the head.
        loop {
            let page = self.explain(self.page(after).await).await?;
            if page.end() != after {
                return Ok(page);
            }
        }
    }
}

impl TailedLog for EventLog {
    async fn follow(&self, _shard: usize, after: Position, _: &Wanted) -> Result<LogPage> {
        self.bucket.pace.note_read(after.sequence());
        self.explain(self.page(after).await).await
    }
}
