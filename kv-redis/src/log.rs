//! The event log: one stream for each shard.

use crate::format::{LogEntry, damaged, shard_of};
use crate::net::{Effort, Line, Request, bytes, items, unexpected};
use crate::read::Snapshot;
use crate::shard::Shard;
use crate::sweeper;
use kv_core::backend::{Log, LogPage, Position, TailedLog, Wanted};
use kv_core::{Error, Result, Scope};
use parking_lot::Mutex;
use redis::Value;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// A blocked reader hears nothing of a wipe or a rollback, so it looks this often.
const BLOCK: Duration = Duration::from_secs(1);
const PAGE_BYTES: usize = 512 << 10;
const PAGE_ENTRIES: usize = 512;

pub(crate) struct Streams {
    streams: Vec<Stream>,
    /// Keeps this handle's watches from creating the bucket again.
    destroyed: AtomicBool,
}

struct Stream {
    shard: Arc<Shard>,
    /// The reader connection, between two reads. It is closed when a read is cancelled.
    line: Mutex<Line>,
    /// How many entries are likely to fill a page.
    page_entries: AtomicUsize,
}

impl Streams {
    pub(crate) fn new(shards: &[Arc<Shard>]) -> Self {
        let streams = shards.iter().map(|shard| Stream {
            shard: shard.clone(),
            line: Mutex::default(),
            page_entries: AtomicUsize::new(4),
        });
        Self {
            streams: streams.collect(),
            destroyed: AtomicBool::new(false),
        }
    }

    pub(crate) fn mark_destroyed(&self) {
        self.destroyed.store(true, Relaxed);
    }
}

impl Log for Streams {
    fn shards(&self) -> usize {
        self.streams.len()
    }

    fn shard_of(&self, scope: &Scope) -> usize {
        shard_of(scope, self.streams.len())
    }

    async fn head(&self, shard: usize) -> Result<Position> {
        let shard = &self.streams[shard].shard;
        let effort = shard.effort();
        let snapshot = Snapshot::of(shard, effort).await?;
        let (now, state) = match snapshot.state {
            Some(state) if state.head.epoch() == shard.epoch() => (snapshot.now, state),
            None if self.destroyed.load(Relaxed) => {
                return Err(Error::lagged("the bucket was destroyed"));
            }
            _ => shard.attach(effort).await.map(|it| (it.now, it.state))?,
        };
        shard.sweeper.watched();
        sweeper::note(shard, now, state.due);
        Ok(state.head)
    }

    async fn read(&self, shard: usize, after: Position, _: &Wanted) -> Result<LogPage> {
        let stream = &self.streams[shard];
        let mut entries = stream.range(after).await?;
        if entries.is_empty() && stream.has_events_after(after).await? {
            entries = stream.range(after).await?;
            if entries.is_empty() {
                return Err(Error::lagged("the event log was deleted or evicted"));
            }
        }
        stream.page(after, entries)
    }
}

impl TailedLog for Streams {
    async fn follow(&self, shard: usize, after: Position, wanted: &Wanted) -> Result<LogPage> {
        let stream = &self.streams[shard];
        stream.shard.sweeper.watched();
        let line = std::mem::take(&mut *stream.line.lock());
        let entries = stream.wait(after, &line).await?;
        let page = if entries.is_empty() && stream.has_events_after(after).await? {
            self.read(shard, after, wanted).await?
        } else {
            stream.page(after, entries)?
        };
        *stream.line.lock() = line;
        Ok(page)
    }
}

impl Stream {
    /// An entry's id is its last revision, so this starts with the entry that has the next event.
    async fn range(&self, after: Position) -> Result<Vec<Value>> {
        let Self { shard, .. } = self;
        let mut command = redis::cmd("XRANGE");
        let from = after.sequence().saturating_add(1);
        command.arg(shard.keys.log()).arg(from).arg("+");
        command.arg("COUNT").arg(self.page_entries.load(Relaxed));
        let (request, mut effort) = (Request::new(command), shard.effort());
        items(
            shard
                .link
                .call(&request, None, &mut effort)
                .await?
                .value()?,
        )
    }

    async fn wait(&self, after: Position, line: &Line) -> Result<Vec<Value>> {
        let Self { shard, .. } = self;
        let mut command = redis::cmd("XREAD");
        command.arg("COUNT").arg(self.page_entries.load(Relaxed));
        command.arg("BLOCK").arg(BLOCK.as_millis() as u64);
        command.arg("STREAMS").arg(shard.keys.log());
        command.arg(after.sequence());
        let request = Request::new(command).blocking(BLOCK);
        let mut effort = Effort::within(BLOCK + shard.settings.timeout);
        let called = shard.link.call(&request, Some(line), &mut effort);
        match called.await?.value()? {
            Value::Nil => Ok(Vec::new()),
            Value::Map(mut streams) => items(streams.pop().ok_or_else(unexpected)?.1),
            _ => Err(unexpected()),
        }
    }

    /// It gives `Lagged` if the position is not one of the shard's history.
    async fn has_events_after(&self, after: Position) -> Result<bool> {
        let snapshot = Snapshot::of(&self.shard, self.shard.effort()).await?;
        let is_later = |head: Position| head > after && head.sequence() > after.sequence();
        match snapshot.state {
            Some(state) if state.head == after || is_later(state.head) => {
                sweeper::note(&self.shard, snapshot.now, state.due);
                Ok(state.head != after)
            }
            _ => Err(Error::lagged("the store was wiped or rolled back")),
        }
    }

    fn page(&self, mut after: Position, entries: Vec<Value>) -> Result<LogPage> {
        let mut page = LogPage::new(after);
        let (count, mut size) = (entries.len(), 0);
        let mut earliest = None;
        for entry in entries {
            let body = body_of(entry).ok_or_else(|| damaged("the event log"))?;
            size += body.len();
            let entry = LogEntry::read(&body)?;
            earliest = earliest.into_iter().chain(entry.deadlines()).min();
            let start = after;
            for event in entry.after(start)? {
                let (position, change) = event?;
                page.push(position, change);
                after = position;
            }
            if after == start {
                return Err(damaged("the event log"));
            }
        }
        if let Some(fitting) = (PAGE_BYTES * count).checked_div(size) {
            let most = PAGE_ENTRIES.min(count.max(self.page_entries.load(Relaxed) / 2) * 2);
            self.page_entries.store(fitting.clamp(1, most), Relaxed);
        }
        sweeper::expect(&self.shard, earliest);
        Ok(page)
    }
}

/// The value of a stream entry's one field.
fn body_of(entry: Value) -> Option<Vec<u8>> {
    let fields = items(entry).ok()?.pop()?;
    bytes(items(fields).ok()?.pop()?).ok()
}
