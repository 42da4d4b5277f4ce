//! The seal on a finished copy, and how the stock bucket's sequences map onto the copy's.

use crate::jetstream::{Attempt, Lookup};
use crate::label::Birth;
use crate::record::{Life, Met, Record};
use crate::shard::Shard;
use crate::subject::CONVERSION;
use bytes::Bytes;
use kv_core::{Error, ErrorKind, Timestamp};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use tokio::time::Instant;

/// What the scopes' stream took over from format 1.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Inheritance {
    /// The stock bucket's last sequence that was copied.
    pub(super) cut: u64,
    /// The copy has every event that follows this sequence of the stock bucket.
    pub(crate) whole_after: u64,
    /// The copy's last sequence.
    end: u64,
    pub(super) sealed: Timestamp,
    pub(super) stage: Stage,
    #[serde(skip)]
    sequence: u64,
    /// How far this handle has searched the stock bucket for late writes.
    #[serde(skip)]
    pub(super) searched: AtomicU64,
}

/// How much of format 1 is left in the stock bucket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stage {
    Originals,
    Fences,
    Nothing,
}

impl Inheritance {
    pub(super) fn new(cut: u64, whole_after: u64, end: u64, sealed: Timestamp) -> Self {
        Self {
            cut,
            whole_after,
            end,
            sealed,
            stage: Stage::Originals,
            sequence: 0,
            searched: AtomicU64::new(0),
        }
    }

    pub(crate) async fn read(own: &Shard, until: Instant) -> Attempt<Option<Self>> {
        let Some(record) = own.last(CONVERSION, until).await? else {
            return Ok(None);
        };
        let sequence = record.sequence;
        let read = serde_json::from_slice::<Self>(&record.value).ok();
        let read = read.filter(|it| it.end < sequence && it.cut < it.end);
        let read = read.ok_or_else(|| {
            let message = format!("the message {sequence} of {} is damaged", own.stream.name);
            Error::new(ErrorKind::Corrupt, message)
        })?;
        Ok(Some(Self { sequence, ..read }))
    }

    pub(super) fn to_bytes(&self) -> Bytes {
        serde_json::to_vec(self).unwrap_or_default().into()
    }

    /// Records the next stage, unless another handle just has.
    pub(super) async fn advance(mut self, stage: Stage, own: &Shard) -> Attempt<()> {
        self.stage = stage;
        let (body, until) = (self.to_bytes(), own.deadline());
        let (met, life) = (Met::Nothing, Life::Forever);
        let swap = own.swap(CONVERSION, self.sequence, met, life, &body, until);
        swap.await.map(drop)
    }

    /// Whether a power cut has taken the seal.
    pub(crate) fn was_lost(&self, own: &Shard) -> bool {
        own.newest() <= self.end
    }

    /// The last message left of those that were copied from `source` or before.
    pub(crate) async fn last_from(
        &self,
        own: &Shard,
        birth: Birth,
        source: u64,
    ) -> Attempt<Option<Record>> {
        let (mut low, mut high, mut best) = (birth.first, self.end + 1, None);
        while low < high {
            let middle = low.midpoint(high);
            match own.read(Lookup::From(">", middle), own.deadline()).await? {
                Some(found) if found.moved.is_some_and(|it| it.source <= source) => {
                    low = found.sequence + 1;
                    best = Some(found);
                }
                _ => high = middle,
            }
        }
        Ok(best)
    }

    /// If a gap in the stock bucket held nothing but originals, gives the sequence of the last
    /// one's copy. Pass that as the `hint` for the next gap.
    pub(crate) async fn explains(
        &self,
        own: &Shard,
        birth: Birth,
        gap: Range<u64>,
        hint: Option<u64>,
    ) -> Attempt<Option<u64>> {
        if gap.start <= self.whole_after || gap.end > self.cut + 1 {
            return Ok(None);
        }
        // Copies follow each other without a gap, and their sources rise.
        let last_after = async |before: u64| {
            let last = before + (gap.end - gap.start);
            let copy = own.read(Lookup::At(last), own.deadline()).await?;
            let source = copy.and_then(|it| it.moved).map(|it| it.source);
            Attempt::Ok((source == Some(gap.end - 1)).then_some(last))
        };
        if let Some(hint) = hint
            && let Some(last) = last_after(hint).await?
        {
            return Ok(Some(last));
        }
        let before = self.last_from(own, birth, gap.start - 1).await?;
        last_after(before.map_or(birth.first - 1, |it| it.sequence)).await
    }
}
