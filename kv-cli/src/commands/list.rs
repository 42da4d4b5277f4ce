use crate::exit::{Outcome, Status};
use crate::output::{Output, Record};
use crate::settings::Settings;
use futures::{StreamExt, TryStreamExt};
use kv_core::{KeyInfo, Value};

/// List keys, in byte order within each scope
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A line has the scope (with --all-scopes), the key and the value (with --values), between tabs.
Use --json where keys or values may hold tabs or line breaks.

Examples:
  kv list
  kv list config. --values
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
}

impl List {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let store = settings.open().await?;
        let scopes = settings.scopes(self.all_scopes);
        let prefix = self.prefix.as_deref().unwrap_or_default();
        let mut listing = if self.values {
            let items = store.list(scopes, prefix);
            (items.map_ok(|item| (Some(item.value().clone()), item.into()))).left_stream()
        } else {
            (store.keys(scopes, prefix).map_ok(|key| (None, key))).right_stream()
        };
        while let Some((value, listed)) = listing.try_next().await? {
            self.print(&listed, value.as_ref(), output)?;
        }
        Ok(Status::DONE)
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
        let record = Record::of("scope", listed.scope())
            .with("key", listed.key())
            .with("revision", listed.revision())
            .with("expires_at", listed.expires_at());
        match value {
            Some(_) => output.json(&record.with_value("value", value)),
            None => output.json(&record),
        }
    }
}
