//! A fixed-window rate limit: the first request starts a window, and later ones leave its end alone.

use kv_core::{Result, Scope, ScopedStore};
use std::time::Duration;

const WINDOW: Duration = Duration::from_millis(200);
const ALLOWANCE: i64 = 3;

async fn is_allowed(counts: &ScopedStore, client: &str) -> Result<bool> {
    Ok(counts.increment(client).ttl_if_new(WINDOW).await? <= ALLOWANCE)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    send_bursts().await
}

pub(crate) async fn send_bursts() -> Result<()> {
    let counts = kv_memory::open().scope(Scope::workflow("api")?);
    for window in 1..=2 {
        let mut allowed = Vec::new();
        for _ in 0..5 {
            allowed.push(is_allowed(&counts, "client-a").await?);
        }
        println!("window {window}: {allowed:?}");
        assert_eq!(allowed, [true, true, true, false, false]);
        tokio::time::sleep(WINDOW).await;
    }
    Ok(())
}
