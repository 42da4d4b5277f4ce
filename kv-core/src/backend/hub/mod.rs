//! Many watches over one log.
//!
//! Each shard has one feed of new events, which a [`Router`] copies into the bounded inbox of each
//! watch that wants them. A watch that starts in the past, or whose inbox overflows, reads the log
//! by itself until it has caught up. So a slow watch costs the others nothing, and lags only when
//! the log no longer has its events.

mod audiences;
mod follower;
mod router;
mod tail;
mod trail;

use super::{Change, Position, Subscription};
use crate::{Cursor, Error, Event, EventKind, Filter, Result, Scope, Update};
use follower::Follower;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use router::Router;
use std::fmt;
use std::sync::Arc;
use tokio::task::AbortHandle;

/// A bucket's history: for each shard, its events in order.
///
/// Each call bounds its own time. The hub repeats one that fails
/// [transiently](Error::is_transient), and passes any other error on to the watch.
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

    /// The next events after a position, bounded in count and bytes. At the head there are none.
    ///
    /// It must give [`Error::lagged`] if any event after the position is gone, or if the position
    /// is not one of this history.
    fn read(&self, shard: usize, after: Position) -> impl Future<Output = Result<LogPage>> + Send;
}

/// A [`Log`] that can wait for events, whichever process writes them.
pub trait TailedLog: Log {
    /// Like [`Log::read`], but at the head it waits. It may give an empty page after a while.
    ///
    /// One task per shard calls this, for as long as the shard has watches and a moment longer.
    fn follow(&self, shard: usize, after: Position)
    -> impl Future<Output = Result<LogPage>> + Send;

    /// Whether two calls can see different events after the same position, as when a failover
    /// loses writes. A watch then joins the shared feed only at a position that both have reached.
    ///
    /// Such a log's positions must differ between its branches, and its pages must use neither
    /// [`LogPage::skip_to`] nor [`LogPage::pass_over`].
    fn can_fork(&self) -> bool {
        false
    }
}

/// Consecutive events of one shard.
#[derive(Debug)]
pub struct LogPage {
    changes: Vec<(Position, Change)>,
    passed_over: Vec<(Scope, String)>,
    end: Position,
}

impl LogPage {
    /// An empty page that starts after `after`.
    pub fn new(after: Position) -> Self {
        Self {
            changes: Vec::new(),
            passed_over: Vec::new(),
            end: after,
        }
    }

    /// Appends an event.
    pub fn push(&mut self, position: Position, change: Change) {
        self.changes.push((position, change));
        self.end = position;
    }

    /// Names a key whose event is left out because no watch wanted it, for a log whose events are
    /// costly to build. A watch on the key that has begun meanwhile then reads the log by itself.
    pub fn pass_over(&mut self, scope: Scope, key: String) {
        self.passed_over.push((scope, key));
    }

    /// Moves the end past records that are not events, or were passed over.
    pub fn skip_to(&mut self, position: Position) {
        self.end = position;
    }

    /// The position after the page.
    pub fn end(&self) -> Position {
        self.end
    }

    /// Whether the page has no event.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

/// Feeds a [`Hub`] from the writer itself, for a log of one shard that no other process writes.
#[derive(Clone, Default)]
pub struct Publisher(Arc<Router>);

impl Publisher {
    /// Offers an event to the watches. `change` is called only if one of them wants it.
    ///
    /// Call it for every event, under the lock that appends to the log. `scope` is
    /// [encoded](Scope::encoded).
    #[inline]
    pub fn publish(
        &self,
        position: Position,
        scope: &[u8],
        key: &str,
        kind: EventKind,
        change: impl FnOnce() -> Option<Change>,
    ) {
        if self.0.has_members() {
            self.0.lock().route(position, scope, key, kind, change);
        }
    }

    /// Makes every watch consult the log, after a wipe.
    pub fn interrupt(&self) {
        self.0.lock().detach_all();
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}

/// Serves [`Backend::watch`](super::Backend::watch) from a [`Log`], with filters, cursors, progress,
/// reconnection and bounded memory. Its tasks end when it and its watches are dropped.
pub struct Hub<L>(Arc<Shared<L>>);

type StartTail<L> = fn(Arc<L>, Arc<Router>, usize, Position, u64) -> AbortHandle;

struct Shared<L> {
    log: Arc<L>,
    routers: Vec<Arc<Router>>,
    start_tail: Option<StartTail<L>>,
    can_fork: bool,
}

impl<L: Log> Hub<L> {
    /// A hub that follows the log, with one task for each shard that has watches.
    pub fn tailing(log: Arc<L>) -> Self
    where
        L: TailedLog,
    {
        Self(Arc::new(Shared {
            routers: (0..log.shards()).map(|_| Arc::default()).collect(),
            can_fork: log.can_fork(),
            log,
            start_tail: Some(tail::start),
        }))
    }

    /// A hub that `publisher` feeds.
    pub fn published(log: Arc<L>, publisher: &Publisher) -> Self {
        Self(Arc::new(Shared {
            log,
            routers: vec![publisher.0.clone()],
            start_tail: None,
            can_fork: false,
        }))
    }

    /// Starts a watch after the cursor or, without one, from now on.
    pub async fn subscribe(&self, filter: Filter, after: Option<Cursor>) -> Result<Subscription> {
        let shards = self.0.routers.len();
        let mut positions = match &after {
            Some(cursor) if cursor.positions().len() != shards => return Err(foreign_cursor()),
            Some(cursor) => cursor.positions().to_vec(),
            None => vec![Position::UNKNOWN; shards],
        };
        let filter = Arc::new(filter);
        let starting = self.shards_for(&filter).into_iter().map(|shard| {
            let from = after.as_ref().and(positions.get(shard).copied());
            Follower::start(self.0.clone(), shard, filter.clone(), from)
        });
        let followers = try_join_all(starting).await?;
        for follower in &followers {
            positions[follower.shard()] = follower.reported();
        }

        let start = Cursor::new(positions.as_slice());
        let steps = stream::select_all(followers.into_iter().map(Follower::into_stream));
        let updates = steps.map(move |step| {
            let step = step?;
            positions[step.shard] = step.position;
            let cursor = Cursor::new(positions.as_slice());
            Ok(match step.change {
                Some(change) => Update::Event(Event::new(change, cursor)),
                None => Update::Progress(cursor),
            })
        });
        Ok(Subscription::new(start, updates))
    }

    fn shards_for(&self, filter: &Filter) -> Vec<usize> {
        let scopes = filter.scopes();
        let mut shards: Vec<_> = (0..self.0.routers.len()).collect();
        if scopes.kinds().len() == 0 && scopes.scopes().len() > 0 {
            let log = &self.0.log;
            shards.retain(|shard| scopes.scopes().any(|scope| log.shard_of(scope) == *shard));
        }
        shards
    }
}

fn foreign_cursor() -> Error {
    Error::lagged("the cursor is from another store, or this one was wiped or rolled back")
}

impl<L> Drop for Shared<L> {
    fn drop(&mut self) {
        for router in &self.routers {
            router.lock().stop_tail();
        }
    }
}

impl<L> fmt::Debug for Hub<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub").finish_non_exhaustive()
    }
}
