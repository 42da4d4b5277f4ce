//! What is left of format 1 in the stock bucket after a conversion.
//!
//! A program that knows only format 1 stops once it has seen the new label. If it was frozen or cut
//! off meanwhile, it can first get one more request through. So for a while its writes are taken
//! over, and each lock that is used gets a fence in the stock bucket, which it takes for a holder.

use super::inheritance::{Inheritance, Stage};
use super::{Occasion, foreign, relabel};
use crate::jetstream::{Attempt, unavailable};
use crate::label::FORMAT;
use crate::locks::is_lock;
use crate::record::{Life, Met, Record, State};
use crate::shard::Shard;
use crate::span::Span;
use crate::streams::{Own, Streams};
use crate::subject::{self, CONVERSION, SCOPED};
use bytes::Bytes;
use kv_core::{Error, Scope, ScopeKind};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::Instant;

/// How long after the conversion stragglers are looked out for.
const GRACE: Duration = Duration::from_secs(60 * 60);
/// Unless it is asked for, the originals stay this long, so that a straggler finds its own entries.
const ORIGINALS_STAY: Duration = Duration::from_secs(60);
const FENCE: &str = "moved to format 2: upgrade this program";

struct Leftovers<'a> {
    stock: &'a Shard,
    own: &'a Own,
    inheritance: &'a Inheritance,
}

/// Call it before a write to a scope. It costs nothing unless the key is a lock's, and the bucket
/// was converted lately.
pub(crate) async fn fence_lock(
    streams: &Streams,
    scope: &Scope,
    key: &str,
    until: Instant,
) -> Attempt<()> {
    let Some(left) = Leftovers::of(streams).filter(|_| is_lock(scope, key)) else {
        return Ok(());
    };
    let end = left.inheritance.sealed.saturating_add(GRACE);
    if left.own.shard.estimate(until).await? < end {
        Box::pin(left.cover(&subject::of_key(scope, key), Life::Forever, until)).await?;
    }
    Ok(())
}

/// Takes over late writes, and removes what is due. It is true while originals are left.
pub(crate) async fn tidy(streams: &Streams, occasion: Occasion) -> Attempt<bool> {
    let may_write = streams.cluster.settings.may_configure();
    let cluster = &streams.cluster;
    // An update replaces all of a stream's settings, so one that began earlier puts the label back.
    let is_set_back = cluster.facts().format.is_some_and(|it| it < FORMAT);
    if may_write && is_set_back && streams.own().is_some() {
        cluster.reconfigure(cluster.deadline(), relabel).await?;
    }
    if let Some(own) = streams.own().filter(|_| may_write) {
        foreign::restore_label(cluster, own).await?;
    }
    let Some(left) = Leftovers::of(streams).filter(|_| may_write) else {
        return Ok(false);
    };
    let own = &*left.own.shard;
    let Some(current) = Inheritance::read(own, own.deadline()).await? else {
        return Ok(true);
    };
    if current.stage == Stage::Nothing {
        left.inheritance.searched.store(u64::MAX, Relaxed);
        return Ok(false);
    }
    let (now, sealed) = (own.estimate(own.deadline()).await?, current.sealed);
    let has_stayed = occasion == Occasion::Asked || sealed.saturating_add(ORIGINALS_STAY) <= now;
    // Until the copy is on disk, a power cut could call for another.
    let due = match own.flushed_by(sealed) <= now {
        true if sealed.saturating_add(GRACE) <= now => Stage::Nothing,
        true if has_stayed => Stage::Fences,
        _ => Stage::Originals,
    };
    left.take_late_writes(due).await?;
    if current.stage < due {
        left.remove_originals(due).await?;
        current.advance(due, own).await?;
        return Ok(false);
    }
    Ok(current.stage == Stage::Originals)
}

fn is_lock_subject(subject: &str) -> bool {
    subject::address(subject).is_some_and(|(scope, key)| is_lock(&scope, &key))
}

/// Whether this is a fence, or the marker that ends a late write. Neither says what its key holds.
pub(super) fn is_cover(record: &Record) -> bool {
    record.value == FENCE
}

/// Whether a caller asked for this message. A stock client's delete, an expiry or a copy by
/// compaction concerns only the leftover.
fn is_write(record: &Record) -> bool {
    let met = record.stamp.map(|stamp| stamp.met);
    let is_delete = matches!(met, Some(Met::Live { .. }));
    !is_cover(record) && record.copy_of().is_none() && (record.state.has_value() || is_delete)
}

impl<'a> Leftovers<'a> {
    fn of(streams: &'a Streams) -> Option<Self> {
        let own = streams.own()?;
        let inheritance = own.inheritance.as_ref()?;
        let is_over =
            inheritance.stage == Stage::Nothing || inheritance.searched.load(Relaxed) == u64::MAX;
        (!is_over).then_some(Self {
            stock: &streams.cluster,
            own,
            inheritance,
        })
    }

