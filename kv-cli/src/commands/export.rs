use crate::archive;
use crate::exit::{Outcome, Status};
use crate::output::{Output, Progress};
use crate::settings::Settings;
use futures::TryStreamExt;

/// Write every scope's entries, with their deadlines, to stdout as JSON Lines
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Revisions do not carry over to another store, so locks and checkpoints are left out and fence
stamps are reset. It is not a snapshot: stop the writers first.

Examples:
  kv export > backup.jsonl
  kv export | kv import --store redis://localhost")]
pub(crate) struct Export;

impl Export {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let mut listing = settings.open().await?.list(archive::scopes(), "");
        let progress = (!output.is_terminal()).then(|| Progress::start("entries exported"));
        let mut entries = 0;
        output.json(&archive::header())?;
        while let Some(item) = listing.try_next().await? {
            if archive::is_portable(item.scope()) {
                output.json(&archive::entry(&item))?;
                entries += 1;
                progress.iter().for_each(|progress| progress.add(1));
            }
        }
        output.json(&archive::trailer(entries))?;
        Ok(Status::DONE)
    }
}
