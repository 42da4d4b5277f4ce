//! `kv lock`.

mod inspect;
mod lease;
mod run;

use crate::exit::{Failure, Outcome};
use crate::output::Output;
use crate::parse;
use crate::settings::Settings;
use clap::builder::NonEmptyStringValueParser;
use kv_connect::BackendKind;
use kv_core::{Access, Store};
use kv_lock::{DEFAULT_NAMESPACE, DEFAULT_TTL, Holder, LockName};
use std::time::Duration;

/// The end of a lock command's help.
macro_rules! help {
    ($text:literal) => {
        concat!(
            $text,
            "\n\nThe default store only excludes processes of one user on one machine. To exclude\n",
            "others, name a Redis or NATS server with --store."
        )
    };
}
use help;

/// Take, hold and inspect locks
#[derive(Debug, clap::Args)]
#[command(after_help = help!("\
Examples:
  kv lock run nightly -- ./backup.sh
  lease=$(kv lock check nightly) && { ./backup.sh; kv lock release \"$lease\"; }
  kv lock list"))]
pub(crate) struct Lock {
    #[command(subcommand)]
    command: Command,
    /// The namespace of the lock's name [default: executions]
    #[arg(long, global = true, value_name = "NAME")]
    namespace: Option<String>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    Run(run::Run),
    Check(lease::Check),
    Renew(lease::Renew),
    Release(lease::Release),
    Status(inspect::Status),
    List(inspect::List),
    Break(inspect::Break),
}

impl Lock {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let url = settings.given_url().map(BackendKind::of);
        if matches!(url, Some(Ok(BackendKind::Memory))) {
            return Err(Failure::bad_input(
                "a lock in memory: would exclude no other process: use SQLite, Redis or NATS",
            ));
        }
        let locks = Locks {
            settings,
            namespace: self.namespace.as_deref(),
        };
        match self.command {
            Command::Run(command) => command.run(locks).await,
            Command::Check(command) => command.run(locks, output).await,
            Command::Renew(command) => command.run(locks, output).await,
            Command::Release(command) => command.run(locks, output).await,
            Command::Status(command) => command.run(locks, output).await,
            Command::List(command) => command.run(locks, output).await,
            Command::Break(command) => command.run(locks, output).await,
        }
    }
}

/// The options of the commands that take a lock.
#[derive(Debug, clap::Args)]
struct Taking {
    /// The label that others see [default: the instance id and the process id]
    #[arg(long, value_name = "LABEL", value_parser = NonEmptyStringValueParser::new())]
    owner: Option<String>,
    /// The longest TTL that anyone gives this lock: how long to wait if the store may have lost it
    /// [default: 120s or --ttl, if that is more]
    #[arg(long, value_name = "DURATION", value_parser = parse::ttl)]
    longest_ttl: Option<Duration>,
}

impl Taking {
    async fn open(
        &self,
        locks: Locks<'_>,
        id: &str,
        access: Access,
    ) -> Outcome<(Store, kv_lock::Lock)> {
        if self.owner.is_some() && locks.settings.is_flag("instance") {
            return Err(Failure::bad_input(
                "--instance is only part of the default --owner: give one or the other",
            ));
        }
        let (store, mut lock) = locks.open_with_store(id, access).await?;
        if let Some(label) = &self.owner {
            lock = lock.owner(label);
        }
        Ok((
            store,
            lock.longest_ttl(self.longest_ttl.unwrap_or(DEFAULT_TTL))?,
        ))
    }
}

/// Who is in the way, and since when or for how long.
fn described(holder: &Holder) -> String {
    let (owner, until) = (holder.owner(), holder.expires_at());
    match (holder.token(), holder.since()) {
        _ if holder.disruption().is_some() => withheld(holder),
        _ if holder.is_released() => format!("held by {owner}, who is done, until {until}"),
        (None, _) => format!("about to be held by {owner}"),
        (Some(_), Some(since)) => format!("held by {owner} since {since}"),
        (Some(_), None) => format!("held by {owner}"),
    }
}

/// Why nobody gets a lock just after a disruption.
fn withheld(unknown: &Holder) -> String {
    let cause = unknown.disruption().map(|cause| format!(": {cause}"));
    let (until, cause) = (unknown.expires_at(), cause.unwrap_or_default());
    format!("possibly held until {until}{cause}. If nobody holds it, `kv lock break` ends the wait")
}

/// Where the locks are.
#[derive(Clone, Copy)]
struct Locks<'a> {
    settings: &'a Settings,
    namespace: Option<&'a str>,
}

impl<'a> Locks<'a> {
    fn namespace(self) -> &'a str {
        self.namespace.unwrap_or(DEFAULT_NAMESPACE)
    }

    async fn open(self, id: &str, access: Access) -> Outcome<kv_lock::Lock> {
        Ok(self.open_with_store(id, access).await?.1)
    }

    async fn open_with_store(self, id: &str, access: Access) -> Outcome<(Store, kv_lock::Lock)> {
        // A bad name is refused before a store is opened.
        let name = LockName::new(self.namespace(), id)?;
        let store = match access {
            Access::Create => self.settings.open().await?,
            Access::Existing => self.settings.open_existing().await?,
            Access::ReadOnly => self.settings.open_to_read().await?,
        };
        let lock = kv_lock::Lock::in_namespace(&store, name.namespace(), id)?;
        Ok((store, lock))
    }

    /// Opens the store for a lease, which names its own namespace.
    async fn store_of(self, lease: &kv_lock::Lease) -> Outcome<Store> {
        let name = lease.name();
        if self
            .namespace
            .is_some_and(|given| given != name.namespace())
        {
            return Err(Failure::bad_input(format_args!(
                "the lease is for the lock {name}: leave --namespace out"
            )));
        }
        self.settings.open_existing().await
    }
}
