use crate::exit::{Failure, Outcome, Status};
use crate::output::{Output, Progress};
use crate::settings::Settings;
use crate::{archive, tokens};
use futures::TryStreamExt;
use kv_core::{Access, ScopeSet};

/// Write a bucket's entries, with their deadlines, to stdout as JSON Lines
#[derive(Debug, clap::Args)]
#[command(after_help = "\
It writes every scope, or the one that --scope names. Revisions do not carry over to another store,
so locks and checkpoints are left out and fence stamps are reset. It is not a snapshot: stop the
writers first.

Examples:
  kv export > backup.jsonl
  kv export --scope workflow:orders > orders.jsonl
  kv export | kv import --store redis://localhost")]
pub(crate) struct Export {
    /// Write every scope, whatever KV_SCOPE says
    #[arg(long)]
    all_scopes: bool,
}

impl Export {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let scopes = self.scopes(settings)?;
        let store = settings.require(Access::ReadOnly).await?;
        let revision = tokens::highest(&store).await?;
        let mut listing = store.list(scopes, "");
        let progress = (!output.is_terminal()).then(|| Progress::start("entries exported"));
        let mut entries = 0;
        output.json(&archive::header().with("revision", revision))?;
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

    /// A backup must never be partial by accident, nor whole when a part was asked for.
    fn scopes(&self, settings: &Settings) -> Outcome<ScopeSet> {
        let refusal = match (settings.is_flag("scope"), self.all_scopes) {
            (false, false) if settings.is_variable("scope") => {
                "ambiguous: KV_SCOPE is set; add --all-scopes, or --scope for one scope"
            }
            (false, _) if settings.is_flag("instance") => "--instance needs --scope instance",
            (false, _) => return Ok(archive::scopes()),
            (true, true) => "give --scope or --all-scopes, not both",
            (true, false) if archive::is_portable(&settings.scope) => {
                return Ok(settings.scope.clone().into());
            }
            (true, false) => "--scope: locks and checkpoints cannot be exported",
        };
        Err(Failure::bad_input(refusal))
    }
}
