use kv_core::backend::{Backoff, checkpoints};
use kv_core::limits::check_key;
use kv_core::{
    Conditional, Cursor, Entry, Error, ErrorKind, Result, Revision, ScopedStore, Store, StoreId,
};

/// Starts a stored record, which goes on with the writer's id and the cursor.
const FORMAT: &str = "k1";

/// A cursor that is kept in a store under a name.
///
/// [`Trigger::checkpoint`](crate::Trigger::checkpoint) reads and saves one by itself. This handle
/// is for looking at it, moving it and removing it.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    records: ScopedStore,
    name: String,
}

impl Checkpoint {
    /// The [namespace](kv_core::Scope::namespace) that holds the checkpoints, each under its name.
    pub const NAMESPACE: &str = checkpoints::NAMESPACE;

    /// The checkpoint of this name, which follows the rules for a key. It costs no I/O.
    pub fn new(store: &Store, name: impl Into<String>) -> Result<Self> {
        let name = name.into();
        check_key(name.trim())
            .and_then(|()| check_key(&name))
            .map_err(|error| error.context("bad checkpoint name"))?;
        let records = store.scope(checkpoints::scope());
        Ok(Self { records, name })
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The saved cursor, if there is one.
    pub async fn load(&self) -> Result<Option<Cursor>> {
        Ok(self.read().await?.map(|record| record.cursor))
    }

    /// Saves a cursor. A trigger that is using the checkpoint fails at its next save.
    pub async fn save(&self, cursor: &Cursor) -> Result<()> {
        let record = encode(StoreId::random(), cursor);
        self.records.put(&self.name, record).await.map(drop)
    }

    /// Removes the checkpoint, so that the next trigger starts afresh. It tells whether there was
    /// one.
    pub async fn delete(&self) -> Result<bool> {
        self.records.delete(&self.name).await
    }

    pub(crate) async fn read(&self) -> Result<Option<Record>> {
        let entry = self.records.get(&self.name).await?;
        let record = entry.as_ref().map(decode).transpose();
        record.map_err(|error| self.blame(error))
    }

    pub(crate) fn blame(&self, error: Error) -> Error {
        error.context(format_args!("checkpoint {:?}", self.name))
    }
}

pub(crate) struct Record {
    writer: StoreId,
    pub(crate) cursor: Cursor,
    pub(crate) revision: Revision,
}

fn encode(writer: StoreId, cursor: &Cursor) -> String {
    format!("{FORMAT} {writer} {cursor}")
}

fn decode(entry: &Entry) -> Result<Record> {
    let record = || {
        let text = entry.value().to_str().ok()?;
        let fields = text.strip_prefix(FORMAT)?.strip_prefix(' ')?;
        let (writer, cursor) = fields.split_once(' ')?;
        Some(Record {
            writer: writer.parse().ok()?,
            cursor: cursor.parse().ok()?,
            revision: entry.revision(),
        })
    };
    let version = || {
        let (tag, _) = entry.value().to_str().ok()?.split_once(' ')?;
        tag.strip_prefix('k')?.parse::<u32>().ok()
    };
    record().ok_or_else(|| match version() {
        Some(2..) => Error::new(
            ErrorKind::Unsupported,
            "it was written by a newer version of kv-events; upgrade to use it",
        ),
        _ => Error::new(ErrorKind::Corrupt, "the stored record is damaged"),
    })
}

/// One subscriber's hold on a checkpoint. Every save is conditional, so a subscriber that has been
/// replaced cannot move the checkpoint back.
#[derive(Debug)]
pub(crate) struct Claim {
    checkpoint: Checkpoint,
    /// Tells a save of ours whose answer was lost from someone else's.
    writer: StoreId,
    revision: Option<Revision>,
    saved: Cursor,
}

impl Claim {
    /// Takes the checkpoint over at `cursor`. `seen` is the revision of the record as it was read.
    ///
    /// It gives `None` if there was no record and now there is one, whose place may be earlier.
    pub(crate) async fn take(
        checkpoint: Checkpoint,
        seen: Option<Revision>,
        cursor: &Cursor,
    ) -> Result<Option<Self>> {
        let mut claim = Self {
            checkpoint,
            writer: StoreId::random(),
            revision: seen,
            saved: cursor.clone(),
        };
        if claim.try_save(cursor).await? {
            return Ok(Some(claim));
        }
        if seen.is_none() {
            return Ok(None);
        }
        // The previous subscriber has saved meanwhile, and a busy one would win every further
        // race. Going back to the place that was read only repeats events.
        let Checkpoint { records, name } = &claim.checkpoint;
        let saved = records.put(name, encode(claim.writer, cursor)).await;
        claim.revision = Some(saved.map_err(|error| claim.checkpoint.blame(error))?);
        Ok(Some(claim))
    }

    pub(crate) fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    pub(crate) fn saved(&self) -> &Cursor {
        &self.saved
    }

    /// Saves `cursor`, or gives `false` if someone else has written the checkpoint.
    async fn try_save(&mut self, cursor: &Cursor) -> Result<bool> {
        let Checkpoint { records, name } = &self.checkpoint;
        let record = encode(self.writer, cursor);
        loop {
            let put = records.put(name, &record).if_unchanged(self.revision);
            let current = match put.await.map_err(|error| self.checkpoint.blame(error))? {
                Conditional::Applied(revision) => {
                    self.revision = Some(revision);
                    self.saved = cursor.clone();
                    return Ok(true);
                }
                Conditional::Rejected(current) => current.and_then(|entry| decode(&entry).ok()),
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
