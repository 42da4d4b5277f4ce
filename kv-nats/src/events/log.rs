//! The bucket's two parts as the shards of the [`Log`] that watches read.

use super::interests::Interests;
use super::position;
use super::stream_log::{Reached, StreamLog};
use crate::jetstream::{Attempt, Fault};
use crate::streams::{Part, Streams};
use crate::task::Task;
use kv_core::backend::{Log, LogPage, Position, TailedLog, Wanted};
use kv_core::{Error, Result, Scope};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A stream that does not exist is announced when it does, but not to every user.
const ADVISORY_POLL: Duration = Duration::from_millis(20);
const STREAM_POLL: Duration = Duration::from_secs(1);

pub(super) struct EventLog {
    pub(super) streams: Arc<Streams>,
    pub(super) interests: Interests,
    parts: [PartLog; 2],
}

#[derive(Default)]
struct PartLog {
    /// The log of the stream that now holds the part, and its sweeper.
    current: Mutex<Option<(Arc<StreamLog>, Task)>>,
    reached: Reached,
}

impl EventLog {
    pub(super) fn new(streams: Arc<Streams>) -> Self {
        Self {
            streams,
            interests: Interests::default(),
            parts: Default::default(),
        }
    }

    pub(super) fn reached(&self, part: Part) -> &Reached {
        &self.parts[part as usize].reached
    }

    /// The log of the stream that holds a part, if any does.
    pub(super) async fn of(&self, part: Part) -> Attempt<Option<Arc<StreamLog>>> {
        let streams = &self.streams;
        let Some(shard) = streams.holding(part, streams.cluster.deadline()).await? else {
            return Ok(None);
        };
        let mut current = self.parts[part as usize].current.lock();
        match &*current {
            // The scopes never move back.
            Some((log, _)) if log.shard.stream.part == part || Arc::ptr_eq(&log.shard, shard) => {
                return Ok(Some(log.clone()));
            }
            _ if part == Part::Scopes => self.interests.survey_again(part),
            _ => {}
        }
        let (interests, reached) = (self.interests.clone(), self.reached(part).clone());
        let log = StreamLog::new(streams.clone(), shard.clone(), part, interests, reached);
        let sweeper = Task::spawn(super::deadlines::sweep(log.clone()));
        *current = Some((log.clone(), sweeper));
        Ok(Some(log))
    }

    fn unborn(&self) -> Position {
        position::unborn(self.streams.cluster.facts().id)
    }

    fn page_before_birth(&self, after: Position) -> Attempt<LogPage> {
        match after == self.unborn() {
            true => Ok(LogPage::new(after)),
            false => Err(Fault::NoBucket),
        }
    }
}

/// To a watch, a bucket that is gone is history that is gone.
async fn for_watch<T>(attempt: impl Future<Output = Attempt<T>>) -> Result<T> {
    attempt.await.map_err(|fault| match fault {
        Fault::NoBucket => Error::lagged("the bucket was removed, replaced or set back"),
        fault => fault.into(),
    })
}

impl Log for EventLog {
    fn shards(&self) -> usize {
        Part::ALL.len()
    }

    fn shard_of(&self, scope: &Scope) -> usize {
        Part::of(scope.kind()) as usize
    }

    async fn head(&self, shard: usize) -> Result<Position> {
        for_watch(async {
            match self.of(Part::ALL[shard]).await? {
                Some(log) => log.head().await,
                None => Ok(self.unborn()),
            }
        })
        .await
    }

    async fn oldest(&self, shard: usize) -> Result<Position> {
        Ok(match self.of(Part::ALL[shard]).await? {
            Some(log) => log.oldest().await?,
            None => self.unborn(),
        })
    }

    async fn read(&self, shard: usize, after: Position, _: &Wanted) -> Result<LogPage> {
        for_watch(async {
            match self.of(Part::ALL[shard]).await? {
                Some(log) => {
                    log.shard.pace.note_catching_up(after.sequence());
                    log.read(after).await
                }
                None => self.page_before_birth(after),
            }
        })
        .await
    }
}

impl TailedLog for EventLog {
    async fn follow(&self, shard: usize, after: Position, _: &Wanted) -> Result<LogPage> {
        let link = &self.streams.cluster.stream.link;
        let (advisories, until) = (link.advisories(), Instant::now() + STREAM_POLL);
        for_watch(async {
            if let Some(log) = self.of(Part::ALL[shard]).await? {
                log.shard.pace.note_read(after.sequence());
                return log.page(after).await;
            }
            while link.advisories() == advisories && Instant::now() < until {
                sleep(ADVISORY_POLL).await;
            }
            self.page_before_birth(after)
        })
        .await
    }
}
