use super::audiences::{Audiences, MemberId};
use super::inbox::Inbox;
use super::log::{Content, LogPage};
use super::trail::{Mark, Stride, Trail};
use crate::backend::{Change, Position};
use crate::{Filter, Scope};
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::sync::Notify;
use tokio::task::AbortHandle;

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
    /// The members that wait for the feed to come to their position.
    awaited: HashMap<MemberId, Position>,
    last_id: u64,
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
    /// The inbox has every wanted event since the feed was here, until the member is detached.
    since: Mark,
    /// Whether the feed has since stood at the watch's own position. This is the one check that an
    /// inbox continues what the watch has: it leaves no gap, and is from the same branch.
    has_met: bool,
    /// Set once the inbox takes no more, to where the feed then stood.
    detached_at: Option<Option<Position>>,
    wake: Arc<Notify>,
}

/// What the feed has for a watch.
pub(super) struct Collected {
    /// The wanted events up to `through`, if they continue what the watch has.
    pub(super) inbox: Option<Inbox>,
    pub(super) through: Option<Position>,
    pub(super) is_detached: bool,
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
            inbox: Inbox::default(),
            since: routes.trail.mark(),
            has_met: false,
            detached_at: None,
            wake: wake.clone(),
        };
        routes.members.insert(id, member);
        let router = self.clone();
        Membership { router, id, wake }
    }
}

impl Routes {
    /// Hands out a page of whole commits.
    pub(super) fn route(&mut self, page: LogPage) {
        if self.trail.end() != Some(page.after) {
            self.break_off(|member| member.has_met);
            self.stride(Stride::to(page.after));
        }
        let mut served = Vec::new();
        for commit in page.items.split_inclusive(|item| item.ends_commit) {
            let start = self.trail.end();
            // Detaching comes first, so that no inbox is left with a part of the commit.
            for item in commit {
                if let Content::PassedOver(scope, key) = &item.content {
                    self.detach_watches_of(scope, key);
                }
            }
            for item in commit {
                if let Content::Event(change) = &item.content {
                    self.deliver(item.position, change, &mut served);
                }
            }
            for id in served.drain(..) {
                if let Some(member) = self.members.get_mut(&id) {
                    member.inbox.close_commit();
                }
            }
            if let Some(last) = commit.last() {
                let is_stretch = commit.len() == 1 && matches!(last.content, Content::NoEvents);
                let (over, end) = (start.filter(|_| is_stretch), last.position);
                self.stride(Stride { over, end });
            }
        }
    }

    fn deliver(&mut self, position: Position, change: &Arc<Change>, served: &mut Vec<MemberId>) {
        for id in self.audiences.of(change.scope.encoded(), &change.key) {
            let Some(member) = self.members.get_mut(id).filter(|member| {
                member.detached_at.is_none()
                    && member.filter.matches_kind(change.kind)
                    && member.filter.matches_key(&change.key)
            }) else {
                continue;
            };
            if !member.inbox.is_inside_commit() {
                if member.inbox.is_full() {
                    member.detach(self.trail.end());
                    continue;
                }
                if member.inbox.is_empty() {
                    member.wake.notify_one();
                }
                served.push(*id);
            }
            member.inbox.push(position, change.clone());
        }
    }

    fn stride(&mut self, stride: Stride) {
        self.trail.push(stride);
        if self.awaited.is_empty() {
            return;
        }
        self.awaited.retain(|id, awaited| {
            if let Some(member) = self.members.get_mut(id) {
                member.has_met = stride.touches(*awaited) && member.detached_at.is_none();
            }
            *awaited > stride.end
        });
    }

    fn detach_watches_of(&mut self, scope: &Scope, key: &str) {
        for id in self.audiences.of(scope.encoded(), key) {
            if let Some(member) = self.members.get_mut(id)
                && member.filter.matches_key(key)
            {
                member.detach(self.trail.end());
            }
        }
    }

    /// Ends the trail, since what comes next does not follow it.
    fn break_off(&mut self, is_affected: impl Fn(&Member) -> bool) {
        for member in self.members.values_mut() {
            if is_affected(member) || !member.inbox.is_empty() {
                member.detach(self.trail.end());
            }
        }
        self.trail.clear();
    }

    pub(super) fn is_watched(&self, scope: &Scope, key: &str) -> bool {
        let audience = self.audiences.of(scope.encoded(), key);
        let mut members = audience.filter_map(|id| self.members.get(id));
        members.any(|member| member.filter.matches_key(key))
    }

    /// Makes sure that a tail follows `head`'s epoch.
    pub(super) fn ensure_tail(&mut self, head: Position, start: impl FnOnce(u64) -> AbortHandle) {
        match &self.tail {
            // A tail ends unannounced if the runtime that it was spawned on shuts down.
            Some(tail) if tail.origin.epoch() == head.epoch() && !tail.task.is_finished() => return,
            Some(_) => self.stop_tail(),
            None => {}
        }
        self.last_id += 1;
        self.route(LogPage::new(head));
        self.tail = Some(Tail {
            id: self.last_id,
            origin: head,
            task: start(self.last_id),
        });
    }

    pub(super) fn is_tail(&self, id: u64) -> bool {
        self.tail.as_ref().is_some_and(|tail| tail.id == id)
    }

    pub(super) fn stop_tail(&mut self) {
        if let Some(tail) = self.tail.take() {
            tail.task.abort();
            self.break_off(|_| true);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }
}

impl Member {
    fn detach(&mut self, at: Option<Position>) {
        if self.detached_at.is_none() {
            self.detached_at = Some(at);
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
    /// Says where the watch has got to by itself. If the feed is past that and has not met it, it
    /// gives the feed's position, up to which the watch must read on.
    pub(super) fn expect(&self, position: Position) -> Option<Position> {
        let routes = &mut *self.router.lock();
        let member = routes.members.get_mut(&self.id)?;
        member.has_met =
            member.detached_at.is_none() && routes.trail.has_touched(position, member.since);
        if member.has_met {
            routes.awaited.remove(&self.id);
            return None;
        }
        routes.awaited.insert(self.id, position);
        routes.trail.end().filter(|end| *end > position)
    }

    /// Empties the inbox.
    pub(super) fn collect(&self) -> Option<Collected> {
        let routes = &mut *self.router.lock();
        if (routes.tail.as_ref()).is_some_and(|tail| tail.task.is_finished()) {
            routes.stop_tail();
        }
        let member = routes.members.get_mut(&self.id)?;
        member.since = routes.trail.mark();
        Some(Collected {
            inbox: Some(std::mem::take(&mut member.inbox)).filter(|_| member.has_met),
            through: member.detached_at.unwrap_or(routes.trail.end()),
            is_detached: member.detached_at.is_some(),
        })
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
        routes.awaited.remove(&self.id);
        if let Some(member) = routes.members.remove(&self.id) {
            routes.audiences.remove(self.id, &member.filter);
        }
    }
}
