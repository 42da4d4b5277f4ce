use crate::exit::{Failure, Outcome};
use crate::output::{Output, Record};
use crate::settings::Settings;
use kv_core::Access;

/// Remove the bucket, with the entries of every scope, its locks, checkpoints and history
#[derive(Debug, clap::Args)]
#[command(after_help = "\
It cannot be undone. Stop the bucket's other clients first.

Examples:
  kv destroy --bucket scratch --yes")]
pub(crate) struct Destroy {
    /// Allow it
    #[arg(long)]
    yes: bool,
}

impl Destroy {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        // A handle that may write converts an older format, which a refusal must not do.
        let access = if self.yes {
            Access::Existing
        } else {
            Access::ReadOnly
        };
        let store = settings.require(access).await?;
        let bucket = store.bucket().to_string();
        if !self.yes {
            return Err(Failure::bad_input(format_args!(
                "this would remove the bucket {bucket:?} with all its scopes, for good: add --yes"
            )));
        }
        store.destroy().await?;
        let record = Record::of("bucket", &bucket).with("destroyed", true);
        output.answer(record, format_args!("destroyed the bucket {bucket:?}"))
    }
}
