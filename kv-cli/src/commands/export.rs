use crate::exit::{Failure, Outcome, Status};
use crate::output::{Output, Progress};
use crate::settings::Settings;
use crate::{archive, snapshot, tokens};
use kv_core::Access;
use kv_core::limits::DEFAULT_MAX_VALUE_BYTES;

/// Write a bucket's entries, with their deadlines, to stdout as JSON Lines
#[derive(Debug, clap::Args)]
#[command(after_help = "\
It writes every scope, or the one that --scope names. Revisions do not carry over to another store,
so locks and checkpoints are left out and fence stamps are reset. Each scope is written as it stood
at one instant, while writers go on. A large export passes through a temporary file, in TMPDIR.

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
        let is_of_one_scope = self.is_of_one_scope(settings)?;
        let store = settings.require(Access::ReadOnly).await?;
        let scope = is_of_one_scope.then(|| settings.scoped(store.clone()).scope().clone());
        let scopes = scope.clone().map_or_else(archive::scopes, Into::into);
        let snapshot = snapshot::take(&store, scopes, "").await?;
        let mut header = archive::header().with("revision", tokens::highest(&store).await?);
        let largest = snapshot.largest()?;
        if largest > DEFAULT_MAX_VALUE_BYTES {
            header = header.with("max_value_bytes", largest);
        }
        output.json(&match scope {
            Some(scope) => header.with("scope", scope),
            None => header,
        })?;
        let progress = (!output.is_terminal()).then(|| Progress::start("entries exported"));
        let mut entries = 0;
        for entry in snapshot.contents()?.entries()? {
            let entry = entry?;
            if archive::is_portable(&entry.scope) {
                output.json(&archive::entry(&entry))?;
                entries += 1;
                progress.iter().for_each(|progress| progress.add(1));
            }
        }
        output.json(&archive::trailer(entries))?;
        Ok(Status::DONE)
    }

    /// A backup must never be partial by accident, nor whole when a part was asked for.
    fn is_of_one_scope(&self, settings: &Settings) -> Outcome<bool> {
        let refusal = match (settings.is_flag("scope"), self.all_scopes) {
            (false, false) if settings.is_variable("scope") => {
                "ambiguous: KV_SCOPE is set; add --all-scopes, or --scope for one scope"
            }
            (false, _) if settings.is_flag("instance") => "--instance needs --scope instance",
            (false, _) => return Ok(false),
            (true, true) => "give --scope or --all-scopes, not both",
            (true, false) if archive::is_portable(&settings.scope) => return Ok(true),
            (true, false) => "--scope: locks and checkpoints cannot be exported",
        };
        Err(Failure::bad_input(refusal))
    }
}