    async fn take_late_writes(&self, due: Stage) -> Attempt<()> {
        let (stock, cut) = (self.stock, self.inheritance.cut);
        let is_last_time = due == Stage::Nothing;
        let searched = self.inheritance.searched.load(Relaxed);
        let after = if is_last_time { cut } else { cut.max(searched) };
        let last = stock.refresh(stock.deadline()).await?.1.state.last_seq;
        let span = Span::new(stock, after.saturating_add(1)..=last);
        let (mut span, mut subjects) = (span.under(SCOPED).with_values(), BTreeSet::new());
        while let Some(batch) = span.next().await? {
            for message in batch {
                let record = &message.record;
                match is_write(record) || (is_last_time && record.state.has_value()) {
                    true => subjects.insert(message.subject),
                    false => subjects.remove(&message.subject),
                };
            }
        }
        for subject in subjects {
            let life = match is_lock_subject(&subject) && !is_last_time {
                true => Life::Forever,
                false => Life::Ended,
            };
            self.cover(&subject, life, stock.deadline()).await?;
        }
        self.inheritance.searched.fetch_max(last, Relaxed);
        Ok(())
    }

    async fn remove_originals(&self, due: Stage) -> Attempt<()> {
        let stock = self.stock;
        if due < Stage::Nothing {
            let filter = subject::kind_filter(ScopeKind::Namespace);
            for lock in stock.names(&filter).await?.addresses(is_lock).await? {
                let until = stock.deadline();
                if self.own.shard.get(&lock.subject, until).await?.is_some() {
                    self.cover(&lock.subject, Life::Forever, until).await?;
                }
            }
        }
        // A stream's end is known by its last message, which must not be among those that go.
        let (empty, until) = (Bytes::new(), stock.deadline());
        let headers = || Life::Ended.headers();
        (stock.send(CONVERSION, Life::Ended, headers, &empty, until)).await?;
        let purge = (stock.stream).purge(Some(SCOPED), self.inheritance.cut + 1, until);
        match purge.await.map_err(Error::from) {
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(error) => tracing::warn!(target: "kv_nats", %error, "format 1's entries stay"),
            Ok(_) => {}
        }
        Ok(())
    }

    /// Ends a subject of the stock bucket with a fence or a marker, having taken over what it says.
    async fn cover(&self, subject: &str, life: Life, until: Instant) -> Attempt<()> {
        let fence = Bytes::from_static(FENCE.as_bytes());
        while Instant::now() < until {
            let last = self.stock.last(subject, until).await?;
            if let Some(last) = &last {
                if is_cover(last) && last.state.has_value() == (life != Life::Ended) {
                    return Ok(());
                } else if last.sequence > self.inheritance.cut
                    && is_write(last)
                    && !self.take_over(subject, last, until).await?
                {
                    continue;
                }
            }
            let after = last.map_or(0, |last| last.sequence);
            let swap = (self.stock).swap(subject, after, Met::Nothing, life, &fence, until);
            if swap.await?.is_some() {
                return Ok(());
            }
        }
        Err(unavailable("a program of an earlier release keeps writing this key").into())
    }

    /// Repeats a late write in the scopes' stream, unless a write there outranks it. It is false if
    /// that must be judged again.
    async fn take_over(&self, subject: &str, late: &Record, until: Instant) -> Attempt<bool> {
        let own = &*self.own.shard;
        let last = own.last(subject, until).await?;
        let met = own.judge(last.as_ref(), until).await?;
        let is_untouched = last.as_ref().is_none_or(|last| {
            let met = last.stamp.map(|stamp| stamp.met);
            let is_expiry = !last.state.has_value() && matches!(met, Some(Met::Overdue { .. }));
            is_expiry || last.origin().revision.get() < self.own.birth.first
        });
        let applies = match late.stamp.map(|stamp| stamp.met) {
            // A conditional write was decided on what the stock bucket held.
            Some(Met::Live { .. }) => is_untouched,
            Some(_) => !matches!(met, Met::Live { .. }),
            None => is_untouched || last.as_ref().is_some_and(|it| it.origin().time < late.time),
        };
        let life = match late.state {
            _ if !applies => return Ok(true),
            State::Value(deadline) => deadline.map_or(Life::Forever, Life::Until),
            State::Marker if met != Met::Nothing => Life::Ended,
            _ => return Ok(true),
        };
        let after = last.map_or(0, |last| last.sequence);
        let swap = own.swap(subject, after, met, life, &late.value, until);
        Ok(swap.await?.is_some())
    }
}
