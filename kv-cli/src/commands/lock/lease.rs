//! A lock that is held across commands, by its lease.

use super::{Locks, help};
use crate::exit::{Outcome, Status};
use crate::output::{Output, Record};
use crate::parse;
use kv_lock::{Lease, Renewal, RunMode};
use std::time::Duration;

/// Take a lock if it is free, and print its lease
#[derive(Debug, clap::Args)]
#[command(after_help = help!("\
The lock is held until its TTL ends, unless the lease renews or releases it. Exits 75 if someone
else holds it.

Examples:
  lease=$(kv lock check nightly --ttl 10m) || exit 0
  kv lock check nightly --json"))]
pub(super) struct Check {
    /// The lock's name
    name: String,
    /// How long the lock lasts without renewal
    #[arg(long, value_name = "DURATION", value_parser = parse::ttl, default_value = "120s")]
    ttl: Duration,
    /// Succeed without a lease, neither taking nor disturbing the lock
    #[arg(long)]
    test_mode: bool,
}

impl Check {
    pub(super) async fn run(self, locks: Locks<'_>, output: &mut Output) -> Outcome {
        let lock = locks.open(&self.name).await?.ttl(self.ttl)?;
        let mode = if self.test_mode {
            RunMode::Test { ignore_lock: true }
        } else {
            RunMode::Production
        };
        match lock.check_as(mode).await? {
            kv_lock::Check::Idle(idle) => {
                let record = Record::of("state", "idle")
                    .with("lease", idle.lease())
                    .with("token", idle.token());
                match idle.lease() {
                    Some(lease) => output.answer(record, lease),
                    None => output.confirm(record),
                }
            }
            kv_lock::Check::Running(holder) => {
                let record = Record::of("state", "running")
                    .with("owner", holder.owner())
                    .with("last_update", holder.last_update())
                    .with("expires_at", holder.expires_at());
                let (name, owner, until) = (self.name, holder.owner(), holder.expires_at());
                let reason = format_args!("{name:?} is held by {owner} until {until}");
                output.refuse(record, reason).and(Ok(Status::BUSY))
            }
        }
    }
}

/// Restart the TTL of a lock that `check` took
#[derive(Debug, clap::Args)]
#[command(after_help = help!("\
Prints renewed, or else expired or taken and exits 1.

Examples:
  kv lock renew \"$lease\" || exit"))]
pub(super) struct Renew {
    /// What `check` printed
    lease: Lease,
    /// How long the lock lasts from now [default: the TTL that it was taken with]
    #[arg(long, value_name = "DURATION", value_parser = parse::ttl)]
    ttl: Option<Duration>,
}

impl Renew {
    pub(super) async fn run(self, locks: Locks<'_>, output: &mut Output) -> Outcome {
        let ttl = self.ttl.unwrap_or(self.lease.ttl());
        let lease = self.lease.with_ttl(ttl)?;
        let renewal = lease.renew(&locks.store_of(&lease).await?).await?;
        report(renewal.as_str(), renewal == Renewal::Renewed, output)
    }
}

/// Release a lock that `check` took
#[derive(Debug, clap::Args)]
#[command(after_help = help!("\
Prints released, or else expired or not_owned and exits 1.

Examples:
  kv lock release \"$lease\""))]
pub(super) struct Release {
    /// What `check` printed
    lease: Lease,
}

impl Release {
    pub(super) async fn run(self, locks: Locks<'_>, output: &mut Output) -> Outcome {
        let store = locks.store_of(&self.lease).await?;
        let release = self.lease.release(&store).await?;
        report(
            release.as_str(),
            release == kv_lock::Release::Released,
            output,
        )
    }
}

fn report(state: &str, worked: bool, output: &mut Output) -> Outcome {
    output.answer(Record::of("state", state), state)?;
    Ok(if worked { Status::DONE } else { Status::NO })
}
