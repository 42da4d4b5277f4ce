//! Looking at locks, and breaking them.

use super::{Locks, help, withheld};
use crate::exit::{self, Outcome};
use crate::output::{Output, Record};
use kv_core::Access;
use kv_lock::Holder;

/// Show who holds a lock, and how many wait
#[derive(Debug, clap::Args)]
#[command(after_help = help!("\
Examples:
  kv lock status nightly"))]
pub(super) struct Status {
    /// The lock's name
    name: String,
}

impl Status {
    pub(super) async fn run(self, locks: Locks<'_>, output: &mut Output) -> Outcome {
        let lock = locks.open(&self.name, Access::ReadOnly).await?;
        let status = lock.status().await?;
        print(&status, lock.unknown_holder().await?, output)
    }
}

/// Show the held locks of the namespace
#[derive(Debug, clap::Args)]
#[command(after_help = help!("\
Examples:
  kv lock list
  kv lock list --namespace deploys --json"))]
pub(super) struct List;

impl List {
    pub(super) async fn run(self, locks: Locks<'_>, output: &mut Output) -> Outcome {
        let store = locks.settings.open_to_read().await?;
        for status in kv_lock::list(&store, locks.namespace()).await? {
            print(&status, None, output)?;
        }
        Ok(exit::Status::DONE)
    }
}

/// Remove a lock's holders by force
#[derive(Debug, clap::Args)]
#[command(after_help = help!("\
A holder that is still running notices within a second, and may overlap its successor until then.
It also ends the wait that follows a restart, failover or clock step of the store.

Examples:
  kv lock break nightly"))]
pub(super) struct Break {
    /// The lock's name
    name: String,
}

impl Break {
    pub(super) async fn run(self, locks: Locks<'_>, output: &mut Output) -> Outcome {
        let lock = locks.open(&self.name, Access::Existing).await?;
        let broken = lock.force_release().await?;
        let text = if broken { "broken" } else { "not held" };
        output.answer(Record::of("broken", broken), text)
    }
}

fn print(status: &kv_lock::Status, unknown: Option<Holder>, output: &mut Output) -> Outcome {
    let (name, waiters) = (status.name().id(), status.waiters());
    let mut record = Record::of("name", name).with("held", status.is_held());
    let mut state = "free".to_owned();
    if let Some(first) = status.holder() {
        record = record
            .with("owner", first.owner())
            .with("token", first.token())
            .with("expires_at", first.expires_at())
            .with("holders", status.holders().len())
            .with("limit", status.limit());
        let owners: Vec<_> = status.holders().iter().map(Holder::owner).collect();
        state = format!("held by {}", owners.join(", "));
    } else if let Some(unknown) = unknown {
        record = record
            .with("reason", unknown.disruption().map(|it| it.to_string()))
            .with("expires_at", unknown.expires_at());
        state = withheld(&unknown);
    }
    let text = format_args!("{name}: {state}; {waiters} waiting");
    output.answer(record.with("waiters", waiters), text)
}
