use crate::exit::{Outcome, Status};
use crate::output::{Output, Record};
use crate::parse;
use crate::settings::Settings;
use futures::{StreamExt, TryStreamExt};
use kv_core::{KeyInfo, Listing, Value};
use kv_http::wire::{self, Numbers};

/// List keys, in byte order within each scope
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A line has the scope (with --all-scopes), the key and the value (with --values), between tabs.
Use --json where keys or values may hold tabs or line breaks.

Examples:
  kv list
  kv list config. --values
  kv list job. --after job.17 --limit 100
  kv list job. --count
  kv list --all-scopes --json")]
pub(crate) struct List {
    /// Only keys that start with this
    prefix: Option<String>,
    /// Print the values too
    #[arg(long)]
    values: bool,
    /// List every scope but the namespaces
    #[arg(long)]
    all_scopes: bool,
    /// Start after this key, in each scope: give the last key of the page before
    #[arg(long, value_name = "KEY", allow_hyphen_values = true, value_parser = parse::key)]
    after: Option<String>,
    /// Stop after this many keys
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Go from the highest key down
    #[arg(long)]
    reverse: bool,
    /// Print only how many keys there are
    #[arg(long, conflicts_with = "values")]
    count: bool,
}

impl List {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let scopes = settings.scopes(self.all_scopes)?;
        let store = settings.open_to_read().await?;
        let prefix = self.prefix.as_deref().unwrap_or_default();
        if self.count {
            let count = self.page(store.keys(scopes, prefix)).try_count().await?;
            return output.answer(Record::of("count", count), count);
        }
        let mut listing = if self.values {
            let items = self.page(store.list(scopes, prefix));
            (items.map_ok(|item| (Some(item.value().clone()), item.into()))).left_stream()
        } else {
            (self
                .page(store.keys(scopes, prefix))
                .map_ok(|key| (None, key)))
            .right_stream()
        };
        while let Some((value, listed)) = listing.try_next().await? {
            self.print(&listed, value.as_ref(), output)?;
        }
        Ok(Status::DONE)
    }

    fn page<T: From<kv_core::Item>>(&self, mut listing: Listing<T>) -> Listing<T> {
        if let Some(key) = &self.after {
            listing = listing.after(key);
        }
        if let Some(limit) = self.limit {
            listing = listing.limit(limit);
        }
        if self.reverse {
            listing.reverse()
        } else {
            listing
        }
    }

    fn print(&self, listed: &KeyInfo, value: Option<&Value>, output: &mut Output) -> Outcome<()> {
        if !output.is_json() {
            let scope = self.all_scopes.then(|| listed.scope().to_string());
            let cells = [
                scope.as_ref().map(String::as_bytes),
                Some(listed.key().as_bytes()),
                value.map(Value::as_bytes),
            ];
            return output.row(cells.into_iter().flatten());
        }
        output.json(&wire::Listed::new(listed, value, Numbers::Plain))
    }
}
