//! Fifty callers need an access token that has run out. One fetches it, and the rest use that.

use futures::future::try_join_all;
use kv_core::{Result, ScopedStore, Value};
use kv_lock::Lock;
use std::cell::Cell;
use std::time::Duration;

const KEY: &str = "access-token";
const LIFETIME: Duration = Duration::from_secs(3000);

async fn access_token(cache: &ScopedStore, fetch: impl AsyncFn() -> String) -> Result<Value> {
    if let Some(cached) = cache.get(KEY).await? {
        return Ok(cached.into_value());
    }
    let refresh = async |_token| {
        // Whoever held the lock before us has probably fetched one.
        if let Some(cached) = cache.get(KEY).await? {
            return Ok(cached.into_value());
        }
        let token = fetch().await;
        cache.put(KEY, &token).ttl(LIFETIME).await?;
        Ok(token.into())
    };
    Lock::new(cache.store(), KEY)?.run(refresh).await?
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<()> {
    let cache = kv_memory::open().cluster();
    let fetches = Cell::new(0);
    let fetch = async || {
        fetches.set(fetches.get() + 1);
        tokio::time::sleep(Duration::from_millis(50)).await;
        format!("token-{}", fetches.get())
    };

    let tokens = try_join_all((0..50).map(|_| access_token(&cache, &fetch))).await?;

    println!("{} callers, {} fetch", tokens.len(), fetches.get());
    assert_eq!(fetches.get(), 1);
    assert!(tokens.iter().all(|token| token == "token-1"));
    Ok(())
}
