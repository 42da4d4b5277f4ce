//! Bounds the memory of watches that read the log by themselves, however many there are.
//!
//! They share one copy of each event, as the feed's watches do, and only a few pages are on their
//! way at once. A watch that has stalled holds nothing that another waits for.

use super::log::{Content, LogPage};
use super::{Log, Wanted};
use crate::backend::{Change, Position};
use crate::{Error, ErrorKind, Result};
use foldhash::HashMap;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

/// How many of a shard's pages may be on their way, and how many followers may each have their own.
pub(super) const PRIVATE_PAGES: usize = 16;
const LEAST_SWEEP: usize = 1024;

pub(super) struct Replays {
    /// By shard, so that one which is down holds up no other.
    turns: Vec<Arc<Semaphore>>,
    held: Mutex<Held>,
}

/// The events that some watch may still have, by shard and position.
#[derive(Default)]
struct Held {
    events: HashMap<(usize, Position), Weak<Change>>,
    sweep_at: usize,
}

impl Replays {
    pub(super) fn new(shards: usize) -> Arc<Self> {
        let turns = (0..shards).map(|_| Arc::new(Semaphore::new(PRIVATE_PAGES)));
        Arc::new(Self {
            turns: turns.collect(),
            held: Mutex::default(),
        })
    }

    /// A turn to read, if that takes no wait.
    pub(super) fn free_turn(&self, shard: usize) -> Option<OwnedSemaphorePermit> {
        self.turns[shard].clone().try_acquire_owned().ok()
    }

    /// Like [`LogPage::read`], in its turn, and with the events that other watches have already.
    pub(super) async fn read<L: Log>(
        self: Arc<Self>,
        log: Arc<L>,
        shard: usize,
        after: Position,
        wanted: Wanted,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Result<LogPage> {
        // In a task, or a watch that is no longer polled would keep its turn. The set ends it on drop.
        let mut task = JoinSet::new();
        task.spawn(async move {
            let _turn = match turn {
                None => self.turns[shard].clone().acquire_owned().await.ok(),
                taken => taken,
            };
            let mut page = LogPage::read(&*log, shard, after, &wanted).await?;
            self.held.lock().share(shard, &mut page);
            Ok(page)
        });
        let kind = match task.join_next().await {
            Some(Ok(page)) => return page,
            Some(Err(cause)) if cause.is_panic() => ErrorKind::Other,
            // Its runtime has shut down.
            _ => ErrorKind::Unavailable,
        };
        Err(Error::new(kind, "a read of the history was cut short"))
    }
}

impl Held {
    fn share(&mut self, shard: usize, page: &mut LogPage) {
        if self.events.len() >= self.sweep_at {
            self.events.retain(|_, event| event.strong_count() > 0);
            self.sweep_at = LEAST_SWEEP.max(2 * self.events.len());
            self.events.shrink_to(self.sweep_at);
        }
        for item in &mut page.items {
            if let Content::Event(change) = &mut item.content {
                let held = self.events.entry((shard, item.position)).or_default();
                // A log may know an event's old value at one read, and not at another.
                match held.upgrade().filter(|held| held == change) {
                    Some(same) => *change = same,
                    None => *held = Arc::downgrade(change),
                }
            }
        }
    }
}
