//! The history as watches read it.

use crate::bucket_row::BucketRow;
use crate::clock::now;
use crate::shared::Shared;
use crate::worker::Worker;
use crate::{entries, history};
use kv_core::Result;
use kv_core::backend::{Log, LogPage, Position, TailedLog, Wanted};
use std::sync::Arc;
use std::time::Duration;

/// SQLite cannot wake another process, so a watch polls: often after an event, and then less so.
const SHORTEST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(20);

pub(crate) struct SqliteLog {
    pub(crate) reader: Worker,
    pub(crate) writer: Worker,
    pub(crate) shared: Arc<Shared>,
}

impl Log for SqliteLog {
    async fn head(&self, _shard: usize) -> Result<Position> {
        Ok(self.reader.read(BucketRow::watched).await?.head())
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
        let mut pause = SHORTEST_POLL;
        loop {
            let committed = self.shared.committed.notified();
            let wanted = wanted.clone();
            let polling = self.reader.read(move |connection, name| {
                let bucket = BucketRow::watched(connection, name)?;
                let page = history::read(connection, &bucket, after, &wanted)?;
                let due = page.is_empty() && entries::any_overdue(connection, name, now())?;
                Ok((page, due))
            });
            let (page, sweep_is_due) = polling.await?;
            if !page.is_empty() {
                return Ok(page);
            }
            // The polling goes on meanwhile, since another process may get the lock and sweep first.
            if sweep_is_due {
                self.writer.tidy_now()?;
            }
            let _ = tokio::time::timeout(pause, committed).await;
            pause = (pause + pause / 4).min(LONGEST_POLL);
        }
    }
}
