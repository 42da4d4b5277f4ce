//! A message that is delivered twice within a window is handled once. It takes no lock: of all
//! who write a key if it is absent, exactly one succeeds.

use kv_core::{Result, Scope, ScopedStore};
use std::time::Duration;

const WINDOW: Duration = Duration::from_millis(200);

async fn is_new(seen: &ScopedStore, message_id: &str) -> Result<bool> {
    let first = seen.put(message_id, "").ttl(WINDOW).if_absent().await?;
    Ok(first.is_applied())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    deliver().await
}

pub(crate) async fn deliver() -> Result<()> {
    let seen = kv_memory::open().scope(Scope::workflow("webhooks")?);

    let first = is_new(&seen, "invoice-17").await?;
    let repeat = is_new(&seen, "invoice-17").await?;
    tokio::time::sleep(WINDOW).await;
    let later = is_new(&seen, "invoice-17").await?;

    println!("handled the first: {first}; its repeat: {repeat}; one after the window: {later}");
    assert_eq!((first, repeat, later), (true, false, true));
    Ok(())
}
