//! The subcommands. Each is its arguments, its help and a `run`.

mod clear;
mod completions;
mod delete;
mod export;
mod get;
mod import;
mod incr;
mod info;
mod list;
mod lock;
mod maintain;
mod put;
mod records;
mod run;
mod sync;
mod touch;
mod txn;
mod watch;

use crate::exit::Outcome;
use crate::output::Output;
use crate::settings::Settings;
use kv_core::{Entry, ScopedStore};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Get(get::Get),
    Put(put::Put),
    Incr(incr::Incr),
    Touch(touch::Touch),
    Delete(delete::Delete),
    Txn(txn::Txn),
    List(list::List),
    Clear(clear::Clear),
    Watch(watch::Watch),
    Sync(sync::Sync),
    Run(run::Run),
    Lock(lock::Lock),
    Export(export::Export),
    Import(import::Import),
    Info(info::Info),
    Maintain(maintain::Maintain),
    Completions(completions::Completions),
}

impl Command {
    pub(crate) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        match self {
            Self::Get(command) => command.run(settings, output).await,
            Self::Put(command) => command.run(settings, output).await,
            Self::Incr(command) => command.run(settings, output).await,
            Self::Touch(command) => command.run(settings, output).await,
            Self::Delete(command) => command.run(settings, output).await,
            Self::Txn(command) => command.run(settings, output).await,
            Self::List(command) => command.run(settings, output).await,
            Self::Clear(command) => command.run(settings, output).await,
            Self::Watch(command) => command.run(settings, output).await,
            Self::Sync(command) => command.run(settings, output).await,
            Self::Run(command) => command.run(settings, output).await,
            Self::Lock(command) => command.run(settings, output).await,
            Self::Export(command) => command.run(settings, output).await,
            Self::Import(command) => command.run(settings, output).await,
            Self::Info(command) => command.run(settings, output).await,
            Self::Maintain(command) => command.run(settings, output).await,
            Self::Completions(command) => command.run(output),
        }
    }
}

/// Why a conditional write changed nothing.
fn rejection(key: &str, current: Option<&Entry>) -> String {
    format!("nothing changed: {}", state(key, current))
}

fn state(key: &str, current: Option<&Entry>) -> String {
    match current.map(Entry::revision) {
        Some(revision) => format!("{key:?} exists, at revision {revision}"),
        None => format!("{key:?} does not exist"),
    }
}

fn absence(key: &str, scoped: &ScopedStore) -> String {
    format!("{key:?} was not found in {}", scoped.scope())
}
