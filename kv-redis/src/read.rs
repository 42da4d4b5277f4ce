//! Reads, which need no script.

use crate::batcher::{Answers, Batcher, Call, Lane};
use crate::format::{Record, STATE_FIELD, State};
use crate::net::{Effort, Replies, Request};
use crate::shard::Shard;
use kv_core::{Entry, Result, Timestamp};
use redis::Cmd;
use std::sync::Arc;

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
        let bytes: usize = calls.iter().map(|call| call.job.len()).sum();
        let mut command = Cmd::with_capacity(calls.len() + 3, bytes + 128);
        command.arg("HMGET").arg(shard.keys.data()).arg(STATE_FIELD);
        for call in calls {
            command.arg(call.job.as_slice());
        }
        let request = Request::timed(command);
        let mut replies = shard.link.call(&request, None, &mut effort).await?;
        let (now, mut records) = (replies.time()?, replies.list()?);
        Ok(Self {
            now,
            state: shard.state(records.optional()?)?,
            records,
        })
    }

    fn next_entry(&mut self) -> Result<Option<Entry>> {
        let entry = self.records.optional()?.map(Record::take).transpose()?;
        Ok(entry.filter(|entry| !entry.is_expired_at(self.now.max(entry.written_at()))))
    }
}

/// Sends a batch of gets as one `HMGET`.
#[derive(Default)]
pub(crate) struct Reader;

impl Lane for Reader {
    /// The address.
    type Job = Vec<u8>;
    type Output = Option<Entry>;

    fn batcher(shard: &Shard) -> &Batcher<Self> {
        &shard.readers
    }

    fn bytes(address: &Vec<u8>) -> usize {
        address.len()
    }

    async fn run(
        &mut self,
        shard: &Arc<Shard>,
        calls: &[Call<Self>],
        effort: Effort,
    ) -> Result<Answers<Option<Entry>>> {
        let mut snapshot = Snapshot::fetch(shard, calls, effort).await?;
        let is_new = |state: State| state.head.epoch() != shard.epoch();
        if snapshot.state.is_some_and(is_new) {
            Box::pin(shard.attach(effort)).await?;
        }
        Ok(calls.iter().map(|_| Some(snapshot.next_entry())).collect())
    }
}
