//! How far behind a checkpoint is.

use super::Checkpoint;
use super::record::Record;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use kv_core::backend::Position;
use kv_core::{Cursor, ErrorKind, Event, Filter, Result, ScopeKind, ScopeSet, Timestamp};
use std::time::Duration;

/// Where a [`Checkpoint`] stands.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointStatus {
    /// The saved cursor.
    pub cursor: Cursor,
    /// When it was saved, on the store's clock.
    pub saved_at: Timestamp,
    /// What its subscriber has yet to commit.
    pub lag: Lag,
}

/// What lies between a checkpoint and the present.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lag {
    /// The history has it all. Both fields are zero for a checkpoint that is up to date.
    Behind {
        /// How many events match the checkpoint's filter.
        events: u64,
        /// How long ago the oldest of them happened.
        age: Duration,
    },
    /// Events are gone, so a subscriber gets [`Lagged`](ErrorKind::Lagged) until the checkpoint is
    /// [reset](Checkpoint::reset).
    Lost,
}

impl Checkpoint {
    /// Where the checkpoint stands, if it exists. It reads the history from there on, and writes
    /// nothing.
    pub async fn status(&self) -> Result<Option<CheckpointStatus>> {
        let Some(record) = self.read().await? else {
            return Ok(None);
        };
        let lag = match self.lag(&record).await {
            Err(error) if error.kind() == ErrorKind::Lagged => Lag::Lost,
            lag => lag.map_err(|error| self.blame(error))?,
        };
        Ok(Some(CheckpointStatus {
            cursor: record.cursor,
            saved_at: record.saved_at,
            lag,
        }))
    }

    async fn lag(&self, record: &Record) -> Result<Lag> {
        let mut pending = self.pending(record).await?;
        let (mut events, mut oldest) = (0, None::<Timestamp>);
        while let Some(event) = pending.try_next().await? {
            events += 1;
            oldest = Some(oldest.map_or(event.time(), |it| it.min(event.time())));
        }
        let age = match oldest {
            Some(oldest) => {
                (self.records.store().info().await?.now).saturating_duration_since(oldest)
            }
            None => Duration::ZERO,
        };
        Ok(Lag::Behind { events, age })
    }

    /// The events that the checkpoint's next subscriber would get, up to the present.
    pub(super) async fn pending(
        &self,
        record: &Record,
    ) -> Result<BoxStream<'static, Result<Event>>> {
        let store = self.records.store();
        Ok(match &record.filter {
            Some(filter) => store.replay(filter.clone(), Some(&record.cursor)),
            None => {
                // The shards that the cursor did not follow have nothing for it.
                let present = self.present(None).await?;
                let start = by_shard(&record.cursor, &record.cursor, &present);
                store.replay(everything(), Some(&start))
            }
        })
    }

    pub(super) async fn present(&self, filter: Option<&Filter>) -> Result<Cursor> {
        let filter = filter.cloned().unwrap_or_else(everything);
        Ok(self.records.store().watch(filter).await?.cursor().clone())
    }
}

pub(super) fn everything() -> Filter {
    Filter::new(ScopeSet::all().with_kind(ScopeKind::Namespace))
}

/// Takes each shard's position from `followed` if `saved` follows that shard, and otherwise from
/// `others`. If they differ in their shards, they are of different stores or layouts, and it gives
/// `followed`.
pub(super) fn by_shard(saved: &Cursor, followed: &Cursor, others: &Cursor) -> Cursor {
    let shards = [saved, followed, others].map(Cursor::positions);
    if shards.iter().any(|it| it.len() != shards[0].len()) {
        return followed.clone();
    }
    let [saved, followed, others] = shards;
    let positions = (0..saved.len()).map(|shard| match saved[shard] {
        Position::UNKNOWN => others[shard],
        _ => followed[shard],
    });
    Cursor::new(Vec::from_iter(positions))
}
