//! The event log: a stream for each shard, and a second one with the values of its large entries.

use crate::attach::Purpose;
use crate::format::{LogEntry, damaged, shard_of};
use crate::net::{Effort, Line, Request, bytes, items, unexpected};
use crate::read::Snapshot;
use crate::shard::Shard;
use crate::sweeper;
use futures::future::try_join_all;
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
/// A page ends once it needs this much from the stream of values.
const VALUE_BYTES: usize = 1 << 20;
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

    pub(crate) fn set_destroyed(&self, is_destroyed: bool) {
        self.destroyed.store(is_destroyed, Relaxed);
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
        if self.destroyed.load(Relaxed) {
            return Err(Error::lagged("the bucket was destroyed"));
        }
        let snapshot = Snapshot::of(shard, effort).await?;
        let (now, state) = match snapshot.state {
            Some(state) => (snapshot.now, state),
            None => (shard.require(Purpose::Use, effort).await).map(|it| (it.now, it.state))?,
        };
        shard.sweeper.watched();
        sweeper::note(shard, now, state.due);
        Ok(state.head)
    }

    async fn oldest(&self, shard: usize) -> Result<Position> {
        let (head, stream) = (self.head(shard).await?, &self.streams[shard]);
        let mut command = redis::cmd("XRANGE");
        command.arg((stream.shard.keys.log(), "-", "+", "COUNT", 2));
        for stored in stream.entries(command).await? {
            if let Some(start) = Stored::read(stored)?.entry()?.start(head.epoch()) {
                return Ok(start);
            }
        }
        Ok(head)
    }

    async fn read(&self, shard: usize, after: Position, wanted: &Wanted) -> Result<LogPage> {
        let stream = &self.streams[shard];
        let mut entries = stream.range(after).await?;
        if entries.is_empty() && stream.has_events_after(after).await? {
            entries = stream.range(after).await?;
            if entries.is_empty() {
                return Err(Error::lagged("the event log was deleted or evicted"));
            }
        }
        stream.page(after, entries, wanted).await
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
            stream.page(after, entries, wanted).await?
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
        self.entries(command).await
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
        let called = shard.call(&request, Some(line), &mut effort);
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

    /// Turns entries of the log into events. It fetches the values of those that are wanted.
    async fn page(&self, after: Position, entries: Vec<Value>, wanted: &Wanted) -> Result<LogPage> {
        let entries = entries.into_iter().map(Stored::read);
        let mut entries = entries.collect::<Result<Vec<_>>>()?;
        self.adapt_page_size(&entries);
        let mut bytes = 0_usize;
        for (index, entry) in entries.iter_mut().enumerate() {
            if bytes >= VALUE_BYTES {
                entries.truncate(index);
                break;
            }
            if let Some(size) = entry.outlines {
                entry.lacks_values = LogEntry::read_outline(&entry.body)?.is_wanted(wanted);
                bytes = bytes.saturating_add(size * usize::from(entry.lacks_values));
            }
        }
        // Entries that are whole already do not part a run.
        let runs = entries.split_mut(|entry| entry.outlines.is_some() && !entry.lacks_values);
        try_join_all(runs.map(|run| self.fetch_values(run))).await?;

        let (mut page, mut earliest) = (LogPage::new(after), None);
        for stored in &entries {
            let entry = stored.entry()?;
            earliest = earliest.into_iter().chain(entry.deadlines()).min();
            entry.add_to(&mut page)?;
        }
        sweeper::expect(&self.shard, earliest);
        Ok(page)
    }

    /// Puts the whole entry in place of each outline.
    async fn fetch_values(&self, run: &mut [Stored]) -> Result<()> {
        let outlines: Vec<_> = run.iter_mut().filter(|it| it.lacks_values).collect();
        let (Some(first), Some(last)) = (outlines.first(), outlines.last()) else {
            return Ok(());
        };
        let mut command = redis::cmd("XRANGE");
        command.arg((self.shard.keys.values(), &first.id, &last.id));
        let mut wholes = self.entries(command).await?.into_iter().map(Stored::read);
        for outline in outlines {
            let whole = wholes.next().transpose()?.filter(|it| it.id == outline.id);
            let gone =
                || Error::lagged("the events after its cursor were trimmed from the history");
            *outline = whole.ok_or_else(gone)?;
        }
        Ok(())
    }

    async fn entries(&self, command: redis::Cmd) -> Result<Vec<Value>> {
        let (request, mut effort) = (Request::new(command), self.shard.effort());
        items(
            self.shard
                .call(&request, None, &mut effort)
                .await?
                .value()?,
        )
    }

    fn adapt_page_size(&self, entries: &[Stored]) {
        let size = entries.iter().map(|entry| entry.body.len()).sum();
        if let Some(fitting) = (PAGE_BYTES * entries.len()).checked_div(size) {
            let most = entries.len().max(self.page_entries.load(Relaxed) / 2) * 2;
            (self.page_entries).store(fitting.clamp(1, most.min(PAGE_ENTRIES)), Relaxed);
        }
    }
}

/// An entry of a stream.
struct Stored {
    id: Vec<u8>,
    body: Vec<u8>,
    /// If the body is only an outline, the size of the whole.
    outlines: Option<usize>,
    /// Whether it is an outline that will not do.
    lacks_values: bool,
}

impl Stored {
    fn read(entry: Value) -> Result<Self> {
        Self::parse(entry).ok_or_else(|| damaged("the event log"))
    }

    fn entry(&self) -> Result<LogEntry<'_>> {
        match self.outlines {
            Some(_) => LogEntry::read_outline(&self.body),
            None => LogEntry::read(&self.body),
        }
    }

    fn parse(entry: Value) -> Option<Self> {
        let [id, fields] = items(entry).ok()?.try_into().ok()?;
        let mut values = items(fields).ok()?.into_iter().skip(1).step_by(2);
        let body = bytes(values.next()?).ok()?;
        Some(Self {
            id: bytes(id).ok()?,
            body,
            outlines: values
                .next()
                .map(redis::from_redis_value)
                .transpose()
                .ok()?,
            lacks_values: false,
        })
    }
}
