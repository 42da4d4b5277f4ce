//! The event log: a stream for each shard, and a second one with the values of its large entries.

use crate::attach::Purpose;
use crate::format::{StreamEntry, shard_of};
use crate::net::{Effort, Line, Request, items, unexpected};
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

/// What a page needs from the stream of values for an entry of the log.
#[derive(PartialEq)]
enum Need {
    /// The entry is whole.
    Nothing,
    /// Nobody wants its events.
    OnlyOutline,
    Values,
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
            if let Some(start) = StreamEntry::of_log(stored)?.events()?.start(head.epoch()) {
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
        let entries = entries.into_iter().map(StreamEntry::of_log);
        let entries = entries.collect::<Result<Vec<_>>>()?;
        self.adapt_page_size(&entries);
        let (mut taken, mut bytes) = (Vec::new(), 0_usize);
        for entry in entries {
            let need = match entry.outlined_size() {
                None => Need::Nothing,
                Some(_) if !entry.events()?.is_wanted(wanted) => Need::OnlyOutline,
                Some(size) => {
                    bytes = bytes.saturating_add(size);
                    Need::Values
                }
            };
            taken.push((entry, need));
            if bytes >= VALUE_BYTES {
                break;
            }
        }
        // Entries that are whole already do not part a run.
        let runs = taken.split_mut(|(_, need)| *need == Need::OnlyOutline);
        try_join_all(runs.map(|run| self.fetch_values(run))).await?;

        let (mut page, mut earliest) = (LogPage::new(after), None);
        for (stored, _) in &taken {
            let entry = stored.events()?;
            earliest = earliest.into_iter().chain(entry.deadlines()).min();
            entry.add_to(&mut page)?;
        }
        sweeper::expect(&self.shard, earliest);
        Ok(page)
    }

    /// Puts the whole entry in place of each outline.
    async fn fetch_values(&self, run: &mut [(StreamEntry, Need)]) -> Result<()> {
        let outlines = run.iter_mut().filter(|(_, need)| *need == Need::Values);
        let outlines = Vec::from_iter(outlines.map(|(outline, _)| outline));
        let (Some(first), Some(last)) = (outlines.first(), outlines.last()) else {
            return Ok(());
        };
        let mut command = redis::cmd("XRANGE");
        command.arg((self.shard.keys.values(), &first.id, &last.id));
        let wholes = self.entries(command).await?;
        let mut wholes = wholes.into_iter().map(StreamEntry::of_values);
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

    fn adapt_page_size(&self, entries: &[StreamEntry]) {
        let size = entries.iter().map(StreamEntry::size).sum();
        if let Some(fitting) = (PAGE_BYTES * entries.len()).checked_div(size) {
            let most = entries.len().max(self.page_entries.load(Relaxed) / 2) * 2;
            (self.page_entries).store(fitting.clamp(1, most.min(PAGE_ENTRIES)), Relaxed);
        }
    }
}
