mod claim;
mod record;
mod repair;
mod status;

pub(crate) use claim::Claim;
pub(crate) use record::StoredFilter;
pub use status::{CheckpointStatus, Lag};

use kv_core::backend::checkpoints;
use kv_core::limits::check_key;
use kv_core::{Cursor, Error, Filter, Result, ScopedStore, Store};
use record::{BY_HAND, Record};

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

    /// Every checkpoint of the store, in byte order of their names.
    pub async fn list(store: &Store) -> Result<Vec<Self>> {
        let records = store.scope(checkpoints::scope());
        let keys = records.keys("").to_vec().await?.into_iter();
        let checkpoints = keys.map(|key| Self {
            records: records.clone(),
            name: key.into_key(),
        });
        Ok(checkpoints.collect())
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
    ///
    /// Until a trigger next saves it, every event counts as the checkpoint's.
    pub async fn save(&self, cursor: &Cursor) -> Result<()> {
        self.write(cursor, None).await
    }

    /// Like [`Self::save`], for a reader of the events that match `filter`. Only those count for
    /// its [lag](Self::status), and can be [skipped](Self::skip).
    pub async fn save_for(&self, filter: &Filter, cursor: &Cursor) -> Result<()> {
        let filter = StoredFilter::new(self.records.store(), filter);
        self.write(cursor, filter.as_ref()).await
    }

    /// Removes the checkpoint, so that the next trigger starts afresh. It tells whether there was
    /// one.
    pub async fn delete(&self) -> Result<bool> {
        self.records.delete(&self.name).await
    }

    pub(crate) async fn read(&self) -> Result<Option<Record>> {
        let entry = self.records.get(&self.name).await?;
        let record = entry.as_ref().map(Record::decode).transpose();
        record.map_err(|error| self.blame(error))
    }

    async fn write(&self, cursor: &Cursor, filter: Option<&StoredFilter>) -> Result<()> {
        let record = Record::encode(BY_HAND, cursor, filter);
        self.records.put(&self.name, record).await.map(drop)
    }

    pub(crate) fn blame(&self, error: Error) -> Error {
        error.context(format_args!("checkpoint {:?}", self.name))
    }
}
