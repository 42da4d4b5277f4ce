//! Reads the keys that a new watch covers, to learn which exist, and their deadlines.

use super::arrivals::short_hash;
use super::batches::{KEYS_PER_BATCH, with_newest};
use super::interests::Interest;
use super::log::EventLog;
use super::previous::Seen;
use super::stream_log::StreamLog;
use crate::jetstream::Delivery;
use crate::listing::READS_AT_ONCE;
use crate::names::{Address, Source};
use crate::streams::Part;
use crate::subject;
use crate::tears::Verdict;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use kv_core::{Error, Filter, Result, Scope, ScopeKind};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::{Notify, watch};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A survey is taken again once being out of date has cost as many lookups as it has keys.
const LEAST_MISSES: usize = 1024;

/// One watch's knowledge of one part.
#[derive(Default)]
pub(super) struct Survey {
    roll: watch::Sender<Option<Arc<Roll>>>,
    again: Notify,
}

/// The covered subjects that had any message, read after the stream had reached `sequence`.
pub(super) struct Roll {
    pub(super) sequence: u64,
    /// In order.
    hashes: Vec<u32>,
    /// Each one's last message, but only where the stream does not keep old ones.
    pub(super) last: Option<HashMap<String, Seen>>,
    misses: AtomicUsize,
}

impl Survey {
    pub(super) fn roll(&self) -> Option<Arc<Roll>> {
        self.roll.borrow().clone()
    }

    pub(super) async fn until_taken(&self) {
        let _ = self.roll.subscribe().wait_for(Option::is_some).await;
    }

    pub(super) fn take_again(&self) {
        self.again.notify_one();
    }

    /// Whether a message is known to be its subject's first.
    pub(super) fn shows_new(&self, log: &StreamLog, subject: &str, sequence: u64) -> bool {
        let Some(roll) = self.roll() else {
            return false;
        };
        let arrivals = log.arrivals.lock();
        if !arrivals.follows(roll.sequence) {
            if roll.misses.fetch_add(1, Relaxed) == roll.hashes.len().max(LEAST_MISSES) {
                self.take_again();
            }
            return false;
        }
        arrivals.is_first(subject, sequence, roll.sequence)
            && roll.hashes.binary_search(&short_hash(subject)).is_err()
    }
}

pub(super) async fn run(log: Arc<EventLog>, part: Part, interest: Arc<Interest>) {
    let survey = interest.survey(part);
    loop {
        // This survey serves whoever has asked for one so far.
        let _ = survey.again.notified().now_or_never();
        let taken = async {
            match log.of(part).await? {
                Some(log) => take(&log, &interest.filter, survey).await,
                None => Ok(()),
            }
        };
        match taken.await {
            Err(error) if error.is_transient() => tokio::time::sleep(RETRY_PAUSE).await,
            Err(error) => {
                tracing::debug!(target: "kv_nats", %error, "cannot read a watch's deadlines");
                survey.again.notified().await;
            }
            Ok(()) => survey.again.notified().await,
        }
    }
}

async fn take(log: &StreamLog, filter: &Filter, survey: &Survey) -> Result<()> {
    let (shard, is_deep) = (&log.shard, log.shard.facts().is_deep());
    let sequence = shard.refresh(shard.deadline()).await?.1.state.last_seq;
    let covers = |scope: &Scope, key: &str| {
        Part::of(scope.kind()) == log.part
            && filter.matches_key(key)
            && filter.scopes().contains(scope)
    };
    let (mut hashes, mut unread) = (Vec::new(), Vec::new());
    for pattern in patterns(filter, log.part) {
        if !pattern.ends_with('>') {
            unread.push(pattern);
            continue;
        }
        let names = shard.names(&pattern).await?;
        match names.source {
            // Elsewhere a key's last message can be removed before the feed gets there.
            Source::Feed(mut span) if is_deep => {
                while let Some(mut batch) = span.next().await? {
                    batch.retain(|it| Address::of(it.subject.clone(), covers).is_some());
                    hashes.extend(batch.iter().map(|it| short_hash(&it.subject)));
                    note_deadlines(log, batch).await?;
                }
            }
            _ => unread.extend((names.addresses(covers).await?.into_iter()).map(|it| it.subject)),
        }
    }
    hashes.extend(unread.iter().map(|it| short_hash(it)));
    hashes.sort_unstable();
    hashes.dedup();
    let publish = |hashes, last| {
        let roll = Roll {
            sequence,
            hashes,
            last,
            misses: AtomicUsize::new(0),
        };
        survey.roll.send_replace(Some(Arc::new(roll)));
    };
    if is_deep {
        publish(std::mem::take(&mut hashes), None);
    }

    let batches = stream::iter(unread).chunks(KEYS_PER_BATCH);
    let batches = batches.then(|batch| with_newest(shard, batch));
    let reads = batches.flat_map(stream::iter).boxed();
    let reads = reads.map(|(subject, newest)| async move {
        let last = match newest {
            Some(newest) => shard.see_through(Some(newest), shard.deadline()).await?,
            None => shard.last(&subject, shard.deadline()).await?,
        };
        Ok::<_, Error>((subject, last.as_ref().map(Seen::without_value)))
    });
    let (mut reads, mut seen) = (reads.buffer_unordered(READS_AT_ONCE / 4), HashMap::new());
    while let Some((subject, last)) = reads.try_next().await? {
        let Some(last) = last else { continue };
        (log.deadlines).note(&subject, last.sequence, last.state.deadline());
        if !is_deep {
            seen.insert(subject, last);
        }
    }
    if !is_deep {
        publish(hashes, Some(seen));
    }
    Ok(())
}

/// Takes messages in the stream's order, so that each key's last one counts, unless that is torn.
async fn note_deadlines(log: &StreamLog, messages: Vec<Delivery>) -> Result<()> {
    let shard = &log.shard;
    let judged = stream::iter(messages).map(|message| async move {
        let verdict = shard.verdict(&message.record, shard.deadline()).await?;
        Ok::<_, Error>((message, verdict))
    });
    let mut judged = judged.buffered(READS_AT_ONCE / 4).boxed();
    while let Some((message, verdict)) = judged.try_next().await? {
        if verdict == Verdict::Whole {
            let record = message.record;
            (log.deadlines).note(&message.subject, record.sequence, record.state.deadline());
        }
    }
    Ok(())
}

/// Subjects and subject filters that together cover at least the filter's keys in one part.
pub(super) fn patterns(filter: &Filter, part: Part) -> Vec<String> {
    let of_scope = |scope: &Scope| match filter.exact_key() {
        Some(key) => subject::of_key(scope, key),
        None => subject::prefix_filter(scope, filter.key_prefix()),
    };
    let (scopes, is_in_part) = (filter.scopes(), |kind| Part::of(kind) == part);
    let kinds = scopes.kinds().filter(|kind| is_in_part(*kind));
    let kinds = kinds.map(|kind| match kind {
        ScopeKind::Cluster => of_scope(&Scope::cluster()),
        kind => subject::kind_filter(kind),
    });
    let scopes = scopes.scopes().filter(|scope| is_in_part(scope.kind()));
    kinds.chain(scopes.map(of_scope)).collect()
}
