mod importer;

use crate::archive::{self, Reader};
use crate::exit::{Failure, Outcome};
use crate::output::{self, Output, Record, counted};
use crate::settings::Settings;
use crate::spool::Spool;
use crate::tokens;
use futures::TryStreamExt;
use importer::{Importer, Tally};
use kv_core::{Result, Store};
use std::io::{self, BufRead, IsTerminal};

/// Read an export from stdin into the store
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Entries whose deadline has passed are skipped. At a damaged line the import stops, and says how
far it got; mend the line and run it again with --overwrite. With --prune, the whole export is
checked before the first write.

Examples:
  kv import < backup.jsonl
  kv import --prune --dry-run < backup.jsonl
  kv export --store redis://localhost | kv import --store nats://localhost")]
pub(crate) struct Import {
    /// Allow a store that is not empty: its keys that the export has too are replaced
    #[arg(long)]
    overwrite: bool,
    /// Restore: overwrite, and delete the keys that the export lacks, in the scopes that it covers
    #[arg(long)]
    prune: bool,
    /// Let an export without entries prune every key
    #[arg(long, requires = "prune")]
    allow_empty: bool,
    /// Check the export, report what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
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
        let untouched = |error| Failure::from(error).and("nothing was imported");
        let mut reader = Reader::new(io::stdin().lock()).map_err(untouched)?;
        let whole = self.prune.then(|| self.read_whole(&mut reader));
        let whole = whole.transpose().map_err(untouched)?;
        let store = self.open(settings, reader.revision()).await?;
        let options = (store.options().clone()).max_value_bytes(reader.max_value_bytes());
        let store = Store::new(store.backend().clone(), options);
        let mut importer = Importer::start(store, self.dry_run).await?;
        let result = match &whole {
            Some(whole) => importer.restore(whole, reader.scopes(), output).await,
            None => {
                let entries = std::iter::from_fn(|| reader.next().transpose());
                importer.import(entries).await.map_err(Failure::from)
            }
        };
        let tally = importer.finish();
        let summary = self.summary(tally);
        match result {
            Ok(()) => {
                let record = Record::of("imported", tally.imported).with("expired", tally.expired);
                match self.prune {
                    true => output.answer(record.with("deleted", tally.deleted), summary),
                    false => output.answer(record, summary),
                }
            }
            Err(failure) if self.dry_run => Err(failure),
            Err(failure) if self.prune => Err(failure.and(summary + "; to finish, run it again")),
            Err(failure) if tally.imported == 0 => Err(failure.and(summary)),
            Err(failure) => Err(failure.and(format_args!(
                "{summary}, everything before that line included; to finish, run it again with \
                 --overwrite"
            ))),
        }
    }

    fn read_whole(&self, reader: &mut Reader<impl BufRead>) -> Result<Spool> {
        let (spool, mut is_empty) = (Spool::new()?, true);
        while let Some(entry) = reader.next()? {
            spool.put(&entry)?;
            is_empty = false;
        }
        if is_empty && !self.allow_empty {
            let message = "the export has no entries: add --allow-empty to prune every key";
            return Err(kv_core::Error::invalid(message));
        }
        Ok(spool)
    }

    /// Opens the target, if it may take an export whose lock tokens reached `floor`.
    async fn open(&self, settings: &Settings, floor: u64) -> Outcome<Store> {
        let store = match self.dry_run {
            true => settings.open_to_read().await?,
            false => settings.open().await?,
        };
        if !self.overwrite && !self.prune {
            refuse_unless_empty(&store).await?;
        }
        match (self.allow_lower_tokens, self.dry_run) {
            (true, _) => {}
            (false, true) => tokens::expect_above(floor, &store).await?,
            (false, false) => tokens::require_above(floor, &store).await?,
        }
        Ok(store)
    }

    fn summary(&self, tally: Tally) -> String {
        let mut summary = format!("imported {}", counted(tally.imported, "entry", "entries"));
        if tally.expired > 0 {
            summary += &format!(" and skipped {} that had expired", tally.expired);
        }
        if self.prune {
            summary += &format!("; deleted {}", counted(tally.deleted, "key", "keys"));
        }
        if self.dry_run {
            summary += " (dry run)";
        }
        summary
    }
}

async fn refuse_unless_empty(store: &Store) -> Outcome<()> {
    let mut keys = store.keys(archive::scopes(), "");
    while let Some(found) = keys.try_next().await? {
        if archive::is_portable(found.scope()) {
            return Err(Failure::bad_input(format_args!(
                "the store is not empty ({:?} exists in {}): add --overwrite to import into it, \
                 or --prune to restore it",
                found.key(),
                found.scope()
            )));
        }
    }
    Ok(())
}
