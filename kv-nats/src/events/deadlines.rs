//! Expires watched keys on time. Every watching process tries, and the swap lets one succeed.

use super::batches::with_newest;
use super::expired::Expired;
use super::stream_log::StreamLog;
use crate::jetstream::Attempt;
use crate::link::Generation;
use crate::record::{Life, Met, Record};
use crate::subject;
use bytes::Bytes;
use futures::{StreamExt, stream};
use kv_core::{Entry, Result, StoreId, Timestamp};
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

/// Timers are set afresh this often, since they only estimate the server's clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A pass is shorter than the most if the history is.
const LEAST_PER_PASS: u64 = 32;
const MOST_PER_PASS: u64 = 1024;

#[derive(Default)]
pub(super) struct Deadlines {
    index: Mutex<Index>,
    sooner: Notify,
    pub(super) expired: Mutex<Expired>,
}

/// A key whose message at `sequence` has a deadline.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    deadline: Timestamp,
    sequence: u64,
    subject: Arc<str>,
}

impl AsRef<str> for Due {
    fn as_ref(&self) -> &str {
        &self.subject
    }
}

#[derive(Default)]
struct Index {
    by_subject: HashMap<Arc<str>, (u64, Timestamp)>,
    /// Equal deadlines are in the stream's order, so that the server reads one block at a time.
    by_time: BTreeSet<Due>,
    /// Past this size, the keys of ended watches are weeded out.
    weed_at: usize,
}

impl Deadlines {
    /// Notes a subject's message, unless a later one is known. A stale deadline only costs a read.
    pub(super) fn note(&self, subject: &str, sequence: u64, deadline: Option<Timestamp>) {
        let mut index = self.index.lock();
        if index
            .by_subject
            .get(subject)
            .is_some_and(|known| known.0 > sequence)
        {
            return;
        }
        if let Some((subject, (sequence, deadline))) = index.by_subject.remove_entry(subject) {
            index.by_time.remove(&Due {
                deadline,
                sequence,
                subject,
            });
        }
        let Some(deadline) = deadline else { return };
        if (index.by_time.first()).is_none_or(|first| deadline < first.deadline) {
            self.sooner.notify_one();
        }
        let subject = Arc::<str>::from(subject);
        (index.by_subject).insert(subject.clone(), (sequence, deadline));
        index.by_time.insert(Due {
            deadline,
            sequence,
            subject,
        });
    }

    fn first(&self) -> Option<Timestamp> {
        self.index.lock().by_time.first().map(|it| it.deadline)
    }

    /// The earliest of the entries that are due. Each stays until it is dealt with.
    fn due(&self, now: Timestamp, most: usize) -> Vec<Due> {
        let index = self.index.lock();
        let due = index.by_time.iter().take_while(|it| it.deadline <= now);
        due.take(most).cloned().collect()
    }

    fn is_pending(&self, due: &Due) -> bool {
        let index = self.index.lock();
        (index.by_subject.get(&due.subject)).is_some_and(|known| known.0 == due.sequence)
    }

    fn weed(&self, log: &StreamLog) {
        let mut index = self.index.lock();
        if log.interests.is_empty() {
            *index = Index::default();
        } else if index.by_subject.len() > index.weed_at {
            let Index {
                by_subject,
                by_time,
                weed_at,
            } = &mut *index;
            by_subject.retain(|subject, _| {
                subject::address(subject).is_some_and(|it| log.interests.cover(&it.0, &it.1))
            });
            by_time.retain(|due| by_subject.contains_key(&due.subject));
            *weed_at = by_subject.len() * 2 + 1024;
        }
    }
}

pub(super) async fn sweep(log: Arc<StreamLog>) {
    loop {
        log.tidy();
        log.deadlines.weed(&log);
        log.deadlines.expired.lock().tidy();
        match expire_due(&log).await {
            Ok(idle) => {
                drop(timeout(idle.min(LONGEST_SLEEP), log.deadlines.sooner.notified()).await)
            }
            Err(error) => {
                tracing::debug!(target: "kv_nats", %error, "cannot expire watched keys");
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

/// Gives the time until more is due.
async fn expire_due(log: &StreamLog) -> Result<Duration> {
    let (shard, deadlines) = (&log.shard, &log.deadlines);
    let most = shard.expiry_lead().clamp(LEAST_PER_PASS, MOST_PER_PASS) as usize;
    let Some(first) = deadlines.first().filter(|_| !shard.settings.read_only) else {
        shard.pace.begin_pass(0, most);
        return Ok(LONGEST_SLEEP);
    };
    shard.let_watches_catch_up().await;
    let now = shard.estimate(shard.deadline()).await?;
    // Each process takes a part at a time, in an order of its own, and skips what the log says
    // that another has done.
    let mut due = deadlines.due(now, most);
    let (stride, began) = (shard.pace.begin_pass(due.len(), most), Instant::now());
    fastrand::Rng::with_seed(StoreId::random().get()).shuffle(&mut due);
    let generation = shard.generation();
    let batches = stream::iter(due).chunks(stride.batch).then(|mut batch| {
        batch.retain(|due| deadlines.is_pending(due));
        with_newest(shard, batch)
    });
    let keys = batches.flat_map(stream::iter).boxed();
    let expiries = keys.map(|(due, newest)| expire(log, due, newest, generation));
    let outcomes: Vec<_> = expiries.buffer_unordered(stride.at_once).collect().await;
    shard.pace.end_pass(began.elapsed());
    outcomes.into_iter().collect::<Result<()>>()?;
    Ok(first.saturating_duration_since(now))
}

async fn expire(
    log: &StreamLog,
    due: Due,
    newest: Option<Record>,
    generation: Generation,
) -> Result<()> {
    let (deadlines, subject, sequence) = (&log.deadlines, &due.subject, due.sequence);
    if !deadlines.is_pending(&due) {
        return Ok(());
    }
    match settle(log, &due, newest, generation).await {
        Err(fault) if fault.is_transient() => return Err(fault.into()),
        Ok(Some(live)) => {
            deadlines.note(subject, sequence, None);
            // A copy's revision is older than its message.
            let sequence = sequence.max(live.revision().get());
            deadlines.note(subject, sequence, live.expires_at());
        }
        Ok(None) | Err(_) => deadlines.note(subject, sequence, None),
    }
    Ok(())
}

/// Expires the key, or gives its live entry. It goes by what is read, and not by the index: after
/// lost writes, a sequence can name another value.
async fn settle(
    log: &StreamLog,
    due: &Due,
    newest: Option<Record>,
    generation: Generation,
) -> Attempt<Option<Entry>> {
    let (shard, subject, until) = (&log.shard, &due.subject, log.shard.deadline());
    let last = match newest {
        Some(newest) => shard.see_through(Some(newest), until).await?,
        None => shard.current(subject, until).await?,
    };
    // The marker can reach a reader before its acknowledgement gets here.
    if let Some(last) = &last {
        (log.deadlines.expired.lock()).keep(generation, subject, last);
    }
    let live = shard.settle(subject, last, until).await?;
    // The server's own removal leaves nothing, so the marker follows no message.
    if live.is_none() && shard.facts().max_age().is_some() && log.deadlines.is_pending(due) {
        let (sequence, deadline, empty) = (due.sequence, due.deadline, Bytes::new());
        let met = Met::Overdue { sequence, deadline };
        if shard.current(subject, until).await?.is_none() {
            (shard.swap(subject, 0, met, Life::Ended, &empty, until)).await?;
        }
    }
    Ok(live)
}
