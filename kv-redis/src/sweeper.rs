//! Removes overdue entries when no write comes to do it.
//!
//! A handle hears of deadlines from the replies to its writes and from the events that it watches,
//! and sleeps until the earliest. Any number of handles may sweep: the script gives one event.

use crate::shard::Shard;
use crate::write::sweep;
use kv_core::Timestamp;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

/// Without a watch nobody is waiting for the event, so deadlines are left to gather.
const UNWATCHED_DELAY: Duration = Duration::from_secs(1);
/// How long after the last sign of a watch the shard counts as watched.
const WATCHED_FOR: Duration = Duration::from_secs(10);
/// The rest after a sweep that left nothing due.
const SHORTEST_REST: Duration = Duration::from_millis(10);
/// The server's clock may be set, or drift from ours.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// One handle's plans for sweeping one shard.
pub(crate) struct Sweeper {
    schedule: Mutex<Schedule>,
    changed: Arc<Notify>,
}

struct Schedule {
    /// A reading of the server's clock, and when it arrived.
    clock: (Timestamp, Instant),
    due: Option<Timestamp>,
    watched_until: Instant,
    /// At most one task, which is aborted on drop.
    task: JoinSet<()>,
}

impl Default for Sweeper {
    fn default() -> Self {
        let schedule = Schedule {
            clock: (Timestamp::from_micros(0), Instant::now()),
            due: None,
            watched_until: Instant::now(),
            task: JoinSet::new(),
        };
        Self {
            schedule: Mutex::new(schedule),
            changed: Arc::default(),
        }
    }
}

impl Schedule {
    fn server_time(&self) -> Timestamp {
        self.clock.0.saturating_add(self.clock.1.elapsed())
    }

    /// How long until the next sweep, if one is needed.
    fn wait(&self) -> Option<Duration> {
        let watched = Instant::now() < self.watched_until;
        let delay = UNWATCHED_DELAY * u32::from(!watched);
        let start = self.due?.saturating_add(delay);
        Some(start.saturating_duration_since(self.server_time()))
    }
}

impl Sweeper {
    pub(crate) fn set_clock(&self, now: Timestamp) {
        self.schedule.lock().clock = (now, Instant::now());
    }

    /// The server's time, reckoned from its last reply without our own wall clock.
    pub(crate) fn server_time(&self) -> Timestamp {
        self.schedule.lock().server_time()
    }

    /// Notes that a watch is waiting for `Expired` events.
    pub(crate) fn watched(&self) {
        let (now, mut schedule) = (Instant::now(), self.schedule.lock());
        if std::mem::replace(&mut schedule.watched_until, now + WATCHED_FOR) <= now {
            self.changed.notify_one();
        }
    }
}

/// Takes the time and the next deadline from a reply.
pub(crate) fn note(shard: &Arc<Shard>, now: Timestamp, due: Option<Timestamp>) {
    shard.sweeper.set_clock(now);
    expect(shard, due);
}

/// Plans a sweep for a deadline, unless an earlier one is planned.
pub(crate) fn expect(shard: &Arc<Shard>, deadline: Option<Timestamp>) {
    let Some(deadline) = deadline else { return };
    let Sweeper { schedule, changed } = &shard.sweeper;
    let mut schedule = schedule.lock();
    if schedule.due.is_none_or(|due| deadline < due) {
        schedule.due = Some(deadline);
        changed.notify_one();
    }
    // The task ends only with the runtime that it was spawned on.
    schedule.task.try_join_next();
    if schedule.task.is_empty() {
        let task = keep_sweeping(Arc::downgrade(shard), changed.clone());
        schedule.task.spawn(task);
    }
}

async fn keep_sweeping(shard: Weak<Shard>, changed: Arc<Notify>) {
    while let Some(wait) = shard.upgrade().map(|it| it.sweeper.schedule.lock().wait()) {
        let Some(wait) = wait else {
            changed.notified().await;
            continue;
        };
        let woken = timeout(wait.min(LONGEST_SLEEP), changed.notified());
        if !wait.is_zero() && woken.await.is_ok() {
            continue;
        }
        let Some(shard) = shard.upgrade() else { return };
        let due = shard.sweeper.schedule.lock().due.take();
        let rest = match sweep(&shard).await {
            Ok(swept) if swept.more => continue,
            Ok(_) => SHORTEST_REST,
            Err(_) if shard.settings.check_sound().is_err() => return,
            Err(error) => {
                tracing::debug!(%error, "cannot remove overdue entries");
                expect(&shard, due);
                UNWATCHED_DELAY / if error.is_transient() { 10 } else { 1 }
            }
        };
        drop(shard);
        sleep(rest).await;
    }
}
