use super::router::Router;
use crate::backend::{Change, Position, no_oldest};
use crate::{Filter, Result, Scope};
use std::fmt;
use std::sync::Arc;

/// A bucket's history: for each shard, its events in order.
///
/// Each call bounds its own time. The hub repeats one that fails
/// [transiently](crate::Error::is_transient), and passes any other error on to the watch.
///
/// Where a history can fork, as when a failover loses writes, positions must differ between its
/// branches.
pub trait Log: Send + Sync + 'static {
    /// How many shards there are. It never changes.
    fn shards(&self) -> usize {
        1
    }

    /// The shard that holds a scope's events.
    fn shard_of(&self, _scope: &Scope) -> usize {
        0
    }

    /// The position after the shard's newest event.
    fn head(&self, shard: usize) -> impl Future<Output = Result<Position>> + Send;

    /// The position before the shard's oldest event.
    fn oldest(&self, _shard: usize) -> impl Future<Output = Result<Position>> + Send {
        std::future::ready(Err(no_oldest()))
    }

    /// The next events after a position, bounded in count and bytes. At the head there are none.
    /// The page may end inside a commit.
    ///
    /// It must give [`Error::lagged`](crate::Error::lagged) if any event after the position is
    /// gone, or if the position is not one of this history.
    fn read(
        &self,
        shard: usize,
        after: Position,
        wanted: &Wanted,
    ) -> impl Future<Output = Result<LogPage>> + Send;
}

/// A [`Log`] that can wait for events, whichever process writes them.
pub trait TailedLog: Log {
    /// Like [`Log::read`], but at the head it waits. It may give an empty page after a while.
    ///
    /// One task per shard calls this, for as long as the shard has watches and a moment longer.
    fn follow(
        &self,
        shard: usize,
        after: Position,
        wanted: &Wanted,
    ) -> impl Future<Output = Result<LogPage>> + Send;
}

/// The keys that a page is being read for. A log may [pass over](LogPage::pass_over) the events of
/// other keys, so that no watch pays for values that it filters out.
#[derive(Clone)]
pub struct Wanted(pub(super) Readers);

#[derive(Clone)]
pub(super) enum Readers {
    Watch(Arc<Filter>),
    Feed(Arc<Router>),
}

impl Wanted {
    /// Whether any watch wants this key's events, as of now.
    pub fn matches(&self, scope: &Scope, key: &str) -> bool {
        match &self.0 {
            Readers::Watch(filter) => filter.matches_key(key) && filter.scopes().contains(scope),
            Readers::Feed(router) => router.lock().is_watched(scope, key),
        }
    }
}

impl From<Filter> for Wanted {
    fn from(filter: Filter) -> Self {
        Self(Readers::Watch(Arc::new(filter)))
    }
}

impl fmt::Debug for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wanted").finish_non_exhaustive()
    }
}

/// What directly follows a position in one shard's history.
#[derive(Debug)]
pub struct LogPage {
    pub(super) after: Position,
    pub(super) items: Vec<PageItem>,
}

#[derive(Debug)]
pub(super) struct PageItem {
    pub(super) position: Position,
    pub(super) content: Content,
    pub(super) ends_commit: bool,
}

#[derive(Debug)]
pub(super) enum Content {
    Event(Arc<Change>),
    PassedOver(Scope, String),
    NoEvents,
}

impl LogPage {
    /// An empty page that starts after `after`.
    pub fn new(after: Position) -> Self {
        let items = Vec::new();
        Self { after, items }
    }

    /// Appends an event.
    pub fn push(&mut self, position: Position, change: impl Into<Arc<Change>>) {
        self.append(position, Content::Event(change.into()));
    }

    /// Appends an event that is not [wanted](Wanted), by its key alone. A watch on the key that
    /// has begun meanwhile then reads the log by itself.
    pub fn pass_over(&mut self, position: Position, scope: Scope, key: impl Into<String>) {
        self.append(position, Content::PassedOver(scope, key.into()));
    }

    /// Says that the next event belongs to the same commit as the one just appended.
    pub fn continue_commit(&mut self) {
        if let Some(last) = self.items.last_mut() {
            last.ends_commit = false;
        }
    }

    /// Moves the end over a stretch without events, and vouches that every position in it is one
    /// of this history. A log that can fork cannot do that.
    pub fn skip_to(&mut self, position: Position) {
        if position > self.end() {
            let is_inside_commit = self.items.last().is_some_and(|last| !last.ends_commit);
            self.append(position, Content::NoEvents);
            if is_inside_commit {
                self.continue_commit();
            }
        }
    }

    /// The position after the page.
    pub fn end(&self) -> Position {
        self.items.last().map_or(self.after, |last| last.position)
    }

    /// Whether the page ends where it starts.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Whether it has an event that was not passed over.
    pub fn has_wanted_events(&self) -> bool {
        (self.items.iter()).any(|item| matches!(item.content, Content::Event(_)))
    }

    fn append(&mut self, position: Position, content: Content) {
        self.items.push(PageItem {
            position,
            content,
            ends_commit: true,
        });
    }

    /// The next whole commits after a position.
    pub(super) async fn read(
        log: &impl Log,
        shard: usize,
        after: Position,
        wanted: &Wanted,
    ) -> Result<Self> {
        let page = log.read(shard, after, wanted).await?;
        page.complete(log, shard, wanted).await
    }

    /// Makes the page end between two commits, by reading on to the end of its last one if
    /// that is also its first, and otherwise by leaving that one to the next page.
    pub(super) async fn complete(
        mut self,
        log: &impl Log,
        shard: usize,
        wanted: &Wanted,
    ) -> Result<Self> {
        while !self.items.is_empty() {
            if let Some(last) = self.items.iter().rposition(|item| item.ends_commit) {
                self.items.truncate(last + 1);
                break;
            }
            match log.read(shard, self.end(), wanted).await?.items {
                // A server that is behind has answered.
                more if more.is_empty() => self.items.clear(),
                more => self.items.extend(more),
            }
        }
        Ok(self)
    }
}
