use crate::archive;
use crate::exit::{Outcome, Status};
use crate::output::{Output, Record};
use crate::settings::Settings;
use futures::TryStreamExt;
use kv_core::ScopeKind;
use std::collections::BTreeSet;

/// List the scopes that have entries
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Those that hold locks and checkpoints are left out.

Examples:
  kv scopes
  kv scopes --bucket billing --json")]
pub(crate) struct Scopes;

impl Scopes {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let store = settings.open_to_read().await?;
        let (mut keys, mut namespaces) = (store.keys(ScopeKind::Namespace, ""), BTreeSet::new());
        while let Some(key) = keys.try_next().await? {
            namespaces.insert(key.scope().clone());
        }
        let namespaces = namespaces.into_iter().filter(archive::is_portable);
        for scope in store.scopes().await?.into_iter().chain(namespaces) {
            output.answer(Record::of("scope", &scope), &scope)?;
        }
        Ok(Status::DONE)
    }
}
