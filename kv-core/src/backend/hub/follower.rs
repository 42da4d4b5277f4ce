use super::inbox::{Inbox, Letter};
use super::log::{Content, Readers};
use super::router::Membership;
use super::{Log, Shared, Wanted};
use crate::backend::{Backoff, Position, foreign_cursor};
use crate::{Filter, Result};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use smallvec::SmallVec;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// A move of one shard's position: past the wanted events of one commit, or past none.
pub(super) enum Advance {
    Commit(SmallVec<[Letter; 1]>),
    Progress(Position),
}

/// One watch's reading of one shard.
pub(super) struct Follower<L> {
    hub: Arc<Shared<L>>,
    shard: usize,
    filter: Arc<Filter>,
    /// `None` while no feed is attached.
    membership: Option<Membership>,
    /// Every wanted event up to here has been reported, or is in the backlog.
    fetched: Position,
    /// The feed will not bring the events up to here, so the log must be read.
    read_through: Position,
    backlog: Inbox,
    reported: Position,
    /// Whether it started in the past, and has yet to say that it has reached the present.
    is_resuming: bool,
}

impl<L: Log> Follower<L> {
    pub(super) async fn start(
        hub: Arc<Shared<L>>,
        shard: usize,
        filter: Arc<Filter>,
        after: Option<Position>,
    ) -> Result<Self> {
        let (membership, head) = hub.attach(shard, &filter).await?;
        let start = after.unwrap_or(head);
        let mut follower = Self {
            hub,
            shard,
            filter,
            membership: None,
            fetched: start,
            read_through: head,
            backlog: Inbox::default(),
            reported: start,
            is_resuming: start != head,
        };
        follower.adopt(membership, head)?;
        // This only reports a bad cursor early, which is not worth a wait behind other watches.
        if start != head
            && let Some(turn) = follower.hub.replays.free_turn(shard)
        {
            match follower.read_log(Some(turn)).await {
                // The stream tries again.
                Err(error) if error.is_transient() => {}
                read => read?,
            }
        }
        Ok(follower)
    }

    pub(super) fn shard(&self) -> usize {
        self.shard
    }

    pub(super) fn reported(&self) -> Position {
        self.reported
    }

    pub(super) fn into_stream(self) -> BoxStream<'static, Result<(usize, Advance)>> {
        let advances = stream::try_unfold(Box::new(self), |mut follower| async move {
            Ok(Some(((follower.shard, follower.next().await?), follower)))
        });
        advances.boxed()
    }

    async fn next(&mut self) -> Result<Advance> {
        let (mut progress_due, mut backoff) = (None, None);
        loop {
            tokio::task::coop::consume_budget().await;
            if !self.backlog.is_empty() {
                return Ok(self.take_commit());
            }
            if self.is_resuming && self.fetched >= self.read_through {
                self.is_resuming = false;
                if let Some(progress) = self.take_progress() {
                    return Ok(progress);
                }
            }
            let due = *progress_due.get_or_insert_with(|| Instant::now() + PROGRESS_INTERVAL);
            match self.fetch(due).await {
                Err(error) if error.is_transient() => {
                    let shard = self.shard;
                    tracing::debug!(target: "kv_core", %error, shard, "a watch will try again");
                    let backoff = backoff.get_or_insert_with(Backoff::for_outage);
                    backoff.pause().await;
                }
                fetched => fetched.map(|()| backoff = None)?,
            }
            if self.backlog.is_empty() && due <= Instant::now() {
                if let Some(progress) = self.take_progress() {
                    return Ok(progress);
                }
                progress_due = None;
            }
        }
    }

    fn take_progress(&mut self) -> Option<Advance> {
        let before = std::mem::replace(&mut self.reported, self.fetched);
        (before != self.fetched).then_some(Advance::Progress(self.fetched))
    }

    fn take_commit(&mut self) -> Advance {
        let mut letters = SmallVec::new();
        while let Some(letter) = self.backlog.pop() {
            let ends_commit = letter.ends_commit;
            self.reported = letter.position;
            letters.push(letter);
            if ends_commit {
                break;
            }
        }
        Advance::Commit(letters)
    }

    /// Refills the empty backlog, if anything comes before `until`.
    async fn fetch(&mut self, until: Instant) -> Result<()> {
        let Some(membership) = &self.membership else {
            let (membership, head) = self.hub.attach(self.shard, &self.filter).await?;
            return self.adopt(membership, head);
        };
        if self.fetched < self.read_through {
            return self.read_log(None).await;
        }
        // A wake-up is kept for the next wait, so none is lost between collecting and waiting.
        let _ = timeout_at(until, membership.woken()).await;
        let Some(collected) = membership.collect() else {
            self.membership = None;
            return Ok(());
        };
        if collected.is_detached {
            self.membership = None;
        }
        let ahead = collected.through.filter(|through| *through > self.fetched);
        match (collected.inbox, ahead) {
            (Some(mut inbox), _) => {
                inbox.drop_through(self.fetched);
                self.backlog = inbox;
                self.fetched = ahead.unwrap_or(self.fetched);
            }
            (None, _) if collected.is_detached => {}
            (None, Some(through)) => self.read_through = through,
            // A feed that stays behind may be on a server that has lost this position.
            (None, None) if until <= Instant::now() => self.read_log(None).await?,
            (None, None) => {}
        }
        Ok(())
    }

    fn adopt(&mut self, membership: Membership, head: Position) -> Result<()> {
        if self.fetched.partial_cmp(&head).is_none_or(|it| it.is_gt()) {
            return Err(foreign_cursor());
        }
        self.membership = Some(membership);
        self.read_through = head;
        self.expect_feed();
        Ok(())
    }

    fn expect_feed(&mut self) {
        let ahead = (self.membership.as_ref()).and_then(|feed| feed.expect(self.fetched));
        if let Some(ahead) = ahead.filter(|ahead| *ahead > self.read_through) {
            self.read_through = ahead;
        }
    }

    async fn read_log(&mut self, turn: Option<OwnedSemaphorePermit>) -> Result<()> {
        let wanted = Wanted(Readers::Watch(self.filter.clone()));
        let page = self
            .hub
            .read(self.shard, self.fetched, wanted, turn)
            .await?;
        if page.is_empty() {
            // A server that is behind may have answered. The next try waits for the timer.
            self.read_through = self.fetched;
            return Ok(());
        }
        self.fetched = page.end();
        self.expect_feed();
        for item in page.items {
            if let Content::Event(change) = item.content
                && self.filter.matches(&change.scope, &change.key, change.kind)
            {
                self.backlog.push(item.position, change);
            }
            if item.ends_commit {
                self.backlog.close_commit();
            }
        }
        Ok(())
    }
}
