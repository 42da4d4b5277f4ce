use crate::exit::Outcome;
use crate::output::Output;
use crate::parse;
use crate::settings::Settings;
use std::time::Duration;

/// Change a key's TTL and keep its value
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("expiry").required(true))]
#[command(after_help = "\
Exits 1 if the key does not exist.

Examples:
  kv touch session:alice --ttl 30m
  kv touch session:alice --no-ttl")]
pub(crate) struct Touch {
    /// The key to touch
    #[arg(value_parser = parse::key)]
    key: String,
    /// Expire the key this long from now
    #[arg(long, value_name = "DURATION", value_parser = parse::ttl, group = "expiry")]
    ttl: Option<Duration>,
    /// Clear the key's deadline
    #[arg(long, group = "expiry")]
    no_ttl: bool,
}

impl Touch {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let scoped = settings.scoped(settings.open_existing().await?);
        let touch = scoped.touch(&self.key);
        let revision = match self.ttl {
            Some(ttl) => touch.ttl(ttl).await?,
            None => touch.no_ttl().await?,
        };
        let record = kv_http::wire::Touched::new(&self.key, revision.is_some());
        match revision {
            Some(_) => output.confirm(record),
            None => output.refuse(record, super::absence(&self.key, &scoped)),
        }
    }
}
