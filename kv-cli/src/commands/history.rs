use crate::exit::{Outcome, Status};
use crate::output::{Output, print_event};
use crate::parse;
use crate::settings::Settings;
use futures::TryStreamExt;
use kv_core::Filter;
use std::pin::pin;

/// Print the events of a key that the store still has, oldest first, as `watch` does
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The history is the bucket's, and is bounded: see `kv info`. A key that has not changed for long may
have no event left.

Examples:
  kv history config/retries
  kv history cursor --scope workflow:orders --json")]
pub(crate) struct History {
    /// The key
    #[arg(value_parser = parse::key)]
    key: String,
}

impl History {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let store = settings.open_to_read().await?;
        let filter = Filter::new(settings.scope.clone()).key(self.key);
        let mut events = pin!(store.replay(filter, None));
        while let Some(event) = events.try_next().await? {
            print_event(&event, output)?;
        }
        Ok(Status::DONE)
    }
}
