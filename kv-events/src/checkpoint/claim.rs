use super::Checkpoint;
use super::record::{BY_HAND, Record, StoredFilter};
use kv_core::backend::Backoff;
use kv_core::{Conditional, Cursor, Error, ErrorKind, Result, Revision, StoreId};

/// One subscriber's hold on a checkpoint. Every save is conditional, so a subscriber that has been
/// replaced cannot move the checkpoint back.
#[derive(Debug)]
pub(crate) struct Claim {
    checkpoint: Checkpoint,
    /// Tells a save of ours whose answer was lost from someone else's.
    writer: StoreId,
    filter: Option<StoredFilter>,
    revision: Option<Revision>,
    saved: Cursor,
}

impl Claim {
    /// Takes the checkpoint over at `cursor`. `seen` is the revision of the record as it was read.
    ///
    /// It gives `None` if the record must be read again: there was none and now there is one, whose
    /// place may be earlier, or it has been moved or deleted by hand.
    pub(crate) async fn take(
        checkpoint: Checkpoint,
        filter: Option<StoredFilter>,
        seen: Option<Revision>,
        cursor: &Cursor,
    ) -> Result<Option<Self>> {
        let mut claim = Self {
            checkpoint,
            writer: StoreId::random(),
            filter,
            revision: seen,
            saved: cursor.clone(),
        };
        if claim.try_save(cursor).await? {
            return Ok(Some(claim));
        }
        let rival = claim.checkpoint.read().await?;
        if seen.is_none() || rival.is_none_or(|it| it.writer == BY_HAND) {
            return Ok(None);
        }
        // The previous subscriber has saved meanwhile, and a busy one would win every further
        // race. Going back to the place that was read only repeats events.
        let Checkpoint { records, name } = &claim.checkpoint;
        let saved = records.put(name, claim.record(cursor)).await;
        claim.revision = Some(saved.map_err(|error| claim.checkpoint.blame(error))?);
        Ok(Some(claim))
    }

    pub(crate) fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    pub(crate) fn saved(&self) -> &Cursor {
        &self.saved
    }

    fn record(&self, cursor: &Cursor) -> String {
        Record::encode(self.writer, cursor, self.filter.as_ref())
    }

    /// Saves `cursor`, or gives `false` if someone else has written the checkpoint.
    async fn try_save(&mut self, cursor: &Cursor) -> Result<bool> {
        let record = self.record(cursor);
        let Checkpoint { records, name } = &self.checkpoint;
        loop {
            let put = records.put(name, &record).if_unchanged(self.revision);
            let current = match put.await.map_err(|error| self.checkpoint.blame(error))? {
                Conditional::Applied(revision) => {
                    self.revision = Some(revision);
                    self.saved = cursor.clone();
                    return Ok(true);
                }
                Conditional::Rejected(current) => {
                    current.and_then(|entry| Record::decode(&entry).ok())
                }
            };
            match current {
                Some(ours) if ours.writer == self.writer => self.revision = Some(ours.revision),
                _ => return Ok(false),
            }
        }
    }

    /// Like [`Self::try_save`], but being replaced is an error.
    pub(crate) async fn save_once(&mut self, cursor: &Cursor) -> Result<()> {
        if self.try_save(cursor).await? {
            return Ok(());
        }
        let message = "another subscriber took it over, or it was moved or deleted";
        let replaced = Error::new(ErrorKind::Superseded, message);
        Err(self.checkpoint.blame(replaced))
    }

    /// Like [`Self::save_once`], but it waits out an outage, as the watch beside it does.
    pub(crate) async fn save(&mut self, cursor: &Cursor) -> Result<()> {
        let mut backoff = Backoff::for_outage();
        loop {
            match self.save_once(cursor).await {
                Err(error) if error.is_transient() => {
                    tracing::debug!(target: "kv_events", %error, "saving again");
                    backoff.pause().await;
                }
                saved => return saved,
            }
        }
    }
}
