//! A holder is paused past its TTL, wakes, and writes as if it still had the lock. Its token gives
//! it away.

use anyhow::{Context, Result};
use kv_lock::{Fenced, Fencing, Lock};
use std::time::Duration;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    pause_a_holder().await
}

pub(crate) async fn pause_a_holder() -> Result<()> {
    let store = kv_memory::open();
    let lock = Lock::new(&store, "ledger")?.ttl(Duration::from_millis(200))?;
    let balance = Fenced::new(&store.cluster(), "balance")?;

    // Nothing renews this grant, just as if its process had been stopped.
    let paused = lock
        .check()
        .await?
        .into_lease()
        .context("the lock is busy")?;
    assert!(balance.write(paused.token(), "100").await?.is_accepted());

    // The successor stamps its token as it reads, so what it reads can no longer change.
    let successor = lock.acquire().await?;
    let read = balance.stamp(successor.token()).await?;
    assert_eq!(read, Fencing::Accepted(Some("100".into())));

    let late = balance.write(paused.token(), "0").await?;
    println!(
        "the paused holder's write, with token {}: {late:?}",
        paused.token()
    );
    assert!(!late.is_accepted());

    assert!(balance.write(successor.token(), "150").await?.is_accepted());
    successor.release().await?;
    assert_eq!(balance.read().await?, Some("150".into()));
    Ok(())
}
