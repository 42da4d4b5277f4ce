use crate::exit::Outcome;
use crate::output::Output;
use crate::parse;
use crate::settings::Settings;
use kv_http::wire::{self, Numbers};
use std::time::Duration;

/// Add to a counter, atomically, and print the new count
#[derive(Debug, clap::Args)]
#[command(after_help = "\
An absent key counts as 0. Without a TTL option, the deadline stays.

Examples:
  kv incr runs
  kv incr stock --by -3
  kv incr requests:alice --ttl-if-new 1m")]
pub(crate) struct Incr {
    /// The counter's key
    #[arg(value_parser = parse::key)]
    key: String,
    /// How much to add; it may be negative
    #[arg(long, value_name = "N", default_value_t = 1)]
    by: i64,
    /// Expire the counter this long from now
    #[arg(long, value_name = "DURATION", value_parser = parse::ttl, group = "expiry")]
    ttl: Option<Duration>,
    /// Set this TTL only on a new counter, which makes a fixed window
    #[arg(long, value_name = "DURATION", value_parser = parse::ttl, group = "expiry")]
    ttl_if_new: Option<Duration>,
}

impl Incr {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let scoped = settings.scoped(settings.open().await?);
        let increment = scoped.increment(&self.key).by(self.by).with_revision();
        let (count, revision) = match (self.ttl, self.ttl_if_new) {
            (Some(ttl), _) => increment.ttl(ttl).await?,
            (_, Some(ttl)) => increment.ttl_if_new(ttl).await?,
            _ => increment.await?,
        };
        let record = wire::Counted::new(&self.key, count, revision, Numbers::Plain);
        output.answer(record, count)
    }
}
