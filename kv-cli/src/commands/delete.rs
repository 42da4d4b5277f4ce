use crate::exit::Outcome;
use crate::output::Output;
use crate::parse;
use crate::settings::Settings;
use kv_core::{Conditional, Revision};

/// Delete a key
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Deleting an absent key succeeds. Exits 1 if the condition fails.

Examples:
  kv delete greeting
  kv delete cursor --if-revision 17")]
pub(crate) struct Delete {
    /// The key to delete
    #[arg(value_parser = parse::key)]
    key: String,
    /// Delete only if the key is at this revision
    #[arg(long, value_name = "N", value_parser = parse::revision)]
    if_revision: Option<Revision>,
}

impl Delete {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let scoped = settings.scoped(settings.open_existing().await?);
        let delete = scoped.delete(&self.key);
        let record = |deleted| kv_http::wire::Deleted::new(&self.key, deleted);
        let Some(revision) = self.if_revision else {
            return output.confirm(record(delete.await?));
        };
        match delete.if_revision(revision).await? {
            Conditional::Applied(_) => output.confirm(record(true)),
            Conditional::Rejected(current) => {
                output.refuse(record(false), super::rejection(&self.key, current.as_ref()))
            }
        }
    }
}
