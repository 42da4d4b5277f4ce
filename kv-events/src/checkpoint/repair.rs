//! Moving a checkpoint whose subscriber cannot go on.

use super::Checkpoint;
use super::record::{BY_HAND, Record, StoredFilter};
use super::status::{by_shard, everything};
use futures::TryStreamExt;
use kv_core::backend::Position;
use kv_core::{Cursor, Error, ErrorKind, Event, Filter, Result};

impl Checkpoint {
    /// Moves the checkpoint past its oldest event, and gives that. Since a checkpoint never lies
    /// inside a transaction, it passes and gives all of that one's events. If it is up to date, it
    /// stays and gives none.
    ///
    /// A subscriber that is using the checkpoint fails at its next save. If it has moved on
    /// meanwhile, this skips nothing and gives [`Conflict`](ErrorKind::Conflict). A checkpoint that
    /// does not exist is [`NotFound`](ErrorKind::NotFound).
    pub async fn skip(&self) -> Result<Vec<Event>> {
        let record = self.read().await?.ok_or_else(|| self.not_found())?;
        let skipped = self.skip_from(&record).await;
        skipped.map_err(|error| self.blame(error))
    }

    async fn skip_from(&self, record: &Record) -> Result<Vec<Event>> {
        let Some(oldest) = self.oldest_pending(record).await? else {
            return Ok(Vec::new());
        };
        // Shards are read side by side, so another's event may come first, and must stay.
        let shard = self.shard_of(&oldest).await?;
        let (mut pending, mut skipped) = (self.pending(record).await?, Vec::new());
        while !skipped.last().is_some_and(Event::ends_commit)
            && let Some(event) = pending.try_next().await?
        {
            if !skipped.is_empty() || follows(&self.shard_of(&event).await?).eq(follows(&shard)) {
                skipped.push(event);
            }
        }
        let Some(last) = skipped.last() else {
            return Ok(skipped);
        };
        let mut start = record.cursor.clone();
        if start.positions().len() != shard.positions().len() {
            // It is from an earlier layout, which the backend translates.
            start = self
                .records
                .store()
                .watch_from(everything(), &start)
                .await?
                .cursor()
                .clone();
        }
        let cursor = by_shard(&shard, last.cursor(), &start);
        let filter = self.stored(record.filter.as_ref());
        let moved = Record::encode(BY_HAND, &cursor, filter.as_ref());
        let save = self.records.put(&self.name, moved);
        if !save.if_revision(record.revision).await?.is_applied() {
            let message = "it has just been saved by someone else, so nothing was skipped";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(skipped)
    }

    async fn oldest_pending(&self, record: &Record) -> Result<Option<Event>> {
        let older = async |oldest: Option<Event>, event| {
            Ok(oldest.into_iter().chain([event]).min_by_key(Event::time))
        };
        self.pending(record).await?.try_fold(None, older).await
    }

    /// A cursor that follows only the event's shard.
    async fn shard_of(&self, event: &Event) -> Result<Cursor> {
        self.present(Some(&Filter::new(event.scope().clone())))
            .await
    }

    /// Moves the checkpoint to the present, so that the events before now are never delivered. It
    /// also mends one that has [lagged](crate::Lag::Lost) or is damaged.
    ///
    /// A subscriber that is using the checkpoint fails at its next save. A checkpoint that does not
    /// exist is [`NotFound`](ErrorKind::NotFound).
    pub async fn reset(&self) -> Result<Cursor> {
        let entry = self.records.get(&self.name).await?;
        let record = match Record::decode(&entry.ok_or_else(|| self.not_found())?) {
            Err(error) if error.kind() == ErrorKind::Corrupt => None,
            record => Some(record.map_err(|error| self.blame(error))?),
        };
        let filter = record.as_ref().and_then(|record| record.filter.as_ref());
        let mut present = self.present(filter).await?;
        if let (Some(record), None) = (&record, filter) {
            // A position in a shard that its subscriber does not follow would hold history for ever.
            present = by_shard(&record.cursor, &present, &record.cursor);
        }
        self.write(&present, self.stored(filter).as_ref()).await?;
        Ok(present)
    }

    fn stored(&self, filter: Option<&Filter>) -> Option<StoredFilter> {
        StoredFilter::new(self.records.store(), filter?)
    }

    fn not_found(&self) -> Error {
        self.blame(Error::new(ErrorKind::NotFound, "it does not exist"))
    }
}

fn follows(cursor: &Cursor) -> impl Iterator<Item = bool> {
    cursor.positions().iter().map(|it| *it != Position::UNKNOWN)
}
