//! Runs the examples of transactions, and audits what they must keep true at every instant.

#[allow(dead_code, reason = "the example's own `main` is not needed")]
#[path = "../../../../kv-connect/examples/bank_transfer.rs"]
mod bank_transfer;
#[allow(dead_code, reason = "the example's own `main` is not needed")]
#[path = "../../../../kv-connect/examples/job_claim.rs"]
mod job_claim;

use anyhow::Result;
use fastrand::Rng;
use kv_core::{ErrorKind, Scope, ScopedStore, Store};
use tokio::time::sleep;

use super::{Session, Stop};
use crate::check::Rule;
use crate::clock::until_next_tick;
use crate::history::Record;
use bank_transfer::{ACCOUNTS, OPENING_BALANCE};
use job_claim::Claim;

const JOBS: usize = 6;

fn scopes(store: &Store) -> kv_core::Result<[ScopedStore; 2]> {
    let [bank, jobs] = ["bank", "jobs"].map(Scope::workflow);
    Ok([store.scope(bank?), store.scope(jobs?)])
}

/// Opens the accounts and adds the jobs, before any client starts.
pub(crate) async fn prepare(store: &Store) -> kv_core::Result<()> {
    let [bank, jobs] = scopes(store)?;
    for job in 0..JOBS {
        jobs.put(&format!("pending.{job}"), "").await?;
    }
    match bank_transfer::open_accounts(&bank).await {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
        opened => opened,
    }
}

pub(super) async fn run(session: &Session, mut rng: Rng, stop: &Stop) -> Result<()> {
    let [bank, jobs] = scopes(&session.store)?;
    while !stop.is_due() {
        sleep(until_next_tick()).await;
        let transacted = match rng.u8(..5) {
            0 | 1 => pay(&bank, &mut rng).await,
            2 => job_claim::claim(&jobs, &session.name)
                .await
                .map(|it| it.is_some()),
            3 => give_one_back(&jobs).await,
            _ => match find_tear(&session.store).await {
                Ok(Some(evidence)) => return session.report(Rule::Atomic, evidence),
                audited => audited.map(|_| false),
            },
        };
        match transacted {
            Ok(true) => session.journal.record(&Record::Transacted)?,
            Ok(false) => {}
            // The deployment takes one key at a time.
            Err(error) if error.kind() == ErrorKind::Unsupported => break,
            Err(error) => session.expect_transient("a transaction", &error)?,
        }
    }
    Ok(())
}

async fn pay(bank: &ScopedStore, rng: &mut Rng) -> kv_core::Result<bool> {
    let mut accounts = ACCOUNTS;
    rng.shuffle(&mut accounts);
    bank_transfer::transfer(bank, accounts[0], accounts[1], rng.i64(1..80)).await
}

async fn give_one_back(jobs: &ScopedStore) -> kv_core::Result<bool> {
    let Some(running) = jobs.keys("running.").limit(1).to_vec().await?.pop() else {
        return Ok(false);
    };
    let claim = Claim {
        job: running.key().replacen("running.", "", 1),
        revision: running.revision(),
    };
    job_claim::give_back(jobs, &claim).await
}

/// What shows that a transaction was torn, if anything does.
pub(crate) async fn find_tear(store: &Store) -> kv_core::Result<Option<String>> {
    let [bank, jobs] = scopes(store)?;
    let balances = bank_transfer::balances(&bank).await?;
    let total = OPENING_BALANCE * ACCOUNTS.len() as i64;
    if balances.iter().sum::<i64>() != total || balances.iter().any(|it| *it < 0) {
        return Ok(Some(format!(
            "of {total} in all, the accounts hold {balances:?}"
        )));
    }

    let keys = (0..JOBS).flat_map(|job| [format!("pending.{job}"), format!("running.{job}")]);
    let mut found = jobs.get_many(keys.chain(["busy".to_owned()])).await?;
    let busy: i64 = (found.pop().flatten()).map_or(Ok(0), |it| it.value().json())?;
    let states: Vec<_> = (found.chunks(2).map(|it| [it[0].is_some(), it[1].is_some()])).collect();
    let running = states.iter().filter(|[_, running]| *running).count();
    let is_torn = states.iter().any(|[pending, running]| pending == running);
    let evidence = || format!("{busy} jobs are busy, and pending or running are {states:?}");
    Ok((is_torn || busy != running as i64).then(evidence))
}
