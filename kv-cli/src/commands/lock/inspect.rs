//! Looking at locks, and breaking them.

use super::{Locks, described, help};
use crate::exit::{self, Failure, Outcome};
use crate::output::{Output, Record};
use kv_core::Access;
use kv_lock::Holder;

/// Show who holds a lock, and who waits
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
        print(
            &status,
            self.name.as_str(),
            lock.unknown_holder().await?,
            output,
        )
    }
}

/// Show the held locks of the namespace
#[derive(Debug, clap::Args)]
#[command(after_help = help!("\
Examples:
  kv lock list
  kv lock list --namespace deploys --json
  kv lock list --all-namespaces"))]
pub(super) struct List {
    /// Show those of every namespace
    #[arg(long)]
    all_namespaces: bool,
}

impl List {
    pub(super) async fn run(self, locks: Locks<'_>, output: &mut Output) -> Outcome {
        if self.all_namespaces && locks.namespace.is_some() {
            return Err(Failure::bad_input(
                "give --namespace or --all-namespaces, not both",
            ));
        }
        let store = locks.settings.open_to_read().await?;
        let held = match self.all_namespaces {
            true => kv_lock::list_all(&store).await?,
            false => kv_lock::list(&store, locks.namespace()).await?,
        };
        for status in held {
            let name = status.name();
            let namespace = self
                .all_namespaces
                .then(|| format!(" in {}", name.namespace()));
            let title = format!("{}{}", name.id(), namespace.unwrap_or_default());
            print(&status, &title, None, output)?;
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

fn print(
    status: &kv_lock::Status,
    title: &str,
    unknown: Option<Holder>,
    output: &mut Output,
) -> Outcome {
    let mut record = Record::of("name", status.name().id())
        .with("namespace", status.name().namespace())
        .with("held", status.is_held());
    let mut state = "free".to_owned();
    if let Some(first) = status.holder() {
        let holding = (status.holders().iter()).map(|it| with_holder(Record::default(), it));
        record = with_holder(record, first)
            .with("holders", status.holders().len())
            .with("limit", status.limit())
            .with_records("holding", holding);
        state = Vec::from_iter(status.holders().iter().map(described)).join("; ");
    } else if let Some(unknown) = unknown {
        record = record
            .with("reason", unknown.disruption().map(|it| it.to_string()))
            .with("expires_at", unknown.expires_at());
        state = described(&unknown);
    }
    let waiting = Vec::from_iter(status.waiting().iter().map(Holder::owner));
    let mut text = format!("{title}: {state}; {} waiting", waiting.len());
    if !waiting.is_empty() {
        text += &format!(": {}", waiting.join(", "));
    }
    output.answer(
        record
            .with("waiters", waiting.len())
            .with("waiting", waiting),
        text,
    )
}

fn with_holder(record: Record, holder: &Holder) -> Record {
    record
        .with("owner", holder.owner())
        .with("token", holder.token())
        .with("since", holder.since())
        .with("expires_at", holder.expires_at())
        .with("released", holder.is_released())
}
