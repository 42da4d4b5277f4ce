use super::audiences::{Audiences, MemberId};
use super::trail::Trail;
use crate::backend::{Change, Position};
use crate::{EventKind, Filter};
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::sync::Notify;
use tokio::task::AbortHandle;

const INBOX_EVENTS: usize = 4096;
const INBOX_BYTES: usize = 4 << 20;

pub(super) type Inbox = VecDeque<(Position, Arc<Change>)>;

/// Copies one shard's new events to the watches that want them.
#[derive(Default)]
pub(super) struct Router {
    routes: Mutex<Routes>,
    memberships: AtomicUsize,
}

#[derive(Default)]
pub(super) struct Routes {
    members: HashMap<MemberId, Member>,
    audiences: Audiences,
    last_id: u64,
    /// The newest event that was offered to the members.
    routed: Option<Position>,
    tail: Option<Tail>,
    trail: Trail,
}

struct Tail {
    id: u64,
    origin: Position,
    task: AbortHandle,
}

struct Member {
    filter: Arc<Filter>,
    inbox: Inbox,
    bytes: usize,
    feed: Feed,
    /// Whether the feed, while live, went through the position that the watch expected.
    has_met: bool,
    wake: Arc<Notify>,
}

/// Each state holds the position up to which every wanted event has been put in the inbox.
#[derive(Clone, Copy)]
pub(super) enum Feed {
    Live(Option<Position>),
    /// Later events must be read from the log.
    Detached(Option<Position>),
}

impl Router {
    pub(super) fn lock(&self) -> MutexGuard<'_, Routes> {
        self.routes.lock()
    }

    /// The log's own lock orders this against a new member's first look at the log.
    #[inline]
    pub(super) fn has_members(&self) -> bool {
        self.memberships.load(Ordering::Relaxed) > 0
    }

    pub(super) fn join(self: &Arc<Self>, filter: Arc<Filter>) -> Membership {
        let wake = Arc::new(Notify::new());
        let mut routes = self.lock();
        self.memberships.fetch_add(1, Ordering::Relaxed);
        routes.last_id += 1;
        let id = routes.last_id;
        routes.audiences.add(id, &filter);
        let member = Member {
            filter,
            inbox: Inbox::new(),
            bytes: 0,
            feed: Feed::Live(None),
            has_met: false,
            wake: wake.clone(),
        };
        routes.members.insert(id, member);
        Membership {
            router: self.clone(),
            id,
            wake,
            missed_through: routes.routed,
        }
    }
}

impl Routes {
    pub(super) fn route(
        &mut self,
        position: Position,
        scope: &[u8],
        key: &str,
        kind: EventKind,
        change: impl FnOnce() -> Option<Change>,
    ) {
        let change = std::cell::LazyCell::new(|| change().map(Arc::new));
        for id in self.audiences.of(scope, key) {
            if let Some(member) = self.members.get_mut(id)
                && matches!(member.feed, Feed::Live(_))
                && member.filter.matches_kind(kind)
                && member.filter.matches_key(key)
            {
                match &*change {
                    Some(change) if member.has_room() => member.deliver(position, change),
                    _ => member.detach(self.routed),
                }
            }
        }
        self.routed = Some(position);
    }

    pub(super) fn extend_trail(&mut self, position: Position) {
        self.trail.pass(position, |id| {
            if let Some(member) = self.members.get_mut(&id) {
                member.meet();
            }
        });
    }

    pub(super) fn skip_to(&mut self, position: Position) {
        self.routed = Some(position);
    }

    pub(super) fn detach_watches_of(&mut self, scope: &[u8], key: &str) {
        for id in self.audiences.of(scope, key) {
            if let Some(member) = self.members.get_mut(id)
                && member.filter.matches_key(key)
            {
                member.detach(self.routed);
            }
        }
    }

    pub(super) fn detach_all(&mut self) {
        let routed = self.routed.take();
        for member in self.members.values_mut() {
            member.detach(routed);
        }
    }

