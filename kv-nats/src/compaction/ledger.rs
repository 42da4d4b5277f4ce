//! What all clients must agree on about compaction, kept in the stream itself.

use crate::jetstream::{Attempt, StreamState};
use crate::record::{Life, Met};
use crate::shard::Shard;
use crate::subject::LEDGER;
use kv_core::{Error, ErrorKind, HistoryLimits, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Less surplus than this is never worth a round.
pub(super) const LEAST_SURPLUS: u64 = 64;

/// It is stored as a delete marker with a body, so that stock clients do not list it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ledger {
    /// Every message after this is kept, with the one that it replaced. It only rises.
    pub(crate) horizon: u64,
    /// The last sequence when the horizon was placed. Checkpoints and their saves can keep more
    /// history than the bound, which is no surplus.
    pub(super) placed: u64,
    /// Where a round that ran out of time goes on.
    pub(super) resume: Option<u64>,
    /// The size that the last round left.
    pub(super) bytes: u64,
    /// When enough of the kept entries will be overdue to be worth a round, or their copies on disk.
    pub(super) due: Option<Timestamp>,
    /// The sequence by which the history will have let go of old values that hold many markers back.
    pub(super) due_sequence: Option<u64>,
    /// Until when others should leave the work to whoever wrote this.
    pub(super) busy_until: Option<Timestamp>,
    /// The last sequence when a round lacked a permission, if none has been done since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) denied_since: Option<u64>,
    #[serde(skip)]
    sequence: u64,
}

impl Ledger {
    pub(crate) async fn read(shard: &Shard, until: Instant) -> Attempt<Self> {
        let Some(record) = shard.last(LEDGER, until).await? else {
            return Ok(Self::default());
        };
        // Someone deleted it as if it were a key. Watches still notice the gaps below its horizon.
        let body: &[u8] = if record.value.is_empty() {
            b"{}"
        } else {
            &record.value
        };
        let sequence = record.sequence;
        let ledger = serde_json::from_slice::<Self>(body).ok();
        let ledger = ledger.filter(|it| it.horizon < sequence).ok_or_else(|| {
            let message =
                format!("the bucket's key {LEDGER} is damaged: delete it with a NATS client");
            Error::new(ErrorKind::Corrupt, message)
        })?;
        Ok(Self { sequence, ..ledger })
    }

    /// Stores this in place of what was read. It is false if someone else did so first.
    pub(super) async fn write(&mut self, shard: &Shard, until: Instant) -> Attempt<bool> {
        let body = serde_json::to_vec(self).unwrap_or_default().into();
        let swap = shard.swap(
            LEDGER,
            self.sequence,
            Met::Nothing,
            Life::Ended,
            &body,
            until,
        );
        let stored = swap.await?;
        self.sequence = stored.unwrap_or(self.sequence);
        Ok(stored.is_some())
    }

    /// Raises the horizon, whoever else writes the ledger meanwhile.
    pub(crate) async fn raise(shard: &Shard, horizon: u64) -> Attempt<()> {
        loop {
            let mut ledger = Self::read(shard, shard.deadline()).await?;
            ledger.horizon = ledger.horizon.max(horizon);
            if ledger.write(shard, shard.deadline()).await? {
                return Ok(());
            }
        }
    }

    /// How many sequences lie past the horizon.
    pub(super) fn history(&self, state: &StreamState) -> u64 {
        let start = self.horizon.max(state.first_seq.saturating_sub(1));
        state.last_seq.saturating_sub(start)
    }

    /// How many rounds' worth of surplus has gathered. A round reads all that is kept, so it waits
    /// for a surplus of that size, which makes its cost per write a constant.
    pub(super) fn backlog(&self, state: &StreamState, limits: HistoryLimits) -> u64 {
        let history = self.history(state);
        let kept = state.messages.saturating_sub(history);
        let step = limits.events().max(kept).max(LEAST_SURPLUS);
        let since_placed = state.last_seq.saturating_sub(self.placed);
        let by_count = history.saturating_sub(limits.events()).min(since_placed) / step;
        let size = limits.bytes().max(self.bytes).max(LEAST_SURPLUS * 256);
        let past_due = self
            .due_sequence
            .and_then(|due| state.last_seq.checked_sub(due));
        let by_markers = past_due.map_or(0, |past| 1 + past / limits.events().max(LEAST_SURPLUS));
        (by_count.max(by_markers)).max(state.bytes.saturating_sub(size) / size)
    }
}
