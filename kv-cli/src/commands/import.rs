use crate::archive::{self, Entry, Reader};
use crate::exit::{Failure, Outcome};
use crate::output::{self, Output, Progress, Record, counted};
use crate::settings::Settings;
use crate::tokens;
use futures::TryStreamExt;
use futures::future::join_all;
use kv_core::{Error, ErrorKind, Result, Store, Timestamp};
use std::io::{self, BufRead, IsTerminal};

/// The most entries, and about the most bytes, that are written at once.
const BATCH_ENTRIES: usize = 128;
const BATCH_BYTES: usize = 2 << 20;

/// Read an export from stdin into the store
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Entries whose deadline has passed are skipped. At a damaged line the import stops, and says how
far it got; mend the line and run it again with --overwrite.

Examples:
  kv import < backup.jsonl
  kv export --store redis://localhost | kv import --store nats://localhost")]
pub(crate) struct Import {
    /// Allow a store that is not empty: its keys that the export has too are replaced
    #[arg(long)]
    overwrite: bool,
    /// Allow a store whose locks would give lower fencing tokens than the source's did
    #[arg(long)]
    allow_lower_tokens: bool,
}

impl Import {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        if io::stdin().is_terminal() {
            output::warn(
                "reading an export from the terminal; you may have meant `kv import < FILE`",
            );
        }
        let mut reader = Reader::new(io::stdin().lock())
            .map_err(|error| Failure::from(error).and("nothing was imported"))?;
        let store = settings.open().await?;
        if !self.overwrite {
            refuse_unless_empty(&store).await?;
        }
        if !self.allow_lower_tokens {
            tokens::require_above(reader.revision(), &store).await?;
        }
        let mut importer = Importer {
            started: store.info().await?.now,
            store,
            imported: 0,
            expired: 0,
            progress: Progress::start("entries imported"),
        };
        let result = importer.import(&mut reader).await;
        let (imported, expired) = (importer.imported, importer.expired);
        drop(importer);

        let mut summary = format!("imported {}", counted(imported, "entry", "entries"));
        if expired > 0 {
            summary += &format!(" and skipped {expired} that had expired");
        }
        match result {
            Ok(()) => output.answer(
                Record::of("imported", imported).with("expired", expired),
                summary,
            ),
            Err(error) if imported == 0 => Err(Failure::from(error).and(summary)),
            Err(error) => Err(Failure::from(error).and(format_args!(
                "{summary}, everything before that line included; to finish, run it again with \
                 --overwrite"
            ))),
        }
    }
}

async fn refuse_unless_empty(store: &Store) -> Outcome<()> {
    let mut keys = store.keys(archive::scopes(), "");
    while let Some(found) = keys.try_next().await? {
        if archive::is_portable(found.scope()) {
            return Err(Failure::bad_input(format_args!(
                "the store is not empty ({:?} exists in {}): add --overwrite to import into it",
                found.key(),
                found.scope()
            )));
        }
    }
    Ok(())
}

struct Importer {
    store: Store,
    /// The time on the store's clock.
    started: Timestamp,
    imported: u64,
    expired: u64,
    progress: Progress,
}

impl Importer {
    /// Whatever the error, every entry before the line that it names is in the store.
    async fn import(&mut self, reader: &mut Reader<impl BufRead>) -> Result<()> {
        let mut batch: Vec<Entry> = Vec::new();
        let mut bytes = 0;
        loop {
            let entry = match reader.next() {
                Ok(Some(entry)) => entry,
                end => return self.write(batch).await.and(end.map(drop)),
            };
            if entry.expires_at.is_some_and(|at| at <= self.started) {
                self.expired += 1;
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

    async fn write(&mut self, batch: Vec<Entry>) -> Result<()> {
        let results = join_all(batch.into_iter().map(|entry| put(&self.store, entry))).await;
        let written = results.iter().filter(|result| result.is_ok()).count() as u64;
        self.imported += written;
        self.progress.add(written);

        let errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        let unknown = |error: &&Error| error.kind() == ErrorKind::OutcomeUnknown;
        match errors.first() {
            // The first names the line, but must not hide that a later write may have landed.
            Some(first) => {
                let kind = errors.iter().find(unknown).unwrap_or(first).kind();
                Err(Error::new(kind, first.to_string()))
            }
            None => Ok(()),
        }
    }
}

async fn put(store: &Store, entry: Entry) -> Result<()> {
    let scoped = store.scope(entry.scope);
    let put = scoped.put(&entry.key, entry.value);
    let written = match entry.expires_at {
        Some(deadline) => put.expires_at(deadline).await,
        None => put.await,
    };
    let located = |error: Error| error.context(format_args!("line {}", entry.line));
    written.map(drop).map_err(located)
}
