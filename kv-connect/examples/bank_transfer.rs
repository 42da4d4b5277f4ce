//! Moves money between accounts, so that no reader and no crash ever sees it in both or in neither.
//!
//! `cargo run -p kv-connect --example bank_transfer -- [URL]`

use kv_core::{Entry, Result, ScopedStore};

pub(crate) const ACCOUNTS: [&str; 4] = ["north", "east", "south", "west"];
pub(crate) const OPENING_BALANCE: i64 = 100;

/// Opens the accounts, unless someone has already.
pub(crate) async fn open_accounts(bank: &ScopedStore) -> Result<()> {
    let mut opening = bank.transaction();
    for account in ACCOUNTS {
        opening = opening.check_absent(account);
        opening = opening.put_json(account, &OPENING_BALANCE);
    }
    opening.await.map(drop)
}

/// Says whether the payer had enough. Nobody's balance goes below zero.
pub(crate) async fn transfer(bank: &ScopedStore, from: &str, to: &str, sum: i64) -> Result<bool> {
    loop {
        let payer = bank.get(from).await?;
        if balance(payer.as_ref())? < sum {
            return Ok(false);
        }
        let moving = (bank.transaction())
            .check_unchanged(from, payer.map(|entry| entry.revision()))
            .increment_by(from, -sum)
            .increment_by(to, sum);
        if moving.await?.is_applied() {
            return Ok(true);
        }
    }
}

/// Every balance, at one instant.
pub(crate) async fn balances(bank: &ScopedStore) -> Result<Vec<i64>> {
    let accounts = bank.get_many(ACCOUNTS).await?;
    accounts.iter().map(|it| balance(it.as_ref())).collect()
}

fn balance(account: Option<&Entry>) -> Result<i64> {
    account.map_or(Ok(0), |entry| entry.value().json())
}

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    let url = std::env::args().nth(1);
    run(url.as_deref().unwrap_or("memory:")).await
}

pub(crate) async fn run(url: &str) -> Result<()> {
    let bank = (kv_connect::open(url).await?).scope("workflow:bank".parse()?);
    open_accounts(&bank).await?;
    let pay = |to| transfer(&bank, "north", to, 60);
    let paid = tokio::try_join!(pay("east"), pay("south"))?;
    let balances = balances(&bank).await?;
    println!("paid: {paid:?}, leaving {balances:?}");
    assert_ne!(paid, (true, true));
    assert_eq!(balances.iter().sum::<i64>(), 4 * OPENING_BALANCE);
    Ok(())
}
