//! Reads, which are one `HMGET` unless they find an overdue entry to remove.

use crate::Durability;
use crate::attach::Purpose;
use crate::batcher::{Answers, Call, Lane};
use crate::format::{Record, STATE_FIELD, State, address};
use crate::net::{Effort, Replies, Request};
use crate::shard::Shard;
use crate::write;
use kv_core::backend::{Committed, Step, Transaction, uptime};
use kv_core::{Entry, Result, Revision, Scope, Timestamp};
use redis::Cmd;
use smallvec::SmallVec;
use std::sync::Arc;

pub(crate) async fn get(shard: &Arc<Shard>, scope: &Scope, key: &str) -> Result<Option<Entry>> {
    let job = Wish {
        addresses: SmallVec::from_buf([address(scope, key)]),
        checks_server: false,
    };
    let (now, mut stored) = shard.readers.submit(shard, job).await?;
    match stored.pop().flatten() {
        Some(entry) if is_overdue(&entry, now) => Ok(Box::pin(settle(shard, scope, key)).await),
        found => Ok(found),
    }
}

/// Carries out a transaction that only checks and reads.
pub(crate) async fn commit(
    shard: &Arc<Shard>,
    scope: &Scope,
    transaction: Transaction<'_>,
) -> Result<Committed> {
    let addresses = transaction.steps().iter();
    let job = Wish {
        addresses: addresses.map(|step| address(scope, &step.key)).collect(),
        checks_server: true,
    };
    let (now, mut stored) = shard.readers.submit(shard, job).await?;
    if stored.iter().flatten().any(|it| is_overdue(it, now))
        && let Ok(settled) = write::commit(shard, scope, &transaction).await
    {
        return Ok(settled);
    }
    for entry in &mut stored {
        entry.take_if(|it| is_overdue(it, now));
    }
    Ok(transaction.plan(&stored, now, || Revision::new(0))?.answer)
}

/// The time was read just before the entry, which may have been written in between.
fn is_overdue(entry: &Entry, now: Timestamp) -> bool {
    entry.is_expired_at(now.max(entry.written_at()))
}

/// Removes an entry that a read found overdue, so that it stays gone if the clock is set back, and
/// gives what the key holds now. Where that cannot be done, the clock alone decides.
pub(crate) async fn settle(shard: &Arc<Shard>, scope: &Scope, key: &str) -> Option<Entry> {
    let read = Transaction::from_iter([Step::read(key)]);
    let settled = write::commit(shard, scope, &read).await.ok()?;
    settled.reads().first()?.clone()
}

/// A shard as one `HMGET` saw it.
pub(crate) struct Snapshot {
    /// The server's time just before. An entry that was overdue by then is certainly absent, and
    /// any other was live at some moment of the call.
    pub(crate) now: Timestamp,
    /// `None` if the shard does not exist.
    pub(crate) state: Option<State>,
    records: Replies,
}

impl Snapshot {
    /// Reads the shard's state alone.
    pub(crate) async fn of(shard: &Shard, effort: Effort) -> Result<Self> {
        Self::fetch(shard, &[], effort).await
    }

    async fn fetch(shard: &Shard, calls: &[Call<Reader>], mut effort: Effort) -> Result<Self> {
        let bytes: usize = calls.iter().map(|call| Reader::bytes(&call.job)).sum();
        let mut command = Cmd::with_capacity(calls.len() + 3, bytes + 128);
        command.arg("HMGET").arg(shard.keys.data()).arg(STATE_FIELD);
        for address in calls.iter().flat_map(|call| &call.job.addresses) {
            command.arg(address.as_slice());
        }
        let checks_server = shard.settings.durability != Durability::None
            && calls.iter().any(|call| call.job.checks_server);
        let request = match checks_server {
            true => Request::identified(command),
            false => Request::timed(command),
        };
        let (asked, sent) = (shard.known(), uptime());
        let mut replies = shard.call(&request, None, &mut effort).await?;
        let is_new_server = checks_server && {
            let history = format!("master_replid:{}", asked.lineage.history);
            !replies.parse::<String>()?.contains(&history)
        };
        let (now, mut records) = (replies.time()?, replies.list()?);
        let was_there = asked.epoch.is_some();
        let state = (shard.review((asked, sent), (now, records.optional()?), effort)).await?;
        // A lock must hear of a wipe, and only the shard that takes the lost one's place tells.
        if is_new_server && state.is_some() || checks_server && was_there && state.is_none() {
            Box::pin(shard.attach(Purpose::Use, effort)).await?;
        }
        Ok(Self {
            now,
            state,
            records,
        })
    }

    /// The next so many entries, and a time by which to judge them.
    fn take(&mut self, count: usize) -> Result<Found> {
        // All are taken before one can fail, since the next call's come after them.
        let records: SmallVec<[_; 1]> = (0..count).map(|_| self.records.optional()).collect();
        let read = |record: Result<Option<_>>| record?.map(Record::take).transpose();
        let stored: SmallVec<_> = records.into_iter().map(read).collect::<Result<_>>()?;
        Ok((self.now, stored))
    }
}

/// Keys to read at one instant.
pub(crate) struct Wish {
    addresses: SmallVec<[Vec<u8>; 1]>,
    /// Whether the handle must know of any restart or failover by the time of the answer.
    checks_server: bool,
}

type Found = (Timestamp, SmallVec<[Option<Entry>; 1]>);

/// Sends a batch of reads as one `HMGET`.
#[derive(Default)]
pub(crate) struct Reader;

impl Lane for Reader {
    type Job = Wish;
    type Output = Found;

    fn keys(wish: &Wish) -> usize {
        wish.addresses.len()
    }

    fn bytes(wish: &Wish) -> usize {
        wish.addresses.iter().map(Vec::len).sum()
    }

    async fn run(
        &mut self,
        shard: &Arc<Shard>,
        calls: &[Call<Self>],
        effort: Effort,
    ) -> Result<Answers<Found>> {
        let mut snapshot = Snapshot::fetch(shard, calls, effort).await?;
        let answer = |call: &Call<Self>| Some(snapshot.take(Self::keys(&call.job)));
        Ok(calls.iter().map(answer).collect())
    }
}
