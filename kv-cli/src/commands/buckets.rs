use crate::exit::{Outcome, Status};
use crate::output::{Output, Record};
use crate::settings::Settings;

/// List the buckets of the store's file or server
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kv buckets
  kv buckets --store redis://localhost --json")]
pub(crate) struct Buckets;

impl Buckets {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let buckets = settings.builder()?.buckets().await;
        for bucket in buckets.map_err(|error| settings.blame(error))? {
            output.answer(Record::of("bucket", bucket.as_str()), &bucket)?;
        }
        Ok(Status::DONE)
    }
}
