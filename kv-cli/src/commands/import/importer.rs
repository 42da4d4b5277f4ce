//! The writes of an import, many at a time.

use crate::archive::{self, Entry};
use crate::exit::Outcome;
use crate::output::{Output, Progress};
use crate::spool::Spool;
use futures::TryStreamExt;
use futures::future::join_all;
use kv_core::{Error, ErrorKind, KeyInfo, Result, ScopeSet, Store, Timestamp, quote};

/// The most entries, and about the most bytes, that are written at once.
const BATCH_ENTRIES: usize = 128;
const BATCH_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) imported: u64,
    pub(super) expired: u64,
    pub(super) deleted: u64,
}

pub(super) struct Importer {
    store: Store,
    dry_run: bool,
    /// The time on the store's clock.
    started: Timestamp,
    tally: Tally,
    progress: Progress,
}

impl Importer {
    pub(super) async fn start(store: Store, dry_run: bool) -> Result<Self> {
        Ok(Self {
            started: store.info().await?.now,
            store,
            dry_run,
            tally: Tally::default(),
            progress: Progress::start("entries imported"),
        })
    }

    pub(super) fn finish(self) -> Tally {
        self.tally
    }

    /// Whatever the error, every entry before the one that it names is in the store.
    pub(super) async fn import(
        &mut self,
        mut entries: impl Iterator<Item = Result<Entry>>,
    ) -> Result<()> {
        let mut batch: Vec<Entry> = Vec::new();
        let mut bytes = 0;
        loop {
            let entry = match entries.next().transpose() {
                Ok(Some(entry)) => entry,
                end => return self.write(batch).await.and(end.map(drop)),
            };
            if self.has_expired(&entry) {
                self.tally.expired += 1;
                continue;
            }
            // Of two lines for one key the later wins, so they must not race.
            let repeats = |other: &Entry| other.key == entry.key && other.scope == entry.scope;
            if batch.len() == BATCH_ENTRIES || bytes >= BATCH_BYTES || batch.iter().any(repeats) {
                self.write(std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            bytes += entry.value.len();
            batch.push(entry);
        }
    }

    /// Makes `scopes` hold what `export` does. Deletes come last, so that a failure loses no key.
    /// A dry run shows people which keys would go.
    pub(super) async fn restore(
        &mut self,
        export: &Spool,
        scopes: ScopeSet,
        output: &mut Output,
    ) -> Outcome<()> {
        self.import(export.contents()?.entries()?).await?;
        let (mut keys, mut batch) = (self.store.keys(scopes, ""), Vec::new());
        while let Some(found) = keys.try_next().await? {
            let exported = export.get(found.scope(), found.key())?;
            if !archive::is_portable(found.scope())
                || exported.is_some_and(|it| !self.has_expired(&it))
            {
                continue;
            }
            if self.dry_run && !output.is_json() {
                output
                    .row(["deleted", &found.scope().to_string(), found.key()].map(str::as_bytes))?;
            }
            batch.push(found);
            if batch.len() == BATCH_ENTRIES {
                self.prune(std::mem::take(&mut batch)).await?;
            }
        }
        Ok(self.prune(batch).await?)
    }

    fn has_expired(&self, entry: &Entry) -> bool {
        entry.expires_at.is_some_and(|at| at <= self.started)
    }

    async fn write(&mut self, batch: Vec<Entry>) -> Result<()> {
        let (written, result) = self
            .perform(batch.into_iter().map(|it| put(&self.store, it)))
            .await;
        self.tally.imported += written;
        self.progress.add(written);
        result
    }

    async fn prune(&mut self, batch: Vec<KeyInfo>) -> Result<()> {
        let (deleted, result) = self
            .perform(batch.iter().map(|it| delete(&self.store, it)))
            .await;
        self.tally.deleted += deleted;
        result
    }

    /// Sends the writes together, unless this is a dry run, and counts those that worked.
    async fn perform(
        &self,
        writes: impl Iterator<Item = impl Future<Output = Result<()>>>,
    ) -> (u64, Result<()>) {
        if self.dry_run {
            return (writes.count() as u64, Ok(()));
        }
        let results = join_all(writes).await;
        let errors = Vec::from_iter(results.iter().filter_map(|it| it.as_ref().err()));
        // The first names the line, but must not hide that a later write may have landed.
        let unknown = errors
            .iter()
            .find(|it| it.kind() == ErrorKind::OutcomeUnknown);
        let error = (errors.first())
            .map(|first| Error::new(unknown.unwrap_or(first).kind(), first.to_string()));
        (
            (results.len() - errors.len()) as u64,
            error.map_or(Ok(()), Err),
        )
    }
}

async fn put(store: &Store, entry: Entry) -> Result<()> {
    let scoped = store.scope(entry.scope);
    let put = scoped.put(&entry.key, entry.value);
    let written = match entry.expires_at {
        Some(deadline) => put.expires_at(deadline).await,
        None => put.await,
    };
    written.map(drop).map_err(|error| match entry.line {
        Some(line) => error.context(format_args!("line {line}")),
        None => error.context(format_args!("{} in {}", quote(&entry.key), scoped.scope())),
    })
}

async fn delete(store: &Store, found: &KeyInfo) -> Result<()> {
    let scoped = store.scope(found.scope().clone());
    scoped.delete(found.key()).await.map(drop)
}
