use crate::exit::Outcome;
use crate::output::Output;
use crate::parse;
use crate::settings::Settings;
use kv_core::backend::Backoff;
use kv_core::{Access, Entry, ErrorKind, Store, parse_duration};
use std::time::Duration;
use tokio::time::timeout;

/// Wait until a key exists, and print its value as `get` does
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Exits 1 if the key does not exist by the deadline. Once it waits, it waits through an outage too.

Examples:
  kv wait migrated && ./start.sh
  kv wait result --scope execution:4711 --wait 10m --json")]
pub(crate) struct Wait {
    /// The key to wait for
    #[arg(value_parser = parse::key)]
    key: String,
    /// Wait at most this long [default: for ever]
    #[arg(short = 'w', long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
}

impl Wait {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let mut store = settings.connect(Access::ReadOnly).await?.ok();
        let appeared = self.appearance(&mut store, settings);
        let appeared = timeout(self.wait.unwrap_or(Duration::MAX), appeared).await;
        let scoped = settings.scoped(match store {
            Some(store) => store,
            None => settings.open_to_read().await?,
        });
        let entry = match appeared {
            Ok(entry) => Some(entry?),
            // Only the store can say no: the wait may have been too short to ask it, or cut off.
            Err(_) => scoped.get(&self.key).await?,
        };
        super::get::print(&self.key, entry.as_ref(), &scoped, output)
    }

    async fn appearance(&self, store: &mut Option<Store>, settings: &Settings) -> Outcome<Entry> {
        let mut backoff = Backoff::for_outage();
        loop {
            if let Some(store) = store {
                return Ok(settings.scoped(store.clone()).wait_for(&self.key).await?);
            }
            // A missing bucket has no events to watch, and waiting is no reason to create it.
            backoff.pause().await;
            let options = settings.options()?.access(Access::ReadOnly);
            match settings.builder()?.options(options).open().await {
                Ok(opened) => *store = Some(opened),
                Err(error) if error.kind() == ErrorKind::NotFound || error.is_transient() => {}
                Err(error) => return Err(settings.blame(error)),
            }
        }
    }
}
