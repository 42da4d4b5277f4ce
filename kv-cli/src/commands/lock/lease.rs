//! A lock that is held across commands, by its lease.

use super::{Locks, Taking, described, help};
use crate::exit::{Failure, Outcome, Status};
use crate::output::{Output, Record};
use crate::parse;
use kv_core::Access;
use kv_core::Store;
use kv_http::wire::{LockCheck, Numbers};
use kv_lock::{Lease, Renewal, RunMode};
use std::time::Duration;

/// Take a lock if it is free, and print its lease
#[derive(Debug, clap::Args)]
#[command(after_help = help!("\
The lock is held until its TTL ends, unless the lease renews or releases it. Exits 75 if someone
else holds it.

Examples:
  lease=$(kv lock check nightly --ttl 2m) || { [ $? -eq 75 ]; exit; }
  kv lock check nightly --json"))]
pub(super) struct Check {
    /// The lock's name
    name: String,
    /// How long the lock lasts without renewal
    #[arg(long, value_name = "DURATION", value_parser = parse::ttl, default_value = "120s")]
    ttl: Duration,
    #[command(flatten)]
    taking: Taking,
    /// Succeed without a lease, neither taking nor disturbing the lock
    #[arg(long)]
    test_mode: bool,
}

impl Check {
    pub(super) async fn run(self, locks: Locks<'_>, output: &mut Output) -> Outcome {
        let (mode, access) = match self.test_mode {
            true => (RunMode::Test { ignore_lock: true }, Access::ReadOnly),
            false => (RunMode::Production, Access::Create),
        };
        let (store, lock) = self.taking.open(locks, &self.name, access).await?;
        let check = lock.ttl(self.ttl)?.check_as(mode).await?;
        let record = LockCheck::new(&check, Numbers::Plain);
        match check {
            kv_lock::Check::Idle(idle) => {
                let Some(lease) = idle.lease() else {
                    return output.confirm(record);
                };
                let printed = output.answer(record, lease);
                match printed.and_then(|status| output.flush().and(Ok(status))) {
                    Err(failure) => Err(give_back(lease, &store, failure).await),
                    done => done,
                }
            }
            kv_lock::Check::Running(holder) => {
                let reason = format!("{:?} is {}", self.name, described(&holder));
                output.refuse(record, reason).and(Ok(Status::BUSY))
            }
        }
    }
}

/// Releases a lock whose lease nobody has got.
async fn give_back(lease: &Lease, store: &Store, unprinted: Failure) -> Failure {
    // Success would tell a script that it holds the lock.
    let failure = match unprinted.status() {
        Status::DONE => Failure::bad_input("cannot write to stdout: its reader has left"),
        _ => unprinted,
    };
    match lease.release(store).await {
        Ok(_) => failure.and("the lock was given back"),
        Err(error) => failure.and(error.context("the lock stays until its TTL ends")),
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
