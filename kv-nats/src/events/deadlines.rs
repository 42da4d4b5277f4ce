//! Expires watched keys on time. Every watching process tries, and the swap lets one succeed.

use super::stream_log::StreamLog;
use crate::subject;
use futures::{StreamExt, stream};
use kv_core::{Result, StoreId, Timestamp};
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
}

#[derive(Default)]
struct Index {
    by_subject: HashMap<Arc<str>, (u64, Timestamp)>,
    by_time: BTreeSet<(Timestamp, Arc<str>)>,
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
        if let Some((subject, (_, old))) = index.by_subject.remove_entry(subject) {
            index.by_time.remove(&(old, subject));
        }
        let Some(deadline) = deadline else { return };
        if index.by_time.first().is_none_or(|first| deadline < first.0) {
            self.sooner.notify_one();
        }
        let subject = Arc::<str>::from(subject);
        index.by_time.insert((deadline, subject.clone()));
        index.by_subject.insert(subject, (sequence, deadline));
    }

    fn first(&self) -> Option<Timestamp> {
        self.index.lock().by_time.first().map(|first| first.0)
    }

    /// The earliest of the entries that are due. Each stays until it is dealt with.
    fn due(&self, now: Timestamp, most: usize) -> Vec<(Arc<str>, u64)> {
        let index = self.index.lock();
        let due = index.by_time.iter().take_while(|it| it.0 <= now);
        let due = due.filter_map(|it| Some((it.1.clone(), index.by_subject.get(&it.1)?.0)));
        due.take(most).collect()
    }

    fn is_pending(&self, subject: &str, sequence: u64) -> bool {
        let index = self.index.lock();
        (index.by_subject.get(subject)).is_some_and(|known| known.0 == sequence)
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
            by_time.retain(|(_, subject)| by_subject.contains_key(subject));
            *weed_at = by_subject.len() * 2 + 1024;
        }
    }
}

pub(super) async fn sweep(log: Arc<StreamLog>) {
    loop {
        log.tidy();
        log.deadlines.weed(&log);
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
    let (at_once, began) = (shard.pace.begin_pass(due.len(), most), Instant::now());
    fastrand::Rng::with_seed(StoreId::random().get()).shuffle(&mut due);
    let reads = stream::iter(due).map(|(subject, sequence)| async move {
        if !deadlines.is_pending(&subject, sequence) {
            return Ok(());
        }
        // Reading an overdue entry is what expires it.
        match shard
            .get(&subject, shard.deadline())
            .await
            .map_err(kv_core::Error::from)
        {
            Err(error) if error.is_transient() => return Err(error),
            Ok(Some(live)) => {
                deadlines.note(&subject, sequence, None);
                // A copy's revision is older than its message.
                let sequence = sequence.max(live.revision().get());
                deadlines.note(&subject, sequence, live.expires_at());
            }
            Ok(None) | Err(_) => deadlines.note(&subject, sequence, None),
        }
        Ok(())
    });
    let outcomes: Vec<_> = reads.buffer_unordered(at_once).collect().await;
    shard.pace.end_pass(began.elapsed());
    outcomes.into_iter().collect::<Result<()>>()?;
    Ok(first.saturating_duration_since(now))
}
