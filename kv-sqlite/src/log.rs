//! The history as watches read it.

use crate::bucket_row::BucketRow;
use crate::clock::now;
use crate::pace::Pace;
use crate::shared::Shared;
use crate::worker::Worker;
use crate::{entries, history};
use kv_core::Result;
use kv_core::backend::{Log, LogPage, Position, TailedLog, Wanted};
use std::sync::Arc;

pub(crate) struct SqliteLog {
    pub(crate) reader: Worker,
    pub(crate) writer: Worker,
    pub(crate) shared: Arc<Shared>,
    pub(crate) pace: Pace,
}

impl Log for SqliteLog {
    async fn head(&self, _shard: usize) -> Result<Position> {
        Ok(self.reader.read(BucketRow::watched).await?.head())
    }

    async fn oldest(&self, _shard: usize) -> Result<Position> {
        let bucket = self.reader.read(BucketRow::watched).await?;
        Ok(bucket.position(bucket.trimmed, bucket.trimmed_time))
    }

    async fn read(&self, _shard: usize, after: Position, wanted: &Wanted) -> Result<LogPage> {
        let wanted = wanted.clone();
        let reading = self.reader.read(move |connection, name| {
            history::read(
                connection,
                &BucketRow::watched(connection, name)?,
                after,
                &wanted,
            )
        });
        reading.await
    }
}

impl TailedLog for SqliteLog {
    async fn follow(&self, _shard: usize, after: Position, wanted: &Wanted) -> Result<LogPage> {
        loop {
            let committed = self.shared.committed.notified();
            let wanted = wanted.clone();
            let polling = self.reader.read(move |connection, name| {
                let bucket = BucketRow::watched(connection, name)?;
                let page = history::read(connection, &bucket, after, &wanted)?;
                let due = page.is_empty() && entries::any_overdue(connection, name, now())?;
                Ok((page, bucket.head(), due))
            });
            let (page, head, sweep_is_due) = polling.await?;
            // The polling goes on meanwhile, since another process may get the lock and sweep first.
            if sweep_is_due {
                self.writer.tidy_now()?;
            }
            if let Some(pause) = self.pace.pause_after(&page, head) {
                let _ = tokio::time::timeout(pause, committed).await;
            }
            if !page.is_empty() {
                return Ok(page);
            }
        }
    }
}
