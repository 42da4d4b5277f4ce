//! The subcommands. Each is its arguments, its help and a `run`.

mod buckets;
mod checkpoint;
mod clear;
mod completions;
mod delete;
mod destroy;
mod directory;
mod export;
mod get;
mod history;
mod import;
mod incr;
mod info;
mod list;
mod lock;
mod maintain;
mod ping;
mod put;
mod run;
mod scopes;
mod serve;
mod touch;
mod txn;
mod wait;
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
    Wait(wait::Wait),
    Watch(watch::Watch),
    History(history::History),
    Checkpoint(checkpoint::Checkpoint),
    Sync(directory::Sync),
    Pull(directory::Pull),
    Run(run::Run),
    Lock(lock::Lock),
    Export(export::Export),
    Import(import::Import),
    Ping(ping::Ping),
    Info(info::Info),
    Buckets(buckets::Buckets),
    Scopes(scopes::Scopes),
    Maintain(maintain::Maintain),
    Destroy(destroy::Destroy),
    Serve(serve::Serve),
    Completions(completions::Completions),
}

impl Command {
    /// How many threads its connections get.
    pub(crate) fn workers(&self) -> usize {
        match self {
            Self::Serve(_) => std::thread::available_parallelism().map_or(1, usize::from),
            _ => 1,
        }
    }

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
            Self::Wait(command) => command.run(settings, output).await,
            Self::Watch(command) => command.run(settings, output).await,
            Self::History(command) => command.run(settings, output).await,
            Self::Checkpoint(command) => command.run(settings, output).await,
            Self::Sync(command) => command.run(settings, output).await,
            Self::Pull(command) => command.run(settings, output).await,
            Self::Run(command) => command.run(settings, output).await,
            Self::Lock(command) => command.run(settings, output).await,
            Self::Export(command) => command.run(settings, output).await,
            Self::Import(command) => command.run(settings, output).await,
            Self::Ping(command) => command.run(settings, output).await,
            Self::Info(command) => command.run(settings, output).await,
            Self::Buckets(command) => command.run(settings, output).await,
            Self::Scopes(command) => command.run(settings, output).await,
            Self::Maintain(command) => command.run(settings, output).await,
            Self::Destroy(command) => command.run(settings, output).await,
            Self::Serve(command) => command.run(settings).await,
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
