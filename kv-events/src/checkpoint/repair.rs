//! Moving a checkpoint whose subscriber cannot go on.

use super::Checkpoint;
use super::record::{Record, StoredFilter};
use super::status::by_shard;
use futures::TryStreamExt;
use kv_core::{Cursor, Error, ErrorKind, Event, Filter, Result, StoreId};

impl Checkpoint {
    /// Moves the checkpoint past its next event, and gives that. Since a checkpoint never lies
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
        let (mut pending, mut skipped) = (self.pending(record).await?, Vec::new());
        while !skipped.last().is_some_and(Event::ends_commit) {
            match pending.try_next().await? {
                Some(event) => skipped.push(event),
                None => break,
            }
        }
        let Some(last) = skipped.last() else {
            return Ok(skipped);
        };
        let cursor = by_shard(&record.cursor, last.cursor(), &record.cursor);
        let filter = self.stored(record.filter.as_ref());
        let moved = Record::encode(StoreId::random(), &cursor, filter.as_ref());
        let save = self.records.put(&self.name, moved);
        if !save.if_revision(record.revision).await?.is_applied() {
            let message = "it has just been saved by someone else, so nothing was skipped";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(skipped)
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
