use super::router::{Feed, Inbox, Membership};
use super::tail::{pause, pause_after};
use super::{Log, Shared, foreign_cursor};
use crate::backend::{Change, Position};
use crate::{Filter, Result};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// A move of one shard's position, past a wanted event or past none.
pub(super) struct Step {
    pub(super) shard: usize,
    pub(super) position: Position,
    pub(super) change: Option<Arc<Change>>,
}

/// One watch's reading of one shard.
pub(super) struct Follower<L> {
    hub: Arc<Shared<L>>,
    shard: usize,
    filter: Arc<Filter>,
    /// `None` while no feed is attached.
    membership: Option<Membership>,
    /// The inbox is complete only after this position. Up to it, the log must be read.
    live_after: Position,
    /// Every wanted event up to here has been reported, or is in the backlog.
    fetched: Position,
    backlog: Inbox,
    reported: Position,
}

impl<L: Log> Follower<L> {
    pub(super) async fn start(
        hub: Arc<Shared<L>>,
        shard: usize,
        filter: Arc<Filter>,
        after: Option<Position>,
    ) -> Result<Self> {
        let (membership, head, live_after) = attach(&hub, shard, &filter).await?;
        let start = after.unwrap_or(head);
        let mut follower = Self {
            hub,
            shard,
            filter,
            membership: Some(membership),
            live_after,
            fetched: start,
            backlog: Inbox::new(),
            reported: start,
        };
        follower.check_against(head)?;
        match start == head {
            true => follower.expect_feed(),
            false => follower.read_log().await?,
        }
        Ok(follower)
    }

    pub(super) fn shard(&self) -> usize {
        self.shard
    }

    pub(super) fn reported(&self) -> Position {
        self.reported
    }

    pub(super) fn into_stream(self) -> BoxStream<'static, Result<Step>> {
        let steps = stream::try_unfold(Box::new(self), |mut follower| async move {
            Ok(Some((follower.next().await?, follower)))
        });
        steps.boxed()
    }

    async fn next(&mut self) -> Result<Step> {
        let mut progress_due = None;
        loop {
            tokio::task::coop::consume_budget().await;
            if let Some((position, change)) = self.backlog.pop_front() {
                return Ok(self.report(position, Some(change)));
            }
            let due = *progress_due.get_or_insert_with(|| Instant::now() + PROGRESS_INTERVAL);
            match self.fetch(due).await {
                Err(error) if error.is_transient() => pause_after(&error, self.shard).await,
                fetched => fetched?,
            }
            if self.backlog.is_empty() && due <= Instant::now() {
                if self.fetched != self.reported {
                    return Ok(self.report(self.fetched, None));
                }
                progress_due = None;
            }
        }
    }

    fn report(&mut self, position: Position, change: Option<Arc<Change>>) -> Step {
        self.reported = position;
        Step {
            shard: self.shard,
            position,
            change,
        }
    }

    /// Refills the empty backlog, if anything comes before `until`.
    async fn fetch(&mut self, until: Instant) -> Result<()> {
        let Some(membership) = &self.membership else {
            let (membership, head, live_after) =
                attach(&self.hub, self.shard, &self.filter).await?;
            self.check_against(head)?;
            self.membership = Some(membership);
            self.live_after = live_after;
            self.expect_feed();
            return Ok(());
        };
        if self.fetched < self.live_after {
            return self.read_log().await;
        }
        // A wake-up is kept for the next wait, so none is lost between collecting and waiting.
        let _ = timeout_at(until, membership.woken()).await;
        let (mut inbox, feed) = membership.collect();
        if self.hub.can_fork && !membership.has_met() {
            return self.do_without(feed, until).await;
        }
        inbox.retain(|(position, _)| *position > self.fetched);
        let (Feed::Live(through) | Feed::Detached(through)) = feed;
        let newest = inbox.back().map(|(position, _)| *position);
        for position in newest.into_iter().chain(through) {
            if position > self.fetched {
                self.fetched = position;
            }
        }
        self.backlog = inbox;
        if let Feed::Detached(_) = feed {
            self.membership = None;
        }
        Ok(())
    }

    /// Goes on after dropping an inbox that may be another branch's.
    async fn do_without(&mut self, feed: Feed, until: Instant) -> Result<()> {
        match feed {
            Feed::Detached(_) => self.membership = None,
            Feed::Live(Some(through)) if through > self.fetched => self.live_after = through,
            // A feed that stays behind may be on a server that has lost this position.
            Feed::Live(_) if until <= Instant::now() => self.read_log().await?,
            Feed::Live(_) => {}
        }
        Ok(())
    }

    fn expect_feed(&self) {
        if let Some(membership) = self.membership.as_ref().filter(|_| self.hub.can_fork) {
            membership.expect(self.fetched);
        }
    }

    async fn read_log(&mut self) -> Result<()> {
        let page = self.hub.log.read(self.shard, self.fetched).await?;
        if page.end == self.fetched {
            if self.fetched.sequence() < self.live_after.sequence() {
                // A stale replica has answered. To join the feed now would skip what it lacks.
                self.membership = None;
                pause().await;
            }
            self.live_after = self.fetched;
        }
        self.fetched = page.end;
        self.expect_feed();
        let wanted = page.changes.into_iter();
        let wanted = wanted.filter(|(_, it)| self.filter.matches(&it.scope, &it.key, it.kind));
        let shared = wanted.map(|(position, change)| (position, Arc::new(change)));
        self.backlog.extend(shared);
        Ok(())
    }

    fn check_against(&self, head: Position) -> Result<()> {
        if self.fetched <= head {
            return Ok(());
        }
        Err(foreign_cursor())
    }
}

/// Joins the shard's feed. It gives the head, and the position after which the feed is complete.
async fn attach<L: Log>(
    hub: &Shared<L>,
    shard: usize,
    filter: &Arc<Filter>,
) -> Result<(Membership, Position, Position)> {
    let router = &hub.routers[shard];
    // Joining comes first, so that whatever follows the head is either routed to us or precedes
    // the tail's origin.
    let membership = router.join(filter.clone());
    let head = hub.log.head(shard).await?;
    let origin = hub.start_tail.map_or(head, |start| {
        let start = |id| start(hub.log.clone(), router.clone(), shard, head, id);
        membership.ensure_tail(head, start)
    });
    // A feed from a replica can be ahead of the head that its leader gives.
    let floors = [origin].into_iter().chain(membership.missed_through);
    let live_after = floors.fold(head, |most, it| if it > most { it } else { most });
    Ok((membership, head, live_after))
}
