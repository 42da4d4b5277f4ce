use crate::exit::{Failure, Outcome};
use crate::output::{Output, Record, counted};
use crate::settings::Settings;
use kv_core::Scope;

/// Delete every key of the scope, or those that start with a prefix
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kv clear cache.
  kv clear --scope execution:4711
  kv clear --yes")]
pub(crate) struct Clear {
    /// Only keys that start with this
    prefix: Option<String>,
    /// Allow clearing the whole cluster scope
    #[arg(long)]
    yes: bool,
}

impl Clear {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let prefix = self.prefix.unwrap_or_default();
        if prefix.is_empty() && settings.scope == Scope::cluster() && !self.yes {
            return Err(Failure::bad_input(
                "this would delete every key of the cluster scope: give a prefix, or add --yes",
            ));
        }
        let deleted = settings
            .scoped(settings.open_existing().await?)
            .clear(&prefix)
            .await?;
        let text = format!("deleted {}", counted(deleted, "key", "keys"));
        output.answer(Record::of("deleted", deleted), text)
    }
}
