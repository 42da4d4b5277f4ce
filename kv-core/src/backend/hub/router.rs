use crate::backend::{Change, Position};
use crate::{EventKind, Filter};
use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::sync::Notify;
use tokio::task::AbortHandle;

const INBOX_EVENTS: usize = 4096;
const INBOX_BYTES: usize = 4 << 20;

pub(super) type Inbox = VecDeque<(Position, Arc<Change>)>;
type MemberId = u64;

/// Copies one shard's new events to the watches that want them.
#[derive(Default)]
pub(super) struct Router {
    routes: Mutex<Routes>,
    memberships: AtomicUsize,
}

#[derive(Default)]
pub(super) struct Routes {
    members: HashMap<MemberId, Member>,
    /// By encoded scope, or by its first byte alone for a whole kind.
    audiences: HashMap<Box<[u8]>, HashSet<MemberId>>,
    last_id: u64,
    /// The newest event that was offered to the members.
    routed: Option<Position>,
    tail: Option<Tail>,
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
        for audience in audiences_of(&filter) {
            routes.audiences.entry(audience).or_default().insert(id);
        }
        let member = Member {
            filter,
            inbox: Inbox::new(),
            bytes: 0,
            feed: Feed::Live(None),
            wake: wake.clone(),
        };
        routes.members.insert(id, member);
        let router = self.clone();
        Membership { router, id, wake }
    }
}

fn audiences_of(filter: &Filter) -> impl Iterator<Item = Box<[u8]>> + '_ {
    let kinds = filter.scopes().kinds().map(|kind| Box::from([kind.tag()]));
    kinds.chain(filter.scopes().scopes().map(|scope| scope.encoded().into()))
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
        // The cluster scope is its whole kind, and must not be looked up twice.
        let whole_kind = scope.get(..1).filter(|tag| *tag != scope);
        let audiences = whole_kind.into_iter().chain([scope]);
        for id in audiences
            .filter_map(|name| self.audiences.get(name))
            .flatten()
        {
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

    pub(super) fn skip_to(&mut self, position: Position) {
        self.routed = Some(position);
    }

    pub(super) fn detach_all(&mut self) {
        let routed = self.routed.take();
        for member in self.members.values_mut() {
            member.detach(routed);
        }
    }

    /// Makes sure that a tail follows `head`'s epoch, and gives the position it started after.
    pub(super) fn ensure_tail(
        &mut self,
        head: Position,
        start: impl FnOnce(u64) -> AbortHandle,
    ) -> Position {
        match &self.tail {
            // A tail ends unannounced if the runtime that it was spawned on shuts down.
            Some(tail) if tail.origin.epoch() == head.epoch() && !tail.task.is_finished() => {
                return tail.origin;
            }
            Some(_) => self.stop_tail(),
            None => {}
        }
        self.last_id += 1;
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
}

impl Membership {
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
        let Some(member) = routes.members.remove(&self.id) else {
            return;
        };
        for name in audiences_of(&member.filter) {
            if let Some(audience) = routes.audiences.get_mut(&name) {
                audience.remove(&self.id);
                if audience.is_empty() {
                    routes.audiences.remove(&name);
                }
            }
        }
    }
}