    fn ensure_tail(&mut self, head: Position, start: impl FnOnce(u64) -> AbortHandle) -> Position {
        match &self.tail {
            // A tail ends unannounced if the runtime that it was spawned on shuts down.
            Some(tail) if tail.origin.epoch() == head.epoch() && !tail.task.is_finished() => {
                return tail.origin;
            }
            Some(_) => self.stop_tail(),
            None => {}
        }
        self.last_id += 1;
        self.trail = Trail::starting_at(head);
        self.tail = Some(Tail {
            id: self.last_id,
            origin: head,
            task: start(self.last_id),
        });
        head
    }

    pub(super) fn is_tail(&self, id: u64) -> bool {
        self.tail.as_ref().is_some_and(|tail| tail.id == id)
    }

    pub(super) fn stop_tail(&mut self) {
        if let Some(tail) = self.tail.take() {
            tail.task.abort();
            self.detach_all();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }
}

impl Member {
    fn has_room(&self) -> bool {
        self.inbox.len() < INBOX_EVENTS && self.bytes < INBOX_BYTES
    }

    fn meet(&mut self) {
        self.has_met |= matches!(self.feed, Feed::Live(_));
    }

    fn deliver(&mut self, position: Position, change: &Arc<Change>) {
        if self.inbox.is_empty() {
            self.wake.notify_one();
        }
        self.bytes += change.size();
        self.inbox.push_back((position, change.clone()));
    }

    fn detach(&mut self, routed: Option<Position>) {
        if let Feed::Live(_) = self.feed {
            self.feed = Feed::Detached(routed);
            self.wake.notify_one();
        }
    }
}

/// One watch's place in a router, given up on drop.
pub(super) struct Membership {
    router: Arc<Router>,
    id: MemberId,
    wake: Arc<Notify>,
    /// How far the feed had got before the watch joined it.
    pub(super) missed_through: Option<Position>,
}

impl Membership {
    /// Makes sure that a tail follows `head`'s epoch, and gives the position it started after.
    pub(super) fn ensure_tail(
        &self,
        head: Position,
        start: impl FnOnce(u64) -> AbortHandle,
    ) -> Position {
        let mut routes = self.router.lock();
        let origin = routes.ensure_tail(head, start);
        // A tail that has stopped since the join may have started after `origin`, and left a gap.
        if let Some(member) = routes.members.get_mut(&self.id)
            && let Feed::Detached(through) = &mut member.feed
        {
            *through = None;
            member.inbox.clear();
        }
        origin
    }

    /// Has the feed note whether it goes through `position`, or has just done so.
    pub(super) fn expect(&self, position: Position) {
        let routes = &mut *self.router.lock();
        if let Some(member) = routes.members.get_mut(&self.id) {
            member.has_met = false;
            if routes.trail.expect(self.id, position) {
                member.meet();
            }
        }
    }

    /// Whether the feed has gone through the position last [expected](Self::expect).
    pub(super) fn has_met(&self) -> bool {
        let routes = self.router.lock();
        routes.members.get(&self.id).is_some_and(|it| it.has_met)
    }

    /// Empties the inbox.
    pub(super) fn collect(&self) -> (Inbox, Feed) {
        let mut routes = self.router.lock();
        let routed = routes.routed;
        let tail_died = routes
            .tail
            .as_ref()
            .is_some_and(|tail| tail.task.is_finished());
        if tail_died {
            routes.stop_tail();
        }
        let Some(member) = routes.members.get_mut(&self.id) else {
            return (Inbox::new(), Feed::Detached(None));
        };
        member.bytes = 0;
        if let Feed::Live(through) = &mut member.feed {
            *through = routed;
        }
        (std::mem::take(&mut member.inbox), member.feed)
    }

    /// Waits until there may be something to collect.
    pub(super) async fn woken(&self) {
        self.wake.notified().await;
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut routes = self.router.lock();
        self.router.memberships.fetch_sub(1, Ordering::Relaxed);
        routes.trail.forget(self.id);
        if let Some(member) = routes.members.remove(&self.id) {
            routes.audiences.remove(self.id, &member.filter);
        }
    }
}
