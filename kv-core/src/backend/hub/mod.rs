//! Many watches over one log.
//!
//! Each shard has one feed of new events, which a [`Router`] copies into the bounded inbox of each
//! watch that wants them. A watch that starts in the past, or whose inbox overflows, reads the log
//! by itself until it has caught up. So a slow watch costs the others nothing, and lags only when
//! the log no longer has its events.

mod audiences;
mod follower;
mod inbox;
mod log;
mod replays;
mod router;
mod tail;
mod trail;

pub use log::{Log, LogPage, TailedLog, Wanted};

use super::{Position, Subscription, foreign_cursor};
use crate::{Cursor, Event, Filter, Result, Update};
use follower::{Advance, Follower};
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use replays::Replays;
use router::{Membership, Router};
use smallvec::{SmallVec, smallvec};
use std::fmt;
use std::sync::Arc;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::AbortHandle;

/// Feeds a [`Hub`] from the writer itself, for a log of one shard that no other process writes.
#[derive(Clone, Default)]
pub struct Publisher(Arc<Router>);

impl Publisher {
    /// Whether anyone would receive a page. Ask under the lock that appends to the log.
    #[inline]
    pub fn has_watches(&self) -> bool {
        self.0.has_members()
    }

    /// Offers whole commits to the watches, under the lock that appends to the log. After a wipe,
    /// offer an empty page that starts at the new head.
    pub fn publish(&self, page: LogPage) {
        self.0.lock().route(page);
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
    replays: Arc<Replays>,
}

impl<L: Log> Hub<L> {
    /// A hub that follows the log, with one task for each shard that has watches.
    pub fn tailing(log: Arc<L>) -> Self
    where
        L: TailedLog,
    {
        Self(Arc::new(Shared {
            routers: (0..log.shards()).map(|_| Arc::default()).collect(),
            replays: Replays::new(log.shards()),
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
            replays: Replays::new(1),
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
        let advances = stream::select_all(followers.into_iter().map(Follower::into_stream));
        let updates = advances.flat_map(move |advance| {
            let mut cursor_at = |shard: usize, position| {
                positions[shard] = position;
                Cursor::new(positions.as_slice())
            };
            let updates: SmallVec<[_; 1]> = match advance {
                Ok((shard, Advance::Commit(letters))) => (letters.into_iter())
                    .map(|letter| {
                        let event = Event::new(letter.change, cursor_at(shard, letter.position));
                        Ok(Update::Event(event.with_ends_commit(letter.ends_commit)))
                    })
                    .collect(),
                Ok((shard, Advance::Progress(position))) => {
                    smallvec![Ok(Update::Progress(cursor_at(shard, position)))]
                }
                Err(error) => smallvec![Err(error)],
            };
            stream::iter(updates)
        });
        Ok(Subscription::new(start, updates))
    }

    /// Serves [`Backend::oldest`](super::Backend::oldest).
    pub async fn oldest(&self) -> Result<Cursor> {
        let shards = (0..self.0.routers.len()).map(|shard| self.0.log.oldest(shard));
        Ok(Cursor::new(try_join_all(shards).await?))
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

impl<L: Log> Shared<L> {
    /// The next whole commits for one watch.
    async fn read(
        self: &Arc<Self>,
        shard: usize,
        after: Position,
        wanted: Wanted,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Result<LogPage> {
        // The hub and each follower have one reference. A few need not pay for sharing.
        if Arc::strong_count(self) <= replays::PRIVATE_PAGES {
            return LogPage::read(&*self.log, shard, after, &wanted).await;
        }
        let (replays, log) = (self.replays.clone(), self.log.clone());
        replays.read(log, shard, after, wanted, turn).await
    }

    /// Joins the shard's feed, and gives the head.
    async fn attach(&self, shard: usize, filter: &Arc<Filter>) -> Result<(Membership, Position)> {
        let router = &self.routers[shard];
        // Joining comes first, so that a publisher offers whatever follows the head.
        let membership = router.join(filter.clone());
        let head = self.log.head(shard).await?;
        if let Some(start) = self.start_tail {
            let start = |id| start(self.log.clone(), router.clone(), shard, head, id);
            router.lock().ensure_tail(head, start);
        }
        Ok((membership, head))
    }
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
