use crate::exit::{Outcome, Status};
use crate::output::Output;
use crate::parse;
use crate::settings::Settings;
use kv_core::{Entry, ScopedStore};
use kv_http::wire::{self, Numbers};

/// Print a key's value: its exact bytes, with no newline added
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Exits 1 if the key does not exist.

Examples:
  kv get greeting
  kv get logo > logo.png
  kv get cursor --scope workflow:orders --json")]
pub(crate) struct Get {
    /// The key to read
    #[arg(value_parser = parse::key)]
    key: String,
}

impl Get {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let scoped = settings.scoped(settings.open_to_read().await?);
        let entry = scoped.get(&self.key).await?;
        print(&self.key, entry.as_ref(), &scoped, output)
    }
}

pub(super) fn print(
    key: &str,
    entry: Option<&Entry>,
    scoped: &ScopedStore,
    output: &mut Output,
) -> Outcome {
    if let (Some(entry), false) = (entry, output.is_json()) {
        output.document(entry.value())?;
        return Ok(Status::DONE);
    }
    let record = wire::Read::new(key, entry, Numbers::Plain);
    match entry {
        Some(_) => output.confirm(record),
        None => output.refuse(record, super::absence(key, scoped)),
    }
}
